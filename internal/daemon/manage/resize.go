package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// takeManaged takes a managed disk that the caller may change, and returns its record.
func (m *Manager) takeManaged(ctx context.Context, by api.Caller, a activity, name string) (*operation, catalog.Disk, error) {
	name, err := parseName("disk", name)
	if err = cmp.Or(mayChange(by), err); err != nil {
		return nil, catalog.Disk{}, err
	}
	if err := m.fetchShared(ctx, by, name, ""); err != nil {
		return nil, catalog.Disk{}, err
	}
	// One that the caller may not see is not held up, and one that is being created is waited for.
	if d, err := m.managedDisk(by, name); err != nil {
		return nil, d, err
	}
	op, err := m.take(ctx, a, name)
	if err != nil {
		return nil, catalog.Disk{}, err
	}
	d, err := m.managedDisk(by, name)
	if err == nil {
		err = m.checkPoolOf(op.ctx, d)
	}
	if err != nil {
		op.end()
		return nil, d, err
	}
	return op, d, nil
}

// ResizeDisk implements api.Service.
func (m *Manager) ResizeDisk(ctx context.Context, by api.Caller, name string, size int64) (api.DiskOutcome, error) {
	op, d, err := m.takeManaged(ctx, by, activity{doing: "being resized"}, name)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	defer op.end()
	resize := m.resizeStore
	if d.Pooled() {
		resize = m.resizeVolume
	}
	from, to, err := resize(op.ctx, by, d, size)
	switch {
	case err != nil:
		return api.DiskOutcome{}, err
	case to < from:
		return api.DiskOutcome{}, api.Invalid.Errorf("disk %s has %s, and to shrink it to %s would lose data", d.Name, config.Size(from), config.Size(to))
	case to == from:
		return m.withDisk(ctx, by, d.Name, unchanged(fmt.Sprintf("disk %s has %s already", d.Name, config.Size(from))))
	}
	warnings := m.oversized(d, to)
	if err := m.awaitSize(op.ctx, d.Name, to); err != nil {
		warnings = append(warnings, fmt.Sprintf("hosts do not see the new size yet: %v", err))
	}
	return m.withDisk(ctx, by, d.Name, m.changed(by, fmt.Sprintf("disk %s has grown from %s to %s", d.Name, config.Size(from), config.Size(to)), warnings...))
}

// refresh has a served disk read its store's size.
func (m *Manager) refresh(ctx context.Context, name string) error {
	k := m.target.Disk(name)
	if k == nil {
		return errStopped
	}
	return m.awaitStore(ctx, name, k.Reconcile)
}

// awaitSize refreshes a disk until it has a size, since an open Ceph image hears of its growth a moment later.
func (m *Manager) awaitSize(ctx context.Context, name string, size int64) error {
	for deadline := time.Now().Add(storeWait); ; time.Sleep(50 * time.Millisecond) {
		if err := m.refresh(ctx, name); err != nil {
			return err
		}
		if k := m.target.Disk(name); k == nil || k.Shape().Size >= size {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.New("its store still shows the old one; run `srptd reload`")
		}
	}
}

// resizeVolume and resizeStore change nothing unless the disk is to grow.
func (m *Manager) resizeVolume(ctx context.Context, by api.Caller, d catalog.Disk, size int64) (from, to int64, err error) {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return 0, 0, err
	}
	from = d.Size
	to, err = p.roundSize(ctx, size)
	if err != nil || to <= from {
		return from, to, err
	}
	d.Intent = catalog.Intent{Kind: catalog.Resizing, Size: to}
	if err := m.record(ctx, d, func(c *catalog.Catalog) error { return checkQuota(by, c, to-from) }); err != nil {
		return 0, 0, err
	}
	m.step("grow the volume of disk " + d.Name)
	if err := p.Grow(ctx, d.Volume.ID, to); err != nil {
		return 0, 0, m.giveUp(ctx, d.Name, err)
	}
	d.Size, d.Intent = to, catalog.Intent{}
	return from, to, m.record(ctx, d, nil)
}

// settleResize records whichever size the volume has.
func (m *Manager) settleResize(ctx context.Context, d catalog.Disk) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	// Unlike a listing, Path waits for a Grow that has been given up and is still running.
	if _, err := p.Path(ctx, d.Volume.ID); errors.Is(err, pool.ErrTimeout) {
		return err
	}
	volume, _, err := p.findVolume(ctx, d.Volume.ID)
	if err != nil {
		return err
	}
	d.Size, d.Intent = max(d.Size, volume.Size), catalog.Intent{}
	if err := m.record(ctx, d, nil); err != nil {
		return err
	}
	_ = m.awaitSize(ctx, d.Name, d.Size) // Status shows a disk that is not well.
	return nil
}

// resizeStore grows the operator's own store as the size key does.
func (m *Manager) resizeStore(ctx context.Context, _ api.Caller, d catalog.Disk, size int64) (from, to int64, err error) {
	k := m.target.Disk(d.Name)
	if k == nil || k.Shape().State != admin.DiskOnline {
		return 0, 0, api.Conflict.Errorf("disk %s is not online; see `srptd disk show %[1]s`", d.Name)
	}
	_, block := k.Face()
	if size <= 0 || size > maxSize || size%int64(block) != 0 {
		return 0, 0, api.Invalid.Errorf("a size of %d bytes is not a multiple of the disk's %d-byte block, above 0 and at most 512TiB", size, block)
	}
	from = k.Shape().Size
	if size <= from {
		return from, size, nil
	}
	grown := d
	grown.Size = size
	if err := m.record(ctx, grown, nil); err != nil {
		return 0, 0, err
	}
	if err := m.refresh(ctx, d.Name); err != nil && k.Shape().Size < size {
		if m.record(ctx, d, nil) == nil {
			_ = m.refresh(ctx, d.Name) // It only ends the complaint in status.
		}
		return 0, 0, err
	}
	return from, size, nil
}
