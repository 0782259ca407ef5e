package backing

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/srptd/srptd/backing/internal/claim"
)

// Open and Identify return errors that match these, with the path in front.
var (
	// ErrMissing means that nothing is at the path, or that the device there has vanished.
	ErrMissing = errors.New("no such file or device; check the path and that its volume is mounted, or give a size to create a new, blank file")
	// ErrBusy means that the kernel or another program holds the device.
	ErrBusy = claim.ErrBusy
	// ErrLocked means that the store is already open, here or in another process, such as QEMU.
	ErrLocked = claim.ErrLocked
	// ErrPermission means that the store may not be opened in the way asked for.
	ErrPermission = errors.New("permission denied; give this user access to it, or serve it read-only if it can only be read")
	// ErrFileType means that the path names something that cannot hold a disk.
	ErrFileType = errors.New("not a regular file or block device; name a disk image or a device")
	// ErrEmpty means that the store is smaller than one block.
	ErrEmpty = errors.New("smaller than one block; give the file a size, or attach the device's medium")
)

// Requests fail with errors that match these.
var (
	// ErrTruncated means that the store was cut short while open. What lay beyond
	// the cut fails until the store is opened again, even if the file grows back.
	ErrTruncated = errors.New("cut short by another program; restore it while no host uses it, then reopen the disk")
	// ErrFlushFailed means that a flush or durable write has failed, now or earlier,
	// while a cache held changes that may so be lost. It lasts until the store is
	// opened again, and only then are reads sure to show what the medium holds.
	ErrFlushFailed = errors.New("a flush failed and written data may be lost; repair the storage, and check the data from a host after you reopen the disk")
)

// missingError is ErrMissing where a size would not help.
type missingError string

func (e missingError) Error() string { return string(e) }
func (missingError) Unwrap() error   { return ErrMissing }

// noMediumError matches ErrEmpty, and also ErrMissing since a medium may come.
type noMediumError struct{}

func (noMediumError) Error() string {
	return "the device has no medium, or has vanished; attach it (dmesg may say why it went)"
}
func (noMediumError) Unwrap() []error { return []error{ErrMissing, ErrEmpty} }

// MiscompareError fails an OpCompareAndWrite. It is the index of the first byte that differs.
type MiscompareError int

func (e MiscompareError) Error() string {
	return fmt.Sprintf("the stored data differs at byte %d", int(e))
}

// openError names path and turns the usual causes into the errors above.
func openError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENOTDIR),
		errors.Is(err, syscall.ENXIO), errors.Is(err, syscall.ENODEV):
		err = ErrMissing
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		err = ErrPermission
	case errors.Is(err, syscall.ENOMEDIUM):
		err = ErrEmpty
	}
	return fmt.Errorf("%q: %w", path, err)
}

// ioError names the file in a failed request's error, and makes a full quota
// count as a lack of space. A device is told that it has run out.
func (f *file) ioError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%q: %w (%w)", f.path, syscall.ENOSPC, err)
	case errors.Is(err, syscall.ENOSPC) && f.device != nil:
		f.device.NoteFull()
	case errors.Is(err, syscall.EPERM) && f.device != nil:
		return fmt.Errorf("%q: the device is write-protected: %w", f.path, syscall.EROFS)
	case errors.Is(err, ErrTruncated) && f.device != nil:
		return fmt.Errorf("%q: the device has vanished, or was %w", f.path, err)
	}
	return fmt.Errorf("%q: %w", f.path, err)
}
