// Package callback takes answers from a C library's threads straight to a poller,
// with no lock, no goroutine between them, and a system call only if the poller sleeps.
package callback

// #include <stdlib.h>
// #include "callback.h"
import "C"

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/srptd/srptd/backing/internal/slots"
)

// Call is a request that a library is working on.
type Call interface {
	// Answered is called by the queue's Poll, which then completes the request.
	Answered(result int32)
}

// Expect is set by package backing, whose Queue and Request it takes. It returns what C must give
// to callback_post, once, or 0 if the queue can be told only by Complete. The queue's owner calls it.
var Expect func(queue, request unsafe.Pointer, call Call) uintptr

// Tray has the calls of one loop, each of which stands for a T. The zero value is idle.
type Tray[T any] struct {
	c        *C.struct_callback_tray
	items    slots.Table[T]
	calls    []pending            // by slot
	answered []*C.struct_callback // taken from C, newest first
}

type pending struct {
	c    *C.struct_callback
	call Call
}

// Add returns the address of a struct callback for item. The eventfd bell must always be the same.
func (t *Tray[T]) Add(item *T, call Call, bell int) uintptr {
	if t.c == nil {
		t.c = (*C.struct_callback_tray)(zeroed(C.sizeof_struct_callback_tray))
		t.c.bell = C.int32_t(bell)
	}
	slot := t.items.Put(item)
	if int(slot) == len(t.calls) {
		c := (*C.struct_callback)(zeroed(C.sizeof_struct_callback))
		c.tray, c.slot = t.c, C.uint32_t(slot)
		t.calls = append(t.calls, pending{c: c})
	}
	t.calls[slot].call = call
	return uintptr(unsafe.Pointer(t.calls[slot].c))
}

func zeroed(size C.size_t) unsafe.Pointer {
	memory := C.malloc(size) // Unlike calloc, cgo's malloc never returns nil.
	clear(unsafe.Slice((*byte)(memory), size))
	return memory
}

// Idle reports whether no call is in flight.
func (t *Tray[T]) Idle() bool { return t.items.Len() == 0 }

func (t *Tray[T]) newest() *unsafe.Pointer { return (*unsafe.Pointer)(unsafe.Pointer(&t.c.newest)) }

// Arm has the next answer ring the bell. Look at Ready after it, for one that came before.
func (t *Tray[T]) Arm() {
	if !t.Idle() {
		atomic.StoreInt32((*int32)(unsafe.Pointer(&t.c.asleep)), 1)
	}
}

// Ready reports whether Next would return an item.
func (t *Tray[T]) Ready() bool {
	return !t.Idle() && (len(t.answered) > 0 || atomic.LoadPointer(t.newest()) != nil)
}

// Next tells the call that was answered first, and returns its item. If there is none it returns nil.
func (t *Tray[T]) Next() *T {
	if !t.Ready() {
		return nil
	}
	if len(t.answered) == 0 {
		for c := (*C.struct_callback)(atomic.SwapPointer(t.newest(), nil)); c != nil; c = c.next {
			t.answered = append(t.answered, c)
		}
	}
	last := len(t.answered) - 1
	c := t.answered[last]
	t.answered = t.answered[:last]
	p := &t.calls[c.slot]
	p.call.Answered(int32(c.result))
	p.call = nil
	return t.items.Take(slots.Slot(c.slot))
}

// Close releases an idle tray. Its bell is not rung afterwards.
func (t *Tray[T]) Close() {
	if t.c == nil {
		return
	}
	for atomic.LoadInt32((*int32)(unsafe.Pointer(&t.c.posting))) != 0 {
		time.Sleep(time.Millisecond)
	}
	for _, p := range t.calls {
		C.free(unsafe.Pointer(p.c))
	}
	C.free(unsafe.Pointer(t.c))
	*t = Tray[T]{}
}
