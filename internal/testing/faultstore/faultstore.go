// Package faultstore wraps a store so that a test can fail its requests, hold
// them, watch its changes land and cut its power.
//
// It starts no goroutine, and performs each request on the inner store to the
// end before it returns, so the same calls with the same seed give the same
// results. Wrap a RAM store; over a file, Submit waits for the disk.
package faultstore

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/srptd/srptd/backing"
)

// ErrPowerCut is the result of the requests that were held when the power was cut.
var ErrPowerCut = errors.New("faultstore: power cut")

// Store is a backing.Store with faults. Its methods may be called from any
// goroutine, but not from a Match or an observer.
type Store struct {
	// Wrapper is Verbatim, so a copy from a Store meets none of its rules.
	backing.Wrapper
	woken chan struct{}

	mu       sync.Mutex
	queue    *backing.Queue
	random   *rand.Rand
	rules    []*Rule
	held     []*Held
	observer func(*backing.Request)
	cache    cache
}

// New wraps inner, which it then owns. All chance comes from seed.
func New(inner backing.Store, seed uint64) *Store {
	s := &Store{Wrapper: backing.Wrapper{Store: inner, Verbatim: true}, woken: make(chan struct{}, 1), random: rand.New(rand.NewPCG(seed, 0)), cache: cache{blocks: map[int64][]version{}}}
	s.queue = backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() {
		select {
		case s.woken <- struct{}{}:
		default:
		}
	}})
	return s
}

// Close closes the inner store. It fails, and closes nothing, while a request is held.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) > 0 {
		return errors.New("faultstore: closed with requests in flight")
	}
	s.queue.Close()
	return s.Wrapper.Close()
}

// Submit applies the oldest rule that matches r. If none does, r completes inline.
func (s *Store) Submit(q *backing.Queue, r *backing.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch rule := s.matchLocked(r); {
	case rule == nil:
		r.Err = s.performLocked(r, s.cache.changes)
	case rule.err != nil:
		r.Err = rule.err
	default:
		s.held = append(s.held, &Held{Request: r, store: s, queue: q, after: s.cache.changes})
		return false
	}
	return true
}

// Observe has f called with each write, discard, zero and copy as it lands, before
// its completion is reported. f must not keep the request. nil stops the calls.
func (s *Store) Observe(f func(*backing.Request)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observer = f
}

// Held is a request that has had no effect yet.
type Held struct {
	// Request may be read until it is released.
	Request *backing.Request

	store *Store
	queue *backing.Queue
	after changeCount // the changes that had landed when it was submitted
}

// Held returns the held requests, oldest first.
func (s *Store) Held() []*Held {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.held)
}

// Release performs the request now, and leaves its completion for its queue's
// next Poll. It does nothing if the request is no longer held.
func (h *Held) Release() { h.end(nil, true) }

// Fail is like Release, but the request ends with err and has no effect.
func (h *Held) Fail(err error) { h.end(err, false) }

// ReleaseFailed is like Release, but the request ends with err although it took
// effect, as on a device that times out.
func (h *Held) ReleaseFailed(err error) { h.end(err, true) }

func (h *Held) end(err error, perform bool) {
	s := h.store
	s.mu.Lock()
	i := slices.Index(s.held, h)
	if i >= 0 {
		s.held = slices.Delete(s.held, i, i+1)
		if perform {
			if own := s.performLocked(h.Request, h.after); err == nil {
				err = own
			}
		}
	}
	s.mu.Unlock()
	if i >= 0 {
		h.Request.Err = err
		h.queue.Complete(h.Request)
	}
}

// ReleaseAll releases the held requests, oldest first, and returns their number.
func (s *Store) ReleaseAll() int {
	held := s.Held()
	for _, h := range held {
		h.Release()
	}
	return len(held)
}

// ReleaseRandom releases one request, chosen by the seed, and reports whether any was held.
func (s *Store) ReleaseRandom() bool {
	s.mu.Lock()
	if len(s.held) == 0 {
		s.mu.Unlock()
		return false
	}
	h := s.held[s.random.IntN(len(s.held))]
	s.mu.Unlock()
	h.Release()
	return true
}

// performLocked makes r take effect. If it is a flush, it covers only the
// changes up to after, which is all that the contract promises.
func (s *Store) performLocked(r *backing.Request, after changeCount) error {
	inner := backing.Request{
		Op: r.Op, Durable: r.Durable, Offset: r.Offset, Length: r.Length, Data: r.Data,
		Source: r.Source, SourceOffset: r.SourceOffset, Destination: r.Destination,
	}
	before, err := s.overwrittenLocked(r)
	if err != nil {
		return err
	}
	if err := s.doLocked(&inner); err != nil {
		return err
	}
	r.Length, r.Mapped = inner.Length, inner.Mapped
	switch {
	case r.Op == backing.OpFlush:
		s.cache.flush(after)
	case r.Durable && (Changes(r) || r.Op == backing.OpRead):
		s.cache.settle(r.Offset, span(r))
	case Changes(r):
		s.cache.record(before)
	}
	if Changes(r) && s.observer != nil {
		s.observer(r)
	}
	return nil
}

// doLocked performs r on the inner store and waits for it.
func (s *Store) doLocked(r *backing.Request) error {
	r.Done = func() {}
	if !s.Wrapper.Submit(s.queue, r) {
		for s.queue.Poll() == 0 {
			<-s.woken
		}
	}
	return r.Err
}

// span returns the number of bytes that r covers.
func span(r *backing.Request) int64 {
	if r.Op == backing.OpRead || r.Op == backing.OpWrite {
		return int64(len(r.Data))
	}
	return r.Length
}
