package manage

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// maxWindowsLUN is the highest that Windows can address.
const maxWindowsLUN = 255

// parseEnds reads the names of a map's disk and host.
func parseEnds(by api.Caller, diskText, hostText string) (disk, host string, err error) {
	disk, diskErr := parseName("disk", diskText)
	host, hostErr := parseName("host", hostText)
	return disk, host, cmp.Or(mayChange(by), diskErr, hostErr)
}

func linkOf(c *catalog.Catalog, disk, host string) (catalog.Link, bool) {
	links := c.LinksOfDisk(disk)
	if i := slices.IndexFunc(links, func(l catalog.Link) bool { return l.Host == host }); i >= 0 {
		return links[i], true
	}
	return catalog.Link{}, false
}

// Map implements api.Service.
func (m *Manager) Map(ctx context.Context, by api.Caller, request api.CreateMap) (outcome api.MapOutcome, err error) {
	request.Disk, request.Host, err = parseEnds(by, request.Disk, request.Host)
	if err != nil {
		return outcome, err
	}
	if n := request.LUN; n != nil && (*n < 0 || *n > int(config.MaxLUN)) {
		return outcome, api.Invalid.Errorf("LUN %d is not from 0 to %d", *n, config.MaxLUN)
	}
	if err := m.awaitBrief(ctx, request.Disk); err != nil {
		return outcome, err
	}
	done, err := m.claimShared(ctx, by, request.Disk)
	if err != nil {
		return outcome, err
	}
	defer done()
	err = m.change(ctx, func(c *catalog.Catalog) (err error) {
		if err := m.checkEnds(by, c, request.Disk, request.Host); err != nil {
			return err
		}
		link, mapped := linkOf(c, request.Disk, request.Host)
		if mapped {
			outcome.Outcome, err = m.mapAgain(link, request)
		} else {
			outcome.Outcome, err = m.addMap(by, c, request)
		}
		link, _ = linkOf(c, request.Disk, request.Host)
		outcome.Map, outcome.WWID = mapOf(link), wwidOf(m.target.Disk(request.Disk))
		return err
	})
	if err != nil {
		return api.MapOutcome{}, err
	}
	outcome.Logins = append([]string{}, m.target.Logins()...)
	if len(outcome.Logins) == 0 {
		outcome.Warnings = append(outcome.Warnings, "no host can log in, since no RDMA port is listened on; run `srptd doctor`")
	}
	return outcome, nil
}

// checkEnds passes only a disk that is served and a host that exists.
func (m *Manager) checkEnds(by api.Caller, c *catalog.Catalog, disk, host string) error {
	if confined(by) || c.FileDisk(disk) == nil {
		d, err := m.managedDisk(by, disk)
		if err != nil {
			return err
		}
		if !d.Served() {
			return api.Conflict.Errorf("disk %s is not ready, since %s it is unfinished; see `srptd disk show %[1]s`", disk, d.Intent.Kind)
		}
		if d.Sharing.Unclaimed { // It has come since claimShared looked.
			return api.Conflict.Errorf("disk %s has only just been made; repeat the command", disk)
		}
	}
	if _, managed := c.Host(host); !mayUseHost(by, c, host) || !managed && c.FileHost(host) == nil {
		return api.NotFound.Errorf("there is no host %s; `srptd host list` lists them, and `srptd host create` adds one", host)
	}
	if m.target.Disk(disk) == nil {
		return noDisk(disk)
	}
	return nil
}

// mapAgain answers a request for a disk that the host has.
func (m *Manager) mapAgain(link catalog.Link, request api.CreateMap) (api.Outcome, error) {
	has := fmt.Sprintf("disk %s is LUN %d of host %s already%s", link.Disk, link.LUN, link.Host, readOnly(link.ReadOnly))
	switch {
	case (request.LUN == nil || *request.LUN == int(link.LUN)) && request.ReadOnly == link.ReadOnly:
	case link.Managed():
		return api.Outcome{}, api.Conflict.Errorf("%s; unmap it first", has)
	default:
		return api.Outcome{}, api.Conflict.Errorf("%s, at %s; change it there", has, link.Pos)
	}
	outcome := unchanged(has)
	if request.OldDeviceDeleted { // A kill may have come before the first word was saved.
		outcome.Warnings = m.reuseLUN(link.Host, link.LUN)
	}
	return outcome, nil
}

// reuseLUN gives a host a LUN that is in the catalog, whatever it had there before.
func (m *Manager) reuseLUN(host string, lun config.LUN) (warnings []string) {
	m.target.ForgetLUN(host, lun)
	m.target.SyncHost(host)
	return m.target.Pardon()
}

func readOnly(set bool) string {
	if set {
		return ", read-only"
	}
	return ""
}

func (m *Manager) addMap(by api.Caller, c *catalog.Catalog, request api.CreateMap) (api.Outcome, error) {
	history := m.target.History(request.Host)
	lun, err := chooseLUN(c, history, request)
	if err != nil {
		return api.Outcome{}, err
	}
	m.step("record a map of disk " + request.Disk)
	if err := c.PutSlot(catalog.Slot{Host: request.Host, LUN: lun, Disk: request.Disk, ReadOnly: request.ReadOnly}); err != nil {
		return api.Outcome{}, err
	}
	var warnings []string
	if request.OldDeviceDeleted {
		warnings = m.reuseLUN(request.Host, lun)
	} else {
		m.target.AddLUN(request.Host, config.Mapping{LUN: lun, Disk: request.Disk, ReadOnly: request.ReadOnly})
	}
	if lun == maxWindowsLUN+1 && !history.Known || lun > maxWindowsLUN && history.Windows {
		warnings = append(warnings, fmt.Sprintf("Windows does not see LUNs above %d", maxWindowsLUN))
	}
	return m.changed(by, fmt.Sprintf("disk %s is LUN %d of host %s%s", request.Disk, lun, request.Host, readOnly(request.ReadOnly)), warnings...), nil
}

// chooseLUN passes over a LUN at which the host may still have a device, even one of the same disk,
// whose data may have been rolled back since the host cached it.
func chooseLUN(c *catalog.Catalog, history History, request api.CreateMap) (config.LUN, error) {
	links := c.LinksOfHost(request.Host)
	const force = "once the host has deleted its old device (`srptd rescan` does), add --force"
	if request.LUN != nil {
		lun := config.LUN(*request.LUN)
		i := slices.IndexFunc(links, func(l catalog.Link) bool { return l.LUN == lun })
		if taken := i >= 0 && !links[i].Vacant; !taken && (i >= 0 || history.Had(lun)) && !request.OldDeviceDeleted {
			return 0, api.Conflict.Errorf("host %s has had a disk at LUN %d, and may still write there; leave the LUN to srptd or, %s", request.Host, lun, force)
		}
		return lun, nil // The catalog refuses one that is taken.
	}
	highest := config.MaxLUN
	if history.Windows {
		highest = maxWindowsLUN
	}
	for lun := config.LUN(0); lun <= highest; lun++ {
		had := len(links) > 0 && links[0].LUN == lun
		taken := had && !links[0].Vacant || c.SlotDamaged(request.Host, lun)
		if had {
			links = links[1:]
		}
		if !taken && (request.OldDeviceDeleted || !had && !history.Had(lun)) {
			return lun, nil
		}
	}
	if request.OldDeviceDeleted {
		return 0, api.Full.Errorf("host %s has a disk at every LUN up to %d", request.Host, highest)
	}
	return 0, api.Full.Errorf("host %s has had a disk at every LUN up to %d, which is the highest that it can address; %s", request.Host, highest, force)
}
