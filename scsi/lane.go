package scsi

import (
	"slices"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/fifo"
)

// LaneOptions configures a Lane.
type LaneOptions struct {
	// Wake is called, from any goroutine, when Step has work that FD will not announce.
	Wake func()
	// Clock returns the time since a fixed moment, the same for all lanes of a server.
	Clock func() time.Duration
	// Pool is the first value for SetPool.
	Pool int
	// Grow, if set, is asked to have that many bytes of the pool ready, or all of it, and
	// returns how many are. If it falls short, it must call SetPool.
	Grow func(bytes int) int
	// NoRing is that of backing.QueueOptions.
	NoRing bool
}

// Lane runs the commands of one transport thread. Except for Post, its methods
// and those of its sessions and tasks belong to that thread, and must not be
// called from within a Transport method.
type Lane struct {
	_ cpu.CacheLinePad // keeps other threads' data out of the lane's cache lines

	server *Server
	opts   LaneOptions
	stores *backing.Queue
	tap    activity.Tap

	tasks  []*Task          // from Submit to End
	ready  fifo.Queue[Task] // to run at the next Step
	stands map[place]*stand // where barriers stand
	seen   barrierSeq       // the last barrier applied here

	unsurveyed []*barrier // applied, but their tasks are still to be found

	awaitingEnds int // counts the barriers and tasks that cannot go on until some task has ended

	flows  map[*attachment]*flow
	budget budget
	stats  map[StatsKey]*Stats

	throttles   []*throttle       // at which this lane's tasks wait
	throttled   map[*throttle]int // how many wait at each
	throttleDue time.Duration     // when the first of those throttles admits a task

	clock       time.Duration
	clockFresh  bool
	inlineBytes int // moved on this thread by stores since the clock was read

	mail fifo.Calls

	_ cpu.CacheLinePad
}

// NewLane adds a lane, which must be stepped whenever it is woken, until Close.
func (s *Server) NewLane(opts LaneOptions) *Lane {
	l := &Lane{
		server:    s,
		opts:      opts,
		stores:    backing.NewQueue(backing.QueueOptions{Wake: opts.Wake, NoRing: opts.NoRing}),
		flows:     map[*attachment]*flow{},
		budget:    newBudget(),
		stands:    map[place]*stand{},
		throttled: map[*throttle]int{},
		stats:     map[StatsKey]*Stats{},
		mail:      fifo.Calls{Wake: opts.Wake},
	}
	s.feed.Attach(&l.tap, opts.Clock)
	s.mu.Lock()
	defer s.mu.Unlock()
	l.seen = s.lastSeq
	for _, b := range s.standingLocked() {
		l.putUp(b)
	}
	s.lanes = append(s.lanes, l)
	return l
}

// Serve runs the transport's loop as backing.Queue.Serve does, with Step in the place of Poll.
func (l *Lane) Serve(loop func()) { l.stores.Serve(loop) }

// Step does the work that is waiting and reports whether there was any. The
// thread may sleep if it has called nothing since a Step that returned false.
func (l *Lane) Step() bool {
	l.clockFresh = false
	worked := l.mail.Run()
	worked = l.surveyNext() || worked
	// Tasks that yield again wait for the next Step, so a long command cannot starve the rest.
	for n := l.ready.Len(); n > 0 && !l.ready.Empty(); n-- {
		l.ready.Pop().run()
		worked = true
	}
	l.serveThrottles()
	l.clockFresh = false // The stores' calls take time.
	worked = l.stores.Poll() > 0 || worked
	l.clockFresh = false
	return worked
}

// FD returns a descriptor that is readable when Step has work, or -1. Ask again before each sleep.
func (l *Lane) FD() int { return l.stores.FD() }

// Post has the lane's thread call f. Calls keep their order, also relative to
// whatever the server was asked to do before. Any goroutine may call it.
func (l *Lane) Post(f func()) { l.mail.Post(f) }

// Close removes a lane whose tasks have all ended.
func (l *Lane) Close() {
	if len(l.tasks) != 0 {
		panic("scsi: lane closed with tasks in flight")
	}
	for _, f := range l.flows {
		f.handOverBytes()
	}
	s := l.server
	s.mu.Lock()
	s.lanes = slices.DeleteFunc(s.lanes, func(other *Lane) bool { return other == l })
	s.mu.Unlock()
	for l.mail.Run() || l.surveyNext() {
		continue
	}
	s.feed.Detach(&l.tap)
	l.stores.Close()
}

// AwaitsEnds reports whether anything is waiting for a task to End. Otherwise the
// transport may take its time.
func (l *Lane) AwaitsEnds() bool { return l.awaitingEnds > 0 }

// Now returns the lane's clock, which it reads at most once for a batch of commands.
func (l *Lane) Now() time.Duration {
	if !l.clockFresh {
		l.clock, l.clockFresh, l.inlineBytes = l.opts.Clock(), true, 0
	}
	return l.clock
}

// noteInline counts bytes that a store has moved on this thread, and has the clock
// read again once they add up to a noticeable time. That time then counts as the store's,
// and small commands still share one reading.
func (l *Lane) noteInline(bytes int) {
	const bytesPerReading = 64 << 10
	l.inlineBytes += bytes
	if l.inlineBytes >= bytesPerReading {
		l.clockFresh = false
	}
}

func (l *Lane) add(t *Task) {
	t.index = len(l.tasks)
	l.tasks = append(l.tasks, t)
}

func (l *Lane) remove(t *Task) {
	last := len(l.tasks) - 1
	moved := l.tasks[last]
	l.tasks[t.index], moved.index = moved, t.index
	l.tasks[last] = nil
	l.tasks = l.tasks[:last]
}
