package backing

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
)

// watchSize notes if a regular file has been cut short. It may block. It runs before
// each change, or batch of writes, which would otherwise grow the file back with zeros in
// place of the lost data. A cut that falls between it and the change can still be hidden.
func (f *file) watchSize() {
	if f.regular == nil {
		return
	}
	// Read first: Grow publishes a size only after the file has it.
	want := f.info.Load().Size
	if size, errno := f.regular.KnownSize(); errno == 0 && size < want {
		f.cutAt(size)
	}
}

// endsBefore notes that a transfer found nothing at an offset. It never blocks.
func (f *file) endsBefore(offset int64) {
	switch {
	case f.regular == nil:
	case f.regular.Volume.Kind == regular.Other:
		f.cutAt(offset)
	default:
		f.watchSize()
	}
}

func (f *file) cutAt(size int64) {
	for old := f.intact.Load(); size < old && !f.intact.CompareAndSwap(old, size); {
		old = f.intact.Load()
	}
}

// checkIntact returns ErrTruncated unless the store still holds all bytes before end.
func (f *file) checkIntact(end int64) error {
	f.watchSize()
	if end > f.intact.Load() {
		return ErrTruncated
	}
	return nil
}

// deviceEndsBefore tells a device that shrank or vanished from one that is full;
// a write to either fails with ENOSPC.
func (f *file) deviceEndsBefore(r *Request) bool {
	size, err := f.engine.Size()
	return err == nil && size < r.Offset+r.span()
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
	size, err := f.engine.Size()
	if err == nil && f.device != nil {
		err = f.refreshDevice(&info, size)
	}
	if err != nil {
		return info, f.ioError(err)
	}
	if f.device == nil && size < info.Size {
		f.cutAt(size)
	}
	switch {
	case f.intact.Load() < info.Size:
		return info, f.ioError(ErrTruncated)
	case size < int64(info.LogicalBlock):
		return info, f.ioError(ErrEmpty)
	}
	info.Size = sys.RoundDown(size, info.LogicalBlock)
	f.info.Store(&info)
	return info, nil
}

// refreshDevice brings info up to date with a device that has size bytes.
func (f *file) refreshDevice(info *Info, size int64) error {
	if err := f.devicePresent(size); err != nil {
		return err
	}
	if info.Size != sys.RoundDown(size, info.LogicalBlock) {
		info.setTransfers(f.device.Transfers())
	}
	info.ReadOnly, info.Features = f.readOnly || f.device.WriteProtected(), f.writableFeatures
	info.normalize()
	return nil
}

// devicePresent returns an error that matches ErrMissing if the device, which says that it has size bytes, is gone.
func (f *file) devicePresent(size int64) error {
	if size == 0 || f.device.Removed() {
		return noMediumError{}
	}
	if state := f.device.Offline(); state != "" {
		return missingError(fmt.Sprintf("the device is %s; dmesg says why", state))
	}
	return nil
}

const onlyFilesGrow = "only a writable file grows"

func (f *file) Grow(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := f.refreshLocked()
	emptyFile := errors.Is(err, ErrEmpty) && f.device == nil
	if err != nil && !emptyFile || info.Size >= sys.RoundDown(size, info.LogicalBlock) {
		return err
	}
	if f.device != nil || info.ReadOnly {
		return f.ioError(errCannotGrow(info.Size, size, onlyFilesGrow))
	}
	// Extending flushes. On a descriptor of its own, it cannot take an error that a host's flush must get.
	fd, err := f.regular.Reopen(f.path)
	if err != nil {
		return openError(f.path, err)
	}
	if err := errors.Join(regular.Extend(fd, size), unix.Close(fd)); err != nil {
		return f.ioError(err)
	}
	_, err = f.refreshLocked()
	return err
}
