package backing

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A store is held in three ways, since other programs each look for one:
//
//   - O_EXCL on a block device keeps out the kernel's users: mounts, LVM, md.
//   - flock keeps out other srptd processes, of any release.
//   - Locks on single bytes keep out QEMU and its tools.
//
// All three belong to the open file that carries the I/O, so they outlast the last
// write of a killed process, and closing another descriptor does not end them.

const (
	defaultLockWait = 2 * time.Second
	lockRetry       = 10 * time.Millisecond
)

// claim opens and locks path, trying again while it is in use.
func claim(path string, st fs.FileInfo, opts Options) (int, error) {
	deadline := time.Now().Add(max(cmp.Or(opts.LockWait, defaultLockWait), closedDevices.lingering(st)))
	for {
		fd, err := tryClaim(path, isBlockDevice(st), opts)
		if !errors.Is(err, ErrBusy) && !errors.Is(err, ErrLocked) || !time.Now().Before(deadline) {
			return fd, err
		}
		time.Sleep(lockRetry)
	}
}

func tryClaim(path string, device bool, opts Options) (int, error) {
	flags, how := opts.accessMode(), unix.LOCK_EX
	if opts.ReadOnly || device {
		// udev leaves a disk's events waiting for as long as it has an exclusive flock.
		// The shared one only tells others that the device is served; O_EXCL keeps them out.
		how = unix.LOCK_SH
	}
	if device {
		flags |= unix.O_EXCL
	} else if loop := busyLoopOn(path); loop != "" {
		return -1, fmt.Errorf("attached to %s, which is %w", loop, ErrBusy)
	}
	fd, err := openFD(path, flags)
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
	return lockError(uninterrupted(func() error { return unix.Flock(fd, how|unix.LOCK_NB) }))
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

// unlock ends all locks of fd's open file.
func unlock(fd int) {
	// Closing does the same, if later.
	_ = unix.Flock(fd, unix.LOCK_UN)
	_ = lockCall(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}

func lockCall(fd, command int, lock *unix.Flock_t) error {
	return uninterrupted(func() error { return unix.FcntlFlock(uintptr(fd), command, lock) })
}

// whyBusy tells a device that is served, and so locked, from one that is mounted.
func whyBusy(path string) error {
	fd, err := openFD(path, unix.O_RDONLY)
	if err != nil {
		return ErrBusy
	}
	defer func() { _ = unix.Close(fd) }()
	if errors.Is(lockWhole(fd, unix.LOCK_EX), ErrLocked) {
		return ErrLocked
	}
	return ErrBusy
}

// qemuByte is a byte of an image whose shared lock has a meaning to QEMU
// (block/file-posix.c). Each user locks one byte for each thing that it does, and
// another for each that it forbids others. Then it checks that nobody holds the opposite bytes.
type qemuByte int64

const (
	reads, forbidsReads     qemuByte = 100, 200
	writes, forbidsWrites   qemuByte = 101, 201
	resizes, forbidsResizes qemuByte = 103, 203
)

// lockForQEMU says to QEMU what a virtual machine would, and heeds what QEMU has said.
func lockForQEMU(fd int, readOnly bool) error {
	var volume unix.Statfs_t
	if err := unix.Fstatfs(fd, &volume); err != nil {
		return err
	}
	// An SMB server enforces byte locks, so ours would fail our own writes to the
	// first block. There the flock covers these bytes.
	if magic := uint32(volume.Type); magic == unix.CIFS_SUPER_MAGIC || magic == unix.SMB2_SUPER_MAGIC {
		return nil
	}
	ours, opposite := []qemuByte{reads, forbidsWrites, forbidsResizes}, []qemuByte{forbidsReads, writes, resizes}
	if !readOnly {
		ours, opposite = append(ours, writes, resizes), append(opposite, forbidsWrites, forbidsResizes)
	}
	for _, b := range ours {
		if err := lockCall(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: int64(b), Len: 1}); err != nil {
			return lockError(err)
		}
	}
	for _, b := range opposite {
		holder := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(b), Len: 1}
		if err := lockCall(fd, unix.F_OFD_GETLK, &holder); err != nil {
			return lockError(err)
		}
		// A shared lock on every byte is how another reader's flock looks on NFS.
		otherReader := holder.Type == unix.F_RDLCK && holder.Start == 0 && holder.Len == 0
		if holder.Type != unix.F_UNLCK && (!readOnly || !otherReader) {
			return ErrLocked
		}
	}
	return nil
}
