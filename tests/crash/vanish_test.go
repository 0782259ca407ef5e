//go:build guest

package crash

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

func TestDeletedSCSIDeviceComesBackByItself(t *testing.T) {
	lab.LoadModule(t, "scsi_debug", "dev_size_mb=8", "delay=0", "physblk_exp=5")
	const adapter = "/sys/bus/pseudo/drivers/scsi_debug/adapter0/"
	link := filepath.Join(t.TempDir(), "by-id")
	find := func() (name string) {
		lab.Eventually(t, "the device", func() bool {
			found, _ := filepath.Glob(adapter + "host*/target*/*/block/*")
			name = filepath.Base(strings.Join(found, ""))
			return len(found) == 1
		})
		lab.Run(t, "ln", "-sf", "/dev/"+name, link) // as udev would
		return name
	}
	name := find()
	p := admit(t, rig.Disk{Path: link})
	if got := p.disk.Attribute(t, "queue/physical_block_size"); got != "4096" {
		t.Errorf("a new disk on 16 KiB blocks shows a physical block of %s", got)
	}
	p.write(1, 1, nil)

	lab.Run(t, "rm", link)
	lab.Write(t, "/sys/block/"+name+"/device/delete", "1")
	inState := func(want admin.DiskState) {
		lab.Eventually(t, "the disk to be "+string(want), func() bool { return rig.Status(t, p.daemon).Disks[0].State == want })
	}
	inState(admin.DiskMissing)
	p.expect([]string{"Not Ready"}, make([]byte, 6))

	hosts, err := filepath.Glob(adapter + "host*")
	lab.Must(t, err)
	lab.Write(t, "/sys/class/scsi_host/"+filepath.Base(hosts[0])+"/scan", "- - -")
	find()
	inState(admin.DiskOnline)
	p.holds(1, 1)
	p.write(1, 2, nil)
	p.healthy()
}
