// Package srp is an SRP target: logins, nexuses, channels, credits and data
// transfer, between a fabric and a SCSI device server.
//
// A control loop handles logins and everything else that may call into a driver
// and wait. Pollers run the commands. They share no state, and talk by mailbox.
package srp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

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
	// NoRing keeps the pollers off io_uring.
	NoRing bool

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
	opts   Options
	epoch  time.Time
	mail   mailbox
	memory memoryBudget

	// The rest belongs to the control loop.
	timers      timers
	policy      *Policy
	devices     []*device
	changes     []*policyChange // oldest first
	nexuses     nexusSet
	connections map[Conn]*connection
	channels    int // connections that are not ending
	lastSerial  uint64
	patrolling  bool
	peers       peerLimits
	refusals    []*Refusal
	history     counters // of logins, and of pollers that have stopped
	counted     counted
	onShutdown  []func()
	finished    bool
}

// New starts a target with no devices and no hosts.
func New(opts Options) *Target {
	t := &Target{epoch: time.Now(), policy: &Policy{}, connections: map[Conn]*connection{}, history: newCounters()}
	opts.Pollers = cmp.Or(opts.Pollers, 1)
	opts.MemoryLimit = cmp.Or(opts.MemoryLimit, 1<<30)
	if opts.Clock == nil {
		opts.Clock = func() time.Duration { return time.Since(t.epoch) }
	}
	t.opts = opts
	t.policy.applyDefaults()
	t.memory.limit = int64(opts.MemoryLimit)
	bell := make(chan struct{}, 1)
	t.mail.wake = func() {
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

func (t *Target) run(bell <-chan struct{}) {
	for t.step() != Finished {
		var alarm <-chan time.Time
		if due, ok := t.timers.next(); ok {
			alarm = time.After(due - t.opts.Clock())
		}
		select {
		case <-bell:
		case <-alarm:
		}
	}
}

func (t *Target) step() Progress {
	worked := t.mail.read()
	worked = t.timers.fire(t.opts.Clock()) || worked
	if t.onShutdown != nil && len(t.devices) == 0 && !t.finished {
		t.reportChanges()
		t.finished = true
		for _, done := range t.onShutdown {
			done()
		}
	}
	switch {
	case t.finished:
		return Finished
	case worked:
		return Worked
	}
	return Idle
}

func (t *Target) after(delay time.Duration, f func()) { t.timers.add(t.opts.Clock()+delay, f) }

func (t *Target) now() time.Time { return t.epoch.Add(t.opts.Clock()) }

// Deliver takes an event from the fabric.
func (t *Target) Deliver(e Event) { t.mail.post(func() { t.handle(e) }) }

var (
	errHostLeft = errors.New("the host disconnected")
	errPortDown = errors.New("the port went down")
	errShutdown = errors.New("the target is stopping")
)

func (t *Target) handle(e Event) {
	c := t.connections[e.Conn]
	switch e.Kind {
	case EventDeviceAdded:
		t.addDevice(e.Device)
	case EventDeviceLost:
		if d := t.deviceOf(e.Device); d != nil {
			t.retire(d, ending{cause: explain("the device was lost", e.Err)})
		}
	case EventPortDown:
		t.endAll(ending{cause: errPortDown}, func(c *connection) bool {
			return c.request.Device == e.Device && c.request.Port == e.Port
		})
	case EventQueueFailed:
		t.queueFailed(e)
	case EventConnect:
		t.login(e.Conn)
	case EventDisconnected:
		if c != nil {
			t.end(c, ending{cause: cmp.Or(e.Err, errHostLeft)})
		}
	case EventLastReceive:
		if c != nil {
			c.lastReceive = true
			t.advance(c)
		}
	case EventEstablished, EventRejected: // The queue pair is ready before the accept.
	}
}

func explain(what string, cause error) error {
	if cause == nil {
		return errors.New(what)
	}
	return fmt.Errorf("%s: %w", what, cause)
}

// Shutdown logs every host out, waits for the adapters and the stores, closes
// the devices and calls done. Stop the fabric's listeners first.
func (t *Target) Shutdown(done func()) {
	t.mail.post(func() {
		t.onShutdown = append(t.onShutdown, done)
		for _, d := range slices.Clone(t.devices) {
			t.retire(d, logout(wire.LogoutUnspecified, errShutdown))
		}
	})
}
