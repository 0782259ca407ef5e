//go:build guest

//guest:rig afib

package e2e

import (
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

func TestConnectChoosesTheDevice(t *testing.T) {
	lab.AddLink(t, "second0", "198.51.100.1/24")
	lab.AddRDMA(t, "rxe1", "rxe", "second0")
	d := lab.Serve(t, "--allow", "any", lab.Image(t, 16*lab.MiB))
	line := d.Target(t, "dest=198.51.100.1:")

	out, status := lab.Try(t, "srptd", "connect", "--port", lab.Device, line)
	lab.Contains(t, out, "another device")
	if status == 0 {
		t.Error("a login through the wrong device succeeded")
	}
	lab.Contains(t, lab.Run(t, "srptd", "connect", line), "logged in through rxe1:1 as SCSI host")
	session := lab.AdoptLogin(t)
	lab.Contains(t, lab.Run(t, "srptd", "connect", strings.ToUpper(line)), "already logged in")
	lab.Must(t, session.Disk(t, 0).ReadAt(make([]byte, 4096), 0))
}

func TestConnectNatively(t *testing.T) {
	lab.LoadModule(t, "afib")
	d := lab.Serve(t, "--allow", "any", "--native", "on", lab.Image(t, 16*lab.MiB))
	ids, _, _ := strings.Cut(d.Targets()[0], ",dest=")
	line := ids + ",dgid=" + lab.GID(t, lab.Device) + ",pkey=ffff,service_id=13f15b3"
	lab.Contains(t, lab.Run(t, "srptd", "connect", line), "as SCSI host")
	lab.AdoptLogin(t)
	lab.Contains(t, lab.Run(t, "srptd", "connect", line), "already logged in")
}

func TestConnectExplainsRefusals(t *testing.T) {
	d := lab.Serve(t, "--allow", "203.0.113.9", lab.Image(t, 16*lab.MiB))
	line := d.Target(t, "dest="+lab.IPv4+":")
	for want, line := range map[string]string{
		"the target rejected the login": line,
		"nothing listens":               strings.Replace(line, ":5555", ":5599", 1),
	} {
		out, status := lab.Try(t, "srptd", "connect", line)
		lab.Contains(t, out, want)
		if status == 0 {
			t.Errorf("%s succeeded", line)
		}
	}
}

func TestConnectWatchOutlastsTheTarget(t *testing.T) {
	d := lab.NewSrptd(t, "--allow", "any", "--guid", "0002c90300a1b2c3", lab.Image(t, 16*lab.MiB))
	file, socket := filepath.Join(t.TempDir(), "targets"), filepath.Join(t.TempDir(), "n")
	lab.Write(t, file, "\ufeff# storage\r\nID_EXT=0002C90300A1B2C3, ioc_guid=0002c90300a1b2c3, dest="+lab.IPv4+":5555\r\n")
	systemd, err := net.ListenPacket("unixgram", socket)
	lab.Must(t, err)
	defer systemd.Close()
	watch := lab.Start(t, []string{"NOTIFY_SOCKET=" + socket}, "srptd", "connect", "--watch", file, "--dev-loss-tmo", "1")
	lab.Eventually(t, "a first attempt", func() bool { return strings.Contains(watch.Stderr(), "still trying") })
	for _, want := range []string{"STATUS=0 of 1 logged in", "READY=1"} {
		state := make([]byte, 64)
		n, _, err := systemd.ReadFrom(state)
		lab.Must(t, err)
		if string(state[:n]) != want {
			t.Errorf("systemd was told %q, want %q", state[:n], want)
		}
	}

	d.Start(t)
	first := lab.AdoptLogin(t)
	first.Disk(t, 0)
	lab.Eventually(t, "the timers", func() bool { return lab.Read(t, first.PortFile("dev_loss_tmo")) == "1" })
	d.Stop(t)
	lab.Eventually(t, "the kernel to give up", func() bool { return strings.Contains(watch.Stderr(), "dropped the login") })

	d.Start(t)
	disk := lab.AdoptLogin(t).Disk(t, 0)
	watch.Signal(t, syscall.SIGTERM)
	if status := watch.Wait(t); status != 0 {
		t.Errorf("exit status %d", status)
	}
	lab.Must(t, disk.ReadAt(make([]byte, 4096), 0))
}
