// Package daemon runs a target from a configuration: start, reload and stop.
package daemon

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/cm/dm"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/handover"
	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/manage"
	"github.com/srptd/srptd/internal/daemon/numa"
	"github.com/srptd/srptd/internal/daemon/pair"
	"github.com/srptd/srptd/internal/daemon/remote"
	"github.com/srptd/srptd/internal/daemon/space"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/memlock"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
)

// Fabric is what the daemon needs of rdma.Fabric.
type Fabric interface {
	Listen(rdma.ListenConfig) error
	CheckListen(rdma.ListenConfig) error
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
	// Adopt takes the stores at the command line's paths as they are, and puts their disks online.
	Adopt bool
	// OpenFabric, if set, replaces the machine's RDMA devices.
	OpenFabric func(deliver func(srp.Event)) (Fabric, error)
	// Stores opens the stores of the disks with these names, in place of srptd.
	Stores map[string]func(config.Disk, backing.Options) (backing.Store, error)
	// Wrap, if set, is given each store that has been opened, and returns the one to serve.
	Wrap func(config.Disk, backing.Store) backing.Store
	// StartSuccessor starts the process that an upgrade hands over to. Without it upgrades are refused.
	StartSuccessor func() (*handover.Successor, error)
	// Predecessor, if set, leads to the daemon that Start takes over from.
	Predecessor *handover.Link
	// DialPeer, if set, connects the machine of a pair to the other.
	DialPeer pair.Dial
	// Step, if set, is called before each step of a managed disk's operation that a kill could come between.
	Step func(description string)
	// Reflink is pool.Options.Reflink.
	Reflink func(to, from *os.File) error
}

// Daemon is a running target. Its methods may be called from any goroutine.
type Daemon struct {
	// Start sets these.
	opts        Options
	log         *logrus.Logger
	started     time.Time
	state       *state.Dir
	ledger      *ledger.Ledger
	diskEnv     disk.Env
	server      *scsi.Server
	target      *srp.Target
	fabric      Fabric
	agent       *dm.Agent
	socket      *endpoint
	managed     *manage.Manager
	space       *space.Watcher
	journal     *activity.Journal
	pollers     int
	idExt, guid uint64 // see ids
	// overTCP offers the API at the address in [api], by way of gate.
	overTCP remote.Listener
	gate    http.Handler
	// pair is nil for a lone target. With it, state is the machine's own directory.
	pair    *pair.Machine
	pairIDs atomic.Pointer[targetIDs]

	lines   lineBook
	ports   portNumbers
	current atomic.Pointer[generation]
	blocked atomic.Pointer[[]string]
	// reloadFailure is set while the file on disk is not what is in force.
	reloadFailure atomic.Pointer[error]
	// stateProblem is set while files are missing from the state directory.
	stateProblem atomic.Pointer[error]
	// removed counts disks that have left the configuration and are not yet closed.
	removed sync.WaitGroup
	closing closingDisks
	// tracing is held for reading by each trace.
	tracing sync.RWMutex

	// stopping is closed when Stop is first called. That ends every wait for a store but Stop's own.
	stopping chan struct{}
	stopOnce sync.Once
	// planFirst, if set, takes the place of the first call of plan, which is then for an upgrade.
	planFirst func() (*generation, error)
	// replaced is set when an upgrade commits, and succeeded then gets its outcome.
	replaced  atomic.Bool
	succeeded chan error

	// changing holds a token while something changes the configuration or who is blocked. It guards the next two.
	changing  chan struct{}
	metrics   *endpoint
	undrained <-chan struct{} // of the last policy that a hung store kept from finishing in time

	// policyMu keeps policies in order. Unlike changing, it is never held while a disk is waited for.
	policyMu sync.Mutex
	shown    *generation // whose hosts and disks the target has; during a reload it lags behind current
	// offered is what the last policy offers each host. Only the control loop may look inside an offer.
	offered map[string]ledger.Offer
}

// storeWait is how long an operation waits for a store before it goes on without it.
const storeWait = 10 * time.Second

// briefWait takes its place where a store is known to hang, for the sake of the others.
const briefWait = time.Second

func newDaemon(opts Options) *Daemon {
	d := &Daemon{
		opts: opts, log: opts.Log, started: time.Now(), server: scsi.NewServer(),
		stopping: make(chan struct{}), changing: make(chan struct{}, 1), succeeded: make(chan error, 1),
	}
	d.current.Store(&generation{cfg: &config.Config{}})
	d.space = d.newSpaceWatcher()
	d.managed = d.newManager()
	return d
}

// ConfigureLog gives a log the level and format of a configuration.
func ConfigureLog(log *logrus.Logger, cfg *config.Config) {
	if level, err := logrus.ParseLevel(string(cfg.LogLevel)); err == nil {
		log.SetLevel(level)
	}
	if cfg.LogFormat == config.LogJSON {
		log.SetFormatter(&logrus.JSONFormatter{})
	}
}

func cpusNear(target config.Target) func(device string) []int {
	if target.Unpinned {
		return nil
	}
	return func(device string) []int { return numa.CPUsNear(os.DirFS("/sys"), device) }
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

// beginChange waits for the right to change the configuration or who is blocked. endChange gives it back.
func (d *Daemon) beginChange() error {
	select {
	case d.changing <- struct{}{}:
	case <-d.stopping:
		return d.whyNoChange()
	}
	if d.isStopping() {
		d.endChange()
		return d.whyNoChange()
	}
	return nil
}

func (d *Daemon) whyNoChange() error {
	if d.replaced.Load() {
		return errors.New("an upgrade has replaced the daemon meanwhile; try again")
	}
	return errStopping
}

func (d *Daemon) endChange() { <-d.changing }

func (d *Daemon) isStopping() bool {
	select {
	case <-d.stopping:
		return true
	default:
		return false
	}
}
