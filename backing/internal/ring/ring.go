// Package ring drives one io_uring for one goroutine.
package ring

/*
#cgo LDFLAGS: -luring
#include <stdlib.h>
#include <liburing.h>
*/
import "C"

import (
	"errors"
	"slices"
	"structs"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

const (
	submissionEntries = 128
	// The kernel keeps completions beyond this number in a list, and drops none.
	completionEntries = 2048
	// maxTransfer is the most that one entry moves; its result is 32 bits wide.
	maxTransfer = 1 << 30

	// Flags of Linux 5.19, which older headers lack. With them a completion does
	// not interrupt a running poller, but raises sqTaskRun.
	setupCoopTaskRun = 1 << 8
	setupTaskRunFlag = 1 << 9
	sqTaskRun        = 1 << 2
)

// submission is struct io_uring_sqe.
type submission struct {
	_               structs.HostLayout
	opcode, flags   uint8
	_               uint16
	fd              int32
	offset, addr    uint64
	length, opFlags uint32
	slot            uint64
	_               [24]byte
}

// completion is struct io_uring_cqe.
type completion struct {
	_      structs.HostLayout
	slot   uint64
	result int32
	_      uint32
}

// Ring is one io_uring whose calls each stand for a T, which keeps their memory alive.
// liburing sets it up; after that its queues are used
// straight through the shared memory, with no call into C.
type Ring[T any] struct {
	c *C.struct_io_uring

	sqHead, sqTail, sqFlags *uint32
	cqHead, cqTail          *uint32
	submissions             []submission
	completions             []completion

	staged  []submission // not yet in the submission queue
	mayWait bool         // submitting could block
	// slots holds each staged or submitted item, and so keeps its memory alive
	// while the kernel knows only the address.
	slots []*T
	free  []uint32 // indexes of the empty slots
}

// New returns a ring, or an error where io_uring is forbidden or too old. Its limit of
// kernel threads replaces the usual four for each CPU, which one hung store could use up.
func New[T any](kernelThreads int) (*Ring[T], error) {
	c := (*C.struct_io_uring)(C.calloc(1, C.sizeof_struct_io_uring))
	if c == nil {
		return nil, syscall.ENOMEM
	}
	err := setUpRing(c, setupCoopTaskRun|setupTaskRunFlag)
	if errors.Is(err, syscall.EINVAL) {
		err = setUpRing(c, 0)
	}
	if err != nil {
		C.free(unsafe.Pointer(c))
		return nil, err
	}
	g := &Ring[T]{
		c:           c,
		sqHead:      (*uint32)(c.sq.khead),
		sqTail:      (*uint32)(c.sq.ktail),
		sqFlags:     (*uint32)(c.sq.kflags),
		cqHead:      (*uint32)(c.cq.khead),
		cqTail:      (*uint32)(c.cq.ktail),
		submissions: unsafe.Slice((*submission)(unsafe.Pointer(c.sq.sqes)), *c.sq.kring_entries),
		completions: unsafe.Slice((*completion)(unsafe.Pointer(c.cq.cqes)), *c.cq.kring_entries),
	}
	submitInOrder((*uint32)(c.sq.array), len(g.submissions))
	// A kernel that cannot raise the limit (before 5.15), or a filter that allows
	// making a ring but not using it, is better served by I/O threads.
	limits := [2]C.uint{C.uint(kernelThreads), C.uint(kernelThreads)}
	if C.io_uring_register_iowq_max_workers(c, &limits[0]) < 0 || g.call(0) != 0 {
		g.Close()
		return nil, errors.ErrUnsupported
	}
	return g, nil
}

// submitInOrder fills in the array that tells the kernel the order of the entries.
// From liburing 2.6 on there may be none, which means the same order.
func submitInOrder(array *uint32, entries int) {
	for i := 0; array != nil && i < entries; i++ {
		unsafe.Slice(array, entries)[i] = uint32(i)
	}
}

func setUpRing(c *C.struct_io_uring, flags C.__u32) error {
	params := C.struct_io_uring_params{flags: C.IORING_SETUP_CQSIZE | flags, cq_entries: completionEntries}
	if ret := C.io_uring_queue_init_params(submissionEntries, c, &params); ret < 0 {
		return syscall.Errno(-ret)
	}
	return nil
}

// Close releases the ring.
func (g *Ring[T]) Close() {
	C.io_uring_queue_exit(g.c)
	C.free(unsafe.Pointer(g.c))
}

// FD returns a descriptor that is readable while completions wait.
func (g *Ring[T]) FD() int { return int(g.c.ring_fd) }

// Idle reports whether the ring holds no item.
func (g *Ring[T]) Idle() bool { return len(g.free) == len(g.slots) }

// Start says on which thread the kernel starts a transfer.
type Start uint8

// The ways to start a transfer.
const (
	// OnKernelThread keeps the transfer off the submitter's thread.
	OnKernelThread Start = iota
	// AnyThread lets the kernel choose, for a transfer that cannot make the submitter wait.
	AnyThread
	// AnyThreadMayWait lets the kernel choose, and warns the Go scheduler before Enter.
	AnyThreadMayWait
)

// Transfer stages a read or write with RWF flags, for the next Enter. Next returns item when it has ended.
func (g *Ring[T]) Transfer(item *T, dir sys.Direction, fd int, b []byte, offset int64, flags int, start Start) {
	op := g.stage(item)
	op.opcode, op.fd, op.offset, op.opFlags = C.IORING_OP_READ, int32(fd), uint64(offset), uint32(flags)
	op.addr, op.length = uint64(sys.Address(b)), uint32(min(len(b), maxTransfer))
	if dir == sys.Write {
		op.opcode = C.IORING_OP_WRITE
	}
	switch start {
	case OnKernelThread:
		op.flags = C.IOSQE_ASYNC
	case AnyThreadMayWait:
		g.mayWait = true
	case AnyThread:
	}
}

// Datasync stages an fdatasync, as Transfer does a transfer.
func (g *Ring[T]) Datasync(item *T, fd int) {
	op := g.stage(item)
	op.opcode, op.fd, op.opFlags = C.IORING_OP_FSYNC, int32(fd), C.IORING_FSYNC_DATASYNC
}

func (g *Ring[T]) stage(item *T) *submission {
	g.staged = append(g.staged, submission{slot: uint64(g.hold(item))})
	return &g.staged[len(g.staged)-1]
}

func (g *Ring[T]) hold(item *T) uint32 {
	last := len(g.free) - 1
	if last < 0 {
		g.slots = append(g.slots, item)
		return uint32(len(g.slots) - 1)
	}
	slot := g.free[last]
	g.free, g.slots[slot] = g.free[:last], item
	return slot
}

func (g *Ring[T]) unsubmitted() bool {
	return len(g.staged) > 0 || atomic.LoadUint32(g.sqHead) != atomic.LoadUint32(g.sqTail)
}

// NeedsEnter reports whether there is work to submit, or completions that the
// kernel posts only when entered.
func (g *Ring[T]) NeedsEnter() bool {
	return !g.Idle() && (g.unsubmitted() || atomic.LoadUint32(g.sqFlags)&(C.IORING_SQ_CQ_OVERFLOW|sqTaskRun) != 0)
}

// Enter makes the call that NeedsEnter asks for. It reports false if the kernel
// did not take everything, so that it must be tried again later.
func (g *Ring[T]) Enter() bool {
	for {
		tail := *g.sqTail
		head := atomic.LoadUint32(g.sqHead)
		n := min(len(g.staged), len(g.submissions)-int(tail-head))
		for i := range n {
			g.submissions[(tail+uint32(i))&uint32(len(g.submissions)-1)] = g.staged[i]
		}
		g.staged, tail = slices.Delete(g.staged, 0, n), tail+uint32(n)
		atomic.StoreUint32(g.sqTail, tail)
		_ = g.call(tail - head) // the kernel's head tells what it took
		if !g.unsubmitted() {
			g.mayWait = false
			return true
		}
		if atomic.LoadUint32(g.sqHead) == head {
			return false
		}
	}
}

// call submits entries, and has the kernel post the completions that it holds back.
// It tells the Go scheduler only if it may wait; see package sys.
func (g *Ring[T]) call(entries uint32) (errno syscall.Errno) {
	if g.mayWait {
		_, _, errno = syscall.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(g.FD()), uintptr(entries), 0, C.IORING_ENTER_GETEVENTS, 0, 0)
	} else {
		_, _, errno = syscall.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(g.FD()), uintptr(entries), 0, C.IORING_ENTER_GETEVENTS, 0, 0)
	}
	return errno
}

// HasCompletions reports whether Next would return an item.
func (g *Ring[T]) HasCompletions() bool { return *g.cqHead != atomic.LoadUint32(g.cqTail) }

// Next returns a completed item and its system call's result, or nil.
func (g *Ring[T]) Next() (*T, int) {
	if !g.HasCompletions() {
		return nil, 0
	}
	head := *g.cqHead
	c := g.completions[head&uint32(len(g.completions)-1)]
	atomic.StoreUint32(g.cqHead, head+1)
	item := g.slots[c.slot]
	g.slots[c.slot] = nil
	g.free = append(g.free, uint32(c.slot))
	return item, int(c.result)
}
