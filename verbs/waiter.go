package verbs

// #include "glue.h"
import "C"

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Waiter is a completion channel: what the goroutine that polls its queues sleeps on.
type Waiter struct {
	device  *Device
	channel *C.struct_ibv_comp_channel
	vector  int
	sleeper *sleeper
}

// NewWaiter makes a completion channel on an interrupt vector, which is taken
// modulo the device's number of vectors.
func (d *Device) NewWaiter(vector int) (*Waiter, error) {
	channel, err := C.ibv_create_comp_channel(d.context)
	if channel == nil {
		return nil, fmt.Errorf("create a completion channel on %s: %w", d.identity.Name, cause(err))
	}
	w := &Waiter{device: d, channel: channel, vector: vector % d.limits.Vectors}
	// Closing a queue withdraws its events, so a read can find none after all.
	err = unix.SetNonblock(int(channel.fd), true)
	if err == nil {
		w.sleeper, err = newSleeper(int(channel.fd))
	}
	if err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, fmt.Errorf("create a completion channel on %s: %w", d.identity.Name, err)
	}
	return w, nil
}

// Wait returns when an armed CQ gets a completion, Wake is called, fd is readable
// (unless it is -1) or the timeout has passed (unless it is negative). It may
// return early. It reports whether a CQ has used up its arming. One goroutine at
// a time may call it.
//
// It is cheapest when GOMAXPROCS exceeds the number of open Waiters.
func (w *Waiter) Wait(fd int, timeout time.Duration) (notified bool) {
	notified = w.sleeper.sleep(fd, timeout)
	if notified {
		run(C.glue_take_cq_event, &call{queue: unsafe.Pointer(w.channel)})
	}
	return notified
}

// Wake ends the current Wait, or else the next. Any goroutine may call it, even after Close.
func (w *Waiter) Wake() { w.sleeper.wake() }

// Close destroys the channel.
func (w *Waiter) Close() {
	if w.channel == nil {
		return
	}
	w.sleeper.close()
	// The queues of a removed device cannot be destroyed, and keep the channel busy.
	if fd := w.channel.fd; C.ibv_destroy_comp_channel(w.channel) != 0 {
		_ = unix.Close(int(fd))
	}
	w.channel = nil
}
