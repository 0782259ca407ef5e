package local

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Disc provides the image in a CD-ROM drive. An empty drive is online like any other, on a
// null store that hosts cannot reach. It is no Watcher, since an image holds nobody's only data.
type Disc struct {
	unshared
	image Path
}

func (c *Disc) Open(r disk.Request) (backing.Store, state.Store, error) {
	if r.Entry.Path == "" {
		return backing.NewNull(disk.DiscBlock), state.Store{}, nil
	}
	r.Entry.Raw = true
	store, origin, err := c.image.Open(r)
	if err != nil {
		return nil, origin, err
	}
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
		return found, err
	}
	return found, checkDisc(r.Entry.Path, found.Size, found.LogicalBlock)
}

func (c *Disc) Close() { c.image.Close() }

func checkDisc(path string, size int64, block int) error {
	const largest = disk.DiscBlock * (1<<32 - 1)
	switch {
	case size < disk.DiscBlock || size > largest:
		return fmt.Errorf("%q has %d bytes, and an image has from %d bytes to just under 8 TiB", path, size, disk.DiscBlock)
	case block > disk.DiscBlock:
		return fmt.Errorf("%q has %d-byte blocks, and a disc %d-byte ones; copy it to a file", path, block, disk.DiscBlock)
	}
	return nil
}
