//go:build guest

package rig

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/lab"
)

// Mapped is a device-mapper device.
type Mapped struct{ Name, Path string }

// Map makes a device of a table, and removes it when the test ends.
func Map(t testing.TB, name, table string) Mapped {
	t.Helper()
	lab.LoadModule(t, "dm_mod")
	lab.Run(t, "dmsetup", "create", "--noudevsync", name, tableFile(t, table))
	t.Cleanup(func() { lab.Run(t, "dmsetup", "remove", "--noudevsync", "--retry", name) })
	names, err := filepath.Glob("/sys/block/dm-*/dm/name")
	lab.Must(t, err)
	for _, file := range names {
		if lab.Read(t, file) == name {
			return Mapped{name, "/dev/" + strings.Split(file, "/")[3]}
		}
	}
	t.Fatalf("%s has no device", name)
	return Mapped{}
}

func tableFile(t testing.TB, table string) string {
	file := filepath.Join(t.TempDir(), "table")
	lab.Write(t, file, table+"\n")
	return file
}

// Linear is the table that passes size bytes through to a device, from an offset.
func Linear(device string, offset, size int) string {
	return fmt.Sprintf("0 %d linear %s %d", size/512, device, offset/512)
}

// Replace changes the table, and flushes nothing.
func (m Mapped) Replace(t testing.TB, table string) {
	t.Helper()
	lab.Run(t, "dmsetup", "load", m.Name, tableFile(t, table))
	m.Resume(t)
}

// Suspend holds all I/O, as a hung device does. A file system on it is not told.
func (m Mapped) Suspend(t testing.TB) {
	t.Helper()
	lab.Run(t, "dmsetup", "suspend", "--nolockfs", "--noflush", m.Name)
	t.Cleanup(func() { m.Resume(t) })
}

// Resume lets I/O go on.
func (m Mapped) Resume(t testing.TB) {
	t.Helper()
	lab.Run(t, "dmsetup", "resume", "--noudevsync", "--nolockfs", "--noflush", m.Name)
}

// Message is `dmsetup message`, without the time that a process takes to start.
func (m Mapped) Message(t testing.TB, text string) {
	t.Helper()
	control, err := os.Open("/dev/mapper/control")
	lab.Must(t, err)
	defer control.Close()
	const sectorField = 8
	body := append(append(make([]byte, sectorField), text...), 0)
	header := unix.DmIoctl{Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_start: unix.SizeofDmIoctl, Data_size: uint32(unix.SizeofDmIoctl + len(body))}
	copy(header.Name[:], m.Name)
	var request bytes.Buffer
	lab.Must(t, binary.Write(&request, binary.NativeEndian, &header))
	request.Write(body)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), unix.DM_TARGET_MSG, uintptr(unsafe.Pointer(&request.Bytes()[0]))); errno != 0 {
		t.Fatalf("message %q to %s: %v", text, m.Name, errno)
	}
}

// Ext4 makes a file system on a blank device, and mounts it.
func Ext4(t testing.TB, device string) string {
	t.Helper()
	lab.Run(t, "mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-E", "nodiscard,assume_storage_prezeroed=1", device)
	dir, _ := lab.Mount(t, device, "ext4", "")
	return dir
}
