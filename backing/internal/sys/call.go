package sys

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls below pass a file offset in one register.
const _ = unsafe.Sizeof(uintptr(0)) - 8

// Kind says what a Call does.
type Kind uint8

// The kinds of call, and their number.
const (
	Read Kind = iota
	Write
	Flush
	Kinds
)

// Call is one preadv2, pwritev2 or fdatasync, wherever it is made.
type Call struct {
	Kind   Kind
	FD     int
	Data   []byte
	Offset int64
	Flags  int // RWF flags
}

// Result is a count of bytes, or a negated errno.
type Result int

// Errno returns the error, or 0.
func (r Result) Errno() syscall.Errno { return syscall.Errno(max(-r, 0)) }

// Failure returns the result that stands for errno.
func Failure(errno syscall.Errno) Result { return -Result(errno) }

var (
	plainTraps   = [Kinds]uintptr{Read: unix.SYS_PREAD64, Write: unix.SYS_PWRITE64, Flush: unix.SYS_FDATASYNC}
	flaggedTraps = [Kinds]uintptr{Read: unix.SYS_PREADV2, Write: unix.SYS_PWRITEV2}
)

// Make makes the call on this thread. It may block.
func (c Call) Make() Result {
	var (
		n     uintptr
		errno syscall.Errno
	)
	if c.Flags == 0 {
		n, _, errno = syscall.Syscall6(plainTraps[c.Kind], uintptr(c.FD), uintptr(unsafe.Pointer(unsafe.SliceData(c.Data))), uintptr(len(c.Data)), uintptr(c.Offset), 0, 0)
	} else {
		data := unix.Iovec{Base: &c.Data[0], Len: uint64(len(c.Data))}
		n, _, errno = syscall.Syscall6(flaggedTraps[c.Kind], uintptr(c.FD), uintptr(unsafe.Pointer(&data)), 1, uintptr(c.Offset), 0, uintptr(c.Flags))
	}
	if errno != 0 {
		return Failure(errno)
	}
	return Result(n)
}

// SeekEnd returns the size of a file on a local file system. It never blocks.
func SeekEnd(fd int) (int64, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(unix.SYS_LSEEK, uintptr(fd), 0, unix.SEEK_END)
	return int64(n), errno
}

// CachedSize returns the size of a file without asking its server. A cluster file system may still wait for a lock.
func CachedSize(fd int) (int64, syscall.Errno) {
	var (
		st    unix.Statx_t
		empty byte
	)
	_, _, errno := syscall.Syscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(&empty)),
		unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE, uintptr(unsafe.Pointer(&st)), 0)
	return int64(st.Size), errno
}

// Usage is what a thread has done so far.
type Usage struct {
	// Sleeps is how often it has given up its processor to wait. Being preempted does not count.
	Sleeps   int64
	Computed time.Duration
}

// ThreadUsage returns that of this thread.
func ThreadUsage() Usage {
	var (
		usage unix.Rusage
		clock unix.Timespec // finer than the times of usage
	)
	// These fail only on a bad argument.
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage)
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &clock)
	return Usage{usage.Nvcsw, time.Duration(clock.Nano())}
}

// Silence resets an eventfd that does not block.
func Silence(bell int) {
	var count uint64
	_, _, _ = syscall.RawSyscall(unix.SYS_READ, uintptr(bell), uintptr(unsafe.Pointer(&count)), 8)
}

// Ring makes such an eventfd readable.
func Ring(bell int) {
	one := uint64(1)
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(bell), uintptr(unsafe.Pointer(&one)), 8)
}
