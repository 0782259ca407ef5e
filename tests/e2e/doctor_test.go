//go:build guest

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/cli/doctor"
	"github.com/srptd/srptd/tests/lab"
)

func TestDoctor(t *testing.T) {
	d := serve(t, lab.Image(t, lab.MiB))
	out := lab.Run(t, "srptd", "doctor", "--socket", d.Socket)
	t.Log("\n" + out)
	lab.Contains(t, out, "rxe0:1 is active", lab.IPv4+":5555", "is being served", "failures: 0")
	d.Stop(t)

	image := lab.Image(t, 8*lab.MiB)
	device := lab.Loop(t, image)
	lab.Run(t, "mkfs.ext4", "-q", device)
	dir, _ := lab.Mount(t, device, "ext4", "")
	shared := lab.Image(t, lab.MiB)
	lab.ServeLIO(t, lab.LIOFile(t, shared))
	report := runForJSON[doctor.Report](t, 3, "doctor", device, image, shared)
	t.Log("\n" + report.Text())
	lab.Contains(t, report.Text(), "LIO's backstore disk0", "modprobe -r ib_srpt")
	mounted := slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool { return !strings.HasPrefix(f.Fix, "umount "+dir+" ") })
	if len(mounted) != 2 || report.Failures != 3 {
		t.Errorf("want three failures, with the device and its image both mounted on %s", dir)
	}

	// A user with no rights and little lockable memory.
	lab.Set(t, "/proc/sys/fs/aio-max-nr", "100")
	out, status := lab.Try(t, "prlimit", "--memlock=65536", "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "srptd", "doctor", device)
	t.Log("\n" + out)
	lab.Contains(t, out, "ulimit -l unlimited", "may not open "+device, "state directory", "64KiB", "sysctl fs.aio-max-nr=")
	if status != 3 {
		t.Errorf("exit status %d", status)
	}
}
