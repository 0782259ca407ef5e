//go:build guest

package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Image makes a sparse file in the guest's memory.
func Image(t testing.TB, size int64) string {
	t.Helper()
	f, err := os.CreateTemp(t.TempDir(), "*.img")
	Must(t, err)
	Must(t, errors.Join(f.Truncate(size), f.Close()))
	return f.Name()
}

// Loop makes a block device of a file; options go to losetup.
func Loop(t testing.TB, file string, options ...string) string {
	t.Helper()
	LoadModule(t, "loop")
	device := Run(t, "losetup", append([]string{"--find", "--show", file}, options...)...)
	t.Cleanup(func() { Run(t, "losetup", "--detach", device) })
	return device
}

var nullDevices atomic.Int32

// NullBlock makes a null_blk device. Settings are its configfs attributes,
// such as "memory_backed=1", "blocksize=4096" or "completion_nsec=20000000".
func NullBlock(t testing.TB, size int64, settings ...string) string {
	t.Helper()
	LoadModule(t, "null_blk", "nr_devices=0")
	name := fmt.Sprint("labnull", nullDevices.Add(1))
	dir := "/sys/kernel/config/nullb/" + name
	makeDirs(t, dir)
	for _, setting := range append(append([]string{fmt.Sprint("size=", size/MiB)}, settings...), "power=1") {
		attribute, value, _ := strings.Cut(setting, "=")
		Write(t, filepath.Join(dir, attribute), value)
	}
	return "/dev/" + name
}

// RAMDisk makes the guest's one brd device.
func RAMDisk(t testing.TB, size int64) string {
	t.Helper()
	Run(t, "modprobe", "--first-time", "brd", "rd_nr=1", fmt.Sprint("rd_size=", size/KiB))
	t.Cleanup(func() { Must(t, unix.DeleteModule("brd", 0)) })
	return "/dev/ram0"
}

// makeDirs makes configfs folders in order, and removes them in reverse.
func makeDirs(t testing.TB, dirs ...string) {
	t.Helper()
	Watch(t)
	for _, dir := range dirs {
		Must(t, os.Mkdir(dir, 0o755))
		t.Cleanup(func() { Must(t, os.Remove(dir)) })
	}
}

// Mount mounts a file system on a new folder. Calling unmount is optional.
func Mount(t testing.TB, source, kind, options string) (dir string, unmount func()) {
	t.Helper()
	Watch(t)
	dir = t.TempDir()
	if err := unix.Mount(source, dir, kind, 0, options); err != nil {
		t.Fatalf("mount %s as %s: %v", source, kind, err)
	}
	unmount = sync.OnceFunc(func() {
		if err := unix.Unmount(dir, 0); err != nil {
			t.Errorf("unmount %s: %v", source, err)
		}
	})
	t.Cleanup(unmount)
	return dir, unmount
}

// AddLink makes a dummy network link with an address such as "198.51.100.1/24".
func AddLink(t testing.TB, name, address string) {
	t.Helper()
	Run(t, "ip", "link", "add", name, "mtu", "9000", "up", "type", "dummy")
	t.Cleanup(func() { Run(t, "ip", "link", "delete", name) })
	Run(t, "ip", "address", "add", address, "dev", name)
}

// AddRDMA puts an RDMA device on a network link. The driver is "rxe", or "siw"
// with the line "//guest:rig siw" in a test file.
func AddRDMA(t testing.TB, name, driver, link string) {
	t.Helper()
	if driver == "siw" {
		LoadModule(t, driver)
	}
	t.Cleanup(func() {
		if exists(rdmaDevices + name) {
			Run(t, "rdma", "link", "delete", name)
		}
	})
	Run(t, "rdma", "link", "add", name, "type", driver, "netdev", link)
}

// DeleteRDMA removes an RDMA device, as if its adapter were unplugged. The
// guest's own Device comes back when the test ends.
func DeleteRDMA(t testing.TB, name string) {
	t.Helper()
	Run(t, "rdma", "link", "delete", name)
	t.Cleanup(func() {
		if name == Device && !exists(rdmaDevices+name) {
			Run(t, "rdma", "link", "add", Device, "type", "rxe", "netdev", Link)
		}
	})
}

const rdmaDevices = "/sys/class/infiniband/"

// GID returns a device's first GID as 32 hex digits.
func GID(t testing.TB, device string) string {
	t.Helper()
	return strings.ReplaceAll(Read(t, rdmaDevices+device+"/ports/1/gids/0"), ":", "")
}

// Freeze makes writes to a file system wait, as a snapshot does, until thaw is called.
func Freeze(t testing.TB, dir string) (thaw func()) {
	t.Helper()
	const fiFreeze, fiThaw = 0xc0045877, 0xc0045878
	f, err := os.Open(dir)
	Must(t, err)
	Must(t, unix.IoctlSetInt(int(f.Fd()), fiFreeze, 0))
	thaw = sync.OnceFunc(func() { Must(t, errors.Join(unix.IoctlSetInt(int(f.Fd()), fiThaw, 0), f.Close())) })
	t.Cleanup(thaw)
	return thaw
}

// DeviceOffset returns where on its device a file system with 4 KiB blocks keeps a byte of a file.
func DeviceOffset(t testing.TB, path string, offset int64) int64 {
	t.Helper()
	const fibmap, blockSize = 1, 4 * KiB
	f, err := os.Open(path)
	Must(t, err)
	defer f.Close()
	block := int32(offset / blockSize)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), fibmap, uintptr(unsafe.Pointer(&block))); errno != 0 || block == 0 {
		t.Fatalf("byte %d of %s has no block (%v)", offset, path, errno)
	}
	return int64(block)*blockSize + offset%blockSize
}
