package daemon

import (
	"cmp"
	"errors"
	"net"
	"path/filepath"
	"runtime"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/metrics"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// startWait is how long logins are held for disks that are slow to open.
const startWait = 5 * time.Second

// Start opens the state directory, listens, opens the disks, and then answers logins.
func Start(opts Options) (*Daemon, error) {
	d := newDaemon(opts)
	d.journal = d.server.Activity().StartJournal(d.logEvent, d.logLeftOut)
	start := d.start
	if opts.Predecessor != nil {
		start = d.takeOver
	}
	d.changing <- struct{}{}
	err := start(opts.Config)
	<-d.changing
	if err != nil {
		return nil, errors.Join(err, d.Stop(storeWait))
	}
	return d, nil
}

func (d *Daemon) start(cfg *config.Config) (err error) {
	d.state, err = state.Open(ownDir(cfg))
	if err != nil {
		return err
	}
	if err := d.readState(cfg, nil); err != nil {
		return err
	}
	if err := d.bindEndpoints(cfg); err != nil {
		return err
	}
	if err := d.openTarget(cfg); err != nil {
		return err
	}
	if err := d.listen(cfg); err != nil {
		return err
	}
	d.setDiskEnv()
	if d.pair != nil {
		return d.servePair(cfg, d.pair.Recall)
	}
	first, err := d.plan(cfg)
	if err != nil {
		return err
	}
	return d.serveFirst(first)
}

// readState reads what the state directory has of the target as a whole. link is for pair.Options.
func (d *Daemon) readState(cfg *config.Config, link *net.TCPListener) (err error) {
	d.ledger, err = ledger.Open(d.state, d.log)
	if err != nil {
		return err
	}
	if cfg.Pair.Enabled() {
		return d.openPair(cfg, link)
	}
	record, err := d.state.Pair()
	if err != nil {
		return err
	}
	if record.ID != "" {
		return admin.Reject("the state directory %s is a pair's, and its other machine could not tell that this one serves; "+
			"put the [pair] table back or, once the other machine has left for good, remove the file %s", cfg.StateDir, filepath.Join(cfg.StateDir, "pair"))
	}
	return d.readTarget(cfg)
}

func (d *Daemon) readTarget(cfg *config.Config) (err error) {
	d.guid = uint64(cfg.Target.GUID)
	if d.guid == 0 {
		d.guid, err = d.state.TargetGUID()
		if err != nil {
			return err
		}
	}
	d.idExt = cmp.Or(uint64(cfg.Target.IDExt), d.guid)
	d.ports.dir, d.ports.ids, d.ports.gateway = d.state, map[adapterPort]scsi.PortID{}, cfg.Target.Ceph.Gateway
	return d.loadBlocked()
}

// openTarget opens the adapters for a target that holds all logins. It needs only the target's IDs.
func (d *Daemon) openTarget(cfg *config.Config) error {
	memory, err := d.memoryLimit(int64(cfg.Target.MemoryLimit))
	if err != nil {
		return err
	}
	d.pollers = cmp.Or(cfg.Target.Pollers, min(max(runtime.NumCPU()/2, 1), 8))
	d.target = srp.New(srp.Options{
		Server: d.server, Log: d.log, ID: wire.NewPortID(d.idExt, d.guid), PortID: d.ports.assign, HoldLogins: true,
		Pollers: d.pollers, MemoryLimit: int(memory), Spin: spin(d.pollers), CPUsNear: cpusNear(cfg.Target), ChannelBook: channelBook{d},
	})
	d.fabric, err = d.openFabric(&cfg.Target)
	return err
}

// channelBook is the ledger, which an upgrade reads only after it has made the target.
type channelBook struct{ *Daemon }

func (b channelBook) Channels(peer srp.Peer) int           { return b.ledger.Channels(peer) }
func (b channelBook) SetChannels(peer srp.Peer, count int) { b.ledger.SetChannels(peer, count) }

func (d *Daemon) setDiskEnv() {
	d.diskEnv = disk.Env{
		Dir: d.state, Server: d.server, Log: d.log,
		NewProvider: d.newProvider, Wrap: d.opts.Wrap, Relabeled: d.relabeled, GiveUp: d.giveUp, InPool: d.inPool,
	}
}

// serveFirst puts the first generation in force, and then lets hosts and operators in.
func (d *Daemon) serveFirst(first *generation) error {
	first.claims.Apply()
	d.current.Store(first)
	d.numberPorts() // in their own order, not that of the first logins
	d.activateVolumes(first)
	if err := d.openAtStart(first); err != nil {
		return err
	}
	d.applyPolicy(first, func() {})
	d.target.AcceptLogins()
	for _, clash := range d.ledger.Clashes(first.offers(labelID)) {
		d.log.WithField("reason", clash.Withheld()).Warn("not as configured")
	}
	d.managed.Start()
	d.openDoors(first.cfg)
	return nil
}

// openDoors is the end of every start.
func (d *Daemon) openDoors(cfg *config.Config) {
	d.announce(cfg)
	if d.pair != nil {
		d.pair.Start()
	}
	d.serveAPI()
	d.metrics.serve(metrics.Handler(d.Status))
	go d.watchState()
	go d.space.Run()
}

// openAtStart opens the disks. Those from the command line must all open, unless hosts are using the others already.
func (d *Daemon) openAtStart(g *generation) error {
	if len(g.cfg.Disks) == 0 || !g.cfg.Disks[0].Bare || d.opts.Predecessor != nil {
		deadline := time.Now().Add(startWait)
		d.eachDisk(g.disks, func(k *disk.Disk) error { return k.Open(deadline) }, startWait)
		return nil
	}
	for _, k := range g.disks {
		if err := d.openBare(k); err != nil {
			return err
		}
	}
	return nil
}

// openBare opens a disk from the command line. Its failure ends the program, so no `srptd disk` command can mend it.
func (d *Daemon) openBare(k *disk.Disk) error {
	err := k.Reconcile()
	if d.opts.Adopt && k.Shape().State == admin.DiskOffline {
		err = k.Act(admin.DiskRequest{Action: admin.PutOnline})
	}
	if now := k.Shape().State; d.opts.Adopt && (now == admin.DiskDifferent || now == admin.DiskShrunk) {
		err = k.Act(admin.DiskRequest{Action: admin.Adopt, Force: true})
	}
	return err
}
