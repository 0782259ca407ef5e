package disk

import (
	"errors"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
)

// CheckMove makes the refusals that need neither store. It does not block.
func (d *Disk) CheckMove(request MoveRequest) error {
	path := request.Path
	v, entry := d.view.Load(), d.wanted()
	to, err := config.NewDisk(d.name, path)
	switch traits := v.provider.Traits(); {
	case d.passesThrough():
		return refuse("it passes commands through to a device, and has no data of its own to move")
	case traits.Volatile:
		return refuse("it is in memory, and cannot become a disk that lasts; make a new disk, and copy the data on a host")
	case d.optical():
		return refuse("it is a CD-ROM drive; copy the ISO file, and run `srptd disk insert`")
	case entry.Removable && to.Kind == config.StoreRBD:
		return refuse("it is removable, and the gateways of a Ceph image share no tray")
	case traits.Foreign:
		return refuse("its store is opened by the program that srptd is a part of")
	case entry.Bare:
		return refuse("a disk from the command line is known by its path; give it a [[disk]] table first")
	case err != nil || to.Kind != config.StorePath && to.Kind != config.StoreRBD:
		return refuse(`%q is neither an absolute path nor like "rbd:pool/image"`, path)
	case to.Kind == config.StoreRBD && d.env.Pair != nil:
		return refuse("a pair serves no Ceph image")
	case d.move.Load() != nil:
		return refuse("it is being moved already")
	case v.state != admin.DiskOnline:
		return refuse("it is %s, and only a disk that is online can move", v.state)
	case d.flush.failed.Load():
		return refuse("%w with `srptd disk reopen %s`", backing.ErrFlushFailed, d.name)
	}
	return checkAlone("its image", v.unit.Store, request.Excluded)
}

// ErrMayComeBack is matched by the error of SharedStore.CheckAlone if the other target does not serve the store now.
var ErrMayComeBack = errors.New("may come back")

// checkAlone refuses a store that another gateway could write to.
func checkAlone(what string, store backing.Store, excluded bool) error {
	if shared, ok := backing.As[SharedStore](store); ok {
		if err := shared.CheckAlone(); err != nil && (!excluded || !errors.Is(err, ErrMayComeBack)) {
			return refuse("%s is not this gateway's alone, so writes could pass the move by: %w", what, err)
		}
	}
	return nil
}
