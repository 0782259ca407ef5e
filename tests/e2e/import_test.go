//go:build guest

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// targetcli runs commands in one process, since each start of Python is slow here.
func targetcli(t *testing.T, commands string) {
	t.Helper()
	script := filepath.Join(t.TempDir(), "script")
	lab.Write(t, script, "set global auto_save_on_exit=false auto_add_mapped_luns=false\n"+commands+"\nexit\n")
	// It asks the system bus for tcmu-runner, and the guest has none.
	t.Log(lab.Run(t, "dbus-run-session", "sh", "-c",
		`DBUS_SYSTEM_BUS_ADDRESS=$DBUS_SESSION_BUS_ADDRESS TARGETCLI_HOME="$1" exec targetcli <"$0"`, script, t.TempDir()))
}

// hostView is what tells a host that a disk is the one it knew.
func hostView(t *testing.T, disk lab.Disk) map[string]string {
	t.Helper()
	view := map[string]string{}
	for _, name := range []string{"device/wwid", "device/vendor", "device/model", "size", "ro", "queue/logical_block_size", "queue/physical_block_size"} {
		view[name] = disk.Attribute(t, name)
	}
	view["serial"] = strings.TrimRight(disk.Attribute(t, "device/vpd_pg80")[4:], "\x00")
	return view
}

func TestImportFromLIO(t *testing.T) {
	const srpt = "/sys/kernel/config/target/srpt"
	const port = srpt + "/discovery_auth/rdma_cm_port"
	lab.PatientFabric(t)
	lab.LoadModule(t, "ib_srpt")
	lab.Must(t, os.MkdirAll(srpt, 0o755))
	dir, gid := t.TempDir(), lab.GID(t, lab.Device)
	saved, imported := filepath.Join(dir, "saveconfig.json"), filepath.Join(dir, "imported.toml")
	device := lab.Loop(t, lab.Image(t, 8*lab.MiB), "--sector-size", "4096")
	stopped := false
	stopLIO := func() {
		if !stopped {
			stopped = true
			lab.Write(t, port, "0")
			targetcli(t, "clearconfig confirm=True")
			lab.Must(t, os.Remove(srpt))
		}
	}
	t.Cleanup(stopLIO)
	targetcli(t, fmt.Sprintf(`/backstores/fileio create Data %[1]s/data.img 8M
/backstores/block create a-rather-long-disk-name %[2]s
/srpt create 0x%[3]s
cd /srpt/ib.%[3]s
luns/ create /backstores/fileio/Data
luns/ create /backstores/block/a-rather-long-disk-name
acls/ create 0x0000000000000000%[4]s
cd acls/ib.0000000000000000%[4]s
create 0 0
create 5 1
cd /
saveconfig %[5]s`, dir, device, gid, gid[16:], saved))
	lab.Write(t, port, "5557")
	guid := strings.TrimPrefix(lab.Read(t, "/sys/module/ib_srpt/parameters/srpt_service_guid"), "0x")
	line := fmt.Sprintf("id_ext=%s,ioc_guid=%[1]s,dest=%s:5557", guid, lab.IPv4)

	session := lab.Login(t, line, "ch_count=1")
	before := map[int]map[string]string{}
	for _, lun := range []int{0, 5} {
		disk := session.Disk(t, lun)
		before[lun] = hostView(t, disk)
		lab.Must(t, disk.WriteAt(pattern(byte(lun), 64<<10), 7*lab.MiB))
	}
	t.Log(lab.Run(t, "srptd", "import", "--output", imported, saved))
	t.Log(lab.Read(t, imported))
	if out, status := lab.Try(t, "srptd", "import", "--output", saved, saved); status != 2 {
		t.Errorf("importing over a file gave status %d: %s", status, out)
	}
	session.Logout(t)
	stopLIO()

	lab.NewSrptd(t).Configure(t, lab.Read(t, imported)).Start(t)
	session = lab.Login(t, line, "ch_count=1")
	for lun, want := range before {
		disk := session.Disk(t, lun)
		for name, got := range hostView(t, disk) {
			if got != want[name] || got == "" {
				t.Errorf("LUN %d has %s %q, and had %q under LIO", lun, name, got, want[name])
			}
		}
		wantOnDisk(t, disk, 7*lab.MiB, pattern(byte(lun), 64<<10))
	}
}
