//go:build guest

package hung

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// memoryDisk has a write cache, so that flushes reach it, and takes discards.
func memoryDisk(t *testing.T, size int64) string {
	return lab.NullBlock(t, size, "memory_backed=1", "cache_size=64", "discard=1")
}

func sparse(t *testing.T, path string, size int64) string {
	lab.Write(t, path, "")
	lab.Must(t, os.Truncate(path, size))
	return path
}

// files makes so many stores in a folder.
func files(t *testing.T, dir string, count int) (paths []string) {
	for n := range count {
		paths = append(paths, sparse(t, fmt.Sprintf("%s/%d.img", dir, n), storeSize))
	}
	return paths
}

// volume is a memory disk that can be suspended.
func volume(t *testing.T, name string, size int) rig.Mapped {
	return rig.Map(t, name, rig.Linear(memoryDisk(t, int64(size)), 0, size))
}

// mapAll is rig.Map for many tables, with one process for them all.
func mapAll(t *testing.T, prefix string, tables []string) (names, paths []string) {
	lab.LoadModule(t, "dm_mod")
	var specs []string
	for n, table := range tables {
		names = append(names, fmt.Sprint(prefix, n))
		specs = append(specs, names[n]+",,,,"+table)
	}
	lab.Run(t, "dmsetup", "create", "--noudevsync", "--concise", strings.Join(specs, ";"))
	t.Cleanup(func() { dmsetup(t, "remove --retry", names) })
	for _, device := range strings.Fields(lab.Run(t, "dmsetup", append([]string{"info", "--columns", "--noheadings", "-o", "blkdevname"}, names...)...)) {
		paths = append(paths, "/dev/"+device)
	}
	return names, paths
}

func dmsetup(t *testing.T, command string, names []string) {
	lab.Run(t, "dmsetup", slices.Concat(strings.Fields(command), []string{"--noudevsync"}, names)...)
}

// partitions divides a device into so many stores.
func partitions(t *testing.T, device string, count int) (paths []string) {
	f, err := os.Open(device)
	lab.Must(t, err)
	defer f.Close()
	for n := 1; n <= count; n++ {
		partition := unix.BlkpgPartition{Start: int64(n) * storeSize, Length: storeSize, Pno: int32(n)}
		request := unix.BlkpgIoctlArg{Op: unix.BLKPG_ADD_PARTITION, Datalen: int32(unsafe.Sizeof(partition)), Data: (*byte)(unsafe.Pointer(&partition))}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(&request))); errno != 0 {
			t.Fatalf("add partition %d to %s: %v", n, device, errno)
		}
		paths = append(paths, fmt.Sprint(device, "p", n))
	}
	return paths
}

// evict writes out what the page cache holds of files or devices, and drops it.
func evict(t *testing.T, paths ...string) {
	for _, path := range paths {
		f, err := os.Open(path)
		lab.Must(t, err)
		lab.Must(t, errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()))
	}
}

// forget drops all that the kernel knows of a file system's blocks, but not the cached data of its open files.
func forget(t *testing.T, dir, device string) {
	lab.Freeze(t, dir)() // This empties the journal, which holds on to the blocks.
	for range 2 {        // What has been used lately is spared once.
		lab.Write(t, "/proc/sys/vm/drop_caches", "2")
	}
	evict(t, device)
}

// suspended holds the I/O of device-mapper devices, and tells no file system on them.
func suspended(names ...string) hang {
	return func(t *testing.T) {
		dmsetup(t, "suspend --nolockfs --noflush", names)
		t.Cleanup(func() { dmsetup(t, "resume --nolockfs --noflush", names) })
	}
}

func frozen(dir string) hang { return func(t *testing.T) { lab.Freeze(t, dir) } }

// stopped stops the process that serves the stores.
func stopped(pid int) hang {
	return func(t *testing.T) {
		lab.Must(t, unix.Kill(pid, unix.SIGSTOP))
		t.Cleanup(func() { lab.Must(t, unix.Kill(pid, unix.SIGCONT)) })
	}
}

// throttled allows the cgroup two bytes a second on whole devices.
func throttled(devices ...string) hang {
	limit := func(t *testing.T, rate string) {
		for _, device := range devices {
			lab.Write(t, cgroup+"/io.max", fmt.Sprintf("%s rbps=%s wbps=%[2]s", lab.Read(t, filepath.Join("/sys/block", filepath.Base(device), "dev")), rate))
		}
	}
	return func(t *testing.T) {
		limit(t, "2")
		t.Cleanup(func() { limit(t, "max") })
	}
}
