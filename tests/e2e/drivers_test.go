//go:build guest

//guest:rig afib
//guest:rig quirky-hca

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// quirky prepares a daemon whose adapter has the quirks of tests/rigs/quirky-hca.c.
func quirky(t *testing.T, quirks, targetKeys string) *lab.Srptd {
	t.Helper()
	lab.PatientFabric(t)
	daemon := withTarget(t, targetKeys)
	daemon.Env = []string{"LD_PRELOAD=" + lab.Rig(t, "quirky-hca.so"), "QUIRKS=" + quirks, "MLX5_SINGLE_THREADED=1"}
	return daemon
}

func withTarget(t *testing.T, keys string) *lab.Srptd {
	t.Helper()
	return lab.NewSrptd(t).Configure(t, fmt.Sprintf(
		"[target]\nguid = '0002c90300a1b2c3'\n%s\n[[disk]]\nname = 'a'\npath = %q\n[[host]]\nname = 'h'\nallow = 'any'\nluns = { 0 = 'a' }\n",
		keys, lab.Image(t, 4*lab.MiB)))
}

func statusText(t *testing.T, daemon *lab.Srptd) string {
	t.Helper()
	return lab.Run(t, "srptd", "status", "--socket", daemon.Socket)
}

func TestQuirksOfRealDrivers(t *testing.T) {
	daemon := quirky(t, "bnxt irdma", "type_of_service = 106")
	askForDepths(t, 0, 6)
	disk := daemon.Start(t).Login(t, "ch_count=1").Disk(t, 0)
	check := withoutRecovery(t, disk)
	data := pattern(1, 64*lab.KiB)
	lab.Must(t, disk.WriteAt(data, 0))
	daemon.WaitLog(t, "quirky: empty work") // It follows the last response, for the sake of its completion.
	wantOnDisk(t, disk, 0, data)
	check()
	lab.Contains(t, daemon.Stderr(), "relaxed ordering 1", "traffic class 106, read depth 4", "destroy after a reset 1, single-threaded 0")
	if strings.Contains(daemon.Stderr(), "relaxed ordering 0") {
		t.Error("some memory is strictly ordered")
	}
	lab.Contains(t, statusText(t, daemon), "listen on [::]:5555") // The port has an IPv6 address, which hosts would miss.
}

func TestTargetAnswersInTheHostsTrafficClass(t *testing.T) {
	dir, _ := lab.Mount(t, "configfs", "configfs", "")
	device := dir + "/rdma_cm/" + lab.Device
	lab.Must(t, os.Mkdir(device, 0o755))
	t.Cleanup(func() { lab.Must(t, os.Remove(device)) })
	lab.Set(t, device+"/ports/1/default_roce_tos", "96")
	daemon := quirky(t, "", "").Start(t)
	daemon.Login(t, "ch_count=1")
	daemon.WaitLog(t, "traffic class 96,")
}

func TestDeviceWithoutANodeGUIDIsExplained(t *testing.T) {
	daemon := quirky(t, "no-guid", "").Launch(t)
	lab.Contains(t, daemon.WaitLog(t, "waiting for the fabric"), lab.Device+" has a node GUID of 0")
	if _, err := lab.TryLogin(t, lab.Device, "id_ext=0002c90300a1b2c3,ioc_guid=0002c90300a1b2c3,dest="+lab.IPv4+":5555"); err == nil {
		t.Error("the rig lets a login through")
	}
	lab.Contains(t, daemon.WaitLog(t, "refused a connection"), "node GUID of 0")
}
