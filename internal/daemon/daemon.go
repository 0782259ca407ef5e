// Package daemon runs a target from a configuration: start, reload and stop.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/cm/dm"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/metrics"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/memlock"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
)

// Fabric is what the daemon needs of rdma.Fabric.
type Fabric interface {
	Listen(rdma.ListenConfig) error
	Err() error
	Ports() []rdma.Port
	Endpoints() []rdma.Endpoint
	Changed() <-chan struct{}
	StopListening()
	Close()
}

// Options configures a Daemon.
type Options struct {
	Config *config.Config
	// Load gives the configuration anew for each reload.
	Load func() (*config.Config, error)
	Log  *logrus.Logger
	// Lines takes an add_target line for each address as it becomes usable.
	Lines io.Writer
	// OpenFabric, if set, replaces the machine's RDMA devices.
	OpenFabric func(deliver func(srp.Event)) (Fabric, error)
}

// Daemon is a running target. Its methods may be called from any goroutine.
type Daemon struct {
	opts    Options
	log     *logrus.Logger
	started time.Time
	state   *state.Dir
	server  *scsi.Server
	target  *srp.Target
	fabric  Fabric
	agent   *dm.Agent
	pollers int
	lines   lineBook
	ports   portNumbers
	socket  *endpoint

	idExt, guid uint64

	// changing is held by whatever changes the configuration or the policy.
	changing sync.Mutex
	stopped  bool
	metrics  *endpoint
	current  atomic.Pointer[generation]
	blocked  atomic.Pointer[[]string]
	// reloadFailure is set while the file on disk is not what is in force.
	reloadFailure atomic.Pointer[error]
	// removed counts disks that have left the configuration and are not yet closed.
	removed sync.WaitGroup
}

// generation is an immutable configuration with its disks, in the same order.
type generation struct {
	cfg   *config.Config
	disks []*disk
	named map[string]*disk
}

// storeWait is how long an operation waits for a store before it goes on without it.
const storeWait = 10 * time.Second

// Start opens the state directory, the disks and the fabric, and listens.
func Start(opts Options) (*Daemon, error) {
	d := &Daemon{opts: opts, log: opts.Log, started: time.Now(), server: scsi.NewServer()}
	d.current.Store(&generation{cfg: &config.Config{}})
	d.changing.Lock()
	err := d.start(opts.Config)
	d.changing.Unlock()
	if err != nil {
		return nil, errors.Join(err, d.Stop(storeWait))
	}
	return d, nil
}

func (d *Daemon) start(cfg *config.Config) (err error) {
	memory, err := d.memoryLimit(int64(cfg.Target.MemoryLimit))
	if err != nil {
		return err
	}
	if d.state, err = state.Open(cfg.StateDir); err != nil {
		return err
	}
	if err := d.bindEndpoints(cfg); err != nil {
		return err
	}
	if err := d.loadBlocked(); err != nil {
		return err
	}
	if d.guid = uint64(cfg.Target.GUID); d.guid == 0 {
		if d.guid, err = d.state.TargetGUID(); err != nil {
			return err
		}
	}
	d.ports.dir, d.ports.ids, d.ports.gateway = d.state, map[adapterPort]scsi.PortID{}, cfg.Target.Ceph.Gateway
	d.idExt = cmp.Or(uint64(cfg.Target.IDExt), d.guid)
	d.pollers = cmp.Or(cfg.Target.Pollers, min(max(runtime.NumCPU()/2, 1), 8))
	d.target = srp.New(srp.Options{
		Server: d.server, Log: d.log, ID: wire.NewPortID(d.idExt, d.guid), PortID: d.ports.assign,
		Pollers: d.pollers, MemoryLimit: int(memory), Spin: spin(d.pollers),
	})

	// Disks and policy come first: Windows gives up after three refused logins.
	next, err := d.prepare(cfg)
	if err != nil {
		return err
	}
	d.current.Store(next)
	if err := d.openAtStart(next); err != nil {
		return err
	}
	d.applyPolicy(func() {})
	if err := d.startFabric(cfg); err != nil {
		return err
	}
	d.socket.serve(admin.WithProfiles(admin.Handler(d), func() bool { return d.Config().Pprof }))
	d.metrics.serve(metrics.Handler(d.Status))
	return nil
}

// spin leaves most CPUs to others: it is off unless there are two more than pollers.
func spin(pollers int) time.Duration {
	if runtime.NumCPU() < pollers+2 {
		return 0
	}
	return 20 * time.Microsecond
}

// memoryLimit holds the configured limit to what may be locked.
func (d *Daemon) memoryLimit(configured int64) (int64, error) {
	lockable, err := memlock.Available()
	switch {
	case err != nil:
		return 0, err
	case lockable < memlock.Least:
		return 0, fmt.Errorf("only %s of memory may be locked (RLIMIT_MEMLOCK), and RDMA buffers need at least %s; %s",
			config.Size(lockable), config.Size(memlock.Least), memlock.Fix)
	case lockable < configured:
		d.log.WithFields(logrus.Fields{"memlock": config.Size(lockable).String(), "fix": memlock.Fix}).
			Warn("little memory may be locked, so few hosts will fit")
	}
	return min(configured, lockable), nil
}

// Config returns the configuration in force.
func (d *Daemon) Config() *config.Config { return d.current.Load().cfg }

var errStopping = errors.New("srptd is stopping")

// Stop logs the hosts out, then flushes and closes the disks. If a store holds
// that up beyond the timeout, it gives up and leaves the rest to the process's exit.
func (d *Daemon) Stop(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- d.stop() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("a store or adapter has not finished its work after %s; stopping without it", timeout)
	}
}

func (d *Daemon) stop() error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.stopped {
		return nil
	}
	d.stopped = true
	d.socket.close()
	d.metrics.close()
	if d.agent != nil {
		d.agent.Close()
	}
	if d.fabric != nil {
		d.fabric.StopListening()
	}
	if d.target != nil {
		if stuck := d.shutDownTarget(); stuck != nil {
			others := slices.DeleteFunc(slices.Clone(d.current.Load().disks), func(k *disk) bool { return slices.Contains(stuck, k) })
			return errors.Join(eachDisk(others, (*disk).retire, 0)...) // The rest goes with the process.
		}
	}
	if d.fabric != nil {
		d.fabric.Close()
	}
	err := errors.Join(eachDisk(d.current.Load().disks, (*disk).retire, 0)...)
	d.removed.Wait()
	if d.state != nil {
		err = errors.Join(err, d.state.Close())
	}
	return err
}

// await makes a call that reports its end to a function, and waits for that.
func await(call func(done func())) {
	finished := make(chan struct{})
	call(func() { close(finished) })
	<-finished
}
