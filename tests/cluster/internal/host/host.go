//go:build guest

package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// Host has a multipath map of LUN 0, with a path to each machine, and holds a
// reservation on it. A second initiator, which it has fenced, has two paths of its own.
type Host struct {
	t       *testing.T
	Map     lab.Disk
	paths   [2]lab.Disk
	fenced  [2]lab.Disk
	written []extent
}

// Connect logs both initiators in with the two machines' lines, and has the one fence the other.
// Source is the root of the source tree, and settings is the text of /etc/multipath.conf.
func Connect(t *testing.T, source, settings string, lines [2]string) *Host {
	t.Helper()
	h := &Host{t: t}
	for _, module := range []string{"scsi_dh_alua", "dm_multipath", "dm_service_time"} {
		lab.LoadModule(t, module)
	}
	for i, line := range lines {
		line = fmt.Sprintf("%s,initiator_ext=f%d", extension.ReplaceAllString(line, ""), i)
		h.fenced[i] = connect(t, line)
		// Without a block device, multipathd cannot take this for a path of the host.
		address, err := os.Readlink(h.fenced[i].Sysfs)
		lab.Must(t, err)
		lab.Write(t, "/sys/bus/scsi/drivers/sd/unbind", filepath.Base(address))
	}
	startMultipathd(t, source, settings)
	for i, line := range lines {
		h.paths[i] = connect(t, line)
	}
	t.Cleanup(h.removeMap)
	h.AwaitPaths()
	h.fence()
	return h
}

var extension = regexp.MustCompile(`,initiator_ext=\w+`)

func connect(t *testing.T, line string) lab.Disk {
	t.Helper()
	const ports = "/sys/class/srp_remote_ports/port-*"
	before, _ := filepath.Glob(ports)
	lab.Run(t, "srptd", "connect", line)
	after, _ := filepath.Glob(ports)
	added := slices.DeleteFunc(after, func(port string) bool { return slices.Contains(before, port) })
	if len(added) != 1 {
		t.Fatalf("%s made the logins %q", line, added)
	}
	session := new(lab.Session)
	_, err := fmt.Sscanf(filepath.Base(added[0]), "port-%d:", &session.Host)
	lab.Must(t, err)
	t.Cleanup(func() { session.Logout(t) })
	return session.Disk(t, 0)
}

// slowRules start programs for each device, which is slow under emulation, and make no map.
var slowRules = []string{"55-scsi-sg3_id", "56-dm-parts", "60-kpartx", "60-multipath", "68-del-part-nodes", "69-lvm", "85-hdparm"}

func startMultipathd(t *testing.T, source, settings string) {
	t.Helper()
	const rules = "/run/udev/rules.d/"
	lab.Must(t, os.MkdirAll(rules, 0o755))
	lab.Must(t, os.MkdirAll("/etc/multipath/conf.d", 0o755))
	lab.Write(t, "/etc/multipath.conf", settings)
	lab.Write(t, "/etc/multipath/conf.d/srptd.conf", lab.Read(t, source+"/packaging/multipath.conf")+"\n")
	lab.Write(t, rules+"61-srptd.rules", lab.Read(t, source+"/packaging/61-srptd.rules")+"\n")
	for _, name := range slowRules {
		lab.Write(t, rules+name+".rules", "")
	}
	for _, service := range [][2]string{{"/lib/systemd/systemd-udevd", "udevadm control --ping"}, {"multipathd -d -s", "multipathd show daemon"}} {
		command, probe := strings.Fields(service[0]), strings.Fields(service[1])
		lab.Start(t, nil, command[0], command[1:]...)
		lab.Eventually(t, command[0], func() bool {
			_, status := lab.Try(t, probe[0], probe[1:]...)
			return status == 0
		})
	}
}

// In a map's status each path has its device number, and then A if it is usable.
var usablePath = regexp.MustCompile(`\d+:\d+ A `)

// AwaitPaths waits until the map has both paths and counts neither as failed.
func (h *Host) AwaitPaths() {
	h.t.Helper()
	Await(h.t, "a map with both paths", func() bool {
		for _, path := range h.paths {
			holders, _ := filepath.Glob("/sys/block/" + filepath.Base(path.Block) + "/holders/dm-*")
			if len(holders) != 1 {
				return false
			}
			h.Map.Block = "/dev/" + filepath.Base(holders[0])
		}
		for _, path := range slices.Concat(h.paths[:], h.fenced[:]) {
			if lab.Read(h.t, path.Sysfs+"/state") != "running" {
				return false
			}
		}
		return len(usablePath.FindAllString(lab.Run(h.t, "dmsetup", "status", h.Map.Attribute(h.t, "dm/name")), -1)) == len(h.paths)
	})
	// Nothing checks the fenced initiator's paths, so only a command finds that one leads to a machine that has rebooted.
	for _, path := range h.fenced {
		Await(h.t, "an answer on a path of the fenced initiator", func() bool {
			_, status := lab.Try(h.t, "sg_raw", "--timeout=5", "--request=36", path.Generic, "12", "00", "00", "00", "24", "00")
			return status == good
		})
	}
}

func (h *Host) removeMap() {
	if h.Map.Block == "" {
		return
	}
	name := h.Map.Attribute(h.t, "dm/name")
	lab.Try(h.t, "dmsetup", "message", name, "0", "fail_if_no_path")
	if h.t.Failed() {
		out, _ := lab.Try(h.t, "multipathd", "show", "topology")
		h.t.Log(out)
	}
	lab.Try(h.t, "multipathd", "del", "map", name)
}
