//go:build guest

package operator

import (
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/doctest"
	"github.com/srptd/srptd/tests/lab"
)

// TestFencingOutlastsAFailover follows docs/clusters.md and docs/failover.md. The
// passive machine is a second daemon, on a block-level copy of the volume.
func TestFencingOutlastsAFailover(t *testing.T) {
	lab.PatientFabric(t)
	volume := fileSystem(t)
	serve := func(image, size string) (d target, dir string, unmount func()) {
		dir, unmount = lab.Mount(t, lab.Loop(t, image), "ext4", "")
		d = target{lab.NewSrptd(t)}
		d.Configure(t, diskEntry("shared", dir+"/disk.img", size)+hostEntry("shared"))
		lab.Write(t, d.ConfigFile, strings.Replace(lab.Read(t, d.ConfigFile), d.StateDir, dir+"/state", 1))
		d.Start(t)
		return d, dir, unmount
	}
	active, _, unmount := serve(volume, "1MiB")
	var nodes [2]lab.Disk
	for i := range nodes {
		session := active.Login(t, fmt.Sprint("initiator_ext=", i+1))
		lab.Write(t, session.PortFile("fast_io_fail_tmo"), "off")
		lab.Write(t, session.PortFile("reconnect_delay"), "1")
		nodes[i] = session.Disk(t, 0)
	}
	lab.Run(t, "sg_persist", "--out", "--register", "--param-sark=2", "--param-aptpl", nodes[1].Block)
	for _, command := range doctest.Read(t, source+"docs/clusters.md").Commands() {
		if strings.HasPrefix(command.Line, "sg_persist ") {
			lab.Run(t, "sh", "-c", strings.Replace(command.Line, "/dev/sdX", nodes[0].Block, 1))
		}
	}

	active.Stop(t)
	unmount()
	replica := newPath(t)
	lab.Run(t, "cp", volume, replica)
	passive, dir, _ := serve(replica, "")
	passive.run(t, 0, "status", "--check")
	wantStored(t, nodes[0], dir+"/disk.img", 0)
	lab.Eventually(t, "the fenced host to meet the reservation", func() bool {
		if nodes[1].WriteAt(make([]byte, 4096), 0) == nil {
			t.Fatal("the fenced host wrote")
		}
		return strings.Contains(lab.Watch(t).String(), "reservation conflict")
	})
}
