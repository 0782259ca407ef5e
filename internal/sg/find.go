// Package sg opens a tape drive, a changer or an optical drive through Linux's SCSI generic
// driver, as a store to which the device server passes hosts' commands.
package sg

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/passthru"
)

// Machine is where devices are looked for. Looking sends them nothing, and so never waits for one.
type Machine struct {
	// Sys is /sys, and Dev is /dev.
	Sys, Dev fs.FS
	Stat     func(path string) (fs.FileInfo, error)
}

// Local is this machine.
func Local() Machine { return Machine{Sys: os.DirFS("/sys"), Dev: os.DirFS("/dev"), Stat: os.Stat} }

// Node is a SCSI device as the kernel found it.
type Node struct {
	Type          passthru.Type
	Vendor, Model string
	// Serial is the device's serial number or WWID. It is empty if it has neither.
	Serial string
	// Generic is the sg node, such as /dev/sg3, or empty if that driver is not loaded.
	Generic string
	// Native is the node of a tape drive that does not rewind, or that of an optical drive. It may be empty.
	Native string

	dir string // in Sys
}

// missingError matches backing.ErrMissing, whose own words are about files.
type missingError string

func (e missingError) Error() string { return string(e) }
func (missingError) Unwrap() error   { return backing.ErrMissing }

const errMissing missingError = "no such device; check the path, and that the device is switched on and attached (dmesg)"

// Find returns the device of which name is any node: /dev/sg3, /dev/nst0, /dev/sch0, /dev/sr0 or a link to one.
func (m Machine) Find(name string) (Node, error) {
	info, err := m.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return Node{}, fmt.Errorf("%q: %w", name, errMissing)
	} else if err != nil {
		return Node{}, err
	}
	class := map[fs.FileMode]string{fs.ModeDevice: "block", fs.ModeDevice | fs.ModeCharDevice: "char"}[info.Mode().Type()]
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && class != "" {
		if node, ok := m.at(fmt.Sprintf("dev/%s/%d:%d/device", class, unix.Major(stat.Rdev), unix.Minor(stat.Rdev))); ok {
			return node, nil
		}
	}
	return Node{}, fmt.Errorf("%q is not a SCSI device; name a tape drive, a changer or an optical drive, or leave type out to serve it as a disk", name)
}

var address = regexp.MustCompile(`^\d+:\d+:\d+:\d+$`)

// FindAddress returns the device at an address such as 2:0:1:0, which holds only until the next boot.
func (m Machine) FindAddress(hctl string) (Node, error) {
	if address.MatchString(hctl) {
		if node, ok := m.at("class/scsi_device/" + hctl + "/device"); ok {
			return node, nil
		}
	}
	return Node{}, fmt.Errorf("%q: %w", hctl, errMissing)
}

func (m Machine) at(dir string) (Node, bool) {
	read := func(name string) string {
		data, _ := fs.ReadFile(m.Sys, path.Join(dir, name)) // A device lacks some.
		return string(data)
	}
	child := func(class string, name *regexp.Regexp) string {
		entries, _ := fs.ReadDir(m.Sys, path.Join(dir, class))
		if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return name.MatchString(e.Name()) }); i >= 0 {
			return "/dev/" + entries[i].Name()
		}
		return ""
	}
	kind, err := strconv.ParseUint(strings.TrimSpace(read("type")), 10, 8)
	if err != nil || read("scsi_level") == "" {
		return Node{}, false
	}
	trim := func(s string) string { return strings.Trim(s, " \n\x00") }
	n := Node{Type: passthru.Type(kind), Vendor: trim(read("vendor")), Model: trim(read("model")), dir: dir}
	if page := read("vpd_pg80"); len(page) > 4 {
		n.Serial = trim(page[4:])
	}
	if n.Serial == "" {
		n.Serial = trim(read("wwid"))
	}
	n.Generic, n.Native = child("scsi_generic", genericName), child("scsi_tape", tapeName)
	if n.Type == passthru.Optical {
		n.Native = child("block", opticalName)
	}
	return n, true
}

var genericName, tapeName, opticalName = regexp.MustCompile(`^sg\d+$`), regexp.MustCompile(`^nst\d+$`), regexp.MustCompile(`^sr\d+$`)

// CheckType says why a device of this type is not passed through.
func (n Node) CheckType() error {
	const disk, reducedDisk, zonedDisk = 0x00, 0x0e, 0x14
	switch n.Type {
	case passthru.Tape, passthru.Changer, passthru.Optical:
		return nil
	case disk, reducedDisk, zonedDisk:
		return errors.New("it is a disk, and commands that are passed through would go round this machine's file systems and caches; leave type out, and name its block device")
	}
	return fmt.Errorf("it is a %s, and only tape drives, changers and optical drives are passed through", n.Type)
}

// Check says why Open would refuse the device, as far as can be told without opening it.
func (n Node) Check() error {
	if err := n.CheckType(); err != nil {
		return err
	}
	if n.Generic == "" {
		return missingError("it has no /dev/sg node; run `modprobe sg`")
	}
	return nil
}

// StablePath returns a link that udev has made to the device, or "". One by identity is preferred to one by slot.
func (m Machine) StablePath(n Node) string {
	want, _ := fs.ReadLink(m.Sys, n.dir)
	for _, dir := range []string{"tape/by-id", "disk/by-id", "tape/by-path", "disk/by-path"} {
		entries, _ := fs.ReadDir(m.Dev, dir)
		for _, entry := range entries {
			name := path.Join("/dev", dir, entry.Name())
			other, err := m.Find(name)
			if err != nil {
				continue
			}
			if got, _ := fs.ReadLink(m.Sys, other.dir); got != "" && path.Base(got) == path.Base(want) { // its address
				return name
			}
		}
	}
	return ""
}
