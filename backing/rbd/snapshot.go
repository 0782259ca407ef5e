//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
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
// These messages are notices to the watchers of the header object. The store watches
// that itself, beside librbd, and does not use rbd_quiesce_watch: if a snapshot begins
// between rbd_open and that call, librbd aborts the process when the snapshot ends.

const (
	// drainTime bounds the wait for the changes that Ceph has. Then the snapshot fails.
	drainTime = 15 * time.Second
	// makerSilence is how long a maker may say nothing before it is taken for dead, as in
	// librbd. While it waits for other clients, it repeats its request every five seconds.
	makerSilence = 10 * time.Second
	// noticeTimeout is how long our own notice waits for a silent client, in whole seconds as Ceph needs.
	noticeTimeout = time.Second
	noticeRetry   = 100 * time.Millisecond
)

// noticeKind is NotifyOp in librbd's WatchNotifyTypes.h.
type noticeKind uint32

const (
	quiesceNotice   noticeKind = 18
	unquiesceNotice noticeKind = 19
)

// snapshotID names a maker and one request of its. It is only ever compared.
type snapshotID [24]byte

// notice is a message to the header's watchers, or word that the watch is lost.
type notice struct {
	id, cookie C.uint64_t // for the answer
	watchLost  bool
	kind       noticeKind
	snapshot   snapshotID
	limit      time.Duration // of a holdNotice
}

// decodeNotice reads Ceph's encoding: two version bytes and a 32-bit length, then the
// kind and its fields. What a short notice lacks is zeros, and so none of our kinds.
func decodeNotice(raw *C.struct_glue_notice) notice {
	data := C.GoBytes(unsafe.Pointer(&raw.data), C.int(len(raw.data)))
	return notice{
		id: raw.id, cookie: raw.cookie, watchLost: raw.error != 0,
		kind: noticeKind(binary.LittleEndian.Uint32(data[6:])), snapshot: snapshotID(data[10:]),
		limit: time.Duration(binary.LittleEndian.Uint16(data[34:])) * time.Millisecond,
	}
}

// snapshot is one that changes are held for.
type snapshot struct {
	// request is the maker's latest, until it has been answered.
	request *notice
	// deadline ends the wait for our changes while there is a request, and afterwards the wait for the maker.
	deadline time.Time
	// bounded is set for Peers.Hold, whose deadline never moves.
	bounded bool
}

// headerWatch follows the snapshots of a store's image.
type headerWatch struct {
	store  *Store
	object string
	cookie atomic.Uint64 // of the watch, or 0 while there is none

	notices, posts *os.File // the ends of the pipe from Ceph's threads
	closing        chan struct{}
	running        sync.WaitGroup

	// These belong to run.
	snapshots map[snapshotID]*snapshot
	drained   <-chan struct{}
}

func (s *Store) watchSnapshots() error {
	notices, posts, err := os.Pipe()
	if err != nil {
		return err
	}
	w := &headerWatch{
		store: s, object: s.peers.header, notices: notices, posts: posts,
		closing: make(chan struct{}), snapshots: map[snapshotID]*snapshot{},
	}
	s.header = w
	if err := w.watch(); err != nil {
		return s.explain(fmt.Errorf("watching for snapshots: %w", err))
	}
	received := make(chan notice)
	go w.receive(received)
	w.running.Go(func() { w.run(received) })
	return nil
}

func (w *headerWatch) watch() error {
	var cookie C.uint64_t
	err := errorOf(C.glue_watch_notices(w.store.client.io, text(w.object), C.uintptr_t(w.posts.Fd()), &cookie))
	if err == nil {
		w.cookie.Store(uint64(cookie))
	}
	return err
}

func (w *headerWatch) unwatch() {
	if cookie := w.cookie.Swap(0); cookie != 0 {
		C.rados_unwatch2(w.store.client.io, C.uint64_t(cookie)) // It forgets the watch even if it fails.
	}
}

// close ends the watch, after which no maker waits for this store.
func (w *headerWatch) close() error {
	close(w.closing)
	w.running.Wait()
	C.rados_watch_flush(w.store.client.cluster) // No callback may write to the pipe once it is closed.
	return errors.Join(w.posts.Close(), w.notices.Close())
}

// receive empties the pipe until it is closed.
func (w *headerWatch) receive(received chan<- notice) {
	raw := new(C.struct_glue_notice)
	for {
		if _, err := io.ReadFull(w.notices, unsafe.Slice((*byte)(unsafe.Pointer(raw)), C.sizeof_struct_glue_notice)); err != nil {
			return
		}
		select {
		case received <- decodeNotice(raw):
		case <-w.closing:
		}
	}
}

func (w *headerWatch) run(received <-chan notice) {
	defer w.unwatch()
	for {
		var tick <-chan time.Time
		if len(w.snapshots) != 0 || w.cookie.Load() == 0 {
			pause := time.Second
			for _, s := range w.snapshots {
				pause = min(pause, time.Until(s.deadline))
			}
			tick = time.After(pause)
		}
		select {
		case n := <-received:
			w.handle(n)
		case <-w.drained:
			w.drained = nil
			for _, s := range w.snapshots {
				w.grant(s)
			}
		case <-tick:
			if w.cookie.Load() == 0 {
				_ = w.watch() // The next tick tries again.
			}
		case <-w.closing:
			return
		}
		w.expire()
	}
}

func (w *headerWatch) handle(n notice) {
	switch {
	case n.watchLost:
		if uint64(n.cookie) == w.cookie.Load() {
			w.unwatch()
			_ = w.watch() // The next tick tries again.
		}
	case n.kind == quiesceNotice, n.kind == holdNotice:
		s := w.snapshots[n.snapshot]
		if s == nil {
			s = &snapshot{deadline: time.Now().Add(drainTime)}
			if n.kind == holdNotice {
				s = &snapshot{deadline: time.Now().Add(n.limit), bounded: true}
			}
			w.snapshots[n.snapshot], w.drained = s, w.store.quiescer.hold()
		}
		s.request = &n
		if w.drained == nil {
			w.grant(s)
		}
	case n.kind == releaseNotice && w.snapshots[n.snapshot] != nil:
		w.answer(&n, []byte(w.store.peers.address))
		w.finish(n.snapshot)
	default:
		if n.kind == unquiesceNotice && w.snapshots[n.snapshot] != nil {
			w.finish(n.snapshot)
		}
		w.answer(&n, nil)
	}
}

// grant tells a maker that the store has no change in flight.
func (w *headerWatch) grant(s *snapshot) {
	switch {
	case s.request == nil:
	case s.bounded:
		w.answer(s.request, []byte(w.store.peers.address))
		s.request = nil
	default:
		w.answer(s.request, nil)
		s.request, s.deadline = nil, time.Now().Add(makerSilence)
	}
}

// expire gives up on the snapshots that have taken too long.
func (w *headerWatch) expire() {
	for id, s := range w.snapshots {
		if time.Now().Before(s.deadline) {
			continue
		}
		if s.request != nil {
			// Version 1, readable by version 1, and four bytes long: the result.
			result := -int32(syscall.EBUSY)
			w.answer(s.request, binary.LittleEndian.AppendUint32([]byte{1, 1, 4, 0, 0, 0}, uint32(result)))
		}
		w.finish(id)
	}
}

// answer acknowledges a notice. An empty reply means success. If it is lost, the sender times out.
func (w *headerWatch) answer(n *notice, reply []byte) {
	C.rados_notify_ack(w.store.client.io, text(w.object), n.id, n.cookie, bytesOf(reply), C.int(len(reply)))
}

// finish lets changes go on once librbd has read the header. A maker announces
// the new header only after the unquiesce, and never if it dies in between.
func (w *headerWatch) finish(id snapshotID) {
	delete(w.snapshots, id)
	w.running.Go(func() {
		defer w.store.quiescer.release()
		for !w.reread() {
			select {
			case <-time.After(noticeRetry):
			case <-w.closing:
				return
			}
		}
	})
}

// reread makes librbd read the image's header, and returns false if it should be tried again.
// librbd has no call for that, but takes an empty notice to mean that the header has changed.
func (w *headerWatch) reread() bool {
	c, cookie := w.store.client, w.cookie.Load()
	err := errorOf(C.glue_notify_librbd(c.cluster, c.io, text(w.object), C.uint64_t(cookie), C.uint64_t(noticeTimeout.Milliseconds())))
	switch {
	case errors.Is(err, syscall.ETIMEDOUT):
		return false
	case err != nil:
		return true // The client is fenced or the image is gone, so no change can succeed.
	case w.cookie.Load() != cookie:
		return false // A new watch of our own may have been taken for librbd's.
	}
	var size C.uint64_t
	C.rbd_get_size(w.store.image, &size) // It waits for the header. If that fails, librbd tries again before each request.
	return true
}
