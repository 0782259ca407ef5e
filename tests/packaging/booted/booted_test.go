//go:build guest

package booted

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/doctest"
	"github.com/srptd/srptd/tests/lab"
)

//guest:rig afib
//guest:rig srptd_dm

// system is the installed root, with systemd as process 1 of its own namespaces.
type system struct {
	t   *testing.T
	pid string
}

const bootScript = `
mount --bind "$0" "$0"
cd "$0"
mkdir -p lib/modules/$(uname -r) old
mount --bind /lib/modules/$(uname -r) lib/modules/$(uname -r)
mount --bind /dev dev
mount -t proc proc proc
mount -t sysfs sysfs sys
pivot_root . old
umount --lazy /old
exec env -i container=test /lib/systemd/systemd --unit=basic.target --default-standard-output=journal --show-status=no`

func boot(t *testing.T) system {
	t.Helper()
	root := os.Getenv("INSTALLED_ROOT")
	if root == "" {
		t.Fatal("run this through `make test-package`")
	}
	outer := lab.Start(t, nil, "unshare", "--pid", "--mount", "--cgroup", "--kill-child", "sh", "-ec", bootScript, root)
	s := system{t: t}
	lab.Eventually(t, "systemd to answer", func() bool {
		if !outer.Running() {
			t.Fatal("systemd exited")
		}
		s.pid = lab.Read(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", outer.PID()))
		_, err := os.Stat(s.path("/run/systemd/private"))
		return s.pid != "" && err == nil
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.try("journalctl --no-pager --lines 120"))
		}
	})
	s.run("systemctl start basic.target")
	return s
}

func (s system) path(inside string) string { return "/proc/" + s.pid + "/root" + inside }

func (s system) try(script string) (string, int) {
	s.t.Helper()
	return lab.Try(s.t, "nsenter", "--target", s.pid, "--mount", "--pid", "--cgroup", "--root", "--wd", "env", "TMPDIR=/tmp", "sh", "-ec", script)
}

func (s system) run(script string) string {
	s.t.Helper()
	out, status := s.try(script)
	if status != 0 {
		s.t.Fatalf("%s: exit status %d\n%s", script, status, out)
	}
	return out
}

func (s system) show(property string) string {
	s.t.Helper()
	return s.run("systemctl show srptd --value --property " + property)
}

// Images lie where hardening might hide them, and one belongs to another user.
const disks = `
[[disk]]
name = "home"
path = "/home/user/disk.img"
[[disk]]
name = "device"
path = %q
[[disk]]
name = "temporary"
path = "/var/tmp/disk.img"
size = "8MiB"
[[host]]
name = "self"
allow = ["192.0.2.1"]
luns = { 0 = "home", 1 = "device", 2 = "temporary" }
`

const configFile = "/etc/srptd/srptd.toml"

func TestTheLifeOfAnInstallation(t *testing.T) {
	lab.PatientFabric(t)
	lab.LoadModule(t, "srptd_dm")
	device := stallableDevice(t)
	s := boot(t)

	t.Log("a bad configuration fails the unit for good")
	s.run("echo 'colour = 1' >/etc/srptd/conf.d/bad.toml; ! systemctl start srptd; rm /etc/srptd/conf.d/bad.toml")
	lab.Contains(t, s.run("systemctl show srptd"), "ActiveState=failed", "ExecMainStatus=2", "NRestarts=0")

	t.Log("the installed configuration starts, and a reload adds disks")
	s.run("systemctl enable --now srptd; test -d /sys/module/ib_umad")
	s.run("install -d -m 700 -o nobody /home/user; truncate -s 8M /home/user/disk.img; chown nobody /home/user/*; chmod 600 /home/user/*")
	mine := lab.Read(t, s.path(configFile)) + fmt.Sprintf(disks, device)
	lab.Write(t, s.path(configFile), mine)
	status := s.run("systemctl reload srptd; srptd status --check")

	t.Log("the host's unit logs in")
	session := connect(s, regexp.MustCompile(`id_ext=.*192\.0\.2\.1:5555.*`).FindString(status))
	for lun := range 3 {
		session.Disk(t, lun).Verify(t, "--size=1m")
	}
	disk, pid := session.Disk(t, 0), s.show("MainPID")
	lab.Run(t, "blkdiscard", "--force", session.Disk(t, 1).Block)
	lab.Contains(t, s.run("ls -l /proc/"+pid+"/fd; grep -e Seccomp: -e locked /proc/"+pid+"/status /proc/"+pid+"/limits"), "Seccomp:\t2", "unlimited")
	if log := s.run("journalctl --sync; journalctl --output cat _PID=" + pid); !strings.Contains(log, "disk online") ||
		regexp.MustCompile(`(?i)not permitted|denied|not supported`).MatchString(log) {
		t.Errorf("the sandbox got in the way:\n%s", log)
	}

	t.Log("the watchdog is fed while a store is stalled")
	stall(s, session.Disk(t, 1))

	t.Log("the helpers make, snapshot and import disks in an LVM pool, and the daemon's sandbox is as it was")
	usePool(s)
	checkSandbox(s)

	t.Log("a new package keeps the process and the configuration")
	lab.Contains(t, s.run("dpkg --install /newer.deb </dev/null; srptd version; srptd status"), "srptd 1.0.0 (", "srptd 1.0.0~rc1: healthy")
	if s.show("MainPID") != pid || lab.Read(t, s.path(configFile)) != strings.TrimSpace(mine) {
		t.Error("the upgrade restarted the daemon or changed its configuration")
	}

	t.Log("srptd upgrade puts the new version in its place, and systemd follows")
	lab.Contains(t, s.run("srptd upgrade; srptd status"), "has taken over", "srptd 1.0.0: healthy")
	old := pid
	pid = s.show("MainPID")
	lab.Contains(t, s.run("srptd status --json"), `"pid": `+pid)
	lab.Eventually(t, "the old process to end", func() bool { _, status := s.try("kill -0 " + old); return status != 0 })
	session.Disk(t, 1).Verify(t, "--size=1m")
	fed := s.show("WatchdogTimestampMonotonic")
	lab.Eventually(t, "the new process to feed the watchdog", func() bool { return s.show("WatchdogTimestampMonotonic") != fed })
	lab.Contains(t, s.run("systemctl reload srptd; systemctl show srptd"), "ActiveState=active", "NRestarts=0", "MainPID="+pid)

	t.Log("the helper follows the package too, also while the configuration is half edited")
	checkSandbox(s)
	leavePool(s)

	t.Log("after a crash, the new version serves the same login, under the manual's device policy")
	confine(s, device)
	lab.Write(t, session.PortFile("reconnect_delay"), "1")
	lab.Write(t, session.PortFile("fast_io_fail_tmo"), "off")
	s.run("kill -ABRT " + pid)
	lab.Eventually(t, "a restart", func() bool {
		out, _ := s.try("sleep 1; srptd version; systemctl show srptd --property ActiveState,NRestarts")
		return strings.Contains(out, "=active") && strings.Contains(out, "NRestarts=1")
	})
	lab.Must(t, disk.WriteAt(fmt.Appendf(nil, "%-512s", "kept"), 0))
	lab.Contains(t, s.run("srptd status"), "srptd 1.0.0: healthy")

	t.Log("the sandbox, with that policy, lets the daemon reach the module of srptd-dkms")
	s.run("echo InfiniBand >/run/link_layer; mount --bind /run/link_layer /sys/class/infiniband/rxe0/ports/1/link_layer")
	s.run(`sed -i 's/^\[target\]$/&\nnative = "on"/' ` + configFile + "; systemctl restart srptd")
	lab.Eventually(t, "the port bit", func() bool { return lab.HasPortBit(t, lab.Device) })

	t.Log("systemd stops a process from an upgrade as cleanly as its own")
	s.run("srptd upgrade")
	lab.Eventually(t, "the port bit again", func() bool { return lab.HasPortBit(t, lab.Device) })
	lab.Must(t, disk.ReadAt(make([]byte, 4096), 0))
	lab.Run(t, "sg_persist", "-n", "--out", "--register-ignore", "--param-sark=0xfe", disk.Generic)
	lab.Contains(t, s.run("systemctl restart srptd; srptd status --json"), `"key": "0xfe"`)
	if log := s.run("journalctl --sync; journalctl --unit srptd"); strings.Contains(log, "not our child") || strings.Contains(log, "SIGKILL") {
		t.Errorf("systemd has not taken the new process for its own:\n%s", log)
	}

	t.Log("the bundle has the journal, and no register from the crash")
	bundle := s.run("journalctl --sync; srptd doctor --bundle --output /run/bundle; cat /run/bundle")
	lab.Contains(t, bundle, "srp_daemon can find the target", "disk online", "SIGABRT", "Main process exited")
	if register := regexp.MustCompile(`\brsp +\S+`).FindString(bundle); !strings.HasSuffix(register, " _") {
		t.Errorf("the bundle shows %q", register)
	}

	t.Log("a purge stops the units, and leaves configuration, state and disks")
	s.run("systemctl stop srptd-connect")
	session.Logout(t)
	lab.Contains(t, s.run(`dpkg --purge srptd; ! test -L /etc/systemd/system/multi-user.target.wants/srptd.service || exit 1
		head -c 4 /home/user/disk.img; ls /etc/srptd/srptd.toml /var/tmp/disk.img /var/lib/srptd/disks`), "kept", "name-home.disk")
	s.run("test ! -e /run/srptd-pool-helper.sock; test ! -e /run/srptd-convert.sock")
	if state := s.show("ActiveState"); state != "inactive" {
		t.Errorf("the unit is %s", state)
	}
}

const mapping = "stallable"

func stallableDevice(t *testing.T) string {
	lab.Run(t, "dmsetup", "create", mapping, "--noudevsync", "--table", "0 16384 linear "+lab.Loop(t, lab.Image(t, 8*lab.MiB))+" 0")
	t.Cleanup(func() { lab.Run(t, "dmsetup", "remove", mapping, "--noudevsync", "--deferred") })
	return "/dev/" + lab.Run(t, "dmsetup", "info", "--columns", "--noheadings", "-o", "blkdevname", mapping)
}

// stall holds a write in the store until systemd has heard from the watchdog again.
func stall(s system, disk lab.Disk) {
	t := s.t
	lab.Write(t, disk.Sysfs+"/timeout", "600")
	lab.Run(t, "dmsetup", "suspend", mapping, "--noudevsync", "--nolockfs")
	written := make(chan error, 1)
	go func() { written <- disk.WriteAt(make([]byte, 4096), 0) }()
	lab.Eventually(t, "the write to leave the host", func() bool { return !strings.HasSuffix(disk.Attribute(t, "inflight"), " 0") })
	before := s.show("WatchdogTimestampMonotonic")
	lab.Eventually(t, "the watchdog", func() bool { return s.show("WatchdogTimestampMonotonic") != before })
	if len(written) > 0 {
		t.Error("the write did not stall")
	}
	lab.Run(t, "dmsetup", "resume", mapping, "--noudevsync")
	lab.Must(t, <-written)
}

// confine installs the drop-in of docs/security.md, for the next start.
func confine(s system, device string) {
	text := strings.Join(doctest.Read(s.t, "../../../docs/security.md").Blocks[0].Lines, "\n")
	lab.Contains(s.t, text, "DevicePolicy=closed")
	const dir = "/etc/systemd/system/srptd.service.d"
	lab.Must(s.t, os.Mkdir(s.path(dir), 0o755))
	lab.Write(s.t, s.path(dir+"/devices.conf"), strings.Replace(text, "/dev/vg0/shared", device, 1)+"\n")
	s.run("systemctl daemon-reload")
}

func connect(s system, line string) *lab.Session {
	t := s.t
	s.run("echo " + line + " >>/etc/srptd/targets; systemctl enable --now srptd-connect")
	session := new(lab.Session)
	lab.Eventually(t, "the login and its scan", func() bool {
		ports, err := os.ReadDir("/sys/class/srp_remote_ports")
		if err != nil || len(ports) == 0 {
			return false
		}
		_, err = fmt.Sscanf(ports[0].Name(), "port-%d:", &session.Host)
		return err == nil && len(session.LUNs(t)) == 3
	})
	return session
}
