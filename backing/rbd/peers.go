//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

const (
	// fenceTime is how long a blocklist entry lasts. It must outlast the process that it stops.
	fenceTime = 5 * 365 * 24 * time.Hour
	maxRecord = 16 << 20
	maxBeat   = 4 << 10
)

// Peers is what the clients of one image know of each other: a record with
// compare-and-set, and a heartbeat for each, in two RADOS objects beside the image.
// Calls block while the cluster does not answer. Those of a client that has been
// fenced fail with an error that matches syscall.ESHUTDOWN.
type Peers struct {
	client        *client
	address       string
	record, beats string
	header        string // the image's own object
	recordSize    atomic.Int64

	watch    *C.struct_glue_watch
	watching atomic.Bool
	nudged   chan struct{}
}

// Peers returns the store's way to the image's other clients.
func (s *Store) Peers() *Peers { return s.peers }

func (s *Store) findPeers() error {
	p := s.peers
	var address *C.char
	if err := errorOf(C.rados_getaddrs(s.client.cluster, &address)); err != nil {
		return fmt.Errorf("asking Ceph for this client's address: %w", err)
	}
	defer C.free(unsafe.Pointer(address))
	p.address, p.record, p.beats = C.GoString(address), "srptd."+s.id, "srptd."+s.id+".beats"
	p.header = "rbd_header." + s.id
	p.watch = (*C.struct_glue_watch)(C.calloc(1, C.sizeof_struct_glue_watch))
	p.watch.io, p.watch.object, p.watch.tag = s.client.io, C.CString(p.beats), C.uintptr_t(s.tag|watchSlot)
	return nil
}

// Address names this client, and no other ever.
func (p *Peers) Address() string { return p.address }

// Read returns the record, or nil if there is none.
func (p *Peers) Read() ([]byte, error) {
	for size := p.recordSize.Load() + 4096; size < maxRecord; size *= 4 {
		data := make([]byte, size)
		n := C.rados_read(p.client.io, text(p.record), bytesOf(data), C.size_t(size), 0)
		switch err := errorOf(n); {
		case errors.Is(err, syscall.ENOENT):
			return nil, nil
		case err != nil:
			return nil, fmt.Errorf("reading RADOS object %s: %w", p.record, err)
		case int64(n) < size:
			p.recordSize.Store(int64(n))
			return data[:n], nil
		}
	}
	return nil, fmt.Errorf("RADOS object %s is too large to be srptd's", p.record)
}

// Swap replaces the record if it has been replaced exactly version times, and reports whether it did.
func (p *Peers) Swap(version uint64, data []byte) (bool, error) {
	const attribute = "version"
	op := C.rados_create_write_op()
	defer C.rados_release_write_op(op)
	old, next := strconv.FormatUint(version, 10), strconv.FormatUint(version+1, 10)
	if version == 0 {
		C.rados_write_op_create(op, C.LIBRADOS_CREATE_EXCLUSIVE, nil)
	} else {
		C.rados_write_op_assert_exists(op)
		C.rados_write_op_cmpxattr(op, text(attribute), C.LIBRADOS_CMPXATTR_OP_EQ, text(old), C.size_t(len(old)))
	}
	C.rados_write_op_write_full(op, bytesOf(data), C.size_t(len(data)))
	C.rados_write_op_setxattr(op, text(attribute), text(next), C.size_t(len(next)))
	// In a full pool too, gateways must join and fence, or hosts could free no space.
	switch err := errorOf(C.rados_write_op_operate(op, p.client.io, text(p.record), nil, C.LIBRADOS_OPERATION_FULL_FORCE)); {
	case errors.Is(err, syscall.ECANCELED), errors.Is(err, syscall.EEXIST), errors.Is(err, syscall.ENOENT):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("writing RADOS object %s: %w", p.record, err)
	}
	return true, nil
}

// SetBeat replaces the heartbeat of the client at an address, or with nil removes it.
func (p *Peers) SetBeat(address string, beat []byte) error {
	if beat == nil {
		return p.beatError(C.rados_rmxattr(p.client.io, text(p.beats), text(address)))
	}
	return p.beatError(C.rados_setxattr(p.client.io, text(p.beats), text(address), bytesOf(beat), C.size_t(len(beat))))
}

// Beat returns the heartbeat of the client at an address, or nil if there is none.
func (p *Peers) Beat(address string) ([]byte, error) {
	beat := make([]byte, maxBeat)
	n := C.rados_getxattr(p.client.io, text(p.beats), text(address), bytesOf(beat), maxBeat)
	if n == -C.int(syscall.ENODATA) || n == -C.int(syscall.ENOENT) {
		return nil, nil
	}
	return beat[:max(n, 0)], p.beatError(n)
}

func (p *Peers) beatError(result C.int) error {
	if err := errorOf(result); err != nil {
		return fmt.Errorf("RADOS object %s: %w", p.beats, err)
	}
	return nil
}

// Watch makes Nudge reach this client, and returns the channel on which it does.
// Call it again and again from one goroutine, after a SetBeat: it mends a lost
// watch, and otherwise does nothing. Nudges can be lost.
func (p *Peers) Watch() <-chan struct{} {
	if !p.watching.Swap(true) {
		p.unwatch()
		if C.glue_watch(p.watch) < 0 {
			p.watch.cookie = 0
			p.watching.Store(false)
		}
	}
	return p.nudged
}

func (p *Peers) unwatch() {
	if p.watch.cookie != 0 {
		C.rados_unwatch2(p.client.io, p.watch.cookie) // It forgets the watch even if it fails.
		p.watch.cookie = 0
	}
}

func (p *Peers) watched(result C.int) {
	if result < 0 {
		p.watching.Store(false)
		return
	}
	select {
	case p.nudged <- struct{}{}:
	default:
	}
}

// Nudge wakes the clients that watch, this one included. A dead one makes it take a second.
func (p *Peers) Nudge() {
	const timeout = 1000 // ms; Ceph takes less than a second for its default of 30
	C.rados_notify2(p.client.io, text(p.beats), nil, 0, timeout, nil, nil)
}

// Fence puts the client at an address on the blocklist, for five years.
func (p *Peers) Fence(address string) error {
	if err := errorOf(C.rados_blocklist_add(p.client.cluster, text(address), C.uint32_t(fenceTime/time.Second))); err != nil {
		return fmt.Errorf("blocklisting %s: %w; the monitors must answer, and the user needs mon 'profile rbd'", address, err)
	}
	return nil
}

// AwaitFences makes sure that an OSD knows of every fence so far before it takes a later request of this client.
func (p *Peers) AwaitFences() error {
	if err := errorOf(C.rados_wait_for_latest_osdmap(p.client.cluster)); err != nil {
		return fmt.Errorf("waiting for Ceph's latest OSD map: %w", err)
	}
	return nil
}

func (p *Peers) close() {
	if p.watch != nil {
		p.unwatch()
		C.rados_watch_flush(p.client.cluster)
		C.free(unsafe.Pointer(p.watch.object))
		C.free(unsafe.Pointer(p.watch))
	}
}
