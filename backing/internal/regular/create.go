package regular

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// ErrReplaced means that a path has come to lead to another file.
var ErrReplaced = errors.New("was replaced by another file; open the disk again")

// Create durably makes a sparse file at path, in the folder dir. If another process is faster, its file stands.
func Create(path, dir string, size int64) error {
	fd, err := sys.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	err = cmp.Or(Extend(fd, size), unix.Close(fd), syncDir(dir))
	if err != nil {
		_ = os.Remove(path) // the first error says more
	}
	return err
}

func syncDir(dir string) error {
	fd, err := sys.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	return cmp.Or(sys.Uninterrupted(func() error { return unix.Fsync(fd) }), unix.Close(fd))
}

// Extend durably sets the size of a file. It flushes fd, and so takes its writeback error.
func Extend(fd int, size int64) error {
	err := sys.Uninterrupted(func() error { return unix.Ftruncate(fd, size) })
	if errors.Is(err, syscall.EFBIG) {
		return fmt.Errorf("set the size to %d bytes: %w; give a smaller size, or use another file system", size, err)
	}
	if err == nil {
		err = sys.Uninterrupted(func() error { return unix.Fsync(fd) })
	}
	if err != nil {
		return fmt.Errorf("set the size to %d bytes: %w", size, err)
	}
	return nil
}

// Reopen opens the file, which was found at path, once more for writing.
func (f *File) Reopen(path string) (int, error) { return reopen(path, f.FD, unix.O_RDWR) }

// reopen opens the file of fd once more, with a position and error state of its own.
func reopen(path string, fd, flags int) (int, error) {
	again, err := sys.Open(fmt.Sprintf("/proc/self/fd/%d", fd), flags)
	if err == nil {
		return again, nil
	}
	again, err = sys.Open(path, flags)
	if err != nil {
		return -1, err
	}
	var a, b unix.Stat_t
	if unix.Fstat(fd, &a) != nil || unix.Fstat(again, &b) != nil || a.Dev != b.Dev || a.Ino != b.Ino {
		_ = unix.Close(again)
		return -1, ErrReplaced
	}
	return again, nil
}
