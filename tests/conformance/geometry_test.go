//go:build guest

package conformance

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// debugDisk makes a scsi_debug device with those module parameters.
func debugDisk(t *testing.T, parameters ...string) (disk lab.Disk) {
	t.Helper()
	lab.Run(t, "modprobe", append([]string{"--first-time", "scsi_debug", "dev_size_mb=16"}, parameters...)...)
	t.Cleanup(func() {
		lab.Eventually(t, "scsi_debug to be unused", func() bool {
			_, status := lab.Try(t, "modprobe", "--remove", "scsi_debug")
			return status == 0
		})
	})
	lab.Eventually(t, "the scsi_debug device", func() bool {
		found, _ := filepath.Glob("/sys/bus/pseudo/drivers/scsi_debug/adapter*/host*/target*/*/block/*")
		if len(found) == 0 {
			return false
		}
		disk.Block = "/dev/" + filepath.Base(found[0])
		f, err := os.Open(disk.Block)
		return err == nil && f.Close() == nil
	})
	return disk
}

func TestHostSeesTheDevicesGeometry(t *testing.T) {
	for name, c := range map[string]struct {
		parameters []string
		want       map[string]string
	}{
		"a shifted RAID": {
			[]string{"physblk_exp=3", "lowest_aligned=7", "opt_xferlen_exp=7", "opt_blks=384", "lbpu=1", "unmap_granularity=256", "unmap_alignment=16"},
			map[string]string{
				"queue/physical_block_size": "4096", "alignment_offset": "3584", "queue/minimum_io_size": "65536",
				"queue/optimal_io_size": "196608", "queue/discard_granularity": "131072", "queue/rotational": "0",
			},
		},
		"large sectors and a wide stripe": {
			[]string{"physblk_exp=5", "opt_blks=8192"},
			map[string]string{"queue/physical_block_size": "4096", "queue/minimum_io_size": "16384", "queue/optimal_io_size": "0"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			device := debugDisk(t, c.parameters...)
			disk := lab.Serve(t, "--allow", "any", device.Block).Login(t).Disk(t, 0)
			for attribute, want := range c.want {
				if got := disk.Attribute(t, attribute); got != want {
					t.Errorf("%s is %s on the host and %s on the target, want %s", attribute, got, device.Attribute(t, attribute), want)
				}
			}
		})
	}
}
