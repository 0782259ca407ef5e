//go:build guest

package e2e

import (
	"bytes"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

func TestDoctorBundle(t *testing.T) {
	const key, data = "c0ffee12345678", "PlantedOnTheDisk"
	d := serve(t, lab.Image(t, lab.MiB))
	disk := d.Login(t).Disk(t, 0)
	lab.Must(t, disk.WriteAt(bytes.Repeat([]byte(data), 256), 0))
	lab.Run(t, "sg_persist", "--out", "--register", "--param-sark="+key, disk.Generic)
	lab.Contains(t, lab.Run(t, "srptd", "status", "--json", "--socket", d.Socket), key)
	bundle := func() string {
		file := filepath.Join(t.TempDir(), "bundle")
		lab.Run(t, "srptd", "doctor", "--bundle", "--output", file, "--socket", d.Socket)
		text := lab.Read(t, file)
		if strings.Contains(text, key) || strings.Contains(text, data) {
			t.Errorf("the bundle has the key or the data:\n%s", text)
		}
		lab.Contains(t, text, "Linux version", "rxe0: {Ports:1 IncomingReads:", "hw_counters/sent_pkts", "Max locked memory", "ib_srp: new target")
		return text
	}
	lab.Contains(t, bundle(), `"registrations"`, `"granted_depths"`)

	d.Signal(t, syscall.SIGSTOP)
	defer d.Signal(t, syscall.SIGCONT)
	lab.Contains(t, bundle(), "the daemon does not answer", "T (stopped)")
}
