package local

import (
	"errors"
	"fmt"
	"os"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Disc provides the image in a CD-ROM drive. An empty drive is online like any other, on a
// null store that hosts cannot reach.
type Disc struct {
	unshared
	image Path
	// path and version are those of the open image. The path is empty if there is none.
	path, version string
}

func (c *Disc) Open(r disk.Request) (backing.Store, state.Store, error) {
	c.path = r.Entry.Path
	if r.Entry.Path == "" {
		return backing.NewNull(disk.DiscBlock), state.Store{}, nil
	}
	r.Entry.Raw = true
	store, origin, err := c.image.Open(r)
	if err != nil {
		return nil, origin, explainImage(c.path, err)
	}
	if r.Legacy != nil { // The path may lead elsewhere by now.
		c.version = origin.Volume
		return store, origin, nil
	}
	c.version = versionOf(c.path)
	origin.Volume = c.version // It passes to the next process at an upgrade.
	if err := checkDisc(r.Entry.Path, store.Info().Size, store.Info().LogicalBlock); err != nil {
		return nil, origin, errors.Join(err, store.Close())
	}
	return store, origin, nil
}

func (c *Disc) Examine(r disk.Request) (state.Store, error) {
	if r.Entry.Path == "" {
		return state.Store{Size: disk.DiscBlock}, nil
	}
	r.Entry.Raw = true
	found, err := c.image.Examine(r)
	if err != nil {
		return found, explainImage(r.Entry.Path, err)
	}
	return found, checkDisc(r.Entry.Path, found.Size, found.LogicalBlock)
}

func (c *Disc) Close() { c.image.Close() }

func (*Disc) Advise(name string, _ error) string {
	return fmt.Sprintf("check the file and its storage (dmesg), and insert it again with `srptd disk insert %s`", name)
}

// Watch implements disk.Watcher. An image holds nobody's only data, so it only ever finds a problem.
func (c *Disc) Watch(entry config.Disk) disk.Whereabouts {
	if c.path == "" {
		return disk.Whereabouts{}
	}
	var fate string
	switch now, err := placeOf(c.path); {
	case err != nil:
		fate = "is gone or out of reach; hosts still read the old image, which a restart would not find; put it back"
	case now != c.image.place:
		fate = "has been replaced, and hosts still read the old image; wait until the new one is whole"
	case versionOf(c.path) != c.version:
		fate = "has changed while in the drive, so hosts may read a mix of two images; wait until it is whole"
	default:
		return disk.Whereabouts{}
	}
	return disk.Whereabouts{Problem: fmt.Sprintf("%q %s, and insert it again with `srptd disk insert %s`", c.path, fate, entry.Name)}
}

// CheckCopy implements disk.Watcher. No image needs a rescue.
func (*Disc) CheckCopy(config.Disk) error { return nil }

// versionOf returns a text that changes when a file is written. It is empty for a device.
func versionOf(path string) string {
	st, err := os.Stat(path)
	if err != nil || !st.Mode().IsRegular() {
		return ""
	}
	return fmt.Sprintf("%d@%d", st.Size(), st.ModTime().UnixNano())
}

// explainImage replaces the advice that is meant for disks.
func explainImage(path string, err error) error {
	switch missing, empty := errors.Is(err, backing.ErrMissing), errors.Is(err, backing.ErrEmpty); {
	case missing && !empty:
		return lostError(fmt.Sprintf("%q: no such file; check the path and that its volume is mounted", path))
	case empty && !missing:
		return fmt.Errorf("%q is empty, or too short to be an image; copy or download it again", path)
	}
	return err
}

func checkDisc(path string, size int64, block int) error {
	const largest = disk.DiscBlock * (1<<32 - 1)
	switch {
	case size < disk.DiscBlock || size > largest:
		return fmt.Errorf("%q has %d bytes, and an image has from %d bytes to just under 8 TiB", path, size, disk.DiscBlock)
	case block > disk.DiscBlock:
		return fmt.Errorf("%q has %d-byte blocks, and a disc %d-byte ones; copy it to a file", path, block, disk.DiscBlock)
	}
	return checkContent(path, size)
}
