//go:build guest

package provision

import (
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

func TestAThinPoolWarnsItsHostBeforeItFills(t *testing.T) {
	s := serve(t, lvmPool(t))
	lab.Write(t, s.ConfigFile, "space_threshold = 10\n"+lab.Read(t, s.ConfigFile))
	s.run(t, "reload")
	s.run(t, "disk create d --pool lvm --size 1GiB")
	disk := s.attach(t, "d")
	lab.Contains(t, lab.Run(t, "sg_vpd", "--page=lbpv", disk.Generic), "Threshold exponent: 11")

	// Another's volume takes an eighth of the pool.
	lab.Run(t, "lvcreate", "--thin", "--virtualsize", "28m", "--name", "other", "vg0/thin")
	lab.Run(t, "dd", "if=/dev/zero", "of=/dev/vg0/other", "bs=1M", "count=28", "oflag=direct", "conv=fsync")
	lab.Eventually(t, "all of it to be counted", func() bool { return strings.Contains(s.run(t, "pool list --json"), "29360128") })
	lab.Must(t, disk.ReadAt(make([]byte, 4096), 0))
	lab.Contains(t, lab.Watch(t).String(), "soft threshold")
	s.refuses(t, "status --check", "pool lvm:", "it is 12% full, with 196 MiB free and 1 GiB promised", "lvextend", "(metadata ")
	lab.Contains(t, lab.Run(t, "sg_logs", "--page=lbp", disk.Generic), "Available LBA mapping threshold resource count: 196\n")
}
