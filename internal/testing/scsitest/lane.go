package scsitest

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/scsi"
)

// Lane is a scsi.Lane and the thread and buffer pool that a transport gives it.
type Lane struct {
	// Inner may be used within Call.
	Inner *scsi.Lane

	target   *Target
	conns    []*Conn
	commands []*Command // from Start to End
	free     int        // bytes left in the pool; negative while one buffer exceeds it
	pool     int
	starved  []*Command    // waiting for the pool, in order
	emptied  chan struct{} // closed when the last command ends after hangUp
	stopping bool
	stopped  chan struct{}

	mu    sync.Mutex
	bell  int // an eventfd, or -1 once closed
	calls []func()
}

func newLane(t *Target, opts Options) *Lane {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		t.tb.Fatalf("make an eventfd: %v", err)
	}
	l := &Lane{target: t, bell: bell, free: opts.Pool, pool: opts.Pool, stopped: make(chan struct{})}
	start := time.Now()
	l.Inner = t.Server.NewLane(scsi.LaneOptions{
		Wake:   l.wake,
		Clock:  func() time.Duration { return time.Since(start) },
		Pool:   opts.Pool,
		NoRing: opts.NoRing,
	})
	if t.threads {
		go l.loop()
	}
	return l
}

func (l *Lane) loop() {
	defer close(l.stopped)
	for !l.stopping {
		if !l.Step() {
			sleep(time.Hour, l)
		}
	}
}

// Step does the lane's waiting work once, and reports whether there was any.
func (l *Lane) Step() bool {
	l.mu.Lock()
	calls := l.calls
	l.calls = nil
	l.mu.Unlock()
	for _, f := range calls {
		f()
	}
	return l.Inner.Step() || len(calls) > 0
}

// Call runs f on the lane's thread: at once if lanes are stepped by hand.
func (l *Lane) Call(f func()) {
	if l.target.threads {
		l.later(f)
	} else {
		f()
	}
}

// later runs f at the next step, outside any call from the server.
func (l *Lane) later(f func()) {
	l.mu.Lock()
	l.calls = append(l.calls, f)
	l.mu.Unlock()
	l.wake()
}

func (l *Lane) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bell >= 0 {
		_, _ = unix.Write(l.bell, binary.NativeEndian.AppendUint64(nil, 1)) // fails only if it is ringing already
	}
}

// sleep returns once a lane may have work, or after limit.
func sleep(limit time.Duration, lanes ...*Lane) {
	var fds []unix.PollFd
	for _, l := range lanes {
		fds = append(fds,
			unix.PollFd{Fd: int32(l.bell), Events: unix.POLLIN},
			unix.PollFd{Fd: int32(l.Inner.FD()), Events: unix.POLLIN})
	}
	_, _ = unix.Poll(fds, int(limit.Milliseconds())) // waking early is harmless
	for _, l := range lanes {
		_, _ = unix.Read(l.bell, make([]byte, 8)) // fails if it had not rung
	}
}

// hangUp closes the lane's connections, and returns a channel that is closed when their commands have ended.
func (l *Lane) hangUp() <-chan struct{} {
	emptied := make(chan struct{})
	l.Call(func() {
		for _, c := range slices.Clone(l.conns) {
			c.close()
		}
		l.emptied = emptied
		l.checkEmpty()
	})
	return emptied
}

func (l *Lane) checkEmpty() {
	if l.emptied != nil && len(l.commands) == 0 {
		close(l.emptied)
		l.emptied = nil
	}
}

func (l *Lane) close() {
	if l.target.threads {
		l.later(func() { l.stopping = true })
		<-l.stopped
	}
	l.Inner.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = unix.Close(l.bell) // nothing is lost with it
	l.bell = -1
}

// poolCost rounds a buffer as pools do. Go aligns allocations of such sizes to pages.
func poolCost(size int) int { return max(4096, 1<<bits.Len(uint(size-1))) }

// reserve gives c its buffer if the pool has room. An unused pool has room for any one.
func (l *Lane) reserve(c *Command) bool {
	cost := poolCost(c.size)
	if cost > l.free && l.free != l.pool {
		return false
	}
	l.free -= cost
	c.buffer = make([]byte, cost)[:c.size]
	poison(c.buffer)
	return true
}

// feedStarved passes freed memory on.
func (l *Lane) feedStarved() {
	for len(l.starved) > 0 && l.reserve(l.starved[0]) {
		c := l.starved[0]
		l.starved = l.starved[1:]
		l.later(c.resumeIfReady)
	}
}

// Poison fills buffers that are new, and those that the server has given back.
const Poison = 0xdb

func poison(b []byte) {
	if len(b) == 0 {
		return
	}
	b[0] = Poison
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}
