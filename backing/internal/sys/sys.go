// Package sys has the system calls and the memory tricks that the engines share.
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

// DropCache has later reads of fd come from the medium, apart from pages that are dirty or mapped.
func DropCache(fd int) {
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // It fails only where there is no cache.
}
