//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/internal/callback"
)

// errBlocklisted is Ceph's answer to a client that has been fenced.
const errBlocklisted = syscall.ESHUTDOWN

// A Gate decides which requests may go to the cluster. Its methods must not block.
type Gate interface {
	// Enter admits a request, which may be one that changes data, or gives the error that fails it.
	Enter(changes bool) (ticket uint64, err error)
	// Leave says that an admitted request can no longer land.
	Leave(ticket uint64)
}

type openGate struct{}

func (openGate) Enter(bool) (uint64, error) { return 0, nil }
func (openGate) Leave(uint64)               {}

// SetGate puts a gate before the store. Call it before the first request.
func (s *Store) SetGate(gate Gate) { s.gate = gate }

// slot is a request from when the gate admits it until it completes.
type slot struct {
	store    *Store
	index    uint32
	queue    *backing.Queue
	request  *backing.Request
	ticket   uint64
	mismatch *C.uint64_t
	pins     runtime.Pinner
}

// watchSlot takes the place of a slot's index in the events of Peers.Watch.
const watchSlot = math.MaxUint32

var glueOps = [...]C.enum_glue_op{
	backing.OpRead: C.GLUE_READ, backing.OpWrite: C.GLUE_WRITE, backing.OpFlush: C.GLUE_FLUSH,
	backing.OpDiscard: C.GLUE_DISCARD, backing.OpZero: C.GLUE_ZERO,
	backing.OpWriteSame: C.GLUE_SAME, backing.OpCompareAndWrite: C.GLUE_COMPARE,
}

// Submit implements backing.Store. Once the client has been fenced, requests fail
// with an error that matches syscall.EAGAIN.
func (s *Store) Submit(q *backing.Queue, r *backing.Request) bool {
	r.Err = backing.Check(s, r)
	if r.Err != nil || lengthOf(r) == 0 && r.Op != backing.OpFlush {
		return true
	}
	if lengthOf(r) > math.MaxInt32 && r.Op != backing.OpExtent {
		r.Err = s.explain(fmt.Errorf("librbd takes less than 2 GiB at once: %w", syscall.EINVAL))
		return true
	}
	ticket, err := s.gate.Enter(changesData(r))
	if err != nil {
		r.Err = err
		return true
	}
	at := s.take()
	at.queue, at.request, at.ticket = q, r, ticket
	if changesData(r) {
		if resumed := s.quiescer.begin(); resumed != nil {
			go s.sendWhenResumed(at, resumed)
			return false
		}
	}
	if r.Op == backing.OpExtent {
		go s.answerExtent(at)
	} else {
		s.send(at, callback.Expect(unsafe.Pointer(q), unsafe.Pointer(r), at))
	}
	return false
}

func lengthOf(r *backing.Request) int64 {
	if r.Op == backing.OpRead || r.Op == backing.OpWrite {
		return int64(len(r.Data))
	}
	return r.Length
}

func changesData(r *backing.Request) bool {
	return r.Op != backing.OpRead && r.Op != backing.OpExtent && r.Op != backing.OpFlush
}

// send gives a request to librbd. The answer comes to that callback's tray, and so to slot.Answered.
// With 0 it comes through the pipe to answered. With rbd_non_blocking_aio, librbd only
// queues the request here, and meets its limits and the cluster on its own threads.
func (s *Store) send(at *slot, callback uintptr) {
	r := at.request
	if len(r.Data) != 0 {
		at.pins.Pin(&r.Data[0])
	}
	if r.Op == backing.OpCompareAndWrite {
		at.pins.Pin(at.mismatch)
	}
	op, offset, length, data, mismatch := glueOps[r.Op], r.Offset, lengthOf(r), r.Data, at.mismatch
	// The answer comes through C and a pipe, in which Go's memory model sees no order.
	// Taking the lock that reap takes puts all of the above before it.
	s.mu.Lock()
	tag := C.uintptr_t(s.tag | uintptr(at.index))
	s.mu.Unlock()
	C.glue_submit(s.image, op, C.uint64_t(offset), C.size_t(length), bytesOf(data), C.size_t(len(data)), mismatch, C.uintptr_t(callback), tag)
}

func (s *Store) take() *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.free) - 1; last >= 0 {
		at := s.free[last]
		s.free = s.free[:last]
		return at
	}
	at := &slot{store: s, index: uint32(len(s.slots)), mismatch: new(C.uint64_t)}
	s.slots = append(s.slots, at)
	return at
}

// InFlight returns the number of requests that wait for Ceph or for a snapshot.
func (s *Store) InFlight() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.slots) - len(s.free)
}

// Answered implements callback.Call. It gives the request librbd's result, and frees its slot.
func (at *slot) Answered(result int32) {
	s := at.store
	if changesData(at.request) {
		s.quiescer.end()
	}
	s.release(at, s.outcome(at, C.int(result)))
}

// answered is Answered away from the poller, and also hands the request back.
func (s *Store) answered(at *slot, result C.int) {
	q, r := at.queue, at.request
	at.Answered(int32(result))
	q.Complete(r)
}

func (s *Store) outcome(at *slot, result C.int) error {
	r, err := at.request, errorOf(result)
	switch {
	case err == nil && r.Op == backing.OpRead && int(result) != len(r.Data):
		return s.explain(backing.ErrTruncated)
	case err == nil:
		return nil
	case errors.Is(err, syscall.EILSEQ) && r.Op == backing.OpCompareAndWrite:
		// Some releases of Ceph count from the object's start, others from the request's. They differ by whole sectors.
		return backing.MiscompareError(*at.mismatch % maxCompare)
	case errors.Is(err, errBlocklisted):
		return s.explain(fmt.Errorf("this client has been fenced: %w", syscall.EAGAIN))
	case errors.Is(err, syscall.EAGAIN):
		return s.explain(syscall.EIO) // From this store, EAGAIN promises that a retry is safe.
	}
	return s.explain(err)
}

// complete hands back a request that librbd never had.
func (s *Store) complete(at *slot, err error) {
	q, r := at.queue, at.request
	s.release(at, err)
	q.Complete(r)
}

// release sets a request's result and frees its slot.
func (s *Store) release(at *slot, err error) {
	at.request.Err = err
	s.gate.Leave(at.ticket)
	at.pins.Unpin()
	at.queue, at.request = nil, nil
	s.mu.Lock()
	s.free = append(s.free, at)
	s.mu.Unlock()
}

// extentObjects bounds a lookup, which costs a request for each object.
const extentObjects = 32

// lookupsAtOnce bounds the threads that a hung cluster can hold, since librbd has no asynchronous lookup.
const lookupsAtOnce = 4

func (s *Store) answerExtent(at *slot) {
	s.lookups <- struct{}{}
	result := s.mapExtent(at.request)
	<-s.lookups
	s.answered(at, result)
}

// mapExtent does an OpExtent. Ceph counts an object as data up to its last written byte.
func (s *Store) mapExtent(r *backing.Request) C.int {
	var run C.struct_glue_run
	r.Length = min(r.Length, extentObjects*s.objectSize)
	result := C.glue_first_run(s.image, C.uint64_t(r.Offset), C.uint64_t(r.Length), &run)
	start, end := int64(run.start)&^(sector-1), (int64(run.end)+sector-1)&^(sector-1)
	r.Mapped = end > r.Offset && start <= r.Offset
	if r.Mapped {
		r.Length = min(r.Length, end-r.Offset)
	} else if start > r.Offset {
		r.Length = min(r.Length, start-r.Offset)
	}
	return result
}

func (s *Store) startReaping() error {
	events, posts, err := os.Pipe()
	if err != nil {
		return err
	}
	s.events, s.posts = events, posts
	s.tag, s.reaped = s.posts.Fd()<<32, make(chan struct{}) // Fd makes that end block, as C needs.
	s.peers = &Peers{client: s.client, nudged: make(chan struct{}, 1)}
	go s.reap()
	return nil
}

// reap hands completions to their queues until the pipe is closed.
func (s *Store) reap() {
	const eventSize = 8 // Each is written at once, so reads never split one.
	defer close(s.reaped)
	batch := make([]byte, 256*eventSize)
	for {
		n, err := s.events.Read(batch)
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			panic(fmt.Errorf("rbd: reading completions: %w", err))
		}
		for event := batch[:n]; len(event) != 0; event = event[eventSize:] {
			index, result := binary.NativeEndian.Uint32(event), C.int(binary.NativeEndian.Uint32(event[4:]))
			if index == watchSlot {
				s.peers.watched(result)
				continue
			}
			s.mu.Lock()
			at := s.slots[index]
			s.mu.Unlock()
			s.answered(at, result)
		}
	}
}
