//go:build guest

package operator

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

func TestADeletedImageIsRescuedAsAdvised(t *testing.T) {
	image := newPath(t)
	d := start(t, diskEntry("data", image, "1MiB")+hostEntry("data"))
	disk := d.Login(t).Disk(t, 0)
	lab.Must(t, os.Remove(image))
	want := fmt.Sprintf("%-4096s", "written after the slip")
	lab.Must(t, disk.WriteAt([]byte(want), 0))
	d.WaitLog(t, "is deleted")
	advice := d.run(t, degraded, "status", "--check")
	explains(t, advice, "do not stop it")
	lab.Contains(t, exits(t, degraded, "srptd", "doctor", "--config", d.ConfigFile), "is deleted")

	_, steps, _ := strings.Cut(advice, "to rescue the data")
	for _, step := range regexp.MustCompile("`([^`]*)`").FindAllStringSubmatch(steps, 4) {
		if strings.HasPrefix(step[1], "srptd") {
			step[1] += " --socket " + d.Socket
		}
		lab.Run(t, "sh", "-c", step[1])
	}
	d.run(t, 0, "status", "--check")
	wantStored(t, disk, image, 4096)
	lab.Contains(t, lab.Read(t, image), want)
}

func TestALUNDoesNotPassUnderAKernelThatHoldsIt(t *testing.T) {
	a, b := newPath(t), newPath(t)
	disks := diskEntry("a", a, "1MiB") + diskEntry("b", b, "1MiB")
	d := start(t, disks+hostEntry("a"))
	session := d.Login(t)
	lab.Write(t, session.PortFile("reconnect_delay"), "1")
	disk := session.Disk(t, 0)

	d.Configure(t, disks+hostEntry("b"))
	explains(t, d.run(t, badInput, "reload", "--dry-run"), "LUN 0", "--force")
	var report struct{ Error string }
	lab.Must(t, json.NewDecoder(strings.NewReader(d.run(t, badInput, "reload", "--json"))).Decode(&report))
	lab.Contains(t, report.Error, "from disk a to disk b")
	d.Configure(t, diskEntry("a", a+"g", "1MiB")+hostEntry("a"))
	explains(t, d.run(t, badInput, "reload"), "is being served")
	wantStored(t, disk, a, 0)

	// The operator restarts instead, and the kernel logs in again by itself.
	d.Kill(t)
	d.Configure(t, disks+hostEntry("b")).Start(t).WaitLog(t, "LUN withheld")
	if disk.WriteAt([]byte(strings.Repeat("x", 4096)), 0) == nil || strings.Contains(lab.Read(t, b), "x") {
		t.Error("the host wrote to its old device")
	}
	explains(t, d.run(t, degraded, "status", "--check"), "not shown disk b")

	lab.Write(t, "/sys/block/"+filepath.Base(disk.Block)+"/device/delete", "1")
	d.run(t, 0, "reload", "--force")
	lab.Write(t, session.HostFile("scan"), "- - -")
	wantStored(t, session.Disk(t, 0), b, 0)
}

func TestALinkToADeviceWithoutANameIsAnotherStore(t *testing.T) {
	link := newPath(t)
	lab.Must(t, os.Symlink(lab.Loop(t, onExt4(t)), link))
	d := start(t, diskEntry("data", link, "")+hostEntry("data"))
	d.Stop(t)
	lab.Run(t, "ln", "-sf", lab.RAMDisk(t, 4*lab.MiB), link)
	d.Start(t)
	explains(t, d.run(t, degraded, "status", "--check"), "different", "without a fingerprint")
}

// onExt4 returns an image that has a fingerprint.
func onExt4(t *testing.T) string {
	t.Helper()
	dir, _ := lab.Mount(t, lab.Loop(t, fileSystem(t)), "ext4", "")
	image := filepath.Join(dir, "disk.img")
	lab.Run(t, "truncate", "-s", "1M", image)
	return image
}
