//go:build guest

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/lab"
)

const (
	diskSize = 32 * lab.MiB
	// slowSize is large enough that a job reads a tenth of it, and no block twice.
	slowSize    = 128 * lab.MiB
	slowLatency = 20 * time.Millisecond
)

// pair is a row of the table: two things that fio can open.
type pair struct {
	row     string
	jobs    []job
	start   func(*testing.T) (subject, peer string)
	latency time.Duration // of the disk, if no read may be answered from a cache
}

var pairs = []pair{
	{"tmpfs", fastJobs, beside(srptd(tmpfsFile), lioFile(tmpfsFile)), 0},
	{"tmpfs-writeback", fastJobs, beside(srptd(tmpfsFile, "--cache", "writeback"), lioFile(tmpfsFile, "fd_buffered_io=1")), 0},
	{"ext4", fastJobs, beside(srptd(ext4File), lioFile(ext4File)), 0},
	{"ext4-writeback", fastJobs, beside(srptd(ext4File, "--cache", "writeback"), lioFile(ext4File, "fd_buffered_io=1")), 0},
	{"xfs", fastJobs, beside(srptd(xfsFile), lioFile(xfsFile)), 0},
	{"xfs-writeback", fastJobs, beside(srptd(xfsFile, "--cache", "writeback"), lioFile(xfsFile, "fd_buffered_io=1")), 0},
	{"ram", fastJobs, ramBesideLIO, 0},
	{"block", fastJobs, beside(srptd(device), lioBlock), 0},
	{"block-no-uring", fastJobs, beside(srptdWithoutRing, srptd(device)), 0},
	{"slow-block", slowJobs, besideLocal(slowDevice), slowLatency},
	{"slow-file", slowJobs, besideLocal(slowFile), slowLatency},
	{"managed", fastJobs, managedBesidePlain, 0},
	{"noise", fastJobs, lioBesideItself, 0},
}

// store makes a file or device with all its blocks written, and returns its path.
type store func(*testing.T) string

// target starts a target with one disk and returns its add_target line.
type target func(*testing.T) string

func beside(subject, peer target) func(*testing.T) (string, string) {
	return func(t *testing.T) (string, string) { return login(t, subject(t), peer(t)) }
}

func login(t *testing.T, subjectLine, peerLine string) (string, string) {
	subject, peer := lab.Login(t, subjectLine).Disk(t, 0), lab.Login(t, peerLine).Disk(t, 0)
	for _, setting := range []string{"queue/write_cache", "queue/max_sectors_kb", "queue/logical_block_size"} {
		if ours, theirs := subject.Attribute(t, setting), peer.Attribute(t, setting); ours != theirs {
			t.Fatalf("the comparison is unfair: %s is %s and %s", setting, ours, theirs)
		}
	}
	return subject.Block, peer.Block
}

func ramBesideLIO(t *testing.T) (subject, peer string) {
	subject, peer = beside(srptd(func(*testing.T) string { return fmt.Sprint("ram:", diskSize) }), lioFile(tmpfsFile))(t)
	fill(t, subject, diskSize) // Blocks never written could be read without touching memory.
	return subject, peer
}

// managedBesidePlain has both disks in one daemon, on tmpfs, behind one login.
func managedBesidePlain(t *testing.T) (subject, peer string) {
	dir := t.TempDir()
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf("[[pool]]\nname = 'p'\npath = %q\n[[disk]]\nname = 'plain'\npath = %q\nsize = %d\n"+
		"[[host]]\nname = 'h'\nallow = 'any'\nluns = { 0 = 'plain' }\n", dir, dir+"/plain.img", diskSize)).Start(t)
	lab.Run(t, "srptd", "disk", "create", "managed", "--pool", "p", "--size", fmt.Sprint(diskSize), "--socket", daemon.Socket)
	lab.Run(t, "srptd", "map", "managed", "h", "--socket", daemon.Socket)
	session := daemon.Login(t)
	return fill(t, session.Disk(t, 1).Block, diskSize), fill(t, session.Disk(t, 0).Block, diskSize)
}

func lioBesideItself(t *testing.T) (subject, peer string) {
	line := lioFile(tmpfsFile)(t)
	return login(t, line, line+",initiator_ext=1")
}

// besideLocal relies on fio to empty the store's cache, as it does on opening it.
func besideLocal(s store) func(*testing.T) (string, string) {
	return func(t *testing.T) (string, string) {
		path := s(t)
		return lab.Serve(t, "--allow", "any", path).Login(t).Disk(t, 0).Block, path
	}
}

func srptd(s store, flags ...string) target {
	return func(t *testing.T) string {
		return lab.Serve(t, slices.Concat([]string{"--allow", "any"}, flags, []string{s(t)})...).Target(t, lab.IPv4)
	}
}

// srptdWithoutRing listens on a port of its own. The kernel refuses it io_uring, and still allows that to its peer.
func srptdWithoutRing(t *testing.T) string {
	daemon := lab.NewSrptd(t, "--allow", "any", "--listen", lab.IPv4+":5557", device(t))
	daemon.Wrapper = []string{"setpriv", "--bounding-set=-sys_admin"}
	lab.Set(t, lab.RingSwitch, "1") // Only for programs with CAP_SYS_ADMIN.
	return daemon.Start(t).Target(t, lab.IPv4)
}

func lioFile(s store, options ...string) target {
	return func(t *testing.T) string { return lab.ServeLIO(t, lab.LIOFile(t, s(t), options...)) }
}

func lioBlock(t *testing.T) string {
	return lab.ServeLIO(t, lab.LIODisk{Plugin: "iblock", Control: "udev_path=" + device(t)})
}

func fill(t *testing.T, path string, size int64) string {
	chunk := slices.Repeat([]byte{0xa5}, 4*lab.MiB)
	for offset := int64(0); offset < size; offset += int64(len(chunk)) {
		lab.Must(t, lab.Disk{Block: path}.WriteAt(chunk, offset))
	}
	return path
}

// cachedFile is written a page at a time, so that the cache holds it as random writes would leave it.
func cachedFile(t *testing.T, dir string) string {
	f, err := os.Create(filepath.Join(dir, "disk.img"))
	lab.Must(t, err)
	defer f.Close()
	page := slices.Repeat([]byte{0xa5}, 4096)
	for range diskSize / len(page) {
		_, err := f.Write(page)
		lab.Must(t, err)
	}
	lab.Must(t, f.Sync())
	return f.Name()
}

func tmpfsFile(t *testing.T) string { return cachedFile(t, t.TempDir()) }

func ext4File(t *testing.T) string {
	return cachedFile(t, ext4(t, memoryDisk(t, 2*diskSize)))
}

// ext4 has no work left to do in the background.
func ext4(t *testing.T, device string) string {
	lab.LoadModule(t, "ext4")
	lab.Run(t, "mkfs.ext4", "-q", "-b", "4096", "-N", "64", "-E", "lazy_itable_init=0,lazy_journal_init=1,nodiscard", device)
	dir, _ := lab.Mount(t, device, "ext4", "commit=3600")
	return dir
}

// xfsFile is on the smallest device that mkfs.xfs takes.
func xfsFile(t *testing.T) string {
	device := memoryDisk(t, 300*lab.MiB)
	lab.LoadModule(t, "xfs")
	lab.Set(t, "/proc/sys/fs/xfs/xfssyncd_centisecs", "360000") // As for ext4, no work in the background.
	lab.Run(t, "mkfs.xfs", "-q", "-K", device)
	dir, _ := lab.Mount(t, device, "xfs", "")
	return cachedFile(t, dir)
}

// memoryDisk takes 1 MiB at once, since LIO passes a lower limit on to the host.
func memoryDisk(t *testing.T, size int64, settings ...string) string {
	return lab.NullBlock(t, size, append(settings, "memory_backed=1", "max_sectors=2048")...)
}

func device(t *testing.T) string {
	return fill(t, memoryDisk(t, diskSize), diskSize)
}

func delayed(t *testing.T, size int64) string {
	return memoryDisk(t, size, "irqmode=2", fmt.Sprint("completion_nsec=", slowLatency.Nanoseconds()))
}

func slowDevice(t *testing.T) string { return fill(t, delayed(t, slowSize), slowSize) }

func slowFile(t *testing.T) string {
	path := filepath.Join(ext4(t, delayed(t, slowSize+diskSize)), "disk.img")
	lab.Write(t, path, "")
	return fill(t, path, slowSize)
}
