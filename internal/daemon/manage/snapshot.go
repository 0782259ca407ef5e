package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// maxSnapshots is the most of one disk.
const maxSnapshots = 1000

// Snapshots implements api.Service. It waits for no pool, but for a moment for Ceph.
func (m *Manager) Snapshots(ctx context.Context, by api.Caller, disk string) ([]api.Snapshot, error) {
	if disk != "" {
		info, err := m.Disk(ctx, by, disk)
		return info.Snapshots, err
	}
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	all := []api.Snapshot{}
	for _, d := range c.Disks(func(d *catalog.Disk) bool { return maySeeDisk(by, d) }) {
		all = append(all, snapshotsOf(d)...)
	}
	for _, d := range m.disksElsewhere(ctx, by, c) {
		all = append(all, snapshotsOf(d.Disk)...)
	}
	slices.SortStableFunc(all, func(a, b api.Snapshot) int { return cmp.Compare(a.Disk, b.Disk) })
	return all, nil
}

// parseSnapshot reads the name of a snapshot that may exist.
func parseSnapshot(text api.SnapshotName) (api.SnapshotName, error) {
	disk, diskErr := parseName("disk", text.Disk)
	name, err := parseName("snapshot", text.Name)
	return api.SnapshotName{Disk: disk, Name: name}, cmp.Or(diskErr, err)
}

func findSnapshot(d catalog.Disk, match func(catalog.Snapshot) bool) (catalog.Snapshot, bool) {
	if i := slices.IndexFunc(d.Snapshots, match); i >= 0 {
		return d.Snapshots[i], true
	}
	return catalog.Snapshot{}, false
}

func snapshotNamed(d catalog.Disk, name string) (catalog.Snapshot, bool) {
	return findSnapshot(d, func(s catalog.Snapshot) bool { return s.Name == name })
}

func noSnapshot(disk, name string) error {
	return api.NotFound.Errorf("there is no snapshot %s@%s; `srptd snapshot list %[1]s` lists them", disk, name)
}

func refOf(d catalog.Disk, s catalog.Snapshot) pool.Ref {
	return pool.Ref{Volume: d.Volume.ID, Snapshot: s.InPool}
}

// contentsID is the ID of a snapshot that was taken here. It can be told from the
// pool alone, so a chain of backups outlasts a lost catalog.
func contentsID(volume, inPool pool.ID) string { return string(volume) + "." + string(inPool) }

// newSnapshot returns the record of a snapshot of a disk as it is now.
func newSnapshot(d catalog.Disk, name string, inPool pool.ID) catalog.Snapshot {
	return catalog.Snapshot{Name: name, InPool: inPool, ID: contentsID(d.Volume.ID, inPool), Size: d.Size, At: time.Now().UTC().Truncate(time.Second)}
}

// withSnapshot returns the record of a disk whose intent has made its snapshot.
func withSnapshot(d catalog.Disk) catalog.Disk {
	d.Snapshots, d.Intent = append(slices.Clip(d.Snapshots), d.Intent.Snapshot), catalog.Intent{}
	return d
}

func checkRoomForSnapshot(d catalog.Disk) error {
	switch {
	case !d.Pooled():
		return api.Conflict.Errorf("disk %[1]s is in no pool, so it can have no snapshots; `srptd disk move %[1]s --pool POOL` puts it in one", d.Name)
	case len(d.Snapshots) >= maxSnapshots:
		return api.Full.Errorf("disk %s has %d snapshots, which is the limit; delete some", d.Name, maxSnapshots)
	}
	return nil
}

// parseSet reads the names of new snapshots of one instant.
func parseSet(texts []api.SnapshotName) (names []api.SnapshotName, disks []string, err error) {
	if len(texts) == 0 || len(texts) > pool.MaxAtOnce {
		return nil, nil, api.Invalid.Errorf("name from 1 to %d snapshots, each written DISK@SNAP", pool.MaxAtOnce)
	}
	for _, text := range texts {
		disk, diskErr := parseName("disk", text.Disk)
		name, err := parseNewName("snapshot", text.Name)
		if err = cmp.Or(diskErr, err); err != nil {
			return nil, nil, err
		}
		if slices.Contains(disks, disk) {
			return nil, nil, api.Invalid.Errorf("disk %s is named twice", disk)
		}
		names, disks = append(names, api.SnapshotName{Disk: disk, Name: name}), append(disks, disk)
	}
	return names, disks, nil
}

func (m *Manager) managedDisks(by api.Caller, names []string) ([]catalog.Disk, error) {
	disks := make([]catalog.Disk, len(names))
	for i, name := range names {
		d, err := m.managedDisk(by, name)
		if err != nil {
			return nil, err
		}
		disks[i] = d
	}
	return disks, nil
}

// CreateSnapshots implements api.Service. It takes all of them or none.
func (m *Manager) CreateSnapshots(ctx context.Context, by api.Caller, request api.CreateSnapshots) (outcome api.SnapshotsOutcome, err error) {
	names, diskNames, err := parseSet(request.Snapshots)
	if err = cmp.Or(mayChange(by), err); err != nil {
		return outcome, err
	}
	for _, name := range diskNames {
		if err := m.fetchShared(ctx, by, name, ""); err != nil {
			return outcome, err
		}
	}
	if _, err := m.managedDisks(by, diskNames); err != nil { // Another's disk is not held up.
		return outcome, err
	}
	op, err := m.take(ctx, activity{doing: "being snapshotted"}, diskNames...)
	if err != nil {
		return outcome, err
	}
	defer op.end()
	disks, err := m.managedDisks(by, diskNames)
	if err != nil {
		return outcome, err
	}
	taken, err := takenAlready(disks, names)
	if err != nil {
		return outcome, err
	}
	if taken {
		s, _ := snapshotNamed(disks[0], names[0].Name)
		outcome.Outcome = unchanged(fmt.Sprintf("there is already %s, taken at %s UTC", listed(names), s.At.UTC().Format(time.DateTime)))
	} else {
		warnings, err := m.snapshot(op.ctx, by, disks, names)
		if err != nil {
			return outcome, err
		}
		outcome.Outcome = m.changed(by, "took "+listed(names), warnings...)
	}
	for i, d := range disks {
		all := snapshotsOf(d)
		outcome.Snapshots = append(outcome.Snapshots, all[slices.IndexFunc(all, func(s api.Snapshot) bool { return s.SnapshotName == names[i] })])
	}
	return outcome, nil
}

func listed(names []api.SnapshotName) string {
	if len(names) == 1 {
		return "the snapshot " + names[0].String()
	}
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = name.String()
	}
	return "the set of snapshots " + strings.Join(texts, ", ")
}

// takenAlready reports whether all the snapshots exist, and are of one instant. If only some are so, it is an error.
func takenAlready(disks []catalog.Disk, names []api.SnapshotName) (bool, error) {
	first, taken := snapshotNamed(disks[0], names[0].Name)
	for i, d := range disks {
		s, found := snapshotNamed(d, names[i].Name)
		if s.InPool == first.InPool { // Those of one instant have one ID in their pools.
			continue
		}
		has, other := names[i], names[0]
		if !found {
			has, other = other, has
		}
		return false, api.Conflict.Errorf("there is a snapshot %s already, which was not taken together with %s; choose another name", has, other)
	}
	return taken, nil
}

// snapshot takes the snapshots, and adds them to disks.
func (m *Manager) snapshot(ctx context.Context, by api.Caller, disks []catalog.Disk, names []api.SnapshotName) (warnings []string, err error) {
	for _, d := range disks {
		if err := checkRoomForSnapshot(d); err != nil {
			return nil, err
		}
	}
	warnings, err = m.prepareCut(ctx, disks)
	if err != nil {
		return nil, coded(err)
	}
	inPool := newID(names[0].Name)
	for i := range disks {
		d := &disks[i]
		d.Intent = catalog.Intent{Kind: catalog.Snapshotting, Snapshot: newSnapshot(*d, names[i].Name, inPool), First: disks[0].Name}
		if err := m.record(ctx, *d, func(c *catalog.Catalog) error { return checkQuota(by, c, d.Size) }); err != nil {
			return nil, m.giveUpAll(ctx, disks, err)
		}
	}
	if err := m.cut(ctx, disks, inPool); err != nil {
		return nil, m.giveUpAll(ctx, disks, err)
	}
	for i := range disks {
		disks[i] = withSnapshot(disks[i])
		if err := m.record(ctx, disks[i], nil); err != nil {
			return nil, m.giveUpAll(ctx, disks, err)
		}
	}
	return warnings, nil
}

func (m *Manager) giveUpAll(ctx context.Context, disks []catalog.Disk, cause error) error {
	_ = sideBySide(disks, func(_ int, d catalog.Disk) error { return m.giveUp(ctx, d.Name, cause) }) // Each returns the cause.
	return coded(cause)
}

// sideBySide calls f for all items at once, and returns the first of their errors.
func sideBySide[T any](items []T, f func(int, T) error) error {
	errs := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { errs[i] = f(i, item) })
	}
	all.Wait()
	return cmp.Or(errs...)
}

// settleSnapshot keeps a snapshot only if the first of its set is on record, which shows that the hold lasted.
func (m *Manager) settleSnapshot(ctx context.Context, d catalog.Disk) error {
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	first, _ := c.Disk(d.Intent.First)
	if _, whole := findSnapshot(first, func(s catalog.Snapshot) bool { return s.InPool == d.Intent.Snapshot.InPool }); whole {
		return m.record(ctx, withSnapshot(d), nil)
	}
	if err := m.removeSnapshot(ctx, d); err != nil {
		return err
	}
	d.Intent = catalog.Intent{}
	return m.record(ctx, d, nil)
}

// removeSnapshot deletes the snapshot of a disk's intent from its pool.
func (m *Manager) removeSnapshot(ctx context.Context, d catalog.Disk) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	m.step("delete a snapshot of disk " + d.Name)
	return p.DeleteSnapshot(ctx, refOf(d, d.Intent.Snapshot))
}

// DeleteSnapshot implements api.Service.
func (m *Manager) DeleteSnapshot(ctx context.Context, by api.Caller, name api.SnapshotName) (api.Outcome, error) {
	name, err := parseSnapshot(name)
	if err != nil {
		return api.Outcome{}, err
	}
	op, d, err := m.takeManaged(ctx, by, activity{doing: "having a snapshot deleted"}, name.Disk)
	if hasCode(err, api.NotFound) {
		return absent("disk", name.Disk), nil
	} else if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	s, found := snapshotNamed(d, name.Name)
	if !found {
		return unchanged("there is no snapshot " + name.String()), nil
	}
	d.Intent = catalog.Intent{Kind: catalog.Pruning, Snapshot: s}
	if err := m.record(op.ctx, d, func(*catalog.Catalog) error { return m.checkUnread(d, s) }); err != nil {
		return api.Outcome{}, err
	}
	if err := m.settle(op.ctx, d.Name); err != nil {
		return api.Outcome{}, err
	}
	if now, _ := m.managedDisk(by, d.Name); len(now.Snapshots) == len(d.Snapshots) {
		return api.Outcome{}, api.Conflict.Errorf("another program has the snapshot %s open, or holds it; it is not deleted", name)
	}
	return m.changed(by, fmt.Sprintf("deleted the snapshot %s", name)), nil
}

// finishPruning deletes a snapshot, or keeps it if it turns out to be in use.
func (m *Manager) finishPruning(ctx context.Context, d catalog.Disk) error {
	switch err := m.removeSnapshot(ctx, d); {
	case err == nil:
		d.Snapshots = slices.DeleteFunc(slices.Clone(d.Snapshots), func(s catalog.Snapshot) bool { return s.InPool == d.Intent.Snapshot.InPool })
	case !errors.Is(err, pool.ErrInUse):
		return err
	}
	d.Intent = catalog.Intent{}
	return m.record(ctx, d, nil)
}
