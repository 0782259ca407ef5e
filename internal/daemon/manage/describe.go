package manage

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
)

// Disks implements api.Service. It waits for no store, and only a moment for a Ceph pool.
func (m *Manager) Disks(ctx context.Context, by api.Caller) ([]api.Disk, error) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	disks := []api.Disk{}
	for _, d := range c.Disks(func(d *catalog.Disk) bool { return maySeeDisk(by, d) }) {
		disks = append(disks, m.describeManaged(by, c, d))
	}
	for _, d := range m.disksElsewhere(ctx, by, c) {
		disks = append(disks, m.describeElsewhere(by, c, d))
	}
	if !confined(by) {
		for _, entry := range c.Files().Disks {
			disks = append(disks, m.describeFromFile(by, c, entry))
		}
	}
	slices.SortStableFunc(disks, func(a, b api.Disk) int { return cmp.Compare(a.Name, b.Name) })
	// A shared disk that has just left the catalog has been found twice.
	return slices.CompactFunc(disks, func(a, b api.Disk) bool { return a.Name == b.Name }), nil
}

// Disk implements api.Service.
func (m *Manager) Disk(ctx context.Context, by api.Caller, name string) (api.Disk, error) {
	name, err := parseName("disk", name)
	if err != nil {
		return api.Disk{}, err
	}
	c, err := m.target.Catalog()
	if err != nil {
		return api.Disk{}, err
	}
	if entry := c.FileDisk(name); entry != nil && !confined(by) {
		return m.describeFromFile(by, c, *entry), nil
	}
	if !c.HasDisk(name) {
		return m.showElsewhere(ctx, by, c, name)
	}
	d, err := m.managedDisk(by, name)
	if err != nil {
		return api.Disk{}, err
	}
	return m.describeManaged(by, c, d), nil
}

// withDisk adds a disk, as it is now, to the outcome of a change of it.
func (m *Manager) withDisk(ctx context.Context, by api.Caller, name string, outcome api.Outcome) (api.DiskOutcome, error) {
	info, err := m.Disk(ctx, by, name)
	return api.DiskOutcome{Outcome: outcome, Disk: info}, err
}

func (m *Manager) describeManaged(by api.Caller, c *catalog.Catalog, d catalog.Disk) api.Disk {
	info := api.Disk{
		Name: d.Name, Managed: true, Pool: d.Volume.Pool, Path: d.Path, Size: d.Size, BlockSize: d.BlockSize, Cache: string(d.Cache),
		State: string(d.Intent.Kind), Origin: d.Origin, Created: d.At, CreatedBy: d.By, Snapshots: snapshotsOf(d),
	}
	m.describeServed(by, c, &info)
	if err := m.unsettledError(d.Name); err != nil && d.Intent.Kind != catalog.Idle {
		info.Problem = err.Error()
	}
	return withoutPaths(by, info)
}

func (m *Manager) describeFromFile(by api.Caller, c *catalog.Catalog, entry config.Disk) api.Disk {
	info := api.Disk{Name: entry.Name, Source: entry.Pos.String(), Path: entry.Path, Cache: string(entry.Cache), Snapshots: []api.Snapshot{}}
	m.describeServed(by, c, &info)
	return withoutPaths(by, info)
}

func withoutPaths(by api.Caller, info api.Disk) api.Disk {
	if by.Grant != nil {
		info.Path, info.Source, info.Problem = "", "", api.HidePaths(info.Problem)
		if info.Move != nil {
			info.Move.Message = api.HidePaths(info.Move.Message)
		}
	}
	return info
}

// describeServed adds the maps, and what only the running disk knows.
func (m *Manager) describeServed(by api.Caller, c *catalog.Catalog, info *api.Disk) {
	info.Maps = mapsOf(c.LinksOfDisk(info.Name), func(l catalog.Link) bool { return mayUseHost(by, c, l.Host) })
	if k := m.target.Disk(info.Name); k != nil {
		status := k.Status()
		info.State, info.Problem, info.WWID = string(status.State), status.Problem, wwidOf(k)
		info.Size, info.BlockSize = cmp.Or(status.Size, info.Size), status.BlockSize
		info.Path, info.Move = status.Path, m.describeMove(by, k)
	}
}

func snapshotsOf(d catalog.Disk) []api.Snapshot {
	snapshots := []api.Snapshot{}
	for _, s := range d.Snapshots {
		snapshots = append(snapshots, api.Snapshot{SnapshotName: api.SnapshotName{Disk: d.Name, Name: s.Name}, ID: s.ID, Size: s.Size, Created: s.At})
	}
	return snapshots
}

func mapsOf(links []catalog.Link, keep func(catalog.Link) bool) []api.Map {
	maps := []api.Map{}
	for _, l := range links {
		if !l.Vacant && keep(l) {
			maps = append(maps, mapOf(l))
		}
	}
	return maps
}

func mapOf(l catalog.Link) api.Map {
	return api.Map{Disk: l.Disk, Host: l.Host, LUN: int(l.LUN), ReadOnly: l.ReadOnly, Managed: l.Managed()}
}

// wwidOf spells a disk's best designator as scsi_id and multipathd do, or returns "" if it is not known yet.
func wwidOf(k *disk.Disk) string {
	switch id, _ := k.Face(); {
	case k.Label().Hidden:
		return ""
	case len(id.NAA) > 0:
		return "3" + hex.EncodeToString(id.NAA)
	case len(id.EUI64) > 0:
		return "2" + hex.EncodeToString(id.EUI64)
	case id.T10 != "":
		return "1" + strings.Join(strings.Fields(id.T10), "_")
	}
	return ""
}
