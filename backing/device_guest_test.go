//go:build guest

package backing_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/lab"
)

// debugDisk is the guest's one scsi_debug disk, of 8 MiB.
type debugDisk struct{ t *testing.T }

const debugDriver = "/sys/bus/pseudo/drivers/scsi_debug/"

func scsiDisk(t *testing.T, parameters ...string) debugDisk {
	lab.Run(t, "modprobe", append([]string{"--first-time", "scsi_debug", "dev_size_mb=8", "delay=0"}, parameters...)...)
	t.Cleanup(func() {
		lab.Eventually(t, "scsi_debug to unload", func() bool {
			_, status := lab.Try(t, "modprobe", "-r", "scsi_debug")
			return status == 0
		})
	})
	return debugDisk{t}
}

// path waits for the disk to be there.
func (d debugDisk) path() (device string) {
	eventually(d.t, func() bool {
		disks, _ := filepath.Glob(debugDriver + "adapter*/host*/target*/*/block/*")
		if len(disks) == 0 {
			return false
		}
		device = "/dev/" + filepath.Base(disks[0])
		f, err := os.Open(device)
		return err == nil && f.Close() == nil
	})
	return device
}

func (d debugDisk) set(attribute, value string) {
	lab.Write(d.t, "/sys/block/"+filepath.Base(d.path())+"/device/"+attribute, value)
}

func (d debugDisk) scan() {
	files, _ := filepath.Glob(debugDriver + "adapter*/host*/scsi_host/*/scan")
	lab.Write(d.t, files[0], "- - -")
}

func writePage(t *testing.T, d *storeio.Driver, s backing.Store, offset int64, durable bool) error {
	return d.Do(s, &backing.Request{Op: backing.OpWrite, Offset: offset, Durable: durable, Data: storeio.Aligned(t, page)})
}

func wantNoLoss(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, backing.ErrFlushFailed) {
		t.Fatalf("got %v, want an error that speaks of no lost data", err)
	}
}

func TestAllGeometry(t *testing.T) {
	device := scsiDisk(t, "physblk_exp=5", "lowest_aligned=7", "opt_xferlen_exp=7", "opt_blks=512",
		"lbpu=1", "unmap_granularity=128", "unmap_alignment=8", "unmap_max_blocks=2048").path()
	examined, err := backing.Examine(device, backing.Options{})
	must(t, err)
	s := open(t, device, backing.Options{})
	got := s.Info()
	want := backing.Info{
		Size: 8 * mib, LogicalBlock: 512, PhysicalBlock: 16 << 10, AlignmentOffset: 7 * 512, MinimumIO: 64 << 10, OptimalIO: 256 << 10,
		DiscardUnit: 64 << 10, DiscardAlignment: 8 * 512, Features: backing.CanZero | backing.CanDiscard,
		Rotational: got.Rotational,
	}
	if got != want || examined != want {
		t.Errorf("Open gave %+v and Examine %+v; want %+v", got, examined, want)
	}
	must(t, s.Close())

	lab.Run(t, "addpart", device, "1", "5", "4096")
	if got := open(t, device+"1", backing.Options{}).Info(); got.AlignmentOffset != 2*512 || got.DiscardAlignment != 3*512 || got.OptimalIO != want.OptimalIO {
		t.Errorf("a partition at sector 5 gives %+v", got)
	}
}

func TestWriteProtection(t *testing.T) {
	d := driver(t, 1, storeio.Served)
	s := open(t, scsiDisk(t, "wp=1").path(), backing.Options{})
	wantError(t, writePage(t, d, s, 0, true), syscall.EROFS)
	if err := s.Close(); err != nil || !s.Info().ReadOnly {
		t.Errorf("a write-protected disk gives %+v, and Close %v", s.Info(), err)
	}

	device := lab.Loop(t, lab.Image(t, mib))
	s = open(t, device, backing.Options{})
	writable := s.Info()
	must(t, writePage(t, d, s, 0, false))
	lab.Run(t, "blockdev", "--setro", device)
	defer lab.Run(t, "blockdev", "--setrw", device) // The flag would outlast the file.
	wantError(t, writePage(t, d, s, 0, true), syscall.EROFS)
	protected, err := s.Refresh()
	lab.Run(t, "blockdev", "--setrw", device)
	if err != nil || !protected.ReadOnly {
		t.Errorf("once protected, the device gives %+v, %v", protected, err)
	}
	if info, err := s.Refresh(); err != nil || info != writable {
		t.Errorf("once writable again, the device gives %+v, %v", info, err)
	}
	must(t, writePage(t, d, s, 0, true))
}

func TestVanishedDevice(t *testing.T) {
	disk, d := scsiDisk(t), driver(t, 1, storeio.Served)
	for _, c := range []struct {
		name, attribute, value string
		direct                 backing.DirectMode
		partition, unflushed   bool
	}{
		{name: "deleted", attribute: "delete", value: "1"},
		{name: "deleted, buffered", attribute: "delete", value: "1", direct: backing.DirectOff},
		{name: "deleted, with a partition", attribute: "delete", value: "1", partition: true},
		{name: "deleted before a flush", attribute: "delete", value: "1", unflushed: true},
		{name: "offline", attribute: "state", value: "offline\n"},
	} {
		disk.scan()
		path := disk.path()
		if c.partition {
			lab.Run(t, "addpart", path, "1", "2048", "2048")
			path += "1"
		}
		s := open(t, path, backing.Options{Direct: c.direct})
		must(t, writePage(t, d, s, 0, !c.unflushed))
		disk.set(c.attribute, c.value)
		if _, err := s.Refresh(); !errors.Is(err, backing.ErrMissing) {
			t.Errorf("%s: Refresh gave %v", c.name, err)
		}
		if err := writePage(t, d, s, 0, true); err == nil {
			t.Errorf("%s: a write succeeded", c.name)
		}
		if err := s.Close(); (err != nil) != c.unflushed || errors.Is(err, backing.ErrFlushFailed) != c.unflushed {
			t.Errorf("%s: Close gave %v", c.name, err)
		}
		refused(t, path, backing.Options{}, backing.ErrMissing)
	}
}

// Linux puts off detaching a loop device until its last user has closed it.
func TestDetachedLoopDevice(t *testing.T) {
	lab.LoadModule(t, "loop")
	device := lab.Run(t, "losetup", "--find", "--show", lab.Image(t, mib))
	s := open(t, device, backing.Options{})
	lab.Run(t, "losetup", "--detach", device)
	_, err := s.Refresh()
	must(t, errors.Join(err, s.Close()))
	refused(t, device, backing.Options{}, backing.ErrMissing)
	refused(t, device, backing.Options{}, backing.ErrEmpty)
}

// withBadPage is a table for m in which one page fails.
func (m *mapping) withBadPage(offset int64) string {
	bad, next := offset/512, (offset+page)/512
	return fmt.Sprintf("0 %d linear %s 0\n%[1]d 8 error\n%[3]d %[4]d linear %[2]s %[3]d", bad, m.lower, next, m.sectors-next)
}

// breakablePage returns a store's path, as a file on ext4 or as a device, and a
// function that makes its second page fail or work. That page holds zeros.
func breakablePage(t *testing.T, kind string) (path string, setBroken func(bool)) {
	m := newMapping(t, 16*mib)
	path, offset := m.path, int64(page)
	if kind == "file" {
		dir, _ := mountExt4(t, m.path)
		path = dir + "/disk"
		lab.Run(t, "dd", "if=/dev/zero", "of="+path, "bs=64k", "count=1", "conv=fsync")
		offset = lab.DeviceOffset(t, path, page)
	} else {
		// Another user, such as a monitor, keeps Linux from dropping the device's cache at our Close.
		f, err := os.Open(path)
		must(t, err)
		t.Cleanup(func() { must(t, f.Close()) })
	}
	tables := map[bool]string{false: m.healthy(), true: m.withBadPage(offset)}
	return path, func(broken bool) { m.load(tables[broken]) }
}

func TestFailedDirectWrite(t *testing.T) {
	for _, kind := range []string{"device", "file"} {
		path, setBroken := breakablePage(t, kind)
		setBroken(true)
		engines(t, func(t *testing.T, way storeio.Way) {
			s, d := open(t, path, backing.Options{Direct: backing.DirectOn}), driver(t, 1, way)
			for range 2 {
				wantNoLoss(t, writePage(t, d, s, page, true))
				must(t, writePage(t, d, s, 0, true))
				must(t, writePage(t, d, s, 0, false))
				must(t, d.Do(s, &backing.Request{Op: backing.OpFlush}))
			}
			// What fails in a durable write may be its flush, which earlier writes depend on.
			must(t, writePage(t, d, s, 0, false))
			wantError(t, writePage(t, d, s, page, true), backing.ErrFlushFailed)
		})
		setBroken(false)
	}
}

func TestLostDataLeavesTheCache(t *testing.T) {
	for _, kind := range []string{"device", "file"} {
		path, setBroken := breakablePage(t, kind)
		d, buffered := driver(t, 1, storeio.Served), backing.Options{Direct: backing.DirectOff}
		wantMedium := func(when string, s backing.Store) {
			got := make([]byte, page)
			must(t, d.Do(s, &backing.Request{Op: backing.OpRead, Offset: page, Data: got}))
			if !bytes.Equal(got, make([]byte, page)) {
				t.Errorf("%s, %s: read data that the medium does not hold", kind, when)
			}
			_ = s.Close()
		}

		s := open(t, path, buffered)
		setBroken(true)
		must(t, d.Do(s, &backing.Request{Op: backing.OpWrite, Offset: page, Data: storeio.Pattern(1, page)}))
		// Examine must leave the error for the store to find.
		other, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		wantError(t, other.Sync(), syscall.EIO)
		_, err = backing.Examine(path, buffered)
		must(t, err)
		wantError(t, d.Do(s, &backing.Request{Op: backing.OpFlush}), backing.ErrFlushFailed)
		setBroken(false)
		wantError(t, s.Close(), backing.ErrFlushFailed)
		wantMedium("reopened", open(t, path, buffered))

		// A daemon that is killed after a failure leaves the same behind.
		setBroken(true)
		_, err = other.WriteAt(storeio.Pattern(2, page), page)
		must(t, err)
		wantError(t, other.Sync(), syscall.EIO)
		setBroken(false)
		buffered.FlushFailed = true
		wantMedium("restarted", open(t, path, buffered))
		must(t, other.Close())
	}
}
