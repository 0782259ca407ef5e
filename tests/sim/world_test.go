package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// busySteps is how long the hosts work and the faults come.
const busySteps = 3000

var targetID = wire.NewPortID(0x1d, 0x0002c90300a1b2c3)

// tick is a step's number, from 1. As a time at which something happened, 0 is never.
type tick int

// world is a target with its adapters, disks and hosts.
type world struct {
	seed   uint64
	rng    *rand.Rand
	step   tick
	clock  time.Duration
	counts counts
	hash   uint64
	trace  io.Writer
	log    *logrus.Logger
	arena  *memfabric.Arena

	fabric   *memfabric.Fabric
	server   *scsi.Server
	target   *srp.Target
	loops    []*loop
	adapters []*adapter
	disks    []*disk
	hosts    []*host
	// bystander, if there is one, uses only the first disk. The others hang for good in the end.
	bystander *host

	limits                 srp.Policy // without hosts
	memoryLimit, pollers   int
	policies, policiesDone int

	// Each seed has its own mix, since a rare path needs some things often and others never.
	actors     []func()
	faults     []func()
	kinds      []kind
	pace       time.Duration
	ordering   int     // one command in so many has a task attribute
	aptplShare float64 // of registrations
	saveFaults float64 // the share of saves that fail

	channels    []*channel // by login tag
	arrivals    []*channel // in the order in which the target saw their logins
	commands    []*command // by ID
	overspent   bool       // a host may have taken others' receive buffers
	lastRefusal string
}

// loop is the control loop or a poller. A poller sleeps as it does on a thread of
// its own, so a lost wake-up is a hang.
type loop struct {
	step      func() srp.Progress
	awake     func(slept time.Duration) bool // nil for the control loop
	steppedAt time.Duration
	napUntil  tick
}

// adapter is a slot for a device, which is replaced when it is lost.
type adapter struct {
	*memfabric.Device
	down [3]bool // by port
}

func newWorld(seed uint64, arena *memfabric.Arena, total counts) *world {
	w := &world{seed: seed, rng: rand.New(rand.NewPCG(seed, 1)), step: 1, counts: total, arena: arena}
	w.newFabric()
	return w
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func (w *world) between(least, most int) int { return least + w.rng.IntN(most-least+1) }

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

// run plays the seed and returns the first broken promise. It needs a synctest bubble.
func (w *world) run() (broken *failure) {
	defer func() {
		for _, d := range w.disks {
			d.file.abandon()
		}
		switch cause := recover().(type) {
		case nil:
		case *failure:
			broken = cause
		default:
			broken = &failure{checkPanic, fmt.Sprintf("%v\n%s", cause, debug.Stack())}
		}
	}()
	// The runtime keeps a logger for two collections, through its sync.Pool. If that
	// kept the worlds too, each collection would find more alive than the last.
	w.log = &logrus.Logger{Out: io.Discard, Formatter: w, Level: logrus.InfoLevel}
	defer w.log.SetFormatter(nil)
	w.build()
	restartAt := tick(w.between(busySteps/3, 2*busySteps)) // In most seeds that is never.
	hangAt := tick(w.between(busySteps/2, busySteps))
	for ; w.step < busySteps; w.step++ {
		w.clock += w.pace
		pick(w, w.actors...)()
		if w.step == restartAt {
			w.restart()
		}
		if w.step == hangAt && w.bystander != nil && (restartAt < hangAt || restartAt >= busySteps) {
			w.hangOtherDisks()
		}
	}
	w.finish()
	return nil
}

func (w *world) build() {
	w.server = scsi.NewServer()
	for range w.between(2, 3) {
		w.addDisk()
	}
	w.memoryLimit = pick(w, 4<<20+300<<10, 6<<20, 20<<20, 20<<20, 64<<20, 64<<20)
	w.pollers = w.between(1, 3)
	w.startTarget()
	w.addAdapter(memfabric.Models()[w.seed%uint64(len(memfabric.Models()))])
	if w.memoryLimit > 8<<20 && w.oneIn(3) {
		w.addAdapter(pick(w, memfabric.Models()...))
	}
	for range w.between(2, 5) {
		w.addHost()
	}
	w.bystander = pick(w, w.hosts[0], nil, nil)
	w.limits = srp.Policy{
		Credits: pick(w, 4, 6, 8, 16), LoginRate: pick(w, 4, 0, 0, 0), MaxChannels: pick(w, 4, 0, 0, 0), MaxNexuses: pick(w, 2, 0, 0, 0),
	}
	w.setPolicy()
	w.startFaults()
	w.pace = pick(w, 100*time.Microsecond, time.Millisecond, 5*time.Millisecond)
	w.chooseCommands()
	w.chooseFaults()
	w.actors = slices.Concat(
		slices.Repeat([]func(){w.stepFabric}, w.between(10, 30)),
		slices.Repeat([]func(){w.stepSomeLoop}, w.between(10, 30)),
		slices.Repeat([]func(){w.stepSomeHost}, w.between(8, 16)),
		slices.Repeat([]func(){w.stepSomeStore}, w.between(1, 6)),
		[]func(){w.maybeFault},
	)
}

func (w *world) startTarget() {
	w.target = srp.New(srp.Options{
		Server: w.server, ID: targetID, PortID: w.portID, Pollers: w.pollers, MemoryLimit: w.memoryLimit,
		Log: w.log, Clock: func() time.Duration { return w.clock }, Drive: w.drive,
	})
}

// addAdapter sometimes shrinks the model's queues, so that a few commands fill them.
func (w *world) addAdapter(model memfabric.Model) {
	if w.oneIn(3) {
		model.MaxWork, model.MaxCQ = pick(w, 8, 20), pick(w, 64, 128)
	}
	w.plugIn(model)
}

func (w *world) plugIn(model memfabric.Model) {
	w.adapters = append(w.adapters, &adapter{Device: w.fabric.AddDevice(model, w.deliver)})
}

// portID keeps a port's number when its device is replaced.
func (w *world) portID(device srp.GUID, port int) (scsi.PortID, error) {
	for slot, a := range w.adapters {
		if a.Info().GUID == device {
			return route{slot, port}.id(), nil
		}
	}
	return 0, fmt.Errorf("device %#x is gone", device)
}

// deliver notes which channel each login belongs to, since the log names them by their order.
func (w *world) deliver(e srp.Event) {
	if e.Kind == srp.EventConnect {
		request, layout := e.Conn.Request(), wire.LayoutRDMACM
		if request.Native {
			layout = wire.LayoutNative
		}
		var login wire.LoginRequest
		w.must(login.Decode(request.Private, layout))
		w.arrivals = append(w.arrivals, w.channels[login.Tag])
	}
	w.target.Deliver(e)
}

func (w *world) drive(step func() srp.Progress) {
	l := &loop{step: step}
	if len(w.loops) > 0 {
		l.awake = w.fabric.NewestAlarm()
		w.note(evPoller, len(w.loops), nil)
	}
	w.loops = append(w.loops, l)
}

func (w *world) stepFabric() {
	for n := w.between(1, 4); n > 0 && w.fabric.Step(); n-- {
		continue
	}
}

func (w *world) stepSomeLoop() {
	if l := pick(w, w.loops...); w.step >= l.napUntil {
		w.stepLoop(l)
	}
}

// stepLoop reports whether the loop may have more to do.
func (w *world) stepLoop(l *loop) (busy bool) {
	if l.awake != nil && !l.awake(w.clock-l.steppedAt) {
		return false
	}
	progress := l.step()
	l.steppedAt = w.clock
	if progress == srp.Finished {
		w.loops = slices.DeleteFunc(w.loops, func(other *loop) bool { return other == l })
	}
	return progress != srp.Idle || l.awake != nil
}
