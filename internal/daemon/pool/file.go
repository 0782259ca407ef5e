package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// fileReader is a snapshot that is a file or a block device, so its descriptor can be sent to another process.
type fileReader struct {
	*os.File
	size int64
}

func (f *fileReader) Size() int64 { return f.size }

// newFileReader takes the file over, also if it fails.
func newFileReader(file *os.File) (Reader, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &fileReader{file, size}, nil
}

func openReader(path string) (Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return newFileReader(file)
}

// claimDevice opens a block device unless srptd serves it or the kernel uses it.
func claimDevice(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag|os.O_EXCL, 0)
	if errors.Is(err, syscall.EBUSY) {
		return nil, fmt.Errorf("%w: %s is served or mounted", ErrInUse, path)
	}
	return file, err
}

// checkUnclaimed passes a device that does not exist.
func checkUnclaimed(path string) error {
	file, err := claimDevice(path, os.O_RDONLY)
	if err != nil {
		return except(err, fs.ErrNotExist)
	}
	return file.Close()
}

// claimFile takes the lock that srptd holds on a file that it serves.
func claimFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("%w: %s is served", ErrInUse, path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
