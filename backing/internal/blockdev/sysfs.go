package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// Number is a device's major and minor number, as stat gives them.
type Number uint64

// Dir is the directory of a block device in sysfs. An attribute that cannot be read is empty.
type Dir string

// Dir returns the device's directory, which need not exist.
func (n Number) Dir() Dir {
	return Dir(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(uint64(n)), unix.Minor(uint64(n))))
}

// Text returns an attribute.
func (d Dir) Text(name string) string {
	b, _ := os.ReadFile(string(d) + "/" + name)
	return strings.TrimSpace(string(b))
}

// Uint returns an attribute as a number, or 0 if it is none or is negative.
func (d Dir) Uint(name string) uint64 {
	n, _ := strconv.ParseUint(d.Text(name), 10, 64)
	return n
}

// Disk returns the whole disk of which d may be a partition.
func (d Dir) Disk() Dir {
	if d.Text("partition") != "" {
		return d + "/.."
	}
	return d
}

// Rotational reports whether the device is on a disk that spins.
func (d Dir) Rotational() bool { return d.Disk().Uint("queue/rotational") == 1 }

// restsOnThinPool reports whether the device is a dm-thin volume. Reading its table would take
// CAP_SYS_ADMIN, so this goes by the device below it: LVM marks a pool's UUID, and a pool made
// with dmsetup has none, and two devices of its own.
func (d Dir) restsOnThinPool() bool {
	if d.Text("dm/name") == "" {
		return false
	}
	below, _ := filepath.Glob(string(d) + "/slaves/*")
	for _, path := range below {
		uuid := Dir(path).Text("dm/uuid")
		parts, _ := filepath.Glob(path + "/slaves/*")
		if strings.HasSuffix(uuid, "-tpool") || uuid == "" && Dir(path).Text("dm/name") != "" && len(parts) == 2 {
			return true
		}
	}
	return false
}

// BusyLoopOn returns a loop device on the file at path that is mounted or
// otherwise held, or "". The loop driver takes no lock on its file.
func BusyLoopOn(path string) string {
	target, err := sys.RealPath(path)
	if err != nil {
		return ""
	}
	loops, _ := filepath.Glob("/sys/block/loop*")
	for _, loop := range loops {
		if Dir(loop).Text("loop/backing_file") != target {
			continue
		}
		device := "/dev/" + filepath.Base(loop)
		fd, err := sys.Open(device, unix.O_RDONLY|unix.O_EXCL)
		if errors.Is(err, syscall.EBUSY) {
			return device
		}
		if err == nil {
			_ = unix.Close(fd)
		}
	}
	return ""
}
