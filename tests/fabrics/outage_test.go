//go:build guest

package fabrics

import (
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// load is a fio that writes and verifies until it is interrupted.
type load struct {
	lab.Fio
	disk lab.Disk
}

// inBursts keeps a load that runs throughout a test from starving the rest of it.
var inBursts = []string{"--thinktime=300ms", "--thinktime_blocks=16"}

func startLoad(t *testing.T, disk lab.Disk, flags ...string) load {
	t.Helper()
	lab.Write(t, disk.Sysfs+"/timeout", "150") // a queue drains slowly on a busy host
	l := load{lab.StartFio(t, slices.Concat(lab.VerifyFlags, []string{
		"--name=load", "--filename=" + disk.Block, "--size=4m", "--bssplit=4k/70:32k/30", "--iodepth=4",
		"--verify_backlog=16", "--time_based", "--runtime=1h",
	}, flags)...), disk}
	l.awaitProgress(t)
	return l
}

func (l load) awaitProgress(t *testing.T) {
	t.Helper()
	goal := l.disk.Completed(t) + 48
	lab.Eventually(t, "I/O on "+l.disk.Block, func() bool { return !l.Running() || l.disk.Completed(t) >= goal })
	if !l.Running() {
		t.Fatalf("the load on %s has ended", l.disk.Block)
	}
}

func (l load) finish(t *testing.T) {
	t.Helper()
	l.awaitProgress(t)
	if job := l.Interrupt(t)[0]; job.Read.Bytes == 0 {
		t.Errorf("the load on %s verified nothing", l.disk.Block)
	}
}

// serveWithBystander serves two disks, and logs in to LUN 1 through the guest's
// own device, which no test here disturbs.
func serveWithBystander(t *testing.T) (d *lab.Srptd, bystander lab.Disk, undisturbed func()) {
	t.Helper()
	lab.PatientFabric(t)
	d = lab.Serve(t, "--allow", "any", lab.Image(t, imageSize), lab.Image(t, imageSize))
	bystander = d.Login(t, "ch_count=1").Disk(t, 1)
	lab.SetParameter(t, "afib", "packet_life_time", "-1") // later hosts should notice an outage soon
	return d, bystander, unbroken(t, d, lab.Device)
}

func TestDeviceIsRemovedAndAddedUnderLoad(t *testing.T) {
	eachDriver(t, func(t *testing.T, a adapter) {
		d, bystander, undisturbed := serveWithBystander(t)
		nextLogin := a.watchLogin(t, a.line(t, d))
		session := nextLogin()
		lab.Write(t, session.PortFile("fast_io_fail_tmo"), "1")
		disk := session.Disk(t, 0)
		kept := mark(t, disk)
		steady, doomed := startLoad(t, bystander, inBursts...), startLoad(t, disk)

		lab.DeleteRDMA(t, a.name) // the kernel finishes only when srptd has let go of it
		if doomed.Wait(t) == 0 {
			t.Error("the load on the removed device saw no error")
		}
		awaitOffer(t, d, a.ip, false)
		steady.awaitProgress(t)

		lab.Run(t, "rdma", "link", "add", a.name, "type", a.driver, "netdev", a.link)
		awaitOffer(t, d, a.ip, true)
		steady.finish(t)
		disk = nextLogin().Disk(t, 0)
		kept(disk)
		wantWorking(t, disk)
		undisturbed()
	})
}

func TestLinkGoesDownAndUpUnderLoad(t *testing.T) {
	eachDriver(t, func(t *testing.T, a adapter) {
		down, up := "down", "up"
		if a.driver == "rxe" { // On Linux 6.12, "down" breaks rxe's management queue pair for good.
			down, up = "carrier off", "carrier on"
		}
		d, bystander, undisturbed := serveWithBystander(t)
		session := a.login(t, d)
		lab.Write(t, session.PortFile("fast_io_fail_tmo"), "off")
		lab.Write(t, session.PortFile("reconnect_delay"), "1")
		held, rodeOut := startLoad(t, session.Disk(t, 0)), unbroken(t, d, a.name)

		lab.Run(t, "ip", strings.Fields("link set "+a.link+" "+down)...)
		awaitOffer(t, d, a.ip, false)
		wantWorking(t, bystander)

		lab.Run(t, "ip", strings.Fields("link set "+a.link+" "+up)...)
		awaitOffer(t, d, a.ip, true)
		held.finish(t)
		rodeOut()
		session.Logout(t)
		lab.Eventually(t, "the logout", func() bool { return len(channelsOn(t, d, a.name)) == 0 })
		if lost := statusOf(t, d).Hosts[0].LostPaths; len(lost) > 0 {
			t.Errorf("a logout counts as a loss: %+v", lost)
		}
		undisturbed()
	})
}

func TestAddressChanges(t *testing.T) {
	eachDriver(t, func(t *testing.T, a adapter) {
		d, bystander, undisturbed := serveWithBystander(t)
		kept := mark(t, a.login(t, d).Disk(t, 0))

		lab.Run(t, "ip", "address", "delete", a.ip+"/24", "dev", a.link)
		awaitOffer(t, d, a.ip, false)
		lab.Eventually(t, "the address's channels to drain", func() bool { return len(channelsOn(t, d, a.name)) == 0 })
		lab.Eventually(t, "status to show the loss", func() bool {
			return strings.Contains(lab.Run(t, "srptd", "status", "--socket", d.Socket), "connected, LOST 1 of 2 paths")
		})
		a.ip = "198.51.100.2"
		lab.Run(t, "ip", "address", "add", a.ip+"/24", "dev", a.link)

		kept(a.login(t, d).Disk(t, 0))
		wantWorking(t, bystander)
		undisturbed()
	})
}
