package follow

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// claimExclusively fails with EBUSY if the kernel or a program has claimed the block device
// or a partition of it, as a mount, swap, md and device mapper do. While the claim
// lasts none of them can.
func claimExclusively(path string) (release func(), err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOMEDIUM) {
		// The driver refuses an offline disk, but is asked only after the claim has succeeded.
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	return func() { unix.Close(fd) }, nil
}

// A node is a device file's kind and number, as "block 8:0".
type node string

func nodeOf(kind, sysfsDir string) node { return node(kind + " " + read(sysfsDir, "dev")) }

// statNode returns nothing for a file that is no device. It does not wait for a file server.
func statNode(path string) (node, error) {
	var s unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &s); err != nil {
		return "", err
	}
	kind := map[uint16]string{unix.S_IFBLK: "block", unix.S_IFCHR: "char"}[s.Mode&unix.S_IFMT]
	if kind == "" {
		return "", nil
	}
	return node(fmt.Sprintf("%s %d:%d", kind, s.Rdev_major, s.Rdev_minor)), nil
}

// usage says what uses each device, in words that follow "is", such as "mounted on /srv".
type usage map[node][]string

func (u usage) add(n node, how string) {
	if n != "" && !slices.Contains(u[n], how) {
		u[n] = append(u[n], how)
	}
}

// addPath takes a path from a table of the kernel's, which may be of any kind.
func (m *Machine) addPath(u usage, path, how string) {
	if name, ok := strings.CutPrefix(path, "/dev/"); ok {
		n, _ := statNode(filepath.Join(m.dev, name))
		u.add(n, how)
	}
}

// survey finds mounts, swap, loop devices, exports and programs. It fails if it may not look at
// every program, since one that has a disk open without a claim shows nowhere else.
func (m *Machine) survey() (usage, error) {
	u := usage{}
	for line := range strings.Lines(read(m.proc, "self/mountinfo")) {
		mount, source, _ := strings.Cut(line, " - ")
		if fields, origin := strings.Fields(mount), strings.Fields(source); len(fields) > 4 && len(origin) > 1 {
			u.add(node("block "+fields[2]), "mounted on "+fields[4])
			m.addPath(u, origin[1], "mounted on "+fields[4]) // Btrfs shows a number of its own.
		}
	}
	for line := range strings.Lines(read(m.proc, "swaps")) {
		path, _, _ := strings.Cut(line, " ")
		m.addPath(u, path, "used as swap")
	}
	for _, name := range list(m.sys, "class/block") {
		m.addPath(u, read(m.blockDir(block(name)), "loop/backing_file"), "held by /dev/"+name)
	}
	m.surveyExports(u)
	for _, pid := range list(m.proc) {
		if _, err := strconv.Atoi(pid); err != nil {
			continue
		}
		if err := m.surveyProcess(u, pid); err != nil {
			return nil, fmt.Errorf("cannot tell which disks process %s has open: %w", pid, needsRoot(err))
		}
	}
	return u, nil
}

// surveyExports finds the disks that the kernel serves to others without claiming them.
func (m *Machine) surveyExports(u usage) {
	backends := filepath.Join(m.sys, "bus/xen-backend/devices")
	for _, name := range list(backends) {
		var major, minor uint32
		if _, err := fmt.Sscanf(read(backends, name, "physical_device"), "%x:%x", &major, &minor); err == nil {
			u.add(node(fmt.Sprintf("block %d:%d", major, minor)), "a Xen guest's disk ("+name+")")
		}
	}
	subsystems := filepath.Join(m.sys, "kernel/config/nvmet/subsystems")
	for _, name := range list(subsystems) {
		for _, id := range list(subsystems, name, "namespaces") {
			if dir := filepath.Join(subsystems, name, "namespaces", id); read(dir, "enable") == "1" {
				m.addPath(u, read(dir, "device_path"), fmt.Sprintf("exported by nvmet (namespace %s of %s)", id, name))
			}
		}
	}
}

// housekeepers open every disk, and cope with its going.
var housekeepers = []string{"multipathd", "systemd-udevd", "(udev-worker)", "udevd"}

func (m *Machine) surveyProcess(u usage, pid string) error {
	name := read(m.proc, pid, "comm")
	_, afterParent, _ := strings.Cut(read(m.proc, pid, "status"), "\nPPid:\t")
	parent, _, _ := strings.Cut(afterParent, "\n")
	if slices.Contains(housekeepers, name) || slices.Contains(housekeepers, read(m.proc, parent, "comm")) {
		return nil
	}
	how := fmt.Sprintf("open in %s (process %s)", name, pid)
	descriptors, err := os.ReadDir(filepath.Join(m.proc, pid, "fd"))
	if errors.Is(err, fs.ErrPermission) {
		return err
	}
	for _, fd := range descriptors {
		path := filepath.Join(m.proc, pid, "fd", fd.Name())
		target, err := os.Readlink(path)
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
		if asking := name == "srptd" && strings.HasPrefix(target, "/dev/bsg/"); !asking {
			n, _ := statNode(path) // It may have been closed meanwhile.
			u.add(n, how)
		}
	}
	for line := range strings.Lines(read(m.proc, pid, "maps")) {
		if at := strings.Index(line, " /dev/"); at >= 0 {
			m.addPath(u, strings.TrimSpace(line[at:]), how)
		}
	}
	return nil
}

// usersOf says what uses a disk or a multipath map, or a partition of it. A disk's own map does not count.
func (m *Machine) usersOf(u usage, whole block) (users []string) {
	for _, b := range m.withPartitions(whole) {
		how := slices.Clone(u[nodeOf("block", m.blockDir(b))])
		for _, holder := range m.related(b, "holders") {
			if !m.isMap(holder) && m.mapPartition(holder) == 0 {
				how = append(how, "held by "+m.shown(holder))
			}
		}
		if len(how) > 0 {
			users = append(users, m.shown(b)+" is "+strings.Join(how, " and "))
		}
	}
	return users
}

// usersOfDevice adds to usersOf the programs that send the device SCSI commands of their own.
func (m *Machine) usersOfDevice(u usage, d device) (users []string) {
	if b := m.blockOf(d); b != "" {
		users = m.usersOf(u, b)
	}
	for class, prefix := range map[string]string{"scsi_generic": "/dev/", "bsg": "/dev/bsg/", "scsi_tape": "/dev/", "scsi_changer": "/dev/"} {
		for _, name := range list(m.deviceDir(d), class) {
			if how := u[nodeOf("char", filepath.Join(m.deviceDir(d), class, name))]; len(how) > 0 {
				users = append(users, prefix+name+" is "+strings.Join(how, " and "))
			}
		}
	}
	return users
}

// inUseError lists what keeps a device from being removed.
type inUseError []string

func (e inUseError) Error() string { return strings.Join(e, "; ") }

// hold claims a block device that no survey has found a user of.
func (m *Machine) hold(b block) (release func(), err error) {
	release, err = m.claim(filepath.Join(m.dev, string(b)))
	if errors.Is(err, unix.EBUSY) {
		return nil, inUseError{m.shown(b) + " is claimed in the kernel, as by a mount in a container, a lazy unmount, Btrfs or ZFS"}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether %s is in use: %w", m.shown(b), needsRoot(err))
	}
	return release, nil
}
