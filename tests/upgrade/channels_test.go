//go:build guest && rbd

package upgrade

import (
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// The released srptd set no limit on a path's channels, and Linux cannot reconnect with fewer than it had.
func TestHostKeepsItsChannelsThroughAnUpgrade(t *testing.T) {
	lab.PatientFabric(t)
	daemon := lab.NewSrptd(t, "--allow", "any", lab.Image(t, lab.MiB))
	daemon.Wrapper = release{"env", "PATH=" + lab.Rig(t, "released") + ":" + os.Getenv("PATH")}
	session := daemon.Start(t).Login(t, "ch_count=10")
	disk := session.Disk(t, 0)
	lab.Write(t, session.PortFile("fast_io_fail_tmo"), "off")
	lab.Write(t, session.PortFile("reconnect_delay"), "1")
	daemon.Stop(t)

	daemon.Wrapper = nil
	daemon.Start(t)
	lab.Eventually(t, "10 logins", func() bool { return strings.Count(daemon.Stderr(), "granted_depth") >= 10 })
	lab.Must(t, disk.ReadAt(make([]byte, 4*lab.KiB), 0))
	if log := daemon.Stderr(); strings.Contains(log, "channels_per_path") {
		t.Errorf("its first reconnect failed:\n%s", log)
	}
}
