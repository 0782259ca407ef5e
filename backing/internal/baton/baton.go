// Package baton lets a loop make system calls that may never return.
//
// The goroutine that runs the loop puts the baton down before such a call, and
// takes it up afterwards. If the call lasts, a watcher takes the baton and starts
// the loop on another goroutine. The first one then finds it gone, and must leave.
package baton

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Patience is how long a call may hold the loop at least, and half of how long at most.
	//
	// The watcher sleeps on a timer that a busy loop keeps pushing back, once in
	// each such period. So it wakes only for a call that lasts, or when the loop has gone idle.
	Patience = 4 * time.Millisecond

	held = 0
)

var epoch = time.Now()

// Moment is a reading of the clock. It is never 0.
type Moment int64

// Now reads the clock.
func Now() Moment { return Moment(time.Since(epoch)) + 1 }

// Since returns the time from an earlier moment to m.
func (m Moment) Since(earlier Moment) time.Duration { return time.Duration(m - earlier) }

// Baton is the right to run one loop.
type Baton struct {
	// downSince is the moment given to PutDown, or held. A goroutine that has lost
	// the baton cannot mistake a later call's moment for its own.
	downSince atomic.Int64
	// due is when the timer fires. It may be earlier than the truth, but never later.
	due atomic.Int64

	timer   *os.File
	control syscall.RawConn // keeps the timer open for a goroutine that has just lost the baton
	setFD   func(uintptr)
}

// New returns a baton, which Run releases.
func New() (*Baton, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	b := &Baton{timer: os.NewFile(uintptr(fd), "baton"), setFD: setTimer}
	b.control, err = b.timer.SyscallConn()
	if err == nil {
		err = b.timer.SetReadDeadline(time.Time{}) // fails unless the runtime can wait for it
	}
	if err != nil {
		_ = b.timer.Close()
		return nil, err
	}
	return b, nil
}

func setTimer(fd uintptr) {
	once := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(2 * Patience))}
	_, _, _ = syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&once)), 0, 0, 0) // cannot fail on a timer
}

// Run starts loop, and returns once a call of it has returned. A goroutine that
// has lost the baton leaves by runtime.Goexit instead. Each new goroutine first calls
// relieve, and sees all that the last one wrote before it put the baton down.
func (b *Baton) Run(loop, relieve func()) {
	run := func() {
		loop()
		_ = b.timer.Close()
	}
	go run()
	for ticks := make([]byte, 8); ; {
		if _, err := b.timer.Read(ticks); err != nil {
			return
		}
		// Write before reading, as PutDown does, so that one of the two sets the timer.
		b.due.Store(0)
		now, since := Now(), b.downSince.Load()
		switch {
		case since == held:
		case now.Since(Moment(since)) < Patience:
			b.watchFrom(now)
		case b.downSince.CompareAndSwap(since, held):
			relieve()
			go run()
		}
	}
}

func (b *Baton) watchFrom(now Moment) {
	b.due.Store(int64(now) + int64(2*Patience))
	_ = b.control.Control(b.setFD) // fails only once the loop has ended
}

// PutDown gives up the loop for a call that starts now. Until TakeUp has reported
// true, the caller may touch nothing that belongs to the loop.
//
// The call must be one that the Go scheduler is told of: a blocked RawSyscall
// holds up the next garbage collection, and that stops every goroutine.
func (b *Baton) PutDown(now Moment) {
	b.downSince.Store(int64(now))
	if Moment(b.due.Load()).Since(now) < Patience {
		b.watchFrom(now)
		yield()
	}
}

// TakeUp reports whether the goroutine that called PutDown at a moment still has the loop.
func (b *Baton) TakeUp(putDown Moment) bool { return b.downSince.CompareAndSwap(int64(putDown), held) }
