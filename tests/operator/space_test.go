//go:build guest

package operator

import (
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

func TestAHostIsWarnedBeforeAFileSystemFills(t *testing.T) {
	dir, _ := lab.Mount(t, "tmpfs", "tmpfs", "size=20m")
	roomless, _ := lab.Mount(t, "tmpfs", "tmpfs", "size=1m")
	lab.Must(t, os.WriteFile(roomless+"/full.img", make([]byte, lab.MiB), 0o600))
	d := start(t, diskEntry("thin", dir+"/thin.img", "64MiB")+diskEntry("full", roomless+"/full.img", "")+hostEntry("thin", "full"))
	session := d.Login(t)
	thin, full := session.Disk(t, 0), session.Disk(t, 1)
	awaitStatus := func(part string) {
		t.Helper()
		lab.Eventually(t, "status to say "+part, func() bool { return strings.Contains(d.run(t, 0, "status"), part) })
	}
	awaitStatus("100%")
	d.run(t, 0, "status", "--check") // A file with no holes raises no alarm.
	lab.Contains(t, lab.Run(t, "sg_vpd", "--page=lbpv", thin.Generic), "Threshold exponent: 11")

	for crossing := 1; crossing <= 2; crossing++ {
		lab.Must(t, os.WriteFile(dir+"/ballast", make([]byte, 16*lab.MiB), 0o600))
		lab.Must(t, thin.WriteAt(make([]byte, 2*lab.MiB), 0))
		awaitStatus("90% LOW")
		lab.Contains(t, d.run(t, degraded, "status", "--check"), "file system "+dir+": it is 90% full, with 2 MiB free and 64 MiB promised")
		for range 3 {
			wantStored(t, thin, dir+"/thin.img", 0)
			wantStored(t, full, roomless+"/full.img", 0)
		}
		if n := strings.Count(lab.Watch(t).String(), "reached a thin provisioning soft threshold"); n != crossing {
			t.Errorf("the host has been warned %d times of %d crossings", n, crossing)
		}
		page := lab.Run(t, "sg_logs", "--page=lbp", thin.Generic)
		t.Log(page)
		lab.Contains(t, page, "Available LBA mapping threshold resource count: 2\n", "Used LBA mapping threshold resource count: 18\n", "Scope: not dedicated to lu")
		lab.Contains(t, lab.Run(t, "sg_modes", "--page=0x1c,2", thin.Generic), "Logical block provisioning", "80 01 00 00 00 00 00 03")

		lab.Run(t, "blkdiscard", thin.Block)
		awaitStatus("healthy")
	}
}
