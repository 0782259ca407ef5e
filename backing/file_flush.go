package backing

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/srptd/srptd/backing/internal/sys"
)

// flusher lets one flush run at a time, over all queues. Linux reports a
// writeback error once per open file, so of two flushes at once one could
// succeed although its data was lost.
//
// A round is one fdatasync. One request leads it, on its own queue, for all that
// were waiting when it began. The oldest later arrival leads the next.
type flusher struct {
	onFailure func(error)
	broken    atomic.Bool // failure is not nil
	saving    sync.WaitGroup

	mu      sync.Mutex
	led     bool // a request is in stageLead or stageSync
	waiting list // for the next round; empty unless led
	round   list // followers of the round that is running
	failure error
	saved   bool // onFailure has returned, so failure may be reported
	refused list // waiting for saved
}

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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.led {
		r.stage = stageFollow
		s.waiting.Push(r, &r.link)
	} else {
		s.led = true
		r.stage = stageLead
		r.queue.leaders.Push(r, &r.link)
	}
	return false
}

// startRound is called at the start of a pass of Poll, so that all the writes
// which ended in the last pass share the round.
func (f *file) startRound(leader *Request) {
	s := &f.flusher
	s.mu.Lock()
	s.round = s.waiting.Take()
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
	followers, next := s.round.Take(), s.waiting.Pop()
	s.led = next != nil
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
	if next != nil {
		next.stage = stageLead
		if next.queue == q {
			q.leaders.Push(next, &next.link)
		} else {
			next.queue.Complete(next)
		}
	}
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
