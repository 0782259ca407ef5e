//go:build guest

package lab

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Session is one login of the kernel's ib_srp: a SCSI host and its disks.
type Session struct {
	Host int // the N of /sys/class/scsi_host/hostN
}

// Disk is a logical unit as the kernel sees it.
type Disk struct {
	Block   string // such as /dev/sda
	Generic string // such as /dev/sg0
	Sysfs   string // the SCSI device's folder
}

// Login writes an add_target line to Device. Options such as "ch_count=2" or
// "initiator_ext=2" are added to the line, or replace its own.
func Login(t testing.TB, line string, options ...string) *Session {
	t.Helper()
	return LoginVia(t, Device, line, options...)
}

// LoginVia is Login through any RDMA device.
func LoginVia(t testing.TB, device, line string, options ...string) (session *Session) {
	t.Helper()
	var err error
	Eventually(t, "an earlier session with the same IDs to go", func() bool {
		session, err = TryLogin(t, device, line, options...)
		return !errors.Is(err, unix.EEXIST)
	})
	Must(t, err)
	return session
}

// TryLogin is LoginVia for a login that may be refused.
func TryLogin(t testing.TB, device, line string, options ...string) (*Session, error) {
	t.Helper()
	Watch(t)
	values := map[string]string{}
	for _, option := range append(strings.Split(line, ","), options...) {
		name, _, _ := strings.Cut(option, "=")
		values[name] = option
	}
	line = strings.Join(slices.Sorted(maps.Values(values)), ",")
	before := sessionHosts(t)
	if err := os.WriteFile("/sys/class/infiniband_srp/srp-"+device+"-1/add_target", []byte(line), 0); err != nil {
		return nil, fmt.Errorf("log in with %s: %w", line, err)
	}
	for _, host := range sessionHosts(t) {
		if !slices.Contains(before, host) {
			session := &Session{Host: host}
			t.Cleanup(func() { session.Logout(t) })
			return session, nil
		}
	}
	return nil, fmt.Errorf("log in with %s: the session ended during the first scan", line)
}

func sessionHosts(t testing.TB) []int {
	t.Helper()
	ports, err := os.ReadDir("/sys/class/srp_remote_ports")
	Must(t, err)
	hosts := make([]int, len(ports))
	for i, port := range ports {
		_, err := fmt.Sscanf(port.Name(), "port-%d:", &hosts[i])
		Must(t, err)
	}
	return hosts
}

// HostFile is the path of a SCSI host attribute, such as "ch_count" or "scan".
func (s *Session) HostFile(name string) string {
	return fmt.Sprintf("/sys/class/scsi_host/host%d/%s", s.Host, name)
}

// PortFile is the path of a transport attribute, such as "state",
// "reconnect_delay" or "fast_io_fail_tmo".
func (s *Session) PortFile(name string) string {
	return fmt.Sprintf("/sys/class/srp_remote_ports/port-%d:1/%s", s.Host, name)
}

// Logout deletes the session, if it still exists, and waits until it is gone.
func (s *Session) Logout(t testing.TB) {
	t.Helper()
	if err := os.WriteFile(s.PortFile("delete"), []byte("1"), 0); err != nil && exists(s.PortFile("")) {
		t.Errorf("log out: %v", err)
		return
	}
	Eventually(t, "the session to go", func() bool { return !exists(s.HostFile("")) })
}

// flatSpace is the address method that Linux leaves in a LUN above 255.
const flatSpace = 0x4000

// LUNs lists the logical units that the kernel has taken for disks.
func (s *Session) LUNs(t testing.TB) []int {
	t.Helper()
	devices, err := filepath.Glob(fmt.Sprintf("/sys/class/scsi_device/%d:0:0:*", s.Host))
	Must(t, err)
	var luns []int
	for _, device := range devices {
		lun, err := strconv.Atoi(device[strings.LastIndex(device, ":")+1:])
		Must(t, err)
		if Read(t, device+"/device/type") == "0" {
			luns = append(luns, lun&^flatSpace)
		}
	}
	slices.Sort(luns)
	return luns
}

// Disk waits for a logical unit's device files.
func (s *Session) Disk(t testing.TB, lun int) Disk {
	t.Helper()
	if lun > 255 {
		lun |= flatSpace
	}
	disk := Disk{Sysfs: fmt.Sprintf("/sys/class/scsi_device/%d:0:0:%d/device", s.Host, lun)}
	if !exists(disk.Sysfs) { // Logins and rescans return only after the scan.
		t.Fatalf("the kernel has no %s; its LUNs are %v", disk.Sysfs, s.LUNs(t))
	}
	node := func(class string) string {
		if entries, _ := os.ReadDir(filepath.Join(disk.Sysfs, class)); len(entries) > 0 {
			return "/dev/" + entries[0].Name()
		}
		return ""
	}
	Eventually(t, "the devices of "+disk.Sysfs, func() bool {
		disk.Block, disk.Generic = node("block"), node("scsi_generic")
		f, err := os.Open(disk.Block)
		return err == nil && f.Close() == nil && exists(disk.Generic)
	})
	return disk
}

// Attribute reads a block attribute, such as "size" or "queue/write_cache".
func (d Disk) Attribute(t testing.TB, name string) string {
	t.Helper()
	return Read(t, filepath.Join("/sys/block", filepath.Base(d.Block), name))
}

// Completed counts the reads and writes that the disk has finished.
func (d Disk) Completed(t testing.TB) int {
	t.Helper()
	var reads, writes, other int
	_, err := fmt.Sscan(d.Attribute(t, "stat"), &reads, &other, &other, &other, &writes)
	Must(t, err)
	return reads + writes
}

// WriteAt writes whole blocks past the page cache.
func (d Disk) WriteAt(data []byte, offset int64) error {
	return d.direct(os.O_WRONLY, len(data), func(f *os.File, buf []byte) error {
		copy(buf, data)
		_, err := f.WriteAt(buf, offset)
		return err
	})
}

// ReadAt reads whole blocks past the page cache.
func (d Disk) ReadAt(data []byte, offset int64) error {
	return d.direct(os.O_RDONLY, len(data), func(f *os.File, buf []byte) error {
		_, err := f.ReadAt(buf, offset)
		copy(data, buf)
		return err
	})
}

func (d Disk) direct(mode, size int, transfer func(*os.File, []byte) error) error {
	f, err := os.OpenFile(d.Block, mode|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	aligned, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	return errors.Join(transfer(f, aligned), unix.Munmap(aligned))
}

// AdoptLogin waits for the guest's only SRP login, and logs it out when the test ends.
func AdoptLogin(t testing.TB) *Session {
	t.Helper()
	session := &Session{}
	Eventually(t, "a login with a disk", func() bool {
		ports, _ := filepath.Glob("/sys/class/srp_remote_ports/port-*")
		if len(ports) != 1 {
			return false
		}
		_, err := fmt.Sscanf(filepath.Base(ports[0]), "port-%d:", &session.Host)
		return err == nil && len(session.LUNs(t)) > 0
	})
	t.Cleanup(func() { session.Logout(t) })
	return session
}
