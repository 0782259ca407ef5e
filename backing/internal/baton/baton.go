// Package baton lets a loop make system calls that may never return.
//
// The goroutine that runs the loop puts the baton down before such a call, and
// takes it up afterwards. If the call lasts, a watcher takes the baton and starts
// the loop on another goroutine. The first one then finds it gone, and must leave.
//
// The watcher looks once a tick, and only while calls are being made. It sleeps in C,
// since a goroutine's wake-up costs several times what a thread's does.
package baton

// #include <stdlib.h>
// #include "watch.h"
import "C"

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"
)

// Tick is how long a call may hold the loop at least, and half of how long at most.
// It is below the 10 ms after which Go preempts a goroutine; see Breathe.
const Tick = 8 * time.Millisecond

// Baton is the right to run one loop.
type Baton struct {
	watch *C.struct_watch
	// These are the fields of watch.
	call                 *atomic.Uint64
	ticks, parked, ended *atomic.Uint32

	breathed uint32 // ticks at the loop's last Breathe

	needed chan struct{} // closed at the first call, or when the loop ends
}

// unstarted is the value of parked until the watcher is first needed.
const unstarted = 2

// New returns a baton.
func New() *Baton {
	w := C.watch_new()
	if w == nil {
		panic("baton: out of memory")
	}
	b := &Baton{
		watch: w, call: (*atomic.Uint64)(unsafe.Pointer(&w.call)), ticks: (*atomic.Uint32)(unsafe.Pointer(&w.ticks)),
		parked: (*atomic.Uint32)(unsafe.Pointer(&w.parked)), ended: (*atomic.Uint32)(unsafe.Pointer(&w.ended)),
	}
	b.needed = make(chan struct{})
	b.parked.Store(unstarted)
	// A goroutine that has lost the baton may come back for it long after Run has returned.
	runtime.AddCleanup(b, func(w *C.struct_watch) { C.free(unsafe.Pointer(w)) }, w)
	return b
}

// Run starts loop, and returns once a call of it has returned. A goroutine that
// has lost the baton leaves by runtime.Goexit instead. Before each new goroutine Run calls
// relieve, which sees all that the last one wrote before it put the baton down.
func (b *Baton) Run(loop, relieve func()) {
	returned := make(chan struct{})
	run := func() {
		loop()
		b.ended.Store(1)
		b.wakeWatcher()
		close(returned)
	}
	go run()
	// A loop that makes no calls needs no thread to watch it. A wait in C would also stop the clock of testing/synctest.
	<-b.needed
	for C.watch_wait(b.watch, C.long(Tick)) != 0 {
		raceAcquire(b)
		relieve()
		go run()
	}
	<-returned
}

func (b *Baton) wakeWatcher() {
	if b.parked.Load() == 0 {
		return
	}
	switch b.parked.Swap(0) {
	case 0:
	case unstarted:
		close(b.needed)
	default:
		C.sem_post(&b.watch.bell)
	}
	runtime.KeepAlive(b)
}

// Call names one putting down of the baton.
type Call uint64

// PutDown gives up the loop for a call. Until TakeUp has reported true, the caller
// may touch nothing that belongs to the loop.
//
// The call must be one that the Go scheduler is told of: a blocked RawSyscall
// holds up the next garbage collection, and that stops every goroutine.
func (b *Baton) PutDown() Call {
	raceRelease(b)
	call := b.call.Add(1)
	b.wakeWatcher()
	return Call(call)
}

// TakeUp reports whether the goroutine that called PutDown still has the loop.
func (b *Baton) TakeUp(call Call) bool {
	mine := b.call.CompareAndSwap(uint64(call), uint64(call)+1)
	runtime.KeepAlive(b)
	return mine
}

// Breathe passes through the Go scheduler once a tick. The loop calls it often.
//
// The runtime's monitor takes the processor from a goroutine that has run for 10 ms and
// is in a system call, and then wakes every 20 µs for a while. One that yields sooner is left alone.
func (b *Baton) Breathe() {
	if ticks := b.ticks.Load(); ticks != b.breathed {
		b.breathed = ticks
		yield()
	}
}
