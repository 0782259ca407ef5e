package srp

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/fifo"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// Options configures a Target. Server, Log, ID and PortID are required.
type Options struct {
	Server *scsi.Server
	Log    logrus.FieldLogger
	// ID is the target port ID that logins must name: id_ext, then ioc_guid.
	ID wire.PortID
	// PortID gives the lasting relative ID of an adapter's port.
	PortID func(device GUID, port int) (scsi.PortID, error)
	// Pollers is the most pollers of each device: 1 by default. A poller exists
	// only while it has channels.
	Pollers int
	// MemoryLimit caps registered memory, in bytes: 1 GiB by default.
	MemoryLimit int
	// Spin is how long a poller looks for work before it sleeps.
	Spin time.Duration
	// CPUsNear, if set, gives the CPUs of a device's NUMA node, or none. Its pollers run on
	// those that the process may use, if that is at least Pollers, and its queues are made there.
	CPUsNear func(device string) []int
	// NoRing is that of backing.QueueOptions, for every poller.
	NoRing bool
	// ChannelBook may be nil; see Policy.PathChannels.
	ChannelBook ChannelBook
	// HoldLogins leaves logins unanswered until AcceptLogins, each for up to 30 s.
	HoldLogins bool

	// Clock, if set, replaces the time since New.
	Clock func() time.Duration
	// Drive, if set, is handed the step function of the control loop and of each
	// new poller, to call until it returns Finished. No goroutine is started. An
	// idle poller's step calls its Waiter, which should then not block.
	Drive func(step func() Progress)
}

// Progress is the result of one step of a loop.
type Progress uint8

// The results of a step.
const (
	Idle Progress = iota
	Worked
	Finished
)

// Target serves SRP on the devices that its fabric announces. Its methods may
// be called from any goroutine, and return at once. The functions that they take
// are called from any goroutine and must not block; after Shutdown has finished
// they are never called.
type Target struct {
	// These do not change after New.
	opts  Options
	epoch time.Time

	// Any goroutine may use these.
	mail   fifo.Calls
	memory memoryBudget
	pooled atomic.Int64 // the part of memory.used that is data buffers

	// The rest belongs to the control loop.
	ids          []wire.PortID // that logins may name
	timers       timers
	policy       *Policy
	devices      []*device
	changes      []*policyChange // oldest first
	nexuses      nexusSet
	connections  map[Conn]*connection
	starting     bool   // until AcceptLogins
	waiting      []Conn // logins that wait for that
	inherited    *handover
	parked       []Conn        // logins that wait for the memory of RAM disks
	channels     int           // connections that are not ending
	credits      int           // theirs
	deepChannels int           // those of them with more than steadyCredits
	held         []*connection // logins that have no answer yet, oldest first
	lastSerial   uint64
	patrolling   bool
	peers        peerLimits
	refusals     []*Refusal
	history      counters // the logins, and what pollers counted before they ended
	counted      policyNames
	onShutdown   []func()
	finished     bool
}

// New starts a target with no devices and no hosts.
func New(opts Options) *Target {
	t := &Target{epoch: time.Now(), policy: &Policy{}, connections: map[Conn]*connection{}, history: newCounters()}
	opts.Pollers = cmp.Or(opts.Pollers, 1)
	opts.MemoryLimit = cmp.Or(opts.MemoryLimit, 1<<30)
	if opts.Clock == nil {
		opts.Clock = func() time.Duration { return time.Since(t.epoch) }
	}
	t.opts, t.starting = opts, opts.HoldLogins
	t.ids = []wire.PortID{opts.ID}
	t.policy.applyDefaults()
	t.memory.limit = int64(opts.MemoryLimit)
	bell := make(chan struct{}, 1)
	t.mail.Wake = func() {
		select {
		case bell <- struct{}{}:
		default:
		}
	}
	if opts.Drive != nil {
		opts.Drive(t.step)
	} else {
		go t.run(bell)
	}
	return t
}

// Deliver takes an event from the fabric.
func (t *Target) Deliver(e Event) { t.mail.Post(func() { t.handle(e) }) }

// SetID replaces Options.ID for later logins, which may also name one of the aliases.
func (t *Target) SetID(id wire.PortID, aliases ...wire.PortID) {
	ids := append([]wire.PortID{id}, aliases...)
	t.mail.Post(func() { t.ids = ids })
}

// Shutdown logs every host out, waits for the adapters and the stores, closes
// the devices and calls done. Stop the fabric's listeners first.
func (t *Target) Shutdown(done func()) { t.mail.Post(func() { t.beginShutdown(done) }) }

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
