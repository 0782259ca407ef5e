package backing

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// watchSize notes if a regular file has been cut short. It never blocks. It runs
// before each change, or batch of writes, which would otherwise grow the file back with zeros in place
// of the lost data. A cut that falls between it and the change can still be hidden.
func (f *file) watchSize() {
	var (
		size  int64
		errno syscall.Errno
	)
	// Read first: Grow publishes a size only after the file has it.
	want := f.info.Load().Size
	switch f.medium {
	case onDevice:
		return
	case onMemory, onLocal:
		size, errno = seekEndNow(f.fd)
	case onOther:
		size, errno = cachedSizeNow(f.fd)
	}
	if errno == 0 && size < want {
		f.cutAt(size)
	}
}

func (f *file) cutAt(size int64) {
	for old := f.intact.Load(); size < old && !f.intact.CompareAndSwap(old, size); {
		old = f.intact.Load()
	}
}

// checkIntact returns ErrTruncated unless the store still holds all bytes before end.
func (f *file) checkIntact(end int64) error {
	if f.watchSize(); end > f.intact.Load() {
		return ErrTruncated
	}
	return nil
}

// deviceEndsBefore tells a device that shrank or vanished from one that is full;
// a write to either fails with ENOSPC.
func (f *file) deviceEndsBefore(r *Request) bool {
	size, err := f.measure()
	return err == nil && size < r.Offset+r.span()
}

func (f *file) measure() (int64, error) {
	if f.medium == onDevice {
		var size int64
		err := ioctl(f.fd, unix.BLKGETSIZE64, &size)
		return size, err
	}
	// Asked for the times too, as fstat does, NFS would first write out all cached data.
	var st unix.Statx_t
	err := unix.Statx(f.fd, "", unix.AT_EMPTY_PATH, unix.STATX_SIZE, &st)
	return int64(st.Size), err
}

// Refresh follows a file that grew, and a device that was resized either way or
// write-protected. A file that shrank keeps its size, and gives ErrTruncated. A
// device that has vanished gives ErrMissing.
func (f *file) Refresh() (Info, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refreshLocked()
}

func (f *file) refreshLocked() (Info, error) {
	info := f.Info()
	if f.closed {
		return info, os.ErrClosed
	}
	size, err := f.measure()
	if err == nil && f.medium == onDevice {
		err = f.refreshDevice(&info, size)
	}
	if err != nil {
		return info, f.ioError(err)
	}
	if f.medium != onDevice && size < info.Size {
		f.cutAt(size)
	}
	switch {
	case f.intact.Load() < info.Size:
		return info, f.ioError(ErrTruncated)
	case size < int64(info.LogicalBlock):
		return info, f.ioError(ErrEmpty)
	}
	info.Size = roundDown(size, info.LogicalBlock)
	f.info.Store(&info)
	return info, nil
}

const onlyFilesGrow = "only a writable file grows"

func (f *file) Grow(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := f.refreshLocked()
	emptyFile := errors.Is(err, ErrEmpty) && f.medium != onDevice
	if err != nil && !emptyFile || info.Size >= roundDown(size, info.LogicalBlock) {
		return err
	}
	if f.medium == onDevice || info.ReadOnly {
		return f.ioError(errCannotGrow(info.Size, size, onlyFilesGrow))
	}
	// This syncs an opening of its own, so as to take no error from a flush.
	fd, err := reopen(f.path, f.fd, unix.O_RDWR)
	if err != nil {
		return openError(f.path, err)
	}
	if err := errors.Join(extend(fd, size), unix.Close(fd)); err != nil {
		return f.ioError(err)
	}
	_, err = f.refreshLocked()
	return err
}

func extend(fd int, size int64) error {
	err := uninterrupted(func() error { return unix.Ftruncate(fd, size) })
	if errors.Is(err, syscall.EFBIG) {
		return fmt.Errorf("set the size to %d bytes: %w; give a smaller size, or use another file system", size, err)
	}
	if err == nil {
		err = uninterrupted(func() error { return unix.Fsync(fd) })
	}
	if err != nil {
		return fmt.Errorf("set the size to %d bytes: %w", size, err)
	}
	return nil
}
