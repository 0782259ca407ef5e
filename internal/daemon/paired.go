package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pair"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// ownDir is the directory that a daemon has open all its life.
func ownDir(cfg *config.Config) string {
	if cfg.Pair.Enabled() {
		return cfg.Pair.LocalDir
	}
	return cfg.StateDir
}

// openPair takes the place of reading the target's IDs and blocks, which a standby is told.
func (d *Daemon) openPair(cfg *config.Config, link *net.TCPListener) (err error) {
	d.pair, err = pair.Open(pair.Options{
		Config: cfg, Daemon: paired{d}, Server: d.server, Local: d.state, Log: d.log, Dial: d.opts.DialPeer, Listener: link,
	})
	if err != nil {
		return err
	}
	d.ports.dir, d.ports.ids, d.ports.gateway = d.state, map[adapterPort]scsi.PortID{}, d.pair.Side()
	d.blocked.Store(new([]string))
	return nil
}

// servePair takes the place of serveFirst. enter gives the machine its first role.
func (d *Daemon) servePair(cfg *config.Config, enter func() error) error {
	d.diskEnv.Dir, d.diskEnv.Pair = nil, d.pair
	d.current.Store(&generation{cfg: cfg})
	d.numberPorts()
	if err := enter(); err != nil {
		return err
	}
	d.target.AcceptLogins()
	d.openDoors(cfg)
	return nil
}

var errNoPair = admin.Reject("this target is not one of a pair; that needs a [pair] table in its configuration")

// Promote implements admin.Service.
func (d *Daemon) Promote(ctx context.Context, request admin.PromoteRequest) (admin.Report, error) {
	if d.pair == nil {
		return admin.Report{}, errNoPair
	}
	return d.pair.Promote(ctx, request)
}

// Demote implements admin.Service.
func (d *Daemon) Demote(ctx context.Context, _ admin.DemoteRequest) (admin.Report, error) {
	if d.pair == nil {
		return admin.Report{}, errNoPair
	}
	return d.pair.Demote(ctx)
}

// requireActive refuses what needs the state directory, unless the daemon has it.
func (d *Daemon) requireActive() error {
	if d.pair == nil {
		return nil
	}
	if role := d.pair.Role(); role != admin.RoleActive {
		return admin.Reject("this machine is %s; give the command on the active one", role)
	}
	return nil
}

// beginCommand is beginChange for the operator, who is not kept waiting by a demotion, since that may hang for good.
func (d *Daemon) beginCommand() error {
	if d.pair != nil && d.pair.Role() == admin.RoleDemoting {
		return errors.New("this machine is demoting; try again once it is standby")
	}
	return d.beginChange()
}

// pardon passes the operator's --force on to the standby's ledger.
func (d *Daemon) pardon() (warnings []string) {
	if d.pair == nil {
		return nil
	}
	return d.pair.Pardon()
}

// paired is the daemon as pair.Daemon. standby.go has the rest.
type paired struct{ *Daemon }

func (d paired) BeginChange() error { return d.beginChange() }
func (d paired) EndChange()         { d.endChange() }

func (d paired) Nexuses() (ids []scsi.NexusID) {
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	target, _ := d.targetStatus(ctx) // Without an answer, ports are matched by their numbers.
	seen := map[scsi.NexusID]bool{}
	for _, c := range target.Channels {
		if !seen[c.Nexus] {
			seen[c.Nexus], ids = true, append(ids, c.Nexus)
		}
	}
	return ids
}

func (d paired) OpenDisks(dir *state.Dir, force bool) (warnings []string, err error) {
	if _, err := dir.Blocked(); err != nil { // before any store is touched
		return nil, err
	}
	d.diskEnv.Dir = dir
	next, err := d.plan(d.Config())
	if err != nil {
		return nil, err
	}
	next.claims.Apply()
	d.current.Store(next)
	d.activateVolumes(next)
	d.eachDisk(next.disks, (*disk.Disk).Reconcile, storeWait) // Their states say how it went.
	warnings, err = judgeStores(next.disks, force)
	if err != nil {
		return nil, err
	}
	if d.isStopping() {
		return nil, errStopping
	}
	if err := d.ledger.Share(dir); err != nil {
		return nil, err
	}
	return warnings, d.loadBlocked()
}

// judgeStores lets a promotion go on without a sick disk, which must not keep the others from their
// hosts. A store that is in use, or none that opens, says that the storage is not this machine's yet.
func judgeStores(disks []*disk.Disk, force bool) (warnings []string, err error) {
	var online int
	var sick, busy []string
	for _, k := range disks {
		status := k.Status()
		problem := fmt.Sprintf("disk %s: %s", k.Name(), status.Problem)
		if status.Problem != "" {
			warnings = append(warnings, problem)
		}
		switch status.State {
		case admin.DiskOnline:
			online++
		case admin.DiskOffline:
		case admin.DiskBusy:
			busy = append(busy, problem)
		default:
			sick = append(sick, problem)
		}
	}
	firstFew := func(problems []string) string { return strings.Join(problems[:min(len(problems), 4)], ". Also, ") }
	switch {
	case force:
	case len(busy) > 0:
		return nil, fmt.Errorf("a store is in use, perhaps by the other machine: %s", firstFew(busy))
	case len(sick) > 0 && online == 0:
		return nil, fmt.Errorf("no store opens: %s. If a `srptd disk` command is to mend it, promote with --force first", firstFew(sick))
	}
	return warnings, nil
}

func (d paired) ShowDisks(record state.Pair) (warnings []string) {
	g, drained := d.current.Load(), make(chan struct{})
	d.setIDs(record)
	d.managed.Start()
	d.applyPolicy(g, func() { close(drained) })
	warnings = d.awaitDrain(drained)
	for _, clash := range d.ledger.Clashes(g.offers(labelID)) {
		warnings = append(warnings, clash.Withheld())
	}
	return warnings
}

func (d paired) CheckClose() error {
	if dangers := d.lostFiles(d.current.Load(), &generation{}); len(dangers) > 0 {
		return fmt.Errorf("closing a deleted file would lose its data: %s", dangers[0].instead)
	}
	return nil
}

func (d paired) CloseDisks() error {
	<-d.managed.Stop() // No pool may be changed once the other machine can have it.
	g := d.current.Load()
	results := make(chan error, len(g.disks))
	for _, k := range g.disks {
		go func() { results <- k.Retire() }()
	}
	var failures []error
	for range g.disks {
		failures = append(failures, <-results)
	}
	d.removed.Wait()
	// Hosts may log in until the end. What is not saved there, this machine's own ledger has.
	_ = d.ledger.Unshare()
	d.current.Store(&generation{cfg: g.files()})
	d.space.LetGo()
	d.diskEnv.Dir = nil
	return errors.Join(failures...)
}

func (d paired) Picture() (pair.Picture, map[string]*scsi.Disk) {
	d.policyMu.Lock()
	g := d.shown
	d.policyMu.Unlock()
	picture, units := pair.Picture{Hosts: listOf(g.cfg.Hosts, pair.HostOf), Blocked: slices.Clone(*d.blocked.Load())}, map[string]*scsi.Disk{}
	for i, k := range g.disks {
		entry := pair.Disk{Name: k.Name(), ID: labelID(k), ReadOnly: g.cfg.Disks[i].ReadOnly, Drive: disk.DriveOf(g.cfg.Disks[i])}
		entry.Identity, entry.BlockSize = k.Face()
		if appearance, ok := k.Unit().Appearance(); ok {
			entry.Appearance = &appearance
		}
		picture.Disks, units[k.Name()] = append(picture.Disks, entry), k.Unit()
	}
	return picture, units
}
