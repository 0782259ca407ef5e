//go:build guest

package e2e

import (
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

//guest:rig srptd_dm

func TestPortBitFollowsTheDaemon(t *testing.T) {
	lab.PoseAsInfiniBand(t)
	isSet := func() bool { return lab.HasPortBit(t, lab.Device) }
	d := serve(t, "--native", "on", lab.Image(t, lab.MiB))
	d.WaitLog(t, "answering InfiniBand discovery")
	out, _ := lab.Try(t, "srptd", "doctor", "--socket", d.Socket)
	lab.Contains(t, out, "srptd-dkms")
	if isSet() {
		t.Fatal("the bit is set without the module")
	}

	lab.LoadModule(t, "srptd_dm")
	t.Cleanup(func() { lab.Run(t, "rmmod", "srptd_dm") })
	lab.Eventually(t, "the bit, after the module was loaded late", isSet)
	out, _ = lab.Try(t, "srptd", "doctor", "--socket", d.Socket)
	lab.Contains(t, out, "srp_daemon can find")
	d.Kill(t)
	if isSet() {
		t.Fatal("the bit outlived a killed daemon")
	}

	d.Start(t)
	lab.Eventually(t, "the bit, after a restart", isSet)
	d.Stop(t)
	if isSet() {
		t.Fatal("the bit outlived a stopped daemon")
	}
}
