//go:build guest

//guest:rig afib

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/lab"
)

// awaitPaths waits for so many channels, and checks that each login works, with its part of them and Linux's full depth.
func awaitPaths(t *testing.T, daemon *lab.Srptd, sessions []*lab.Session, channels int) {
	t.Helper()
	var status admin.Status
	lab.Eventually(t, fmt.Sprint(channels, " channels"), func() bool {
		var err error
		status, err = admin.NewClient(daemon.Socket).Status(t.Context())
		lab.Must(t, err)
		return len(status.Hosts[0].Channels) == channels
	})
	for i, session := range sessions {
		data := pattern(byte(i), 4*lab.KiB)
		disk := session.Disk(t, 0)
		lab.Must(t, disk.WriteAt(data, 0))
		wantOnDisk(t, disk, 0, data)
		got := lab.Read(t, session.HostFile("ch_count")) + " channels, depth " + lab.Read(t, session.HostFile("can_queue"))
		if want := fmt.Sprint(channels/len(sessions), " channels, depth 62"); got != want {
			t.Errorf("login %d has %s, want %s", i, got, want)
		}
	}
	if len(status.Refusals) > 0 {
		t.Errorf("refusals %+v", status.Refusals)
	}
	t.Logf("%d channels in %d of %d MiB", channels, status.Memory.Used>>20, status.Memory.Limit>>20)
}

func reconnectSoon(t *testing.T, session *lab.Session) {
	t.Helper()
	lab.Write(t, session.PortFile("fast_io_fail_tmo"), "off")
	lab.Write(t, session.PortFile("reconnect_delay"), "1")
}

func TestLargeHostsKeepTheirDepth(t *testing.T) {
	lab.PatientFabric(t)
	daemon := withTarget(t, "memory_limit = '128MiB'").Start(t)
	var sessions []*lab.Session
	for i, size := range []int{8260, 8260, 1024, 4196} {
		lab.SetParameter(t, "ib_srp", "use_imm_data", map[bool]string{true: "N", false: "Y"}[i == 1])
		sessions = append(sessions, daemon.Login(t, "ch_count=48", fmt.Sprint("initiator_ext=", i+1), fmt.Sprint("max_it_iu_size=", size)))
		reconnectSoon(t, sessions[i])
	}
	awaitPaths(t, daemon, sessions, 32)

	lab.Run(t, "srptd", "disconnect", "h", "--socket", daemon.Socket)
	awaitPaths(t, daemon, sessions, 32)
	daemon.Kill(t)
	awaitPaths(t, daemon.Start(t), sessions, 32)

	for _, session := range sessions {
		session.Logout(t)
	}
	lab.Eventually(t, "the logouts", func() bool { return strings.Contains(statusText(t, daemon), "not connected") })
	if status := statusText(t, daemon); strings.Contains(status, "LOST") {
		t.Errorf("a logout counts as a loss:\n%s", status)
	}
}
