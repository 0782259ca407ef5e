// Package blockdev is the engine for block devices: their shape, whether they are
// still there, and the calls that discard, zero and flush them.
package blockdev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

const loopMajor = 7

// A full thin pool takes writes and flushes again only once it has committed its
// metadata with blocks free. It commits once a second, if anything has changed.
const (
	poolPatience = 10 * time.Second
	poolRetry    = 50 * time.Millisecond
	// An idle pool commits in the midst of a discard, before the blocks are free, and
	// has no reason to commit again. So a discard is cut into poolPieces: the
	// first that frees anything takes that commit, and the others bring on the next.
	poolPieces = 16
)

// Device is an open block device. Its descriptor stays the caller's to close.
type Device struct {
	// Geometry is as it was at New.
	Geometry Geometry

	fd  int
	dir Dir // empty if sysfs is not mounted
	// thin is set for direct I/O on a volume of a thin pool.
	thin bool
	// wasFull is set for good once such a device has run out of space.
	wasFull atomic.Bool
	// discarded is when the last discard ended, or nil.
	discarded atomic.Pointer[time.Time]
}

// New describes the device that is open as fd, for direct or buffered I/O.
func New(fd int, number Number, direct bool) (*Device, error) {
	var logical, physical int32
	if err := errors.Join(sys.Ioctl(fd, unix.BLKSSZGET, &logical), sys.Ioctl(fd, unix.BLKPBSZGET, &physical)); err != nil {
		return nil, fmt.Errorf("read the device's block sizes: %q", err.Error())
	}
	dir := number.Dir()
	d := &Device{fd: fd, Geometry: dir.geometry(unix.Major(uint64(number)) == loopMajor)}
	d.Geometry.LogicalBlock, d.Geometry.PhysicalBlock = int(logical), int(physical)
	if dir.Text("dev") != "" {
		d.dir, d.thin = dir, direct && dir.restsOnThinPool()
	}
	return d, nil
}

// Size returns the present size in bytes.
func (d *Device) Size() (size int64, err error) {
	err = sys.Ioctl(d.fd, unix.BLKGETSIZE64, &size)
	return size, err
}

// Transfers returns the present transfer sizes.
func (d *Device) Transfers() Transfers {
	if d.dir == "" {
		return Transfers{}
	}
	return d.dir.Disk().transfers()
}

// WriteProtected reports whether the kernel refuses writes at present.
func (d *Device) WriteProtected() bool {
	var protected int32
	return sys.Ioctl(d.fd, unix.BLKROGET, &protected) == nil && protected != 0
}

// Removed reports whether the kernel has deleted the device. A disk's size is 0
// then, but a partition keeps its own. No other device can get the number while we hold it open.
func (d *Device) Removed() bool {
	if d.dir == "" {
		return false
	}
	_, err := os.Stat(string(d.dir))
	return errors.Is(err, fs.ErrNotExist)
}

// Offline returns the state of a SCSI device that the kernel has given up on, or "".
// It sends the device no command, so it cannot hang.
func (d *Device) Offline() string {
	if d.dir == "" {
		return ""
	}
	if state := d.dir.Disk().Text("device/state"); strings.HasSuffix(state, "offline") {
		return state
	}
	return ""
}

// Discard gives up the space of a range.
func (d *Device) Discard(offset, length int64) error {
	if !d.Geometry.DiscardZeroes {
		return d.discardBlocks(offset, length)
	}
	if err := sys.Fallocate(d.fd, unix.FALLOC_FL_PUNCH_HOLE, offset, length); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// A loop device stops punching holes once its file has refused any kind of
	// zeroing. A discard alone would not keep the promise of zeros: the kernel hides its refusal.
	if err := d.Zero(offset, length); err != nil {
		return err
	}
	if err := d.discardBlocks(offset, length); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func (d *Device) discardBlocks(offset, length int64) error {
	unit := max(d.Geometry.DiscardUnit, d.Geometry.LogicalBlock)
	for end := offset + length; offset < end; {
		next := end
		if d.wasFull.Load() {
			// Half a unit frees nothing, so pieces end between units.
			first := int64(d.Geometry.DiscardAlignment)
			next = min(first+sys.RoundUp(max(offset+length/poolPieces+1-first, 0), unit), end)
		}
		if err := sys.Ioctl(d.fd, unix.BLKDISCARD, &[2]int64{offset, next - offset}); err != nil {
			return err
		}
		offset = next
	}
	if d.thin {
		d.discarded.Store(new(time.Now()))
	}
	return nil
}

// NoteFull says that a request has failed for lack of space.
func (d *Device) NoteFull() { d.wasFull.Store(d.thin) }

// Zero fills a range with zeros. The kernel writes them itself if the device cannot.
func (d *Device) Zero(offset, length int64) error {
	return sys.Ioctl(d.fd, unix.BLKZEROOUT, &[2]int64{offset, length})
}

// Flush makes completed changes durable. Shortly after a discard it waits for a full thin pool to recover.
func (d *Device) Flush() error {
	err := sys.Datasync(d.fd)
	for d.PoolIsFull(err) && d.justDiscarded() {
		time.Sleep(poolRetry)
		err = sys.Datasync(d.fd)
	}
	return err
}

func (d *Device) justDiscarded() bool {
	last := d.discarded.Load()
	return last != nil && time.Since(*last) < poolPatience
}

// PoolIsFull reports whether the error of a flush is a thin pool's refusal. dm-thin
// treats a flush as a write to the volume's first block, and refuses it if that
// would need space. The flush has not reached the medium then, so nothing is lost.
func (d *Device) PoolIsFull(err error) bool { return d.thin && errors.Is(err, syscall.ENOSPC) }
