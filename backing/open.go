package backing

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/srptd/srptd/backing/internal/blockdev"
	"github.com/srptd/srptd/backing/internal/claim"
	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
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
		st, err = create(path, opts.CreateSize)
	}
	if err != nil {
		return nil, openError(path, err)
	}
	opts, err = opts.fit(st)
	if err != nil {
		return nil, openError(path, err)
	}
	fd, err := claim.Open(path, claim.Options{Device: deviceOf(st), ReadOnly: opts.ReadOnly, Wait: opts.LockWait})
	if err != nil {
		return nil, openError(path, err)
	}
	f := newFile(path, fd, opts)
	if err := f.ready(isBlockDevice(st), opts); err != nil {
		return nil, err
	}
	return f, nil
}

// ready prepares a new store for requests, or closes it.
func (f *file) ready(device bool, opts Options) error {
	err := f.probe(device, opts)
	if err != nil {
		err = openError(f.path, err)
	} else {
		err = f.Grow(opts.GrowTo)
	}
	if err != nil {
		f.closePaths()
		_ = f.closeDescriptors() // nothing was written
		return err
	}
	switch {
	case opts.FlushFailed:
		sys.DropCache(f.fd) // Linux keeps the pages that it failed to write, as clean ones.
	case !f.readOnly && (f.direct || f.device != nil):
		// From here on we know whether a failure can lose data. A buffered file waits
		// for its first flush, since whoever made it may have left much to write.
		_ = f.flushNow() // If that lost data, requests report it.
	}
	return nil
}

// fit returns the options with which to open what st describes.
func (o Options) fit(st fs.FileInfo) (Options, error) {
	switch {
	case isBlockDevice(st):
		o.ReadOnly = o.ReadOnly || deviceOf(st).Dir().Uint("ro") == 1
	case !st.Mode().IsRegular():
		// Opening a FIFO would hang, and opening a character device may set it going.
		return o, ErrFileType
	}
	return o, nil
}

func isBlockDevice(st fs.FileInfo) bool { return st.Mode().Type() == fs.ModeDevice }

// deviceOf returns the block device that info describes, or 0.
func deviceOf(info fs.FileInfo) blockdev.Number {
	if st, ok := info.Sys().(*syscall.Stat_t); ok && isBlockDevice(info) {
		return blockdev.Number(st.Rdev)
	}
	return 0
}

// folderFor returns the folder in which a file of size bytes may be made at path.
func folderFor(path string, size int64) (string, error) {
	if size < sys.Sector {
		return "", ErrEmpty
	}
	typed, _ := filepath.Split(path)
	dir, err := sys.RealPath(cmp.Or(typed, "."))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", missingError(fmt.Sprintf("the folder %q does not exist; check the path and that its volume is mounted", typed))
	case err == nil && underDev(dir):
		return "", missingError("no such device, and no file is created under /dev; check the name with lsblk")
	}
	return dir, err
}

// create makes a sparse file, and returns what is then at path.
func create(path string, size int64) (fs.FileInfo, error) {
	dir, err := folderFor(path, size)
	if err != nil {
		return nil, err
	}
	if err := regular.Create(path, dir, size); err != nil {
		return nil, err
	}
	return os.Stat(path)
}

// underDev reports whether a file in dir would be a mistyped or absent device.
// /dev/shm is an ordinary file system.
func underDev(dir string) bool {
	return strings.HasPrefix(dir+"/", "/dev/") && !strings.HasPrefix(dir+"/", "/dev/shm/")
}
