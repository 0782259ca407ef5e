// Package claim opens a store so that nobody else writes to it.
//
// A store is held in three ways, since other programs each look for one:
//
//   - O_EXCL on a block device keeps out the kernel's users: mounts, LVM, md.
//   - flock keeps out other srptd processes, of any release.
//   - Locks on single bytes keep out QEMU and its tools.
//
// All three belong to the open file that carries the I/O, so they outlast the last
// write of a killed process, and closing another descriptor does not end them.
package claim

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/blockdev"
	"github.com/srptd/srptd/backing/internal/sys"
)

const (
	defaultWait = 2 * time.Second
	retryPause  = 10 * time.Millisecond
)

// Package backing documents these errors, and exports them.
var (
	ErrBusy = errors.New("in use on this machine (lsblk shows by what); if it is the right device, unmount it, " +
		"or deactivate the LVM volumes, RAID array, multipath map or swap on it, and remove or wipe nothing: they may be a host's data")
	ErrLocked = errors.New("already served, or locked by another program such as QEMU (fuser -v shows which); " +
		"list it only once, or shut that program down if it should not have the disk")
)

// Options configures Open.
type Options struct {
	// Device is the block device at the path, or 0 for a regular file.
	Device   blockdev.Number
	ReadOnly bool
	// Wait is how long to try while the store is in use; 0 means defaultWait.
	Wait time.Duration
}

// Open opens and locks path, and returns its descriptor.
func Open(path string, opts Options) (int, error) {
	deadline := time.Now().Add(max(cmp.Or(opts.Wait, defaultWait), closedDevices.lingering(opts.Device)))
	for {
		fd, err := tryOpen(path, opts)
		if !errors.Is(err, ErrBusy) && !errors.Is(err, ErrLocked) || !time.Now().Before(deadline) {
			return fd, err
		}
		time.Sleep(retryPause)
	}
}

func tryOpen(path string, opts Options) (int, error) {
	device, flags, how := opts.Device != 0, sys.AccessMode(opts.ReadOnly), unix.LOCK_EX
	if opts.ReadOnly || device {
		// udev leaves a disk's events waiting for as long as it has an exclusive flock.
		// The shared one only tells others that the device is served; O_EXCL keeps them out.
		how = unix.LOCK_SH
	}
	if device {
		flags |= unix.O_EXCL
	} else if loop := blockdev.BusyLoopOn(path); loop != "" {
		return -1, fmt.Errorf("attached to %s, which is %w", loop, ErrBusy)
	}
	fd, err := sys.Open(path, flags)
	if errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.ETXTBSY) {
		return -1, whyBusy(path)
	}
	if err != nil {
		return -1, err
	}
	// On NFS an flock is a lock on every byte. It comes last, so that it covers
	// our own byte locks instead of being cut up by them.
	err = lockForQEMU(fd, opts.ReadOnly)
	if err == nil {
		err = lockWhole(fd, how)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func lockWhole(fd, how int) error {
	return lockError(sys.Uninterrupted(func() error { return unix.Flock(fd, how|unix.LOCK_NB) }))
}

func lockError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EWOULDBLOCK), errors.Is(err, syscall.EACCES):
		return ErrLocked
	}
	return fmt.Errorf("cannot be locked: %w; use a file system that has file locks", err)
}

func lockCall(fd, command int, lock *unix.Flock_t) error {
	return sys.Uninterrupted(func() error { return unix.FcntlFlock(uintptr(fd), command, lock) })
}

// whyBusy tells a device that is served, and so locked, from one that is mounted.
func whyBusy(path string) error {
	fd, err := sys.Open(path, unix.O_RDONLY)
	if err != nil {
		return ErrBusy
	}
	defer func() { _ = unix.Close(fd) }()
	if errors.Is(lockWhole(fd, unix.LOCK_EX), ErrLocked) {
		return ErrLocked
	}
	return ErrBusy
}
