//go:build guest

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	loadgen "github.com/srptd/srptd/internal/host/load"
	"github.com/srptd/srptd/tests/lab"
)

// wantBenchToWork runs srptd bench on a LUN of zeros, beside a login of the kernel.
func wantBenchToWork(t *testing.T, line, image string, args ...string) {
	t.Helper()
	disk := lab.Login(t, line, "ch_count=1").Disk(t, 0)
	check := withoutRecovery(t, disk)
	args = append([]string{"bench", "--timeout=2m", "--duration=1500ms", "--depth=4", "--channels=2"}, args...)
	zeros := make([]byte, 4096)

	out := lab.Run(t, "srptd", args...)
	t.Log("\n" + out)
	lab.Contains(t, out, "randread of 4KiB on LUN 0, depth 4, channels 2", "IOPS", "p99")
	args = append(args, "--pattern=write", "--block-size=64k")
	if out, status := lab.Try(t, "srptd", args...); status != 2 || !strings.Contains(out, "--destroy-data") {
		t.Errorf("a write without leave exited with %d: %s", status, out)
	}
	wantInFile(t, image, 0, make([]byte, 8*lab.MiB))

	report := runForJSON[loadgen.Report](t, 0, append(args, "--destroy-data")...)
	data, err := os.ReadFile(image)
	lab.Must(t, err)
	if report.Commands == 0 || report.Latency.P50 == 0 || bytes.HasPrefix(data, zeros) {
		t.Errorf("the disk starts with %x after:\n%s", data[:8], report.Text())
	}
	wantOnDisk(t, disk, 0, data[:len(zeros)])
	check()
}

func TestBenchOfSrptd(t *testing.T) {
	image := lab.Image(t, 8*lab.MiB)
	d := serve(t, image)
	out, _ := lab.Try(t, "srptd", "bench", lab.IPv4)
	lab.Contains(t, out, "add --guid")
	wantBenchToWork(t, d.Target(t, "dest="+lab.IPv4), image, "--socket", d.Socket, lab.IPv4)
}

func TestBenchOfLIO(t *testing.T) {
	lab.PatientFabric(t)
	image := lab.Image(t, 8*lab.MiB)
	line := lab.ServeLIO(t, lab.LIOFile(t, image))
	wantBenchToWork(t, line, image, "--initiator-ext=1", line)
	out, _ := lab.Try(t, "srptd", "bench", line)
	lab.Contains(t, out, "give an --initiator-ext")
}

// A busy machine can only lower the rate, so this checks the ceiling alone.
func TestFioIsHeldToMaxIOPS(t *testing.T) {
	const limit = 20
	lab.PatientFabric(t)
	d := lab.NewSrptd(t).Configure(t, fmt.Sprintf(`
[[disk]]
name = "a"
path = "ram:8MiB"
max_iops = %d
[[host]]
name = "any"
allow = ["any"]
luns = { 0 = "a" }
`, limit)).Start(t)
	disk := d.Login(t, "ch_count=1").Disk(t, 0)
	check := withoutRecovery(t, disk)
	lab.Write(t, disk.Sysfs+"/block/"+strings.TrimPrefix(disk.Block, "/dev/")+"/queue/nomerges", "2")
	got := lab.StartFio(t, "--name=limited", "--filename="+disk.Block, "--rw=randread", "--iodepth=8", "--io_size=320k").Results(t)[0].Read
	t.Logf("%.1f IOPS under a limit of %d", got.IOPS, limit)
	if got.IOPS > 1.05*limit || got.Bytes != 320*lab.KiB {
		t.Errorf("fio read %d bytes at %.1f IOPS", got.Bytes, got.IOPS)
	}
	check()
}
