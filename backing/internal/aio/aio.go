// Package aio starts direct reads and writes with Linux AIO.
//
// Its completions come from the device's interrupt and owe nothing to the thread that
// submitted them. Those of io_uring are finished on that thread, so one submission that
// hung would hold up every other disk's.
package aio

// #include <linux/aio_abi.h>
import "C"

import (
	"errors"
	"structs"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/slots"
	"github.com/srptd/srptd/backing/internal/sys"
)

const (
	// A context counts contextSize against the machine's fs.aio-max-nr, which is 65536 by
	// default. An engine adds contexts as hung stores fill them, but leaves room for others.
	contextSize, mostContexts = 512, 8
	batchSize                 = 64
	ringMagic                 = 0xa10a10a1
)

// ring is the head of a context's completion queue, which the kernel maps into the process.
type ring struct {
	_                      structs.HostLayout
	_, entries, head, tail uint32
	magic, _, incompatible uint32
	headerLength           uint32
}

// context is one queue of the kernel's.
type context struct {
	ring     *ring // its address is the context's ID
	events   []C.struct_io_event
	inFlight int
}

func newContext() (*context, error) {
	c := &context{}
	if _, _, errno := syscall.Syscall(unix.SYS_IO_SETUP, contextSize, uintptr(unsafe.Pointer(&c.ring)), 0); errno != 0 {
		return nil, errno
	}
	if c.ring.magic != ringMagic || c.ring.incompatible != 0 {
		c.close()
		return nil, errors.ErrUnsupported
	}
	c.events = unsafe.Slice((*C.struct_io_event)(unsafe.Add(unsafe.Pointer(c.ring), c.ring.headerLength)), c.ring.entries)
	return c, nil
}

func (c *context) close() {
	id := uintptr(unsafe.Pointer(c.ring))
	c.ring, c.events = nil, nil // Go may use the addresses for itself once they are free.
	_, _, _ = syscall.Syscall(unix.SYS_IO_DESTROY, id, 0, 0)
}

func (c *context) ready() bool {
	return c.inFlight > 0 && atomic.LoadUint32(&c.ring.head) != atomic.LoadUint32(&c.ring.tail)
}

// Engine has the transfers of one loop, each of which stands for a T. The zero value is idle.
type Engine[T any] struct {
	contexts []*context
	refused  bool // the kernel has refused a context, and is not asked again
	items    slots.Table[T]
}

// Batch is transfers for one system call. It is apart from its engine, because the
// call may outlast its goroutine's turn at the loop.
type Batch[T any] struct {
	context  *context
	id       uintptr
	bell     int
	size     int
	items    [batchSize]*T
	blocks   [batchSize]C.struct_iocb
	pointers [batchSize]*C.struct_iocb
}

// Begin empties b, whose completions will be counted on the eventfd bell. It reports false if there is no room.
func (e *Engine[T]) Begin(b *Batch[T], bell int) bool {
	c := e.roomy()
	if c == nil {
		return false
	}
	b.context, b.id, b.bell, b.size = c, uintptr(unsafe.Pointer(c.ring)), bell, 0
	return true
}

func (e *Engine[T]) roomy() *context {
	for _, c := range e.contexts {
		if c.inFlight+batchSize <= contextSize {
			return c
		}
	}
	if e.refused || len(e.contexts) == mostContexts {
		return nil
	}
	c, err := newContext()
	if err != nil {
		e.refused = true
		return nil
	}
	e.contexts = append(e.contexts, c)
	return c
}

// Full reports whether b takes no more.
func (b *Batch[T]) Full() bool { return b.size == batchSize }

// Add puts a call into b. Next returns item when the call has ended, unless it is refused.
func (e *Engine[T]) Add(b *Batch[T], item *T, call sys.Call) {
	block := &b.blocks[b.size]
	*block = C.struct_iocb{
		aio_data: C.__u64(e.items.Put(item)), aio_lio_opcode: C.IOCB_CMD_PREAD, aio_rw_flags: C.__kernel_rwf_t(call.Flags),
		aio_fildes: C.__u32(call.FD), aio_buf: C.__u64(sys.Address(call.Data)), aio_nbytes: C.__u64(len(call.Data)), aio_offset: C.__s64(call.Offset),
		aio_flags: C.IOCB_FLAG_RESFD, aio_resfd: C.__u32(b.bell),
	}
	if call.Kind == sys.Write {
		block.aio_lio_opcode = C.IOCB_CMD_PWRITE
	}
	b.items[b.size], b.pointers[b.size] = item, block
	b.size++
	b.context.inFlight++
}

// Submit hands b to the kernel, and returns how many of its calls that took. It may
// block, and touches nothing of the engine's.
func (b *Batch[T]) Submit() (taken int) {
	n, _, errno := syscall.Syscall(unix.SYS_IO_SUBMIT, b.id, uintptr(b.size), uintptr(unsafe.Pointer(&b.pointers)))
	if errno != 0 {
		return 0
	}
	return int(n)
}

// Ticket stands for a call that the kernel did not take.
type Ticket struct {
	context *context
	slot    slots.Slot
}

// Refused yields the calls of b after those that were taken. Each must be given to Withdraw.
func (b *Batch[T]) Refused(taken int, yield func(*T, Ticket)) {
	for i := taken; i < b.size; i++ {
		yield(b.items[i], Ticket{b.context, slots.Slot(b.blocks[i].aio_data)})
	}
}

// Withdraw forgets a refused call. It ignores the zero Ticket.
func (e *Engine[T]) Withdraw(t Ticket) {
	if t.context != nil {
		t.context.inFlight--
		e.items.Take(t.slot)
	}
}

// Idle reports whether no transfer is in flight.
func (e *Engine[T]) Idle() bool { return e.items.Len() == 0 }

// Ready reports whether Next would return an item.
func (e *Engine[T]) Ready() bool {
	for _, c := range e.contexts {
		if c.ready() {
			return true
		}
	}
	return false
}

// Next returns an item whose transfer has ended, with the result, or nil. It makes no system call.
func (e *Engine[T]) Next() (*T, sys.Result) {
	for _, c := range e.contexts {
		if c.ready() {
			head := c.ring.head
			slot, result := slots.Slot(c.events[head].data), sys.Result(c.events[head].res)
			atomic.StoreUint32(&c.ring.head, (head+1)%uint32(len(c.events)))
			c.inFlight--
			return e.items.Take(slot), result
		}
	}
	return nil, 0
}

// Close releases an idle engine. It takes some milliseconds for each context.
func (e *Engine[T]) Close() {
	for _, c := range e.contexts {
		c.close()
	}
	e.contexts = nil
}
