package verbs

import (
	"encoding/binary"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// linger is how long after traffic a sleeper keeps its place in the Go scheduler.
//
// The runtime takes the processor from a goroutine that blocks in an ordinary
// system call, and its monitor then wakes every 20 µs; under load that costs more
// than the I/O. A raw system call hides the sleep, at the price of a preemption
// signal every 10 ms, which an idle process should not pay.
const linger = 20 * time.Millisecond

// coarse is the shortest timeout that may be cut to whole milliseconds.
const coarse = 5 * time.Millisecond

// sleepers counts the open sleepers. Raw sleeps must leave a processor for all other goroutines.
var sleepers atomic.Int32

// The states of a sleeper.
//
//	awake --sleep--> asleep --return--> awake
//	any --wake--> woken --sleep or return--> awake
const (
	awake uint32 = iota
	asleep
	woken
)

// The places in a sleeper's poll set.
const (
	slotChannel = iota
	slotBell
	slotExtra
	slots
)

// sleeper waits for a completion channel, a wake-up or one more descriptor.
type sleeper struct {
	fds  [slots]unix.PollFd
	left unix.Timespec // of the current sleep; the kernel counts it down
	// credit is what remains of linger. Signals cut raw sleeps short, so it is kept across them.
	credit time.Duration
	procs  int32 // GOMAXPROCS when traffic began
	state  atomic.Uint32
	// epoll has the channel and the bell, each under the number of its slot.
	epoll  int
	events [slotExtra]unix.EpollEvent

	mu   sync.Mutex
	bell int // an eventfd, or -1 once closed
}

func newSleeper(channel int) (*sleeper, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	s := &sleeper{bell: bell}
	s.fds[slotChannel] = unix.PollFd{Fd: int32(channel), Events: unix.POLLIN}
	s.fds[slotBell] = unix.PollFd{Fd: int32(bell), Events: unix.POLLIN}
	s.fds[slotExtra].Events = unix.POLLIN
	s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	for slot := 0; err == nil && slot < slotExtra; slot++ {
		err = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, int(s.fds[slot].Fd), &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(slot)})
	}
	sleepers.Add(1)
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// sleep reports whether the channel has an event to read.
func (s *sleeper) sleep(extra int, timeout time.Duration) bool {
	if !s.state.CompareAndSwap(awake, asleep) {
		s.state.Swap(awake)
		return false
	}
	s.fds[slotExtra].Fd = int32(extra)
	var ready bool
	if s.credit > 0 && sleepers.Load() < s.procs {
		ready = s.pollRaw(timeout)
	} else {
		ready = s.pollBlocking(timeout)
	}
	s.state.Swap(awake)
	if !ready {
		return false
	}
	if s.fds[slotBell].Revents != 0 {
		var count uint64
		_, _, _ = syscall.RawSyscall(unix.SYS_READ, uintptr(s.fds[slotBell].Fd), uintptr(unsafe.Pointer(&count)), 8)
	}
	channel := s.fds[slotChannel].Revents
	if channel|s.fds[slotExtra].Revents != 0 {
		s.credit = linger
	}
	if channel != 0 && channel&unix.POLLIN == 0 {
		s.fds[slotChannel].Fd = -1 // the device has gone, and would end every sleep at once
	}
	return channel&unix.POLLIN != 0
}

func (s *sleeper) pollRaw(timeout time.Duration) bool {
	if timeout < 0 || timeout > s.credit {
		timeout = s.credit
	}
	if s.fds[slotExtra].Fd < 0 && s.fds[slotChannel].Fd >= 0 && timeout >= coarse {
		return s.epollRaw(timeout)
	}
	s.left = unix.NsecToTimespec(int64(timeout))
	n, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&s.fds)), slots, uintptr(unsafe.Pointer(&s.left)), 0, 0, 0)
	s.credit -= timeout - time.Duration(s.left.Nano())
	return errno == 0 && n > 0
}

// epollRaw is the commonest sleep, in which the kernel need not join and leave each descriptor's queue.
func (s *sleeper) epollRaw(timeout time.Duration) bool {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT,
		uintptr(s.epoll), uintptr(unsafe.Pointer(&s.events)), uintptr(len(s.events)), uintptr(timeout/time.Millisecond), 0, 0)
	if errno != 0 || n == 0 {
		s.credit -= timeout
		return false
	}
	for i := range s.fds {
		s.fds[i].Revents = 0
	}
	for _, event := range s.events[:n] {
		s.fds[event.Fd].Revents = int16(event.Events)
	}
	return true
}

func (s *sleeper) pollBlocking(timeout time.Duration) bool {
	var limit *unix.Timespec
	if timeout >= 0 {
		s.left = unix.NsecToTimespec(int64(timeout))
		limit = &s.left
	}
	n, err := unix.Ppoll(s.fds[:], limit, nil)
	s.procs = int32(runtime.GOMAXPROCS(0))
	return err == nil && n > 0
}

func (s *sleeper) wake() {
	if s.state.Swap(woken) != asleep {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bell >= 0 {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, _ = unix.Write(s.bell, one[:]) // fails only if the bell is already ringing
	}
}

func (s *sleeper) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = unix.Close(s.epoll)
	_ = unix.Close(s.bell)
	s.bell = -1
	sleepers.Add(-1)
}
