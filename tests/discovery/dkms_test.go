//go:build guest && dkms

package discovery

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// This test runs inside a guest, with the simulator; `make test-dkms` starts it.
//
// The simulator's ports are unknown to the kernel. So a Soft-RoCE device takes
// the name that srptd sees there, the module sets its bit, and the simulator
// shows that device's bit as the target port's.
func TestPackagedModuleLetsSrpDaemonFindTheTarget(t *testing.T) {
	const device = "ibsim0"
	release := lab.Run(t, "uname", "-r")
	installKernel(t, release)
	// An emulated compiler can outlast lab's patience.
	if out, err := exec.CommandContext(t.Context(), "dpkg", "--install", os.Getenv("DKMS_DEB")).CombinedOutput(); err != nil {
		log, _ := lab.Try(t, "sh", "-c", "cat /var/lib/dkms/srptd/*/build/make.log")
		t.Fatalf("dpkg: %v\n%s\n%s", err, out, log)
	}
	lab.Contains(t, lab.Run(t, "dkms", "status", "-m", "srptd"), release, "installed")
	t.Log("DKMS has built the module for", release)
	lab.Contains(t, lab.Read(t, "/proc/modules"), lab.Read(t, "/usr/lib/modules-load.d/srptd-dkms.conf")+" ")

	lab.AddLink(t, "second0", "198.51.100.1/24")
	lab.AddRDMA(t, device, "rxe", "second0")
	s := newSubnetWith(t, []string{"PORT_BIT_FROM=/sys/class/infiniband/" + device + "/ports/1/cap_mask"})
	awaitListing := func(want string) {
		t.Helper()
		lab.Must(t, s.opensm.cmd.Process.Signal(syscall.SIGHUP)) // A real adapter would tell it of the change by a trap.
		lab.Eventually(t, "srp_daemon to print "+want, func() bool { return s.srpDaemon() == want })
	}

	lab.Run(t, "rmmod", "srptd_dm")
	daemon := s.serve()
	if stdout, stderr, err := s.discover(); err != nil || !strings.Contains(stdout, line) || s.srpDaemon() != "" {
		t.Fatalf("without the module, only discover should list the target: %v\n%s%s", err, stdout, stderr)
	}
	lab.Run(t, "modprobe", "srptd_dm")
	daemon.await("srp_daemon can find the target")
	awaitListing(line)

	lab.Must(t, daemon.cmd.Process.Kill())
	<-daemon.exited
	if lab.HasPortBit(t, device) {
		t.Error("the bit outlived a killed daemon")
	}

	lab.Run(t, "dpkg", "--purge", "srptd-dkms")
	if left := lab.Run(t, "find", "/lib/modules/"+release+"/", "/var/lib/dkms", "-name", "srptd*"); left != "" {
		t.Errorf("a purge left %s", left)
	}
}

// installKernel gives the kernel its headers where an installed one has them. Of its modules
// it keeps only the RDMA core, as DKMS runs depmod, which would take minutes over them all.
func installKernel(t *testing.T, release string) {
	installed := "/lib/modules/" + release
	tree, err := os.Readlink(installed)
	lab.Must(t, err)
	// A toolchain's headers are in place, and build a module in its own folder only if they are entered by that name.
	headers := "/usr/src/linux-headers-" + release
	if _, err := os.Stat(headers); err != nil {
		headers = filepath.Join(strings.TrimSuffix(tree, installed), headers)
	}
	lab.Run(t, "sh", "-ec", `rm "$0"; mkdir "$0"; ln -s "$2" "$0/build"; cd "$1"
		cp --parents modules.builtin* modules.order kernel/drivers/infiniband/core/ib_core.ko "$0"`, installed, tree, headers)
}
