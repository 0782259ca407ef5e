package follow

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A login is a SCSI host of ib_srp, by its number.
type login int

func (l login) String() string { return "host" + strconv.Itoa(int(l)) }

func (m *Machine) hostDir(l login) string { return filepath.Join(m.sys, "class/scsi_host", l.String()) }

func (m *Machine) portDir(l login) string {
	return filepath.Join(m.sys, "class/srp_remote_ports", fmt.Sprintf("port-%d:1", int(l)))
}

func (m *Machine) logins() (logins []login) {
	for _, name := range list(m.sys, "class/scsi_host") {
		number, err := strconv.Atoi(strings.TrimPrefix(name, "host"))
		if err == nil && read(m.hostDir(login(number)), "ioc_guid") != "" {
			logins = append(logins, login(number))
		}
	}
	slices.Sort(logins)
	return logins
}

func (m *Machine) loginNamed(name string) (login, error) {
	for _, l := range m.logins() {
		if l.String() == name {
			return l, nil
		}
	}
	return 0, fmt.Errorf("%q is not an SRP login of this host", name)
}

// connected is false in an outage, when a command to the login would wait or fail.
func (m *Machine) connected(l login) bool { return read(m.portDir(l), "state") == "running" }

// targetOf names the target as an add_target line does.
func (m *Machine) targetOf(l login) string {
	return fmt.Sprintf("id_ext=%016x,ioc_guid=%016x", readNumber(m.hostDir(l), "id_ext"), readNumber(m.hostDir(l), "ioc_guid"))
}

// An instance tells a folder in sysfs from an earlier one of the same name. It is 0 if there is none.
type instance uint64

func instanceOf(dir string) instance {
	info, err := os.Stat(dir)
	if err != nil {
		return 0
	}
	return instance(info.Sys().(*syscall.Stat_t).Ino)
}

// A lun is a logical unit number as Linux spells it, which keeps the address method.
type lun uint64

// A device is a logical unit as seen through one login.
type device struct {
	login login
	lun   lun
}

// address is the kernel's name for the device. An SRP login has one channel and one target.
func (d device) address() string { return fmt.Sprintf("%d:0:0:%d", int(d.login), d.lun) }

func parseAddress(text string) (d device, ok bool) {
	_, err := fmt.Sscanf(text, "%d:0:0:%d", &d.login, &d.lun)
	return d, err == nil && d.address() == text
}

func (m *Machine) deviceDir(d device) string {
	return filepath.Join(m.sys, "class/scsi_device", d.address(), "device")
}

func (m *Machine) devices(logins ...login) (devices []device) {
	for _, name := range list(m.sys, "class/scsi_device") {
		if d, ok := parseAddress(name); ok && slices.Contains(logins, d.login) {
			devices = append(devices, d)
		}
	}
	return devices
}

// answers reports whether a command to the device would go out at once.
func (m *Machine) answers(d device) bool {
	return m.connected(d.login) && read(m.deviceDir(d), "state") == "running"
}

func (m *Machine) commandTimeout(d device) Timeout {
	return Timeout(readNumber(m.deviceDir(d), "timeout"))
}

// wwid is the identity that the kernel last read from the device, or nothing.
func (m *Machine) wwid(d device) string { return read(m.deviceDir(d), "wwid") }

// isSrptd goes by what the kernel has kept, so that no command goes to another vendor's disk.
func (m *Machine) isSrptd(d device) bool { return fromSrptd(contents(m.deviceDir(d), "inquiry")) }

// A block is a block device, by the kernel's name for it, such as "sda1" or "dm-0".
type block string

// blockOf returns nothing for a device that has no block device, or none yet.
func (m *Machine) blockOf(d device) block {
	if names := list(m.deviceDir(d), "block"); len(names) > 0 {
		return block(names[0])
	}
	return ""
}

func (m *Machine) blockDir(b block) string { return filepath.Join(m.sys, "class/block", string(b)) }

// deviceOf is the inverse of blockOf.
func (m *Machine) deviceOf(b block) (d device, ok bool) {
	link, _ := os.Readlink(filepath.Join(m.blockDir(b), "device"))
	d, ok = parseAddress(filepath.Base(link))
	return d, ok && read(m.hostDir(d.login), "ioc_guid") != ""
}

// size is in bytes.
func (m *Machine) size(b block) uint64 { return 512 * readNumber(m.blockDir(b), "size") }

func (m *Machine) related(b block, folder string) (blocks []block) {
	for _, name := range list(m.blockDir(b), folder) {
		blocks = append(blocks, block(name))
	}
	return blocks
}

func (m *Machine) isMap(b block) bool {
	return strings.HasPrefix(read(m.blockDir(b), "dm/uuid"), "mpath-")
}

// mapPartition returns the number of a partition that kpartx has made of a multipath map, or else 0.
func (m *Machine) mapPartition(b block) (number int) {
	if _, err := fmt.Sscanf(read(m.blockDir(b), "dm/uuid"), "part%d-mpath-", &number); err != nil {
		return 0
	}
	return number
}

// withPartitions returns a disk or a multipath map, and then its partitions.
func (m *Machine) withPartitions(b block) []block {
	all := []block{b}
	for _, child := range m.related(b, "") {
		if strings.HasPrefix(string(child), string(b)) {
			all = append(all, child)
		}
	}
	return append(all, slices.DeleteFunc(m.related(b, "holders"), func(h block) bool { return m.mapPartition(h) == 0 })...)
}

// mapOf returns the multipath map that the device is a path of, or nothing.
func (m *Machine) mapOf(d device) block {
	if b := m.blockOf(d); b != "" {
		for _, holder := range m.related(b, "holders") {
			if m.isMap(holder) {
				return holder
			}
		}
	}
	return ""
}

// mapName is the name of a device of device mapper, or nothing.
func (m *Machine) mapName(b block) string { return read(m.blockDir(b), "dm/name") }

// shown is the name by which a user knows a block device.
func (m *Machine) shown(b block) string {
	if name := m.mapName(b); name != "" {
		return "/dev/mapper/" + name
	}
	return "/dev/" + string(b)
}

// describe is such as "host7 LUN 2 (/dev/sdc)".
func (m *Machine) describe(d device) string {
	const flatSpace = 0x4000
	text := fmt.Sprintf("%s LUN %d", d.login, d.lun&^flatSpace)
	if b := m.blockOf(d); b != "" {
		text += " (" + m.shown(b) + ")"
	}
	return text
}
