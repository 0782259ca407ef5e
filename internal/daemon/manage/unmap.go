package manage

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// ends names a map.
type ends struct{ disk, host string }

// Unmap implements api.Service. It returns once no command of the host can reach the disk, or with a warning. So does a repeat.
func (m *Manager) Unmap(ctx context.Context, by api.Caller, disk, host string) (outcome api.Outcome, err error) {
	disk, host, err = parseEnds(by, disk, host)
	if err != nil {
		return outcome, err
	}
	var drained <-chan struct{}
	err = m.change(ctx, func(c *catalog.Catalog) (err error) {
		link, mapped := linkOf(c, disk, host)
		d, _ := c.Disk(disk)
		switch {
		case !mapped || !owns(by, d.Maker):
			outcome = unchanged(fmt.Sprintf("disk %s is not mapped to host %s", disk, host))
			if err := m.checkEnds(by, c, disk, host); hasCode(err, api.NotFound) {
				if slip := m.unmapSlip(by, c, ends{disk, host}, err); slip != nil {
					return slip
				}
				outcome.Warnings = []string{err.Error()}
			}
		case !maySeeDisk(by, &d) || !mayUseHost(by, c, host):
			return api.Forbidden.Errorf("disk %s stays mapped to host %s, since the token is not granted that host or the disk's pool", disk, host)
		default:
			// There is more than one if the disk was mapped again while a map's record was damaged.
			for ; mapped && err == nil; link, mapped = linkOf(c, disk, host) {
				outcome, err = m.removeMap(by, c, link)
			}
		}
		if owns(by, d.Maker) {
			m.mu.Lock()
			defer m.mu.Unlock()
			drained = m.draining[ends{disk, host}]
		}
		return err
	})
	if err != nil {
		return api.Outcome{}, err
	}
	if drained != nil {
		outcome.Warnings = append(outcome.Warnings, awaitDrain(ctx, drained)...)
	}
	if outcome.Changed {
		outcome.Warnings = append(outcome.Warnings, m.unclaimShared(ctx, disk)...)
	}
	return outcome, nil
}

// unmapSlip returns the error for an unmap of which one end is unknown, or nil if it may be a repeat.
// A token's program cleans up after disks and hosts that are gone, so it gets none.
func (m *Manager) unmapSlip(by api.Caller, c *catalog.Catalog, e ends, unknown error) error {
	switch {
	case by.Grant != nil, slices.ContainsFunc(c.LinksOfHost(e.host), func(l catalog.Link) bool { return l.Disk == e.disk }):
		return nil
	case c.HasDisk(e.host) && c.HostEntry(e.disk) != nil:
		return api.Invalid.Errorf("%[1]s is a host and %[2]s a disk; the disk comes first, as in `srptd unmap %[2]s %[1]s`", e.disk, e.host)
	case !c.HasDisk(e.disk) && len(m.sharesOf(by, c)) > 0: // It may be another gateway's.
		return nil
	}
	return unknown
}

func (m *Manager) removeMap(by api.Caller, c *catalog.Catalog, link catalog.Link) (api.Outcome, error) {
	if !link.Managed() {
		return api.Outcome{}, api.Conflict.Errorf("disk %s is mapped to host %s at %s; take that out, and run `srptd reload`", link.Disk, link.Host, link.Pos)
	}
	link.Vacant = true
	m.step("record an unmap of disk " + link.Disk)
	if err := c.PutSlot(link.Slot); err != nil {
		return api.Outcome{}, err
	}
	drained := m.target.SyncHost(link.Host)
	m.mu.Lock()
	maps.DeleteFunc(m.draining, func(_ ends, earlier <-chan struct{}) bool { return isClosed(earlier) })
	m.draining[ends{link.Disk, link.Host}] = drained
	m.mu.Unlock()
	return m.changed(by, fmt.Sprintf("disk %s is no longer LUN %d of host %s", link.Disk, link.LUN, link.Host)), nil
}
