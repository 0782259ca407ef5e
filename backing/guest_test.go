//go:build guest

package backing_test

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/storetest"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/lab"
)

// TestMain gives the package's other tests an ext4 file system, so that they
// meet the guest's kernels too.
func TestMain(m *testing.M) {
	const script = `modprobe loop && f=$(mktemp) && truncate -s 256M "$f" && mkfs.ext4 -q -b 4096 "$f" && mount -o loop "$f" /var/tmp`
	if out, err := exec.Command("sh", "-c", script).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("make a file system: %v: %s", err, out))
	}
	if err := flag.Set("rapid.checks", "5"); err != nil {
		panic(err)
	}
	warmUpCalls = 5
	m.Run()
}

func TestDeviceSuite(t *testing.T) {
	loop := func(direct backing.DirectMode, options ...string) storetest.Subject {
		return storetest.Subject{
			Huge:     true,
			Features: backing.CanDiscard | backing.DiscardZeroes | backing.CanZero,
			Open: func(t *testing.T, size int64) backing.Store {
				return open(t, lab.Loop(t, lab.Image(t, size), options...), backing.Options{Direct: direct})
			},
		}
	}
	t.Run("4096", func(t *testing.T) { storetest.Run(t, loop(backing.DirectAuto, "--sector-size=4096")) })
	t.Run("buffered", func(t *testing.T) { storetest.Run(t, loop(backing.DirectOff)) })
	t.Run("mapped", func(t *testing.T) {
		storetest.Run(t, storetest.Subject{Huge: true, Features: backing.CanDiscard, Open: func(t *testing.T, size int64) backing.Store {
			return open(t, newMapping(t, size).path, backing.Options{})
		}})
	})
}

// mapping is a device-mapper device on a loop device, which a test can break.
type mapping struct {
	t                 *testing.T
	name, path, lower string
	sectors           int64
}

func newMapping(t *testing.T, size int64) *mapping {
	lab.LoadModule(t, "dm_mod")
	m := &mapping{t: t, lower: lab.Loop(t, lab.Image(t, size)), sectors: size / 512}
	m.name = "on-" + filepath.Base(m.lower)
	lab.Run(t, "dmsetup", "create", m.name, "--noudevsync", "--uuid", "test-"+m.name, "--table", m.healthy())
	t.Cleanup(func() { m.do("remove") })
	m.path = "/dev/" + lab.Run(t, "dmsetup", "info", "-c", "--noheadings", "-o", "blkdevname", m.name)
	return m
}

func (m *mapping) healthy() string { return fmt.Sprintf("0 %d linear %s 0", m.sectors, m.lower) }

func (m *mapping) do(verb string, args ...string) {
	lab.Run(m.t, "dmsetup", append([]string{verb, m.name, "--noudevsync"}, args...)...)
}

func (m *mapping) load(table string) {
	file := filepath.Join(m.t.TempDir(), "table")
	lab.Write(m.t, file, table+"\n")
	m.do("load", file)
	m.do("resume", "--nolockfs")
}

func mountExt4(t *testing.T, device string) (dir string, unmount func()) {
	lab.Run(t, "mkfs.ext4", "-q", "-b", "4096", device)
	return lab.Mount(t, device, "ext4", "")
}

func TestDeviceInUse(t *testing.T) {
	file := lab.Image(t, 16*mib)
	device := lab.Loop(t, file)
	_, unmount := mountExt4(t, device)
	refused(t, device, backing.Options{}, backing.ErrBusy)
	refused(t, device, backing.Options{ReadOnly: true}, backing.ErrBusy)
	refused(t, file, backing.Options{}, backing.ErrBusy)
	unmount()

	open(t, device, backing.Options{})
	refused(t, device, backing.Options{}, backing.ErrLocked)
	wantError(t, unix.Mount(device, t.TempDir(), "ext4", 0, ""), syscall.EBUSY)

	protected := lab.Loop(t, lab.Image(t, mib), "--read-only")
	if info := open(t, protected, backing.Options{}).Info(); !info.ReadOnly {
		t.Errorf("a write-protected device gives %+v", info)
	}
}

func TestDeviceOpensRightAfterClose(t *testing.T) {
	device := lab.Loop(t, lab.Image(t, mib))
	time.AfterFunc(100*time.Millisecond, closeWhileHeld(t, open(t, device, backing.Options{})))
	open(t, device, backing.Options{LockWait: -1})
}

func TestDeviceGeometry(t *testing.T) {
	device := scsiDisk(t, "physblk_exp=3").path()
	info := open(t, device, backing.Options{}).Info()
	if info.Size != 8*mib || info.LogicalBlock != 512 || info.PhysicalBlock != 4096 || info.Features != backing.CanZero {
		t.Errorf("a thick disk with 4096-byte physical blocks gives %+v", info)
	}
	if id, want := identify(t, device), "wwid:"+lab.Read(t, "/sys/block/"+filepath.Base(device)+"/device/wwid"); id.Key != want {
		t.Errorf("the key is %q, want %q", id.Key, want)
	}
}

func TestIdentifyDevices(t *testing.T) {
	m := newMapping(t, mib)
	if id := identify(t, m.path); id.Key != "dm:test-"+m.name {
		t.Errorf("a mapped device is %+v", id)
	}
	file := image(t, diskDir(t), mib)
	first, second := lab.Loop(t, file, "--partscan"), lab.Loop(t, file)
	id := identify(t, first)
	if id != identify(t, second) || id.Key != "loop:"+file || id.Fingerprint != identify(t, file).Fingerprint {
		t.Errorf("two loop devices on a file are %+v and %+v", id, identify(t, second))
	}
	lab.Run(t, "addpart", first, "1", "1024", "512")
	if part := identify(t, first+"p1"); part.Key != id.Key+":part1" {
		t.Errorf("a partition is %+v", part)
	}
	if info := open(t, first+"p1", backing.Options{}).Info(); info.Size != 512*512 || !info.Features.Has(backing.CanDiscard) {
		t.Errorf("a partition gives %+v", info)
	}
}

func TestFingerprintOutlastsDeviceNumber(t *testing.T) {
	volume := lab.Image(t, 16*mib)
	dir, unmount := mountExt4(t, lab.Loop(t, volume))
	path := image(t, dir, page)
	before := identify(t, path).Fingerprint
	unmount()
	dir, _ = lab.Mount(t, lab.Loop(t, volume), "ext4", "")
	if after := identify(t, filepath.Join(dir, filepath.Base(path))).Fingerprint; after != before || after == "" {
		t.Errorf("%q became %q", before, after)
	}
}

func TestDeviceResized(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		m, d, data := newMapping(t, mib), driver(t, 1, way), storeio.Aligned(t, 2*page)
		s := open(t, m.path, backing.Options{})
		m.sectors /= 2
		m.load(m.healthy())
		for _, op := range []backing.Op{backing.OpRead, backing.OpWrite} {
			wantError(t, d.Do(s, &backing.Request{Op: op, Offset: mib/2 - page, Data: data}), backing.ErrTruncated)
		}
		if info, err := s.Refresh(); err != nil || info.Size != mib/2 {
			t.Errorf("Refresh gave %+v, %v", info, err)
		}
	})
}

func TestFullFileSystem(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		onDisk, _ := mountExt4(t, lab.Loop(t, lab.Image(t, 16*mib)))
		inMemory, _ := lab.Mount(t, "tmpfs", "tmpfs", "size=4m")
		for _, dir := range []string{onDisk, inMemory} {
			s, d := open(t, dir+"/disk", backing.Options{CreateSize: 32 * mib}), driver(t, 1, way)
			r := backing.Request{Op: backing.OpWrite, Durable: true, Data: make([]byte, mib)}
			for d.Do(s, &r) == nil {
				r.Offset += mib
			}
			wantError(t, r.Err, syscall.ENOSPC)
			must(t, d.Do(s, &backing.Request{Op: backing.OpDiscard, Length: 2 * mib, Durable: true}))
			must(t, d.Do(s, &r))
		}
	})
}

// The kernel reports lost writeback once. Every flush must hear of it, also
// after the device has recovered.
func TestLostWriteback(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		for _, direct := range []backing.DirectMode{backing.DirectOff, backing.DirectOn} {
			m, d := newMapping(t, mib), driver(t, 3, way)
			s := open(t, m.path, backing.Options{Direct: direct})
			must(t, writePage(t, d, s, mib-page, false))
			m.load(fmt.Sprintf("0 %d error", m.sectors))
			requests := make([]backing.Request, 9)
			for i := range requests {
				requests[i] = backing.Request{Op: backing.OpWrite, Durable: true, Offset: int64(i * page), Data: storeio.Aligned(t, page)}
				d.Start(s, i%3, &requests[i])
			}
			d.Wait()
			for i := range requests {
				wantError(t, requests[i].Err, backing.ErrFlushFailed)
			}
			m.load(m.healthy())
			wantBroken(t, d, s)
		}
	})
}

func bufferedDevice(t *testing.T) backing.Store {
	return open(t, lab.Loop(t, lab.Image(t, mib)), backing.Options{Direct: backing.DirectOff})
}

// Submit and Poll must return, and another disk work, while a disk takes no I/O.
func TestSuspendedDevice(t *testing.T) {
	engines(t, func(t *testing.T, way storeio.Way) {
		for _, kind := range []string{"device", "file"} {
			m, d := newMapping(t, 32*mib), driver(t, 1, way)
			path := m.path
			if kind == "file" {
				dir, _ := mountExt4(t, m.path)
				path = image(t, dir, 8*mib)
			}
			hung, healthy := open(t, path, backing.Options{}), bufferedDevice(t)
			must(t, d.Do(hung, &backing.Request{Op: backing.OpFlush}))
			must(t, unix.Fadvise(backing.Descriptor(hung), 0, 0, unix.FADV_DONTNEED))
			m.do("suspend", "--nolockfs")
			resume := sync.OnceFunc(func() { m.do("resume") })
			t.Cleanup(resume)

			requests, data := make([]backing.Request, 300), storeio.Aligned(t, 8*mib)
			for i := range requests {
				op := []backing.Op{backing.OpRead, backing.OpWrite, backing.OpFlush}[i%3]
				requests[i] = backing.Request{Op: op, Durable: op == backing.OpWrite, Offset: int64(i * 4 * page), Data: data[i*page:][:page]}
				d.Start(hung, 0, &requests[i])
			}
			d.Poll()
			done := false
			r := backing.Request{Op: backing.OpWrite, Durable: true, Data: make([]byte, page), Done: func() { done = true }}
			done = healthy.Submit(d.Queues[0], &r)
			eventually(t, func() bool { d.Poll(); return done })
			if r.Err != nil || d.InFlight() < len(requests)/3 {
				t.Errorf("%s: the healthy disk gave %v while %d requests hung", kind, r.Err, d.InFlight())
			}
			resume()
			d.Wait()
			for i := range requests {
				must(t, requests[i].Err)
			}
		}
	})
}

// Writes to frozen files must hold up neither Poll nor another disk.
func TestFrozenFileSystem(t *testing.T) {
	dir, _ := mountExt4(t, lab.Loop(t, lab.Image(t, 32*mib)))
	var frozen []backing.Store
	for range 8 {
		for _, direct := range []backing.DirectMode{backing.DirectOff, backing.DirectOn} {
			frozen = append(frozen, open(t, image(t, dir, 16*page), backing.Options{Direct: direct}))
		}
	}
	healthy := bufferedDevice(t)
	d, data := driver(t, 1, storeio.Served), storeio.Aligned(t, page)
	thaw := lab.Freeze(t, dir)
	requests := make([]backing.Request, len(frozen)+1)
	for i, s := range append(frozen, healthy) {
		requests[i] = backing.Request{Op: backing.OpWrite, Data: data}
		d.Start(s, 0, &requests[i])
	}
	eventually(t, func() bool { d.Poll(); return d.InFlight() == len(frozen) })
	thaw()
	d.Wait()
	for i := range requests {
		must(t, requests[i].Err)
	}
}
