package daemon

import (
	"encoding/hex"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pair"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// mirroredDisk is a disk of the active machine, as a standby shows it.
type mirroredDisk struct {
	pair.Disk
	unit *scsi.Disk
}

// targetIDs are the halves of the port ID that hosts are told to log in to.
type targetIDs struct{ idExt, guid uint64 }

// ids are zero on a standby that has never heard of them.
func (d *Daemon) ids() targetIDs {
	if told := d.pairIDs.Load(); told != nil {
		return *told
	}
	return targetIDs{d.idExt, d.guid}
}

// setIDs gives the machine of a pair the target's IDs. Logins may name them as they are, too,
// which is how the hosts of a lone target that has become a pair know it.
func (d *Daemon) setIDs(record state.Pair) {
	ids := targetIDs{uint64(record.IDExt), d.pair.ControllerGUID(uint64(record.GUID))}
	if record.GUID == 0 || ids == d.ids() {
		return
	}
	d.pairIDs.Store(&ids)
	d.target.SetID(wire.NewPortID(ids.idExt, ids.guid), wire.NewPortID(ids.idExt, uint64(record.GUID)))
	if d.agent != nil { // Otherwise the start has yet to come to it.
		d.lines.reset()
		d.agent.Update(d.discovery(d.Config()))
		d.followFabric()
	}
}

func (d paired) ShowPicture(picture *pair.Picture, units map[string]*scsi.Disk, pardon bool) {
	g := &generation{cfg: &config.Config{Hosts: listOf(picture.Hosts, pair.Host.Entry)}, mirrored: map[string]mirroredDisk{}}
	for _, k := range picture.Disks {
		g.cfg.Disks = append(g.cfg.Disks, config.Disk{Name: k.Name, ReadOnly: k.ReadOnly})
		g.mirrored[k.Name] = mirroredDisk{k, units[k.Name]}
	}
	d.policyMu.Lock()
	d.blocked.Store(&picture.Blocked)
	d.showMirroredLocked(*g, pardon)
	d.policyMu.Unlock()
	d.setIDs(picture.Record) // after the policy, so that a host that finds the target is let in
}

// showMirroredLocked shows the active machine's disks and hosts, within this machine's own limits.
func (d *Daemon) showMirroredLocked(g generation, pardon bool) {
	g.cfg = &config.Config{Target: d.Config().Target, Disks: g.cfg.Disks, Hosts: g.cfg.Hosts}
	if pardon {
		d.ledger.Allow(g.offers(labelID))
	}
	d.shown = &g
	d.setPolicyLocked(func() {})
}

// reloadStandby is the rest of a reload on a standby, whose disks and hosts wait for its promotion.
func (d *Daemon) reloadStandby(cfg *config.Config, request admin.ReloadRequest) (admin.Report, error) {
	if request.DryRun {
		return admin.Report{}, d.tryListeners(cfg)
	}
	if err := d.switchListeners(cfg); err != nil {
		return admin.Report{}, err
	}
	report := d.restoreState()
	d.putInForce(&generation{cfg: cfg})
	d.policyMu.Lock()
	defer d.policyMu.Unlock()
	d.showMirroredLocked(*d.shown, request.Force)
	for _, clash := range d.ledger.Clashes(d.shown.offers(labelID)) {
		report.Warnings = append(report.Warnings, clash.Withheld())
	}
	return report, nil
}

// inEffect returns the generation that status describes: on a standby, what it shows of the active machine.
func (d *Daemon) inEffect() *generation {
	g := d.current.Load()
	if d.pair == nil || g.named != nil {
		return g
	}
	d.policyMu.Lock()
	defer d.policyMu.Unlock()
	return d.shown
}

// diskStatus describes a generation's disks. A standby's have the paths of its own configuration.
func (g *generation) diskStatus(own *config.Config) []admin.Disk {
	if g.mirrored == nil {
		return listOf(g.disks, (*disk.Disk).Status)
	}
	paths := map[string]string{}
	for _, entry := range own.Disks {
		paths[entry.Name] = entry.Path
	}
	return listOf(g.cfg.Disks, func(entry config.Disk) admin.Disk {
		k := g.mirrored[entry.Name]
		status := admin.Disk{
			Name: k.Name, Path: paths[k.Name], State: admin.DiskStandby, BlockSize: k.BlockSize, ReadOnly: k.ReadOnly,
			Serial: k.Identity.Serial, NAA: hex.EncodeToString(k.Identity.NAA),
		}
		if a := k.Appearance; a != nil {
			status.Size, status.ReadOnly, status.Cache = a.Store.Size, a.ReadOnly, string(config.WriteThrough)
			if a.Writeback {
				status.Cache = string(config.WriteBack)
			}
		}
		disk.DescribeReservations(k.unit, &status)
		status.FailedCommands = admin.FailedCommands(k.unit.Failures())
		disk.DescribeDrive(k.unit, k.Drive, &status)
		return status
	})
}

// reset is for a target that has other IDs, and so only new paths.
func (b *lineBook) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.first = ""
}
