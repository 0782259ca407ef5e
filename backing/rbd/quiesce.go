//go:build rbd

package rbd

import (
	"fmt"
	"sync"
	"syscall"
	"time"
)

var errHeldTooLong = fmt.Errorf("a snapshot of it is being taken: %w", syscall.EAGAIN)

// quiescer keeps changes from librbd while snapshots are being taken.
type quiescer struct {
	mu      sync.Mutex
	changes int           // that librbd has
	holds   int           // calls of hold that release has yet to undo
	resumed chan struct{} // nil unless changes are held; closed when they no longer are
	drained chan struct{} // nil unless hold waits for changes to reach 0
}

// begin counts a change that may go to librbd now, or returns a channel on which it must wait.
func (q *quiescer) begin() (resumed <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.resumed == nil {
		q.changes++
	}
	return q.resumed
}

// end says that a change which begin counted can no longer land.
func (q *quiescer) end() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.changes--
	q.noteDrainedLocked()
}

func (q *quiescer) noteDrainedLocked() {
	if q.changes == 0 && q.drained != nil {
		close(q.drained)
		q.drained = nil
	}
}

// hold stops new changes, and returns a channel that is closed once the others have ended.
func (q *quiescer) hold() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds++
	if q.resumed == nil {
		q.resumed = make(chan struct{})
	}
	if q.drained == nil {
		q.drained = make(chan struct{})
	}
	drained := q.drained
	q.noteDrainedLocked()
	return drained
}

// release undoes one hold.
func (q *quiescer) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds--
	if q.holds == 0 {
		close(q.resumed)
		q.resumed = nil
	}
}

// sendWhenResumed sends a change that a snapshot has held up, unless it has become unsafe.
//
// The change keeps the ticket with which it came, so to the gate it has been in flight
// all along, like one that waits within librbd. The gate is still asked again.
func (s *Store) sendWhenResumed(at *slot, resumed <-chan struct{}) {
	var expired <-chan time.Time
	if s.opts.MaxHold != 0 {
		expired = time.After(s.opts.MaxHold)
	}
	held := time.Now()
	for resumed != nil {
		select {
		case <-resumed:
			resumed = s.quiescer.begin()
		case <-expired:
			s.complete(at, s.explain(errHeldTooLong))
			return
		}
	}
	ticket, err := s.gate.Enter(true)
	if err == nil {
		s.gate.Leave(ticket)
	}
	if err == nil && s.opts.MaxHold != 0 && time.Since(held) > s.opts.MaxHold {
		err = s.explain(errHeldTooLong) // Both channels were ready, as after a stall.
	}
	if err != nil {
		s.quiescer.end()
		s.complete(at, err)
		return
	}
	s.send(at, 0)
}
