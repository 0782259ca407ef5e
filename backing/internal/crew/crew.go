// Package crew makes reads, writes and flushes that sleep, on worker threads.
//
// The threads are C's. A goroutine in a system call keeps its processor until the
// runtime's monitor takes it away, so goroutines would start a deep queue's calls one
// by one, and a healthy store's would wait their turn behind those of hung ones.
package crew

// #include <stdlib.h>
// #include "crew.h"
import "C"

import (
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/srptd/srptd/backing/internal/pace"
	"github.com/srptd/srptd/backing/internal/slots"
	"github.com/srptd/srptd/backing/internal/sys"
)

// Crew is the threads for one kind of a store's calls. They start as they are needed,
// take jobs oldest first, and end when idle. Any goroutine may use it.
type Crew struct{ c *C.struct_crew }

// New returns a crew of at most limit threads.
func New(limit int) Crew {
	c := C.crew_new(C.int(limit))
	if c == nil {
		panic("crew: out of memory")
	}
	return Crew{c}
}

// Size returns the present number of threads.
func (c Crew) Size() int { return int(C.crew_size(c.c)) }

// Close ends the threads. No job may be in flight. It ignores the zero Crew.
func (c Crew) Close() {
	if c.c != nil {
		C.crew_free(c.c)
	}
}

// Job is a call for a worker.
type Job struct {
	sys.Call
	// LeastSize, unless 0, is the size that the file should have. If it is shorter, a
	// call that reaches beyond its end is not made, and gives 0.
	LeastSize int64
	// Timed asks for Outcome.Timing.
	Timed bool
}

// Outcome is how a job ended.
type Outcome struct {
	Result sys.Result
	// Cut says that the file was shorter than LeastSize, and had Size bytes.
	Cut    bool
	Size   int64
	Timing pace.Timing
}

// Desk has the jobs of one loop, each of which stands for a T. The zero value is idle.
type Desk[T any] struct {
	outbox   *C.struct_outbox
	items    slots.Table[T]
	jobs     []job           // by slot
	finished []*C.struct_job // taken from the outbox, newest first
}

type job struct {
	c         *C.struct_job
	leastSize int64
}

var kinds = [...]C.enum_job_kind{sys.Read: C.JOB_READ, sys.Write: C.JOB_WRITE, sys.Flush: C.JOB_FLUSH}

// Submit gives a job to a crew. Its end is counted on the eventfd bell, which must always be
// the same, and Next then returns item. Submit reports false if the crew has no thread and can start none.
func (d *Desk[T]) Submit(c Crew, item *T, j Job, bell int) bool {
	if d.outbox == nil {
		d.outbox = (*C.struct_outbox)(C.malloc(C.sizeof_struct_outbox))
		clear(unsafe.Slice((*byte)(unsafe.Pointer(d.outbox)), C.sizeof_struct_outbox))
		d.outbox.bell = C.int(bell)
	}
	slot := d.items.Put(item)
	if int(slot) == len(d.jobs) {
		d.jobs = append(d.jobs, job{c: (*C.struct_job)(C.malloc(C.sizeof_struct_job))})
		clear(unsafe.Slice((*byte)(unsafe.Pointer(d.jobs[slot].c)), C.sizeof_struct_job))
	}
	d.jobs[slot].leastSize = j.LeastSize
	to := d.jobs[slot].c
	to.outbox, to.slot, to.kind, to.fd, to.flags = d.outbox, C.uint32_t(slot), kinds[j.Kind], C.int(j.FD), C.int(j.Flags)
	to.address, to.length, to.offset = C.uintptr_t(sys.Address(j.Data)), C.uint64_t(len(j.Data)), C.int64_t(j.Offset)
	to.least_size, to.timed = C.int64_t(j.LeastSize), C.bool(j.Timed)
	if !C.crew_submit(c.c, to) {
		d.items.Take(slot)
		return false
	}
	return true
}

// Idle reports whether no job is in flight.
func (d *Desk[T]) Idle() bool { return d.items.Len() == 0 }

func (d *Desk[T]) newest() *unsafe.Pointer {
	return (*unsafe.Pointer)(unsafe.Pointer(&d.outbox.newest))
}

// Ready reports whether Next would return an item.
func (d *Desk[T]) Ready() bool {
	return !d.Idle() && (len(d.finished) > 0 || atomic.LoadPointer(d.newest()) != nil)
}

// Next returns the item whose job ended first, or nil.
func (d *Desk[T]) Next() (*T, Outcome) {
	if !d.Ready() {
		return nil, Outcome{}
	}
	if len(d.finished) == 0 {
		for j := (*C.struct_job)(atomic.SwapPointer(d.newest(), nil)); j != nil; j = j.next {
			d.finished = append(d.finished, j)
		}
	}
	last := len(d.finished) - 1
	j := d.finished[last]
	d.finished = slices.Delete(d.finished, last, last+1)
	size := int64(j.least_size)
	return d.items.Take(slots.Slot(j.slot)), Outcome{
		Result: sys.Result(j.result), Cut: size < d.jobs[j.slot].leastSize, Size: size,
		Timing: pace.Timing{Took: time.Duration(j.took), Computed: time.Duration(j.computed), Slept: bool(j.slept)},
	}
}

// Close releases an idle desk. Its bell is not rung afterwards.
func (d *Desk[T]) Close() {
	if d.outbox == nil {
		return
	}
	for atomic.LoadInt32((*int32)(unsafe.Pointer(&d.outbox.posting))) != 0 {
		time.Sleep(time.Millisecond)
	}
	for _, j := range d.jobs {
		C.free(unsafe.Pointer(j.c))
	}
	C.free(unsafe.Pointer(d.outbox))
	*d = Desk[T]{}
}
