package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Rollback implements api.Service. The disk is not served meanwhile.
func (m *Manager) Rollback(ctx context.Context, by api.Caller, name api.SnapshotName) (api.DiskOutcome, error) {
	name, err := parseSnapshot(name)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	op, d, err := m.takeManaged(ctx, by, activity{doing: "being rolled back"}, name.Disk)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	defer op.end()
	s, found := snapshotNamed(d, name.Name)
	if !found {
		return api.DiskOutcome{}, noSnapshot(name.Disk, name.Name)
	}
	d.Intent = catalog.Intent{Kind: catalog.RollingBack, Snapshot: s, Size: s.Size}
	err = m.record(op.ctx, d, func(c *catalog.Catalog) error {
		if err := c.CheckUnused(d.Name); err != nil || s.Size <= d.Size {
			return err
		}
		return checkQuota(by, c, s.Size-d.Size)
	})
	// The data is to go, so it is no matter if the store has not closed cleanly.
	if now, _ := m.managedDisk(by, d.Name); now.Intent.Kind != catalog.RollingBack {
		return api.DiskOutcome{}, err
	}
	if err := m.rollVolume(op.ctx, d, s); err != nil {
		return api.DiskOutcome{}, m.giveUpRollback(op.ctx, d, err)
	}
	d.Size, d.Intent = s.Size, catalog.Intent{}
	warnings, err := m.serveRolledBack(op.ctx, d)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	return m.withDisk(ctx, by, d.Name, m.changed(by, fmt.Sprintf("disk %s is as it was at %s", d.Name, name), warnings...))
}

func (m *Manager) rollVolume(ctx context.Context, d catalog.Disk, to catalog.Snapshot) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	ctx, cancel := timeToRead(ctx, max(d.Size, to.Size))
	defer cancel()
	m.step("roll back the volume of disk " + d.Name)
	return p.Rollback(ctx, refOf(d, to))
}

// serveRolledBack serves a disk whose volume may now be another file or device, or a smaller one.
func (m *Manager) serveRolledBack(ctx context.Context, d catalog.Disk) (warnings []string, err error) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	m.step("expect another store for disk " + d.Name)
	if err := c.Dir().ExpectAnotherStore(state.NameKey(d.Name)); err != nil {
		return nil, err
	}
	return m.serveAgain(ctx, d)
}

// serveAgain records and opens a disk that an operation had closed. One that does not open is a warning.
func (m *Manager) serveAgain(ctx context.Context, d catalog.Disk) (warnings []string, err error) {
	if err := m.record(ctx, d, nil); err != nil {
		return nil, err
	}
	if needsActivation(&d) {
		m.activate(ctx, d)
	}
	if err := m.open(ctx, d.Name); err != nil {
		warnings = []string{fmt.Sprintf("it is not online: %v", err)}
	}
	return warnings, nil
}

// refusals are the errors after which a pool's call has ended, and would fail again.
var refusals = []error{pool.ErrInUse, pool.ErrNotFound, pool.ErrForeign, pool.ErrFull, pool.ErrUnsafe, pool.ErrUnsupported}

// wholeAfter returns a disk's volume if a rollback was refused, and has left it fit to serve.
func (m *Manager) wholeAfter(ctx context.Context, d catalog.Disk, failure error) (volume pool.Volume, whole bool) {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil || !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(failure, refusal) }) {
		return volume, false
	}
	volume, found, err := p.findVolume(ctx, d.Volume.ID)
	return volume, err == nil && (!found || volume.State == pool.Ready)
}

// giveUpRollback ends a first try that has failed.
func (m *Manager) giveUpRollback(ctx context.Context, d catalog.Disk, cause error) error {
	if _, whole := m.wholeAfter(ctx, d, cause); !whole {
		return coded(fmt.Errorf("%w; disk %s is not served until its rollback has ended, which is tried again by itself", cause, d.Name))
	}
	d.Intent = catalog.Intent{}
	if _, err := m.serveAgain(ctx, d); err != nil {
		return err
	}
	return coded(fmt.Errorf("%w; disk %s is as it was", cause, d.Name))
}

// settleRollback repeats a rollback. It does not wait for somebody who has the volume
// open, since what that one writes would be lost at a time that nobody has chosen.
func (m *Manager) settleRollback(ctx context.Context, d catalog.Disk) error {
	size := d.Intent.Snapshot.Size
	if err := m.rollVolume(ctx, d, d.Intent.Snapshot); err != nil {
		volume, whole := m.wholeAfter(ctx, d, err)
		if !whole {
			return err
		}
		size = cmp.Or(volume.Size, d.Size)
		m.log.WithField("disk", d.Name).WithField("reason", err.Error()).Warn("a rollback that was cut short is given up, and may not have happened")
	}
	d.Size, d.Intent = size, catalog.Intent{}
	_, err := m.serveRolledBack(ctx, d) // Status shows a disk that is not well.
	return err
}
