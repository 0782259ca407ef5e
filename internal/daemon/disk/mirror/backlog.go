package mirror

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/srptd/srptd/backing"
)

const (
	// allowance is the cost by which the destination may lag before hosts are slowed.
	allowance = 16 << 20
	// mostChanges bounds the backlog's memory.
	mostChanges = 1 << 20
	// longestGap is how long hosts may get no answer at all, and longestDelay how long one answer is put off.
	longestGap, longestDelay = 300 * time.Millisecond, 5 * time.Second
)

// span is a range of bytes.
type span struct{ start, end int64 }

func (s span) length() int64 { return s.end - s.start }

// change is a host's request that has ended.
type change struct {
	span
	op backing.Op
}

// cost is about the work of copying it, in bytes.
func (c change) cost() int64 { return min(max(c.length(), 64<<10), 2<<20) }

// answer is a request whose completion is put off until changes of that total cost have been copied.
type answer struct {
	queue   *backing.Queue
	request *backing.Request
	due     int64
	since   time.Time
}

// backlog holds the changes that the destination lacks. Pollers take its lock, so nothing waits under it.
type backlog struct {
	mu             sync.Mutex
	work, progress sync.Cond
	closed         bool
	// horizon is where the bytes begin that have not been looked at, and so need no second copy.
	horizon int64
	changes []change // oldest first, without those that are being copied
	// added and finished are costs since the start, and pending counts the changes between them.
	added, finished int64
	pending         int
	tight           bool     // there is no allowance
	answers         []answer // oldest first
	// advanced is when a change was last finished, and answered when an answer was last given.
	// Each is also set when its wait begins.
	advanced, answered time.Time
}

func (b *backlog) init(ctx context.Context) {
	b.work.L, b.progress.L = &b.mu, &b.mu
	go func() {
		defer b.close()
		ticker := time.NewTicker(longestGap / 6)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				b.hurry()
			case <-ctx.Done():
				return
			}
		}
	}()
}

// close gives all answers, and puts off no more.
func (b *backlog) close() {
	b.mu.Lock()
	b.closed, b.changes = true, nil
	b.work.Broadcast()
	b.progress.Broadcast()
	b.unlockAndAnswer(func(answer) bool { return true })
}

func (b *backlog) follow(horizon int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.horizon = max(b.horizon, horizon)
}

func (b *backlog) tighten() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tight = true
}

func (b *backlog) isTight() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tight
}

// add notes a change, and reports whether the backlog will complete its request.
func (b *backlog) add(c change, a answer) (putOff bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.end = min(c.end, b.horizon)
	if b.closed || c.length() <= 0 {
		return false, nil
	}
	if len(b.changes) >= mostChanges {
		return false, ErrBehind
	}
	a.since = time.Now()
	if b.pending == 0 {
		b.advanced = a.since
	}
	b.changes, b.added, b.pending = append(b.changes, c), b.added+c.cost(), b.pending+1
	b.work.Signal()

	// A long backlog is not waited for as a whole. Each change waits for twice its own cost, so it shrinks.
	before := b.finished
	if len(b.answers) == 0 {
		b.answered = a.since
	} else {
		before = max(before, b.answers[len(b.answers)-1].due)
	}
	a.due = b.added
	if !b.tight {
		a.due -= allowance
	}
	a.due = min(a.due, before+2*c.cost())
	if a.due <= b.finished || b.stopped() {
		return false, nil
	}
	b.answers = append(b.answers, a)
	return true, nil
}

// Many stores stall now and then, as ZFS does for each commit. Hosts are then only slowed, since at
// their full speed they would add more than is ever copied. They do not wait for one that has stopped.
func (b *backlog) stalled() bool { return time.Since(b.advanced) > longestGap }
func (b *backlog) stopped() bool { return time.Since(b.advanced) > longestDelay }

// hurry gives the answers that have waited too long.
func (b *backlog) hurry() {
	b.mu.Lock()
	b.unlockAndAnswer(func(a answer) bool {
		waited := time.Since(a.since)
		return b.stalled() && waited > longestGap || time.Since(b.answered) > longestGap || waited > longestDelay
	})
}

// unlockAndAnswer gives the oldest answers, as far as they are due. It lets go of the lock
// first, since a queue's Wake may poll it, and so come to add.
func (b *backlog) unlockAndAnswer(due func(answer) bool) {
	n := 0
	for ; n < len(b.answers) && due(b.answers[n]); n++ {
		b.answered = time.Now()
	}
	given := b.answers[:n]
	b.answers = b.answers[n:]
	b.mu.Unlock()
	for _, a := range given {
		a.queue.Complete(a.request)
	}
}

func (b *backlog) lastAnswer() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.answered
}

// take waits for the oldest change, and shows its range to claim before another can be taken.
func (b *backlog) take(claim func(span)) (c change, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.changes) == 0 && !b.closed {
		b.work.Wait()
	}
	if b.closed {
		return c, false
	}
	c, b.changes = b.changes[0], b.changes[1:]
	claim(c.span)
	return c, true
}

func (b *backlog) finish(c change) {
	b.mu.Lock()
	b.finished, b.pending, b.advanced = b.finished+c.cost(), b.pending-1, time.Now()
	b.progress.Broadcast()
	b.unlockAndAnswer(func(a answer) bool { return a.due <= b.finished })
}

func (b *backlog) drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for goal := b.added; b.finished < goal && !b.closed; {
		b.progress.Wait()
	}
}

// inStep reports whether no more is left than hosts are waiting for.
func (b *backlog) inStep() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pending <= len(b.answers)+1
}

// rangeLock lets copiers have overlapping ranges one after the other, in the order of asking.
// Otherwise one could write what it had read before the other did.
type rangeLock struct {
	mu    sync.Mutex
	turns []*rangeTurn
}

type rangeTurn struct {
	span
	after []chan struct{}
	done  chan struct{}
}

func (l *rangeLock) queue(s span) *rangeTurn {
	l.mu.Lock()
	defer l.mu.Unlock()
	turn := &rangeTurn{span: s, done: make(chan struct{})}
	for _, other := range l.turns {
		if other.start < s.end && s.start < other.end {
			turn.after = append(turn.after, other.done)
		}
	}
	l.turns = append(l.turns, turn)
	return turn
}

func (t *rangeTurn) wait() {
	for _, done := range t.after {
		<-done
	}
}

func (l *rangeLock) release(turn *rangeTurn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turns = slices.DeleteFunc(l.turns, func(other *rangeTurn) bool { return other == turn })
	close(turn.done)
}
