//go:build guest

package conformance

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/lab"
)

// atomicDisk makes a scsi_debug device whose atomic writes are from least to most blocks.
func atomicDisk(t *testing.T, least, most int) lab.Disk {
	t.Helper()
	return debugDisk(t, "atomic_wr=1", fmt.Sprint("atomic_wr_align=", least), fmt.Sprint("atomic_wr_gran=", least), fmt.Sprint("atomic_wr_max_length=", most))
}

// watchWrites returns a function that lists the CDBs of the writes which the kernel has since sent to a device.
func watchWrites(t *testing.T, device lab.Disk) (sent func() string) {
	t.Helper()
	address, err := filepath.EvalSymlinks("/sys/block/" + filepath.Base(device.Block) + "/device")
	lab.Must(t, err)
	host, _, _ := strings.Cut(filepath.Base(address), ":")
	tracing, _ := lab.Mount(t, "tracefs", "tracefs", "")
	event := tracing + "/events/scsi/scsi_dispatch_cmd_start/"
	lab.Write(t, event+"enable", "1")
	t.Cleanup(func() { lab.Write(t, event+"enable", "0") })
	write := regexp.MustCompile(`host_no=` + host + ` .*raw=((?:0a|2a|8a|9c)[ 0-9a-f]*)`)
	return func() string {
		var all []string
		for _, match := range write.FindAllStringSubmatch(lab.Read(t, tracing+"/trace"), -1) {
			all = append(all, strings.ReplaceAll(match[1], " ", ""))
		}
		lab.Must(t, os.WriteFile(tracing+"/trace", nil, 0o600))
		return strings.Join(all, " ")
	}
}

// writeTogether submits atomic writes of data at the offsets in one call, so that the kernel may merge them, and returns how many fail.
func writeTogether(t *testing.T, file *os.File, data []byte, offsets ...int64) (failed int) {
	t.Helper()
	type control struct {
		_             [3]uint32
		flags         uint32
		opcode, _     uint16
		fd            uint32
		data          unsafe.Pointer
		length, where int64
		_             [2]uint64
	}
	var context uintptr
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 16, uintptr(unsafe.Pointer(&context)), 0); errno != 0 {
		t.Fatal(errno)
	}
	defer unix.Syscall(unix.SYS_IO_DESTROY, context, 0, 0) //nolint:errcheck // It fails only on a bad argument.
	var controls []*control
	for _, offset := range offsets {
		const write = 1
		controls = append(controls, &control{flags: unix.RWF_ATOMIC, opcode: write, fd: uint32(file.Fd()), data: unsafe.Pointer(&data[0]), length: int64(len(data)), where: offset})
	}
	if n, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, context, uintptr(len(controls)), uintptr(unsafe.Pointer(&controls[0]))); int(n) != len(controls) {
		t.Fatalf("%d writes were taken: %v", int(n), errno)
	}
	for left := len(controls); left > 0; {
		var event [4]int64
		if n, _, errno := unix.Syscall6(unix.SYS_IO_GETEVENTS, context, 1, 1, uintptr(unsafe.Pointer(&event)), 0, 0); n == 1 {
			left--
			if event[2] != int64(len(data)) {
				failed++
			}
		} else if errno != unix.EINTR {
			t.Fatal(errno)
		}
	}
	return failed
}

const atomicConfig = `
[[disk]]
name = "db"
path = %q
%s

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "db" }
`

func TestAtomicWriteReachesTheDeviceAsOne(t *testing.T) {
	const page = 16 << 10
	device := atomicDisk(t, 2, 64)
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(atomicConfig, device.Block, "")).Start(t)
	disk := daemon.Login(t).Disk(t, 0)
	wantLimits := func(want string) {
		t.Helper()
		if got := disk.Attribute(t, "queue/atomic_write_unit_min_bytes") + " " + disk.Attribute(t, "queue/atomic_write_unit_max_bytes"); got != want {
			t.Fatalf("the host's limits are %s, want %s", got, want)
		}
	}
	change := func(keys string) {
		t.Helper()
		daemon.Configure(t, fmt.Sprintf(atomicConfig, device.Block, keys))
		lab.Run(t, "srptd", "reload", "--socket", daemon.Socket)
		lab.Write(t, disk.Sysfs+"/rescan", "1")
	}
	wantLimits("1024 32768")

	data := storeio.Aligned(t, page)
	copy(data, bytes.Repeat([]byte("untorn! "), page/8))
	file, err := os.OpenFile(disk.Block, os.O_RDWR|unix.O_DIRECT, 0)
	lab.Must(t, err)
	defer file.Close()
	sent := watchWrites(t, device)
	_, err = unix.Pwritev2(int(file.Fd()), [][]byte{data}, 4*page, unix.RWF_ATOMIC)
	lab.Must(t, err)
	if got := sent(); !regexp.MustCompile(`^9c..0000000000000080000000200000$`).MatchString(got) {
		t.Errorf("the device was sent %q, want one WRITE ATOMIC(16) of 32 blocks at 128", got)
	}
	stored := make([]byte, page)
	lab.Must(t, device.ReadAt(stored, 4*page))
	if !bytes.Equal(stored, data) {
		t.Error("the device has other data")
	}

	// Pages that the host has merged may not fit one write of the store's, and are then refused whole.
	failed := writeTogether(t, file, data, page, 2*page, 3*page)
	got := strings.Fields(sent())
	if len(got) != 3-failed {
		t.Errorf("%d of 3 writes failed, and the device was sent %q", failed, got)
	}
	t.Logf("without atomic_write_size, %d of 3 adjacent writes failed", failed)
	change(`atomic_write_size = "16KiB"`)
	wantLimits("16384 16384")
	failed = writeTogether(t, file, data, page, 2*page, 3*page)
	if got := sent(); failed != 0 || strings.Count(" "+got, " 9c") != 3 {
		t.Errorf("with one size, %d of 3 writes failed, and the device was sent %q", failed, got)
	}

	change(`direct = "off"`)
	lab.Contains(t, lab.Run(t, "sg_opcodes", "--opcode=0x9c", disk.Generic), "NOT supported")
	if _, err := unix.Pwritev2(int(file.Fd()), [][]byte{data}, 0, unix.RWF_ATOMIC); err == nil {
		t.Error("an atomic write to a buffered store has succeeded")
	}
}

func TestAtomicWritesOfTheStore(t *testing.T) {
	device := atomicDisk(t, 2, 1024)
	store, err := backing.Open(device.Block, backing.Options{})
	lab.Must(t, err)
	defer store.Close()
	if info := (backing.Wrapper{Store: store}).Info(); info.Features.Has(backing.CanWriteAtomic) || !store.Info().Features.Has(backing.CanWriteAtomic) {
		t.Fatalf("the store is %+v, and inside a wrapper %+v", store.Info(), info)
	}
	// Memory that direct I/O does not take is copied, and other writes of this length then go in pieces.
	size, sent := store.Info().AtomicMax, watchWrites(t, device)
	driver := storeio.NewDriver(1, false)
	defer driver.Close()
	lab.Must(t, driver.Do(store, &backing.Request{Op: backing.OpWriteAtomic, Data: make([]byte, size+1)[1:]}))
	if got := sent(); !regexp.MustCompile(fmt.Sprintf(`^9c0{22}%04x0000$`, size/512)).MatchString(got) {
		t.Errorf("the device was sent %q for %d bytes", got, size)
	}
}
