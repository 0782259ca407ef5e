// Package sys has the system calls and the memory tricks that the engines share.
//
// A call whose name ends in Now is for a poller, and only for what cannot block. It
// does not tell the Go scheduler, which would wake its monitor thread.
package sys

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Sector is the smallest logical block of any store.
	Sector = 512
	// CommonBlock is the largest block that every host accepts.
	CommonBlock = 4096
)

// The calls below pass a file offset in one register.
const _ = unsafe.Sizeof(uintptr(0)) - 8

// RoundDown rounds n down to a multiple of unit.
func RoundDown(n int64, unit int) int64 { return n - n%int64(unit) }

// RoundUp rounds n up to a multiple of unit.
func RoundUp(n int64, unit int) int64 { return RoundDown(n+int64(unit)-1, unit) }

// Address returns where b starts in memory.
func Address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// AlignedBuffer returns size bytes that start on a multiple of align.
func AlignedBuffer(size, align int) []byte {
	b := make([]byte, size+align)
	skip := int(-Address(b) & uintptr(align-1))
	return b[skip : skip+size]
}

// Words views mapped memory as 64-bit words.
func Words(b []byte) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/8)
}

// Direction says whether a transfer reads or writes.
type Direction uint8

// The directions of a transfer.
const (
	Read Direction = iota
	Write
)

// TransferNow is pread or pwrite for a file in memory.
func TransferNow(dir Direction, fd int, b []byte, offset int64) (int, syscall.Errno) {
	trap := uintptr(unix.SYS_PREAD64)
	if dir == Write {
		trap = unix.SYS_PWRITE64
	}
	n, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(offset), 0, 0)
	return int(n), errno
}

// ReadCachedNow reads as much as the page cache holds.
func ReadCachedNow(fd int, b []byte, offset int64) (int, syscall.Errno) {
	iov := unix.Iovec{Base: &b[0], Len: uint64(len(b))}
	n, _, errno := syscall.RawSyscall6(unix.SYS_PREADV2, uintptr(fd), uintptr(unsafe.Pointer(&iov)), 1, uintptr(offset), 0, unix.RWF_NOWAIT)
	return int(n), errno
}

// CachedPagesNow counts the pages of a range that the page cache holds. Linux 6.5 added the call.
func CachedPagesNow(fd int, offset, length int64) (int64, syscall.Errno) {
	var stat unix.Cachestat_t
	span := unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}
	_, _, errno := syscall.RawSyscall6(unix.SYS_CACHESTAT, uintptr(fd), uintptr(unsafe.Pointer(&span)), uintptr(unsafe.Pointer(&stat)), 0, 0, 0)
	return int64(stat.Cache), errno
}

// SeekEndNow returns the size of a file on a local file system.
func SeekEndNow(fd int) (int64, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(unix.SYS_LSEEK, uintptr(fd), 0, unix.SEEK_END)
	return int64(n), errno
}

// CachedSizeNow returns the size of a file without asking its server.
func CachedSizeNow(fd int) (int64, syscall.Errno) {
	var (
		st    unix.Statx_t
		empty byte
	)
	_, _, errno := syscall.RawSyscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(&empty)),
		unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE, uintptr(unsafe.Pointer(&st)), 0)
	return int64(st.Size), errno
}

// Transfer is one preadv2 or pwritev2, which may block.
func Transfer(dir Direction, fd int, b []byte, offset int64, flags int) (int, syscall.Errno) {
	trap := uintptr(unix.SYS_PREADV2)
	if dir == Write {
		trap = unix.SYS_PWRITEV2
	}
	iov := unix.Iovec{Base: &b[0], Len: uint64(len(b))}
	n, _, errno := syscall.Syscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&iov)), 1, uintptr(offset), 0, uintptr(flags))
	return int(n), errno
}

// Ioctl makes a request whose argument points to a T.
func Ioctl[T any](fd int, request uintptr, arg *T) error {
	return Uninterrupted(func() error {
		if _, _, errno := syscall.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
			return errno
		}
		return nil
	})
}

// Uninterrupted repeats call until no signal interrupts it.
func Uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// Open returns a descriptor that no child inherits. A file that it creates is for its owner alone.
func Open(path string, flags int) (fd int, err error) {
	err = Uninterrupted(func() error {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOCTTY, 0o600)
		return err
	})
	return fd, err
}

// AccessMode returns the flag with which to open a store.
func AccessMode(readOnly bool) int {
	if readOnly {
		return unix.O_RDONLY
	}
	return unix.O_RDWR
}

// AddFlag sets a flag, such as O_DIRECT, on an open file.
func AddFlag(fd, flag int) error {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags|flag)
	}
	return err
}

// Datasync is fdatasync.
func Datasync(fd int) error { return Uninterrupted(func() error { return unix.Fdatasync(fd) }) }

// Fallocate changes a range, and never the size.
func Fallocate(fd int, mode uint32, offset, length int64) error {
	return Uninterrupted(func() error { return unix.Fallocate(fd, mode|unix.FALLOC_FL_KEEP_SIZE, offset, length) })
}

// RealPath returns an absolute path with no links in it.
func RealPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = wd + "/" + path // not cleaned: ".." may follow a link
	}
	return filepath.EvalSymlinks(path)
}
