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

// use is a hold that the kernel has on a disk.
type use struct{ text, fix string }

// useOf reads the kernel's tables. Claiming the device to see whether that fails
// could make a mount fail at the same moment.
func (e *exam) useOf(path string) *use {
	info, err := os.Stat(e.path(path))
	if err != nil || !filepath.IsAbs(path) {
		return nil
	}
	same := func(other string) bool {
		otherInfo, err := os.Stat(e.path(other))
		return err == nil && (os.SameFile(info, otherInfo) || deviceNumber(info) != "" && deviceNumber(info) == deviceNumber(otherInfo))
	}
	// LIO takes no lock on a file, so nothing else would notice.
	stores, _ := filepath.Glob(e.path("/sys/kernel/config/target/core/*/*/info"))
	for _, store := range stores {
		data, _ := os.ReadFile(store)
		if match := lioPath.FindSubmatch(data); match != nil && same(string(match[1])) {
			return &use{fmt.Sprintf("%s is LIO's backstore %s", path, filepath.Base(filepath.Dir(store))), "targetcli ls /backstores  # then delete it there"}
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
			return &use{unescape(fields[0]) + " is used for swap", "swapoff " + quote(unescape(fields[0]))}
		}
	}
	return nil
}

// useOfDevice takes a kernel name, such as "sdb", and looks at its partitions too.
func (e *exam) useOfDevice(name string) *use {
	node := "/dev/" + name
	for line := range strings.Lines(e.read("/proc/self/mountinfo")) {
		// Btrfs shows a number of its own, and is known by its source.
		if fields := strings.Fields(line); len(fields) > 4 && (fields[2] == e.read(blockClass, name, "dev") || slices.Contains(fields[5:], node)) {
			return &use{fmt.Sprintf("%s is mounted on %s", node, unescape(fields[4])), "umount " + quote(unescape(fields[4]))}
		}
	}
	if holders := e.list(blockClass, name, "holders"); len(holders) > 0 {
		return &use{fmt.Sprintf("%s is part of %s", node, strings.Join(holders, ", ")), "lsblk " + quote(node) + "  # then deactivate what it shows above the device"}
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
