package backing

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// device is what a store on a block device knows of it. It is zero for a regular file.
type device struct {
	dir      sysDir   // empty if sysfs is not mounted
	mapped   bool     // it belongs to the device mapper
	features Features // while it is not write-protected
	// discarded is when the last discard ended, or nil.
	discarded atomic.Pointer[time.Time]
}

func (f *file) probeDevice(info *Info, st *unix.Stat_t, opts Options) error {
	f.medium = onDevice
	var logical, physical int32
	if err := errors.Join(ioctl(f.fd, unix.BLKSSZGET, &logical), ioctl(f.fd, unix.BLKPBSZGET, &physical)); err != nil {
		return fmt.Errorf("read the device's block sizes: %q", err.Error())
	}
	info.LogicalBlock, info.PhysicalBlock = int(logical), int(physical)
	info.ReadOnly = info.ReadOnly || f.writeProtected()
	dir := sysfsDevice(sysfs, st.Rdev)
	if dir.text("dev") != "" {
		f.device.dir, f.device.mapped = dir, dir.text("dm/name") != ""
	}
	describeDevice(info, dir, unix.Major(st.Rdev) == loopMajor)
	if opts.Direct == DirectOff {
		return nil
	}
	return f.goDirect()
}

func (f *file) writeProtected() bool {
	var protected int32
	return ioctl(f.fd, unix.BLKROGET, &protected) == nil && protected != 0
}

// noMediumError matches ErrEmpty, and also ErrMissing since a medium may come.
type noMediumError struct{}

func (noMediumError) Error() string {
	return "the device has no medium, or has vanished; attach it (dmesg may say why it went)"
}
func (noMediumError) Unwrap() []error { return []error{ErrMissing, ErrEmpty} }

// present returns an error that matches ErrMissing if the device, which says that it
// has size bytes, is gone. It sends the device no command, so it cannot hang.
func (d *device) present(size int64) error {
	if size == 0 {
		return noMediumError{}
	}
	if d.dir == "" {
		return nil
	}
	// A partition keeps its size. No other device can get its number while we hold it open.
	if _, err := os.Stat(string(d.dir)); errors.Is(err, fs.ErrNotExist) {
		return noMediumError{}
	}
	if state := d.dir.disk().text("device/state"); strings.HasSuffix(state, "offline") {
		return missingError(fmt.Sprintf("the device is %s; dmesg says why", state))
	}
	return nil
}

// refreshDevice brings info up to date with a device that has size bytes.
func (f *file) refreshDevice(info *Info, size int64) error {
	if err := f.device.present(size); err != nil {
		return err
	}
	if f.device.dir != "" && info.Size != roundDown(size, info.LogicalBlock) {
		// An array that has grown may have a wider stripe.
		describeTransfers(info, f.device.dir.disk())
	}
	info.ReadOnly, info.Features = f.readOnly || f.writeProtected(), f.device.features
	info.normalize()
	return nil
}

// A full thin pool takes flushes again only at its next commit after a discard, which comes once a second.
const (
	poolPatience = 10 * time.Second
	poolRetry    = 50 * time.Millisecond
)

func (d *device) noteDiscard() {
	if d.mapped {
		d.discarded.Store(new(time.Now()))
	}
}

// mayGetSpace reports whether a recent discard may yet show in a full pool.
func (d *device) mayGetSpace() bool {
	last := d.discarded.Load()
	return last != nil && time.Since(*last) < poolPatience
}
