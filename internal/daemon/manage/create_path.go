package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// createAtPath serves a store that exists. With a pool, the store is a volume of it that the catalog has lost.
// If the state directory remembers a disk of this name on this store, hosts see that disk again.
func (m *Manager) createAtPath(ctx context.Context, by api.Caller, d catalog.Disk, request api.CreateDisk) (api.Outcome, error) {
	if err := socketOnly(by, "a path can be given"); err != nil {
		return api.Outcome{}, err
	}
	entry, err := config.NewDisk(d.Name, request.Path)
	if entry.Kind == config.StoreRAM || entry.Kind == config.StoreNull {
		err = errors.New("a disk in memory needs a [[disk]] table")
	}
	if err != nil {
		return api.Outcome{}, api.Invalid.Errorf("%v", err)
	}
	d.Path, d.Raw = entry.Path, request.Raw
	op, err := m.take(ctx, creating, d.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	if request.Pool != "" {
		err = m.reclaim(op.ctx, by, &d, request.Pool)
	}
	if err != nil {
		return api.Outcome{}, coded(err)
	}
	if outcome, exists, err := m.existing(by, d); exists {
		return outcome, err
	}

	var warnings []string
	err = m.tryStore(op.ctx, d)
	if errors.Is(err, state.ErrDifferentStore) {
		warnings, err = m.startAfresh(d.Name)
		if err == nil {
			err = m.tryStore(op.ctx, d)
		}
	}
	switch {
	case errors.Is(err, backing.ErrMissing):
		return api.Outcome{}, api.Invalid.Errorf("nothing is at %q; to make a new store, name a pool and a size instead", d.Path)
	case err != nil:
		return api.Outcome{}, err
	}
	return m.changed(by, fmt.Sprintf("created disk %s on %q", d.Name, d.Path), warnings...), nil
}

// tryStore records and opens a disk, and takes the record back if it does not open.
func (m *Manager) tryStore(ctx context.Context, d catalog.Disk) error {
	var remembered bool
	err := m.record(ctx, d, func(c *catalog.Catalog) (err error) {
		if err := errors.Join(c.CheckNewDisk(d.Name), checkOutsidePools(c, d)); err != nil {
			return err
		}
		var known state.Disk
		known, remembered, err = c.Dir().Lookup(state.NameKey(d.Name))
		return cmp.Or(err, checkNotLeft(c, d, known.Moved))
	})
	if err != nil {
		return err
	}
	if err = m.open(ctx, d.Name); err == nil {
		return nil
	}
	if undoErr := m.drop(ctx, d.Name); undoErr != nil || remembered {
		return errors.Join(err, undoErr)
	}
	return errors.Join(err, m.erase(d.Name))
}

// checkNotLeft refuses the path that a disk of this name has moved away from.
func checkNotLeft(c *catalog.Catalog, d catalog.Disk, moved state.Moved) error {
	if moved.To == "" || filepath.Clean(moved.From) != filepath.Clean(d.Path) {
		return nil
	}
	back := fmt.Sprintf("--path %q", moved.To)
	if volumes := volumesAt(c, moved.To); len(volumes) > 0 {
		back = "--pool " + volumes[0].Pool + " " + back
	}
	return api.Conflict.Errorf("disk %[1]s has moved from %[2]q, so that copy is out of date; `srptd disk create %[1]s %[3]s` brings the disk back, and another name serves the copy", d.Name, d.Path, back)
}

// checkOutsidePools refuses, as the operator's own store, what may be a pool's volume or snapshot.
func checkOutsidePools(c *catalog.Catalog, d catalog.Disk) error {
	if d.Pooled() || !strings.Contains(d.Path, "srptd.") {
		return nil
	}
	for _, table := range c.Files().Pools {
		if strings.HasPrefix(filepath.Clean(d.Path), table.Path+"/srptd.") {
			return api.Conflict.Errorf("%q belongs to pool %[2]s; if it is a disk that the catalog has lost, add --pool %[2]s", d.Path, table.Name)
		}
	}
	return nil
}

// reclaim fills in the record of the volume at d.Path. Its snapshots have lost their names, and go by their IDs.
func (m *Manager) reclaim(ctx context.Context, by api.Caller, d *catalog.Disk, poolName string) error {
	volume, p, err := m.newVolume(by, poolName, d.Name)
	if err != nil {
		return err
	}
	volumes, err := p.List(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(volumes, func(v pool.Volume) bool { return strings.Contains(d.Path, "srptd."+string(v.ID)) })
	if i < 0 {
		return api.Invalid.Errorf("%q is not a volume that srptd made in pool %s; to serve a store of your own, leave the pool out", d.Path, volume.Pool)
	}
	found := volumes[i]
	path, err := p.Path(ctx, found.ID)
	if err != nil {
		return err
	}
	if path != d.Path {
		return api.Invalid.Errorf("that volume's path is %q", path)
	}
	if err := p.learnMark(ctx, true); err != nil {
		return err
	}
	volume.ID = found.ID
	d.Volume, d.Size = volume, found.Size
	for _, s := range found.Snapshots {
		d.Snapshots = append(d.Snapshots, catalog.Snapshot{Name: string(s.ID), InPool: s.ID, ID: contentsID(found.ID, s.ID), Size: s.Size, At: d.At})
	}
	return nil
}
