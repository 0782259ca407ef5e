package scsi

import (
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// Rate limits the commands that read or change blocks. A field of 0 is no limit.
type Rate struct {
	CommandsPerSecond int64
	// BytesPerSecond counts the data that crosses the transport.
	BytesPerSecond int64
}

// slack is how much unused time a throttle saves up, so that a lane that wakes late still reaches the rate.
const slack = 25 * time.Millisecond

// throttle holds the commands of all lanes to a rate. While commands wait, each
// host gets an equal part of it, however many it sends (start-time fair queueing).
type throttle struct {
	limited atomic.Bool

	mu   sync.Mutex
	rate Rate
	// These are the times at which, at the two rates, the commands admitted so far would be over.
	commandsDue, bytesDue time.Duration

	// A turn is a virtual time. Each command moves its host's next turn on by its cost,
	// and the lowest turn goes first, so a host with a deep queue gains nothing.
	waiting []*throttleWait         // sorted by turn
	turn    time.Duration           // of the task last admitted
	turns   map[*host]time.Duration // that each host's next task gets
}

// throttleWait is a task's place in a throttle's queue.
type throttleWait struct {
	throttle *throttle
	task     *Task // only its lane may look at it
	lane     *Lane
	host     *host
	bytes    int64
	turn     time.Duration
}

// host is what the nexuses of one name share.
type host struct {
	name     string
	throttle throttle
}

func (s *Server) hostNamed(name string) *host {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hostNamedLocked(name)
}

func (s *Server) hostNamedLocked(name string) *host {
	if s.hosts[name] == nil {
		s.hosts[name] = &host{name: name}
	}
	return s.hosts[name]
}

// SetHostRate limits all the nexuses of a host together.
func (s *Server) SetHostRate(name string, rate Rate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hostNamedLocked(name).throttle.set(rate)
}

// DropHost frees what the server holds for a name that no nexus has any more. A
// name with a rate is kept, since the rate may have been set for a nexus to come.
func (s *Server) DropHost(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.hosts[name]; h != nil && !h.throttle.limited.Load() {
		delete(s.hosts, name)
	}
}

// SetHost changes the name under which the nexus's commands are counted and limited.
func (n *Nexus) SetHost(name string) {
	n.source.Store(sourceOf(n.id.key(), name))
	n.host.Store(n.server.hostNamed(name))
}

// SetRate limits all the hosts of the disk together.
func (d *Disk) SetRate(rate Rate) { d.throttle.set(rate) }

func (th *throttle) set(rate Rate) {
	th.mu.Lock()
	defer th.mu.Unlock()
	if rate == th.rate {
		return
	}
	th.rate, th.commandsDue, th.bytesDue = rate, 0, 0
	th.limited.Store(rate != Rate{})
	// Give the waiting tasks new turns. Those they have are spaced by the old rate.
	waiting := th.waiting
	th.waiting, th.turns = nil, map[*host]time.Duration{}
	for _, w := range waiting {
		th.queueLocked(w)
		w.lane.opts.Wake() // It may be asleep until a time that the old rate set.
	}
}

func (r Rate) cost(bytes int64) (forCommand, forBytes time.Duration) {
	if r.CommandsPerSecond > 0 {
		forCommand = time.Second / time.Duration(r.CommandsPerSecond)
	}
	if r.BytesPerSecond > 0 {
		forBytes = time.Duration(bytes * int64(time.Second) / r.BytesPerSecond)
	}
	return forCommand, forBytes
}

func (th *throttle) dueLocked() time.Duration { return max(th.commandsDue, th.bytesDue) }

func (th *throttle) chargeLocked(now time.Duration, bytes int64) {
	forCommand, forBytes := th.rate.cost(bytes)
	th.commandsDue = max(th.commandsDue, now-slack) + forCommand
	th.bytesDue = max(th.bytesDue, now-slack) + forBytes
}

// take admits t now and returns nil, or queues it.
func (th *throttle) take(t *Task, now time.Duration) *throttleWait {
	bytes := int64(min(t.InLength+t.OutLength, MaxTransfer))
	th.mu.Lock()
	defer th.mu.Unlock()
	if len(th.waiting) == 0 {
		if th.dueLocked() <= now {
			th.chargeLocked(now, bytes)
			return nil
		}
		th.turns = map[*host]time.Duration{}
	}
	w := &throttleWait{throttle: th, task: t, lane: t.lane, host: t.flow.host, bytes: bytes}
	th.queueLocked(w)
	return w
}

// queueLocked gives a waiting task its host's next turn.
func (th *throttle) queueLocked(w *throttleWait) {
	w.turn = max(th.turn, th.turns[w.host])
	th.turns[w.host] = w.turn + max(th.rate.cost(w.bytes))
	at := sort.Search(len(th.waiting), func(i int) bool { return th.waiting[i].turn > w.turn })
	th.waiting = slices.Insert(th.waiting, at, w)
}

// admit lets go the tasks, of any lane, whose time has come. It returns the time for the next.
func (th *throttle) admit(now time.Duration) (due time.Duration) {
	th.mu.Lock()
	defer th.mu.Unlock()
	for len(th.waiting) > 0 && th.dueLocked() <= now {
		w := th.waiting[0]
		th.waiting[0], th.waiting = nil, th.waiting[1:]
		th.turn = w.turn
		th.chargeLocked(now, w.bytes)
		w.lane.Post(func() {
			if w.task.throttled == w { // Otherwise the task was aborted meanwhile.
				w.task.endThrottleWait()
				w.task.run()
			}
		})
	}
	return th.dueLocked()
}

// pace holds a command that touches blocks to its host's rate and then to its disk's, and runs it.
func (t *Task) pace() {
	limited := t.flow.host.throttle.limited.Load() || t.unit.disk.throttle.limited.Load()
	if needs := t.spec.needs; !limited || needs&needMedium == 0 || needs&(classRead|classWrite) == 0 {
		t.spec.start(t)
		return
	}
	t.passThrottle(&t.flow.host.throttle, func(t *Task) { t.passThrottle(&t.unit.disk.throttle, t.spec.start) })
}

func (t *Task) passThrottle(th *throttle, next stage) {
	if th.limited.Load() {
		t.throttled = th.take(t, t.lane.Now())
	}
	if t.throttled == nil {
		next(t)
		return
	}
	t.wait(phaseThrottled, next)
	t.flow.stats.Throttled++
	l := t.lane
	l.throttled[th]++
	if l.throttled[th] == 1 {
		l.throttles = append(l.throttles, th)
	}
}

func (t *Task) endThrottleWait() {
	l, th := t.lane, t.throttled.throttle
	t.throttled = nil
	l.throttled[th]--
	if l.throttled[th] == 0 {
		delete(l.throttled, th)
		l.throttles = slices.DeleteFunc(l.throttles, func(other *throttle) bool { return other == th })
	}
}

// leaveThrottle ends an aborted task's wait at a throttle.
func (t *Task) leaveThrottle() {
	w, th := t.throttled, t.throttled.throttle
	th.mu.Lock()
	if i := slices.Index(th.waiting, w); i >= 0 {
		th.waiting = slices.Delete(th.waiting, i, i+1)
		// Give the turn back. Otherwise a host that times out and retries falls ever further behind.
		th.turns[w.host] -= max(th.rate.cost(w.bytes))
	}
	th.mu.Unlock()
	t.endThrottleWait()
}

// serveThrottles is the part of Step that admits commands whose time has come.
func (l *Lane) serveThrottles() {
	for i, th := range l.throttles {
		if due := th.admit(l.Now()); i == 0 || due < l.throttleDue {
			l.throttleDue = due
		}
	}
}

// Timeout returns the longest that the thread may sleep after an idle Step, or -1 for no limit.
func (l *Lane) Timeout() time.Duration {
	if len(l.throttles) == 0 {
		return -1
	}
	return max(l.throttleDue-l.opts.Clock(), 0)
}
