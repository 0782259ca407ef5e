//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"
)

// Each client of an image stamps its writes with the snapshots that it knows of, and
// they learn of a new one at different moments. So that no snapshot holds a later
// write without an earlier one, a store makes no change while one is being taken:
//
//	the snapshot's maker               each store
//	asks all clients to quiesce   →    holds new changes, awaits those that Ceph has
//	adds the snapshot             ←    answers
//	tells them to unquiesce       →    reads the image's header, sends the held changes
//
// If the maker dies, librbd itself unquiesces ten seconds after it last heard from it.

const (
	// drainTime bounds the wait for the changes that Ceph has. Then the snapshot fails.
	drainTime = 15 * time.Second
	// noticeTimeout is how long a notice waits for a silent client, in whole seconds as Ceph needs.
	noticeTimeout = time.Second
	noticeRetry   = 100 * time.Millisecond
)

var errHeldTooLong = fmt.Errorf("a snapshot of it is being taken: %w", syscall.EAGAIN)

// quiescer keeps changes from librbd while a snapshot is taken.
type quiescer struct {
	// requests carries GLUE_QUIESCE and GLUE_UNQUIESCE. librbd sends nothing after
	// a quiesce until that is answered, so at most one of each waits here.
	requests chan C.int
	handle   C.uint64_t
	running  sync.WaitGroup

	mu      sync.Mutex
	changes int           // that librbd has
	resumed chan struct{} // nil unless changes are held; closed when they no longer are
	drained chan struct{} // nil unless someone waits for changes to reach 0

	// closeMu keeps Close from freeing the image while its header is being read.
	closeMu sync.Mutex
	closing bool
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

// end says that Ceph has answered a change.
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
	drained := make(chan struct{})
	q.resumed, q.drained = make(chan struct{}), drained
	q.noteDrainedLocked()
	return drained
}

func (q *quiescer) resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.resumed != nil {
		close(q.resumed)
	}
	q.resumed, q.drained = nil, nil
}

// stop waits until the header is not being read, and keeps it so.
func (q *quiescer) stop() {
	q.closeMu.Lock()
	defer q.closeMu.Unlock()
	q.closing = true
}

// watchSnapshots has librbd tell the store of snapshots until the image is closed.
//
// The watch is never removed, which leaks a few bytes: rbd_quiesce_unwatch can wait
// for ever if a quiesce arrives just before it, while rbd_close sees a quiesce through.
func (s *Store) watchSnapshots() error {
	var handle C.uint64_t
	if err := errorOf(C.glue_watch_snapshots(s.image, C.uintptr_t(s.tag|snapshotSlot), &handle)); err != nil {
		return s.explain(fmt.Errorf("watching for snapshots: %w", err))
	}
	s.quiescer.handle = handle
	s.quiescer.running.Go(func() {
		for request := range s.quiescer.requests {
			if request == C.GLUE_QUIESCE {
				s.quiesce()
			} else {
				s.unquiesce()
			}
		}
	})
	return nil
}

func (s *Store) quiesce() {
	result := C.int(0)
	select {
	case <-s.quiescer.hold():
	case <-time.After(drainTime):
		result = -C.int(syscall.EBUSY)
		s.quiescer.resume()
	}
	C.rbd_quiesce_complete(s.image, s.quiescer.handle, result)
}

// unquiesce reads the header first, because a snapshot's maker announces the
// new header only after the unquiesce, and never if it dies in between.
func (s *Store) unquiesce() {
	for !s.rereadHeader() {
		time.Sleep(noticeRetry)
	}
	s.quiescer.resume()
}

// rereadHeader makes librbd read the image's header, and returns false if it should be tried again.
// librbd has no call for that, but takes an empty notice on the header to mean that it has changed.
func (s *Store) rereadHeader() bool {
	s.quiescer.closeMu.Lock()
	defer s.quiescer.closeMu.Unlock()
	if s.quiescer.closing {
		return true
	}
	err := errorOf(C.glue_notify_self(s.client.cluster, s.client.io, text("rbd_header."+s.id), C.uint64_t(noticeTimeout.Milliseconds())))
	if err != nil {
		// After another error the client is fenced or the image gone, and no change can succeed.
		return !errors.Is(err, syscall.ETIMEDOUT)
	}
	var size C.uint64_t
	C.rbd_get_size(s.image, &size) // It waits for the header. If that fails, librbd tries again before each request.
	return true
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
	s.send(at)
}
