package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// DeleteDisk implements api.Service.
func (m *Manager) DeleteDisk(ctx context.Context, by api.Caller, name string, snapshots bool) (api.Outcome, error) {
	op, d, err := m.takeManaged(ctx, by, activity{doing: "being deleted"}, name)
	if hasCode(err, api.NotFound) {
		return absent("disk", name), nil
	} else if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	switch {
	case !d.Pooled():
		return api.Outcome{}, api.Conflict.Errorf("srptd did not make %q, and does not delete it; `srptd disk forget %s` stops serving it", d.Path, d.Name)
	case len(d.Snapshots) > 0 && !snapshots:
		return api.Outcome{}, api.Conflict.Errorf("disk %s has snapshots (%d); delete them first, or add --snapshots", d.Name, len(d.Snapshots))
	}
	if err := m.checkMounted(op.ctx, d); err != nil {
		return api.Outcome{}, err
	}
	d.Intent = catalog.Intent{Kind: catalog.Deleting}
	err = m.record(op.ctx, d, func(c *catalog.Catalog) error {
		return cmp.Or(c.CheckUnused(d.Name), m.checkUnread(d, d.Snapshots...))
	})
	// The data is to go, so it is no matter if the store has not closed cleanly.
	if now, lookErr := m.managedDisk(by, d.Name); now.Intent.Kind != catalog.Deleting {
		return api.Outcome{}, cmp.Or(err, lookErr, errStopped)
	}
	if err := m.settle(op.ctx, d.Name); err != nil {
		return api.Outcome{}, err
	}
	if _, err := m.managedDisk(by, d.Name); err == nil {
		return api.Outcome{}, api.Conflict.Errorf("disk %s is in use, by another program or gateway or through a map that a reload has added; it is not deleted", d.Name)
	} else if !hasCode(err, api.NotFound) {
		return api.Outcome{}, err
	}
	return m.changed(by, fmt.Sprintf("deleted disk %s from pool %s", d.Name, d.Volume.Pool)), nil
}

// checkMounted refuses to take an empty mount point for a pool in which the disk's data has been destroyed.
func (m *Manager) checkMounted(ctx context.Context, d catalog.Disk) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil || p.kind != pool.Directory {
		return err
	}
	switch _, err := p.Path(ctx, d.Volume.ID); {
	case errors.Is(err, pool.ErrNotFound):
		return api.Conflict.Errorf("pool %s does not have disk %s; see that the pool is mounted or, if the data is gone for good, run `srptd disk forget %[2]s`", d.Volume.Pool, d.Name)
	case errors.Is(err, pool.ErrTimeout):
		return coded(err)
	}
	return nil // The deletion meets any other trouble itself.
}

// absent is the outcome of removing what is not there. The name has been checked.
func absent(what, name string) api.Outcome {
	name, _ = parseName(what, name)
	return unchanged(fmt.Sprintf("there is no %s %s", what, name))
}

// finishDelete removes a disk's volume, state and record. If somebody turns out to use the volume,
// the disk is served again instead.
func (m *Manager) finishDelete(ctx context.Context, d catalog.Disk) error {
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	mapped := c.CheckUnmapped(d.Name)
	if mapped == nil {
		err = m.deleteVolume(ctx, d)
	}
	if mapped != nil || errors.Is(err, pool.ErrInUse) {
		return m.spare(ctx, d, cmp.Or(mapped, err))
	}
	if err == nil {
		err = m.erase(d.Name)
	}
	if err != nil {
		return err
	}
	return m.drop(ctx, d.Name)
}

// spare serves a disk again whose deletion has not harmed its volume. Otherwise it returns why.
func (m *Manager) spare(ctx context.Context, d catalog.Disk, why error) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	volume, found, err := p.findVolume(ctx, d.Volume.ID)
	if err != nil || !found || volume.State != pool.Ready {
		return cmp.Or(err, why)
	}
	left := map[pool.ID]bool{}
	for _, s := range volume.Snapshots {
		left[s.ID] = true
	}
	all := d.Snapshots
	d.Snapshots, d.Intent = nil, catalog.Intent{}
	for _, s := range all {
		if left[s.InPool] {
			d.Snapshots = append(d.Snapshots, s)
		}
	}
	if err := m.record(ctx, d, nil); err != nil {
		return err
	}
	_ = m.open(ctx, d.Name) // Status shows a disk that is not well.
	return nil
}

// deleteVolume removes a disk's volume with all its snapshots, also those that the record lacks.
func (m *Manager) deleteVolume(ctx context.Context, d catalog.Disk) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	m.step("delete the volume of disk " + d.Name)
	// Only a refusal costs a list of the whole pool.
	if err = p.Delete(ctx, d.Volume.ID); !errors.Is(err, pool.ErrInUse) {
		return err
	}
	volume, _, listErr := p.findVolume(ctx, d.Volume.ID)
	if listErr != nil || len(volume.Snapshots) == 0 {
		return cmp.Or(listErr, err)
	}
	for _, s := range volume.Snapshots {
		if err := p.DeleteSnapshot(ctx, pool.Ref{Volume: d.Volume.ID, Snapshot: s.ID}); err != nil {
			return err
		}
	}
	return p.Delete(ctx, d.Volume.ID)
}

// erase removes a disk's identity and reservations, so that its name is free for a new one.
func (m *Manager) erase(name string) error {
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	m.step("erase the state of disk " + name)
	return c.Dir().Erase(state.NameKey(name))
}

// drop removes the record of a disk that no host has, and closes the disk.
func (m *Manager) drop(ctx context.Context, name string) error {
	var gone *disk.Disk
	err := m.change(ctx, func(c *catalog.Catalog) (err error) {
		m.step("drop the record of disk " + name)
		if err := c.RemoveDisk(name); err != nil {
			return err
		}
		gone, err = m.target.SyncDisk(name)
		return err
	})
	return errors.Join(err, m.retire(ctx, gone))
}

// ForgetDisk implements api.Service. It asks no pool, so it also ends a disk whose pool is gone for good.
func (m *Manager) ForgetDisk(ctx context.Context, by api.Caller, name string) (api.Outcome, error) {
	name, err := parseName("disk", name)
	if err = cmp.Or(socketOnly(by, "a disk can be forgotten"), err); err != nil {
		return api.Outcome{}, err
	}
	op, err := m.takeAsIs(ctx, activity{doing: "being forgotten"}, name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	d, err := m.managedDisk(by, name)
	if hasCode(err, api.NotFound) {
		return absent("disk", name), nil
	} else if err != nil {
		return api.Outcome{}, err
	}
	if k := m.target.Disk(name); k != nil {
		if err := m.awaitStore(op.ctx, name, k.WouldLoseData); err != nil && k.HoldsDeleted() {
			return api.Outcome{}, api.Conflict.Errorf("forgetting it would lose its data: %v", err)
		}
	}
	var warnings []string
	if err := m.drop(op.ctx, name); err != nil {
		if _, lookErr := m.managedDisk(by, name); !hasCode(lookErr, api.NotFound) {
			return api.Outcome{}, err
		}
		warnings = []string{err.Error()}
	}
	if m.shareAt(d.Volume.Place) != nil {
		return m.changed(by, fmt.Sprintf("this gateway has closed disk %s; pool %s still lists it, and any gateway can map it", name, d.Volume.Pool), warnings...), nil
	}
	if !d.Served() {
		return m.changed(by, fmt.Sprintf("forgot disk %s; pool %s may still hold its volume %s", name, d.Volume.Pool, d.Volume.ID), warnings...), nil
	}
	back := fmt.Sprintf("--path %q", d.Path)
	if d.Pooled() {
		back = "--pool " + d.Volume.Pool + " " + back
	}
	return m.changed(by, fmt.Sprintf("forgot disk %[1]s; its data and identity stay, and `srptd disk create %[1]s %[2]s` brings it back", name, back), warnings...), nil
}
