package doctor

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const blockClass = "/sys/class/block"

// lioPath finds the path in the description of a fileio or iblock backstore.
var lioPath = regexp.MustCompile(`(?:File|UDEV PATH): (/.*?)  (?:Size|readonly):`)

// use says what the kernel is using a disk for, and how to end that.
type use struct{ text, fix string }

// ifMeant goes with each fix that frees a disk. A disk in use is often a mistyped path.
const ifMeant = "only if this is the disk that you mean to serve: hosts can overwrite all of it"

// sameStore reports whether two paths lead to one file or device.
func (e *exam) sameStore(a, b string) bool {
	infoA, errA := os.Stat(e.path(a))
	infoB, errB := os.Stat(e.path(b))
	if errA != nil || errB != nil {
		return false
	}
	return os.SameFile(infoA, infoB) || deviceNumber(infoA) != "" && deviceNumber(infoA) == deviceNumber(infoB)
}

// useOf returns nil for a disk that the kernel does not use. It reads the kernel's
// tables, because a trial open with O_EXCL could make someone's mount fail.
func (e *exam) useOf(path string) *use {
	info, err := os.Stat(e.path(path))
	if err != nil || !filepath.IsAbs(path) {
		return nil
	}
	same := func(other string) bool { return e.sameStore(path, other) }
	// LIO takes no lock on a file, so the daemon would serve it too without noticing.
	stores, _ := filepath.Glob(e.path("/sys/kernel/config/target/core/*/*/info"))
	for _, store := range stores {
		data, _ := os.ReadFile(store)
		if match := lioPath.FindSubmatch(data); match != nil && same(string(match[1])) {
			return &use{fmt.Sprintf("%s is LIO's backstore %s", path, filepath.Base(filepath.Dir(store))), "targetcli ls /backstores  # once its hosts have logged out, delete the backstore there"}
		}
	}
	if swap := e.swapUse(same); swap != nil {
		return swap
	}
	for _, name := range e.list(blockClass) {
		number, file := e.read(blockClass, name, "dev"), e.read(blockClass, name, "loop/backing_file")
		if number != "" && number == deviceNumber(info) || file != "" && same(file) {
			if found := e.useOfDevice(name); found != nil {
				return found
			}
		}
	}
	return nil
}

// deviceNumber is "MAJOR:MINOR" for a block device, and otherwise empty.
func deviceNumber(info fs.FileInfo) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.Mode().Type() != fs.ModeDevice {
		return ""
	}
	return fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
}

// unescape undoes what the tables in /proc do to a path.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func (e *exam) swapUse(matches func(path string) bool) *use {
	for line := range strings.Lines(e.read("/proc/swaps")) {
		if fields := strings.Fields(line); len(fields) > 0 && filepath.IsAbs(fields[0]) && matches(unescape(fields[0])) {
			return &use{unescape(fields[0]) + " is used for swap", "swapoff " + quote(unescape(fields[0])) + "  # " + ifMeant}
		}
	}
	return nil
}

// useOfDevice takes a kernel name, such as "sdb", and looks at its partitions too.
func (e *exam) useOfDevice(name string) *use {
	node := "/dev/" + name
	for line := range strings.Lines(e.read("/proc/self/mountinfo")) {
		// For Btrfs the table has a made-up device number, so the name of the source counts too.
		if fields := strings.Fields(line); len(fields) > 4 && (fields[2] == e.read(blockClass, name, "dev") || slices.Contains(fields[5:], node)) {
			return e.mountUse(node, unescape(fields[4]))
		}
	}
	if holders := e.list(blockClass, name, "holders"); len(holders) > 0 {
		return &use{fmt.Sprintf("%s is part of %s", node, strings.Join(holders, ", ")), "lsblk " + quote(node) + "  # then deactivate, and never remove, what is built on it; " + ifMeant}
	}
	for _, child := range e.list(blockClass, name) {
		if e.exists(blockClass, name, child, "partition") && strings.HasPrefix(child, name) {
			if found := e.useOfDevice(child); found != nil {
				return found
			}
		}
	}
	return e.swapUse(func(path string) bool { return path == node })
}

func (e *exam) mountUse(node, dir string) *use {
	if slices.Contains([]string{"/", "/boot", "/boot/efi", "/usr", "/var"}, dir) {
		return &use{fmt.Sprintf("%s is mounted on %s, so it is this machine's own disk; serve another", node, dir), e.editConfig()}
	}
	return &use{fmt.Sprintf("%s is mounted on %s", node, dir), "umount " + quote(dir) + "  # " + ifMeant}
}
