package backing

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// DirectMode says whether I/O bypasses the page cache.
type DirectMode uint8

// The choices of direct I/O. Files on tmpfs, which are nothing but cache, ignore it.
const (
	// DirectAuto is direct I/O for block devices and buffered I/O for files.
	DirectAuto DirectMode = iota
	DirectOn
	DirectOff
)

// Options configures Open.
type Options struct {
	// ReadOnly refuses changes. Several read-only stores may share a regular file.
	ReadOnly bool
	Direct   DirectMode
	// CreateSize, unless 0, makes a missing file of that many bytes, sparse and
	// durably, though never under /dev. It does nothing to a file that exists.
	CreateSize int64
	// GrowTo extends a smaller store to that many bytes, as Grow does. Nothing shrinks.
	GrowTo int64
	// FlushFailed opens the store as if a flush had failed; see ErrFlushFailed.
	FlushFailed bool
	// OnFlushFailure is called once, on a goroutine of its own, when ErrFlushFailed
	// first arises, which may be during Open or Close. It may block, but must not
	// close the store: no request reports the failure until it has returned.
	OnFlushFailure func(error)
	// LockWait is how long to wait for a store that is in use, as it is while the
	// last writes of a killed process drain. 0 means two seconds; less means no wait,
	// except for a block device that this process has just closed.
	LockWait time.Duration
}

// Open returns the store on a regular file or block device, which it holds
// exclusively until Close. Bytes beyond the last whole block are left out. A
// write-protected device is opened read-only.
func Open(path string, opts Options) (Store, error) {
	st, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) && opts.CreateSize != 0 {
		if err = create(path, opts.CreateSize); err == nil {
			st, err = os.Stat(path)
		}
	}
	if err != nil {
		return nil, openError(path, err)
	}
	opts, err = opts.fit(st)
	if err != nil {
		return nil, openError(path, err)
	}
	fd, err := claim(path, st, opts)
	if err != nil {
		return nil, openError(path, err)
	}
	f := newFile(path, fd, opts)
	if err = f.probe(isBlockDevice(st), opts); err != nil {
		err = openError(path, err)
	} else {
		err = f.Grow(opts.GrowTo)
	}
	if err != nil {
		_ = f.closeDescriptors() // nothing was written
		return nil, err
	}
	switch {
	case opts.FlushFailed:
		f.dropCache()
	case !f.readOnly && (f.direct || f.medium == onDevice):
		// From here on we know whether a failure can lose data. A buffered file waits
		// for its first flush, since whoever made it may have left much to write.
		_ = f.flushNow() // If that lost data, requests report it.
	}
	return f, nil
}

// fit returns the options with which to open what st describes.
func (o Options) fit(st fs.FileInfo) (Options, error) {
	switch {
	case isBlockDevice(st):
		o.ReadOnly = o.ReadOnly || sysfsDevice(sysfs, uint64(numberOf(st))).number("ro") == 1
	case !st.Mode().IsRegular():
		// Opening a FIFO would hang, and opening a character device may set it going.
		return o, ErrFileType
	}
	return o, nil
}

func isBlockDevice(st fs.FileInfo) bool { return st.Mode().Type() == fs.ModeDevice }

func openFD(path string, flags int) (fd int, err error) {
	err = uninterrupted(func() error {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOCTTY, 0o600)
		return err
	})
	return fd, err
}

func (o Options) accessMode() int {
	if o.ReadOnly {
		return unix.O_RDONLY
	}
	return unix.O_RDWR
}

// reopen opens the file of fd once more, with a position and error state of its own.
func reopen(path string, fd, flags int) (int, error) {
	again, err := openFD(fmt.Sprintf("/proc/self/fd/%d", fd), flags)
	if err == nil {
		return again, nil
	}
	if again, err = openFD(path, flags); err != nil {
		return -1, err
	}
	var a, b unix.Stat_t
	if unix.Fstat(fd, &a) != nil || unix.Fstat(again, &b) != nil || a.Dev != b.Dev || a.Ino != b.Ino {
		_ = unix.Close(again)
		return -1, errReplaced
	}
	return again, nil
}

var errReplaced = errors.New("was replaced by another file; open the disk again")

// missingError is ErrMissing where a size would not help.
type missingError string

func (e missingError) Error() string { return string(e) }
func (missingError) Unwrap() error   { return ErrMissing }

// folderFor returns the folder in which a file of size bytes may be made at path.
func folderFor(path string, size int64) (string, error) {
	if size < sector {
		return "", ErrEmpty
	}
	typed, _ := filepath.Split(path)
	dir, err := realPath(cmp.Or(typed, "."))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", missingError(fmt.Sprintf("the folder %q does not exist; check the path and that its volume is mounted", typed))
	case err == nil && underDev(dir):
		return "", missingError("no such device, and no file is created under /dev; check the name with lsblk")
	}
	return dir, err
}

// create makes a sparse file. If another process is faster, its file stands.
func create(path string, size int64) error {
	dir, err := folderFor(path, size)
	if err != nil {
		return err
	}
	fd, err := openFD(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err = cmp.Or(extend(fd, size), unix.Close(fd), syncDir(dir)); err != nil {
		_ = os.Remove(path) // the first error says more
	}
	return err
}

func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = wd + "/" + path // not cleaned: ".." may follow a link
	}
	return filepath.EvalSymlinks(path)
}

// underDev reports whether a file in dir would be a mistyped or absent device.
// /dev/shm is an ordinary file system.
func underDev(dir string) bool {
	return strings.HasPrefix(dir+"/", "/dev/") && !strings.HasPrefix(dir+"/", "/dev/shm/")
}

func syncDir(dir string) error {
	fd, err := openFD(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	return cmp.Or(uninterrupted(func() error { return unix.Fsync(fd) }), unix.Close(fd))
}
