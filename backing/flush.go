package backing

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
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

// syncFD returns the descriptor to flush. Under direct I/O that is not the one
// that RWF_DSYNC writes use, which could take its error.
func (f *file) syncFD() int {
	if f.direct && f.sideFD >= 0 {
		return f.sideFD
	}
	return f.fd
}

// syncsTwice reports whether a flush needs both descriptors. On NFS any write can
// take the error of an earlier one, which then shows only on the descriptor that
// writes do not use. A FUSE server may flush only the one that they do.
func (f *file) syncsTwice() bool { return f.medium == onOther }

func (f *file) sync() error {
	datasync := func(fd int) error { return uninterrupted(func() error { return unix.Fdatasync(fd) }) }
	if f.syncsTwice() {
		return f.ioError(cmp.Or(datasync(f.fd), datasync(f.sideFD)))
	}
	err := datasync(f.syncFD())
	for f.poolIsFull(err) && f.device.mayGetSpace() {
		time.Sleep(poolRetry)
		err = datasync(f.syncFD())
	}
	return f.ioError(err)
}

// flushNow runs a round on the caller's goroutine. No request may be in flight.
func (f *file) flushNow() error {
	f.exposure.beginRound()
	err := f.sync()
	f.judgeRound(err)
	return err
}

// lastFlush returns an error unless all acknowledged changes are durable.
func (f *file) lastFlush() error {
	err := f.flushNow()
	if failure := f.flusher.wait(); failure != nil {
		f.dropCache()
		return failure
	}
	if err != nil && f.exposure.unflushed.Load() {
		return fmt.Errorf("written data is not yet durable: %w", err)
	}
	return nil
}

// dropCache has later reads come from the medium. Linux keeps the pages that it failed to write, as clean ones.
func (f *file) dropCache() {
	_ = unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED) // It fails only where there is no cache.
}

// flush makes r wait for a round that starts after now.
func (f *file) flush(r *Request) bool {
	s := &f.flusher
	if s.broken.Load() {
		return s.refuse(r)
	}
	if f.medium == onMemory {
		r.stage = stageSynced
		return f.advance(r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.led {
		r.stage = stageFollow
		s.waiting.push(r)
	} else {
		s.led = true
		r.stage = stageLead
		r.queue.leaders.push(r)
	}
	return false
}

// startRound is called at the end of a pass of Poll, so that all the writes
// which ended in that pass share the round.
func (f *file) startRound(leader *Request) {
	s := &f.flusher
	s.mu.Lock()
	s.round = s.waiting.take()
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
	followers, next := s.round.take(), s.waiting.pop()
	s.led = next != nil
	s.mu.Unlock()

	broken, outcome := s.broken.Load(), stageSynced
	if leader.Err != nil {
		outcome = stageFailed
	}
	for r := followers.pop(); r != nil; r = followers.pop() {
		r.stage, r.Err = outcome, leader.Err
		if !broken || s.refuse(r) {
			q.handBack(r)
		}
	}
	if next != nil {
		next.stage = stageLead
		if next.queue == q {
			q.leaders.push(next)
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
	refused := s.refused.take()
	s.mu.Unlock()
	for r := refused.pop(); r != nil; r = refused.pop() {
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
		s.refused.push(r)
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
