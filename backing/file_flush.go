package backing

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing/internal/sys"
)

// flusher lets one flush run at a time, over all queues. Linux reports a
// writeback error once per open file, so of two flushes at once one could
// succeed although its data was lost.
//
// A round is one fdatasync. One request leads it, on its own queue, for all that
// were waiting when it began. The oldest later arrival leads the next.
//
// Writers whom a slow round has answered tend to be back at once. If the next round began
// without them they would wait for two, so it gathers: it waits for them while they keep coming.
type flusher struct {
	onFailure func(error)
	broken    atomic.Bool // failure is not nil
	saving    sync.WaitGroup

	mu      sync.Mutex
	led     bool          // a request is in stageLead or stageSync, or the next round is gathering
	waiting list          // for the next round; empty unless led
	round   list          // followers of the round that is running
	began   time.Duration // of that round
	// While the next round gathers, expected is the number that it waits for, and gap how long
	// for each. It takes at most about as long as the last round did, which is until.
	expected int
	gap      time.Duration
	until    time.Duration
	timer    *time.Timer
	failure  error
	saved    bool // onFailure has returned, so failure may be reported
	refused  list // waiting for saved
}

const (
	// slowRound is the shortest round, of a store that makes flushes wait, after which the next one gathers.
	slowRound = 2 * time.Millisecond
	// A round waits for each writer for a part of the last one's time, and at most longestGap.
	gapPart, longestGap = 8, 10 * time.Millisecond
)

// flushFD returns the descriptor to flush, or false if a flush takes more than that one call.
func (f *file) flushFD() (int, bool) {
	if f.regular != nil {
		return f.regular.FlushFD()
	}
	return f.fd, true
}

// flushNow runs a round on the caller's goroutine. No request may be in flight.
func (f *file) flushNow() error {
	f.exposure.beginRound()
	err := f.ioError(f.engine.Flush())
	f.judgeRound(err)
	return err
}

// lastFlush returns an error unless all acknowledged changes are durable.
func (f *file) lastFlush() error {
	err := f.flushNow()
	if failure := f.flusher.wait(); failure != nil {
		sys.DropCache(f.fd) // Linux keeps the pages that it failed to write, as clean ones.
		return failure
	}
	if err != nil && f.exposure.unflushed.Load() {
		return fmt.Errorf("written data is not yet durable: %w", err)
	}
	return nil
}

// flush makes r wait for a round that starts after now.
func (f *file) flush(r *Request) bool {
	s := &f.flusher
	if s.broken.Load() {
		return s.refuse(r)
	}
	if f.inMemory {
		r.stage = stageSynced
		return f.advance(r)
	}
	q, leader := r.queue, r // Once r waits, another queue's round may finish it.
	s.mu.Lock()
	if s.led {
		r.stage = stageFollow
		s.waiting.Push(r, &r.link)
		leader = s.gatherLocked()
	}
	s.led = true
	s.mu.Unlock()
	appoint(leader, q)
	return false
}

// gatherLocked returns the leader of a round that is gathering if all have come, and otherwise waits for one more.
func (s *flusher) gatherLocked() (leader *Request) {
	switch {
	case s.expected == 0:
	case s.waiting.Len() >= s.expected, now() > s.until:
		return s.nextLeaderLocked()
	case s.timer == nil:
		s.timer = time.AfterFunc(s.gap, s.stopGathering)
	default:
		s.timer.Reset(s.gap)
	}
	return nil
}

// stopGathering may be left over from an earlier round, and then only starts this one early.
func (s *flusher) stopGathering() {
	var leader *Request
	s.mu.Lock()
	if s.expected != 0 {
		leader = s.nextLeaderLocked()
	}
	s.mu.Unlock()
	appoint(leader, nil)
}

// nextLeaderLocked takes the oldest request that waits, if any does.
func (s *flusher) nextLeaderLocked() *Request {
	leader := s.waiting.Pop()
	s.led, s.expected = leader != nil, 0
	return leader
}

// appoint has a request, if there is one, lead the next round. own is the caller's queue, if it has one.
// The flusher must not be locked, since the Wake of another queue may poll it and so start the round.
func appoint(leader *Request, own *Queue) {
	if leader == nil {
		return
	}
	leader.stage = stageLead
	if leader.queue == own {
		own.leaders.Push(leader, &leader.link)
	} else {
		leader.queue.Complete(leader)
	}
}

// startRound is called at the start of a pass of Poll, so that all the writes
// which ended in the last pass share the round.
func (f *file) startRound(leader *Request) {
	s := &f.flusher
	s.mu.Lock()
	s.round, s.began = s.waiting.Take(), now()
	s.mu.Unlock()
	f.exposure.beginRound()
	leader.stage = stageSync
	f.dispatch(leader)
}

// endRound gives the leader's result to its followers and appoints the next leader.
func (f *file) endRound(leader *Request) bool {
	s, q := &f.flusher, leader.queue
	f.judgeRound(leader.Err)
	s.mu.Lock()
	followers := s.round.Take()
	var next *Request
	took, all := now()-s.began, 1+followers.Len()+s.waiting.Len()
	if all > 1 && took >= slowRound && leader.Err == nil && !f.paths[sys.Flush].pace.Quick() {
		s.expected, s.gap, s.until = all, min(took/gapPart, longestGap), now()+took
		next = s.gatherLocked()
	} else {
		next = s.nextLeaderLocked()
	}
	s.mu.Unlock()

	broken, outcome := s.broken.Load(), stageSynced
	if leader.Err != nil {
		outcome = stageFailed
	}
	for r := followers.Pop(); r != nil; r = followers.Pop() {
		r.stage, r.Err = outcome, leader.Err
		if !broken || s.refuse(r) {
			q.handBack(r)
		}
	}
	appoint(next, q)
	if broken {
		return s.refuse(leader)
	}
	leader.stage = outcome
	return f.advance(leader)
}

// fail records the first failure and has it saved. The cause is kept as text
// only: a flush that failed for lack of space has lost data, and must not pass
// for a write that can be tried again.
func (s *flusher) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return
	}
	failure := fmt.Errorf("%s: %w", cause.Error(), ErrFlushFailed)
	s.failure = failure
	s.broken.Store(true)
	s.saving.Go(func() { s.save(failure) })
}

func (s *flusher) save(failure error) {
	if s.onFailure != nil {
		s.onFailure(failure)
	}
	s.mu.Lock()
	s.saved = true
	refused := s.refused.Take()
	s.mu.Unlock()
	for r := refused.Pop(); r != nil; r = refused.Pop() {
		r.queue.Complete(r)
	}
}

// refuse fails r on a broken store. It keeps r, and reports false, while the
// failure is still being saved.
func (s *flusher) refuse(r *Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.stage, r.Err = stageFailed, s.failure
	if !s.saved {
		s.refused.Push(r, &r.link)
	}
	return s.saved
}

// wait returns the failure, if any, once it is saved.
func (s *flusher) wait() error {
	s.saving.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}
