//go:build guest

package booted

import (
	"strings"

	"github.com/srptd/srptd/tests/lab"
)

const poolFile = "/etc/srptd/conf.d/pool.toml"

// usePool leaves the disks "made" and "imported" in a pool that a reload has added.
func usePool(s system) {
	t := s.t
	// LVM's own rule would run pvscan after each command, which only costs time.
	s.run("mkdir -p /run/udev/rules.d; ln -s /dev/null /run/udev/rules.d/69-lvm.rules")
	s.run("systemd-run --unit test-udev --property Type=notify /lib/systemd/systemd-udevd")
	s.run("vgcreate vg0 " + lab.Loop(t, lab.Image(t, 96*lab.MiB)) + "; lvcreate --size 32m --thinpool vg0/thin")
	lab.Write(t, s.path(poolFile), "[[pool]]\nname = \"fast\"\npath = \"lvm:vg0/thin\"\n")
	s.run("systemctl reload srptd; srptd disk create made --pool fast --size 64MiB")
	// A snapshot is given up after 5 s, which two runs of lvm can take in an emulated guest on a loaded machine.
	s.run("for try in $(seq 10); do srptd snapshot create made@first && exit; done; exit 1")
	lab.Contains(t, s.run("srptd snapshot export made@first >/run/stream; head -n 1 /run/stream"), "rbd diff v1")

	// Only root can read the image, and qemu-img does not run as root.
	s.run(`umask 077; cd /root; yes data | head -c 1M >disk.raw; truncate -s 8M disk.raw
		qemu-img convert -f raw -O qcow2 disk.raw disk.qcow2
		srptd disk import imported --pool fast /root/disk.qcow2
		cmp disk.raw /dev/vg0/srptd.imported*`)
	if volumes := s.run("lvs --noheadings --options lv_name vg0"); strings.Count(volumes, "srptd.made") != 2 {
		t.Errorf("want a volume and its snapshot in:\n%s", volumes)
	}
	lab.Contains(t, s.run("systemctl show srptd-convert.socket --property NAccepted"), "NAccepted=2")
	log := s.run("journalctl --sync; journalctl --output cat --unit srptd-pool-helper")
	lab.Contains(t, log, "lvm lvcreate", "reserve_metadata_snap")
	lab.Eventually(t, "the pool to be measured", func() bool { _, status := s.try("srptd status --check"); return status == 0 })
}

// leavePool comes after the program has been replaced.
func leavePool(s system) {
	s.run("echo '[[half' >>" + poolFile)
	s.run("systemctl show srptd-pool-helper --property MainPID --value >/run/pid; ! readlink /proc/$(cat /run/pid)/exe | grep deleted")
	s.run("systemctl stop srptd-pool-helper.service; srptd snapshot delete made@first; srptd disk delete made; srptd disk delete imported")
	if volumes := s.run("lvs vg0"); strings.Contains(volumes, "srptd") {
		s.t.Errorf("the pool still has:\n%s", volumes)
	}
	s.run("rm " + poolFile + "; systemctl reload srptd; vgremove --yes --force vg0; systemctl stop test-udev; rm -r /run/udev")
}

// checkSandbox holds the daemon to the rights that the first release had.
func checkSandbox(s system) {
	const overrideLockAndBind = "0000000000004402"
	lab.Contains(s.t, s.run("cat /proc/"+s.show("MainPID")+"/status"),
		"CapEff:\t"+overrideLockAndBind, "CapBnd:\t"+overrideLockAndBind, "NoNewPrivs:\t1", "Seccomp:\t2")
	lab.Contains(s.t, s.run("systemctl show srptd"), "ProtectSystem=full", "ProtectKernelModules=yes", "RestrictNamespaces=yes")
	if paths := s.show("ReadWritePaths"); paths != "" {
		s.t.Errorf("the daemon may write %s", paths)
	}
}
