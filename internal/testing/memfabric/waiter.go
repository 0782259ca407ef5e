package memfabric

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/srp"
)

// waiter sleeps on a Go channel, or in ppoll when it must also watch a descriptor.
type waiter struct {
	d      *Device
	cqs    int  // Guarded by the fabric's lock.
	closed bool // Likewise.

	// A stepped fabric only records a Wait.
	asleep  bool
	timeout time.Duration

	notified atomic.Bool // A queue has used up its arming, and no Wait has said so.

	woken chan struct{}
	timer *time.Timer
	fds   [2]unix.PollFd
	limit unix.Timespec

	mu      sync.Mutex
	eventfd int  // Made at first need; -1 before.
	polling bool // Wait is in ppoll, or about to be.
	count   [8]byte
}

// NewWaiter implements srp.Device.
func (d *Device) NewWaiter(vector int) (srp.Waiter, error) {
	d.f.mu.Lock()
	defer d.f.unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	if vector < 0 || vector >= vectors {
		return nil, d.violate("there is no completion vector %d", vector)
	}
	d.usage.Waiters++
	d.f.newest = &waiter{d: d, woken: make(chan struct{}, 1), eventfd: -1}
	return d.f.newest, nil
}

// NewestAlarm stands in for the sleep of the Waiter made last on a stepped fabric.
// Given the time since its latest Wait, the result reports whether that has returned.
func (f *Fabric) NewestAlarm() func(slept time.Duration) (awake bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := f.newest
	return func(slept time.Duration) bool {
		if !w.asleep {
			return true
		}
		select {
		case <-w.woken:
			w.asleep = false
		default:
			w.asleep = w.timeout < 0 || slept < w.timeout
		}
		return !w.asleep
	}
}

func (w *waiter) Wait(fd int, timeout time.Duration) (notified bool) {
	w.d.f.mu.Lock()
	closed := w.closed
	if closed {
		_ = w.d.violate("a waiter was used after Close")
	}
	w.d.f.mu.Unlock()
	switch {
	case closed:
	case w.notified.Load():
		w.clearWake()
	case w.d.f.stepped:
		w.asleep, w.timeout = true, timeout
	case fd >= 0:
		w.poll(fd, timeout)
	case timeout < 0:
		<-w.woken
	default:
		w.sleep(timeout)
	}
	return w.notified.Swap(false)
}

func (w *waiter) sleep(timeout time.Duration) {
	if w.timer == nil {
		w.timer = time.NewTimer(timeout)
	} else {
		w.timer.Reset(timeout)
	}
	select {
	case <-w.woken:
		w.timer.Stop()
	case <-w.timer.C:
	}
}

func (w *waiter) poll(fd int, timeout time.Duration) {
	w.setPolling(true)
	if len(w.woken) == 0 {
		w.fds = [2]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: int32(w.eventfd), Events: unix.POLLIN}}
		limit := &w.limit
		*limit = unix.NsecToTimespec(int64(timeout))
		if timeout < 0 {
			limit = nil
		}
		_, _ = unix.Ppoll(w.fds[:], limit, nil) // An interrupted wait is an early return.
	}
	w.setPolling(false)
	w.clearWake()
}

func (w *waiter) clearWake() {
	select {
	case <-w.woken:
	default:
	}
}

func (w *waiter) setPolling(on bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.eventfd < 0 {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			panic(fmt.Errorf("memfabric: create an eventfd: %w", err))
		}
		w.eventfd = fd
	}
	w.polling = on
	if !on {
		_, _ = unix.Read(w.eventfd, w.count[:]) // It is empty unless Wake ran.
	}
}

func (w *waiter) notify() {
	w.notified.Store(true)
	w.Wake()
}

func (w *waiter) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case w.woken <- struct{}{}:
	default:
		return
	}
	if w.polling {
		w.count = [8]byte{0: 1}
		_, _ = unix.Write(w.eventfd, w.count[:]) // One write per wait cannot fill it.
	}
}

func (w *waiter) Close() {
	d := w.d
	d.f.mu.Lock()
	defer d.f.unlock()
	if !d.retire(&w.closed, "a waiter") {
		return
	}
	d.usage.Waiters--
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cqs > 0 || w.polling {
		_ = d.violate("a waiter was closed while in use, with %d completion queues", w.cqs)
	} else if w.eventfd >= 0 {
		_ = unix.Close(w.eventfd)
	}
}
