//go:build guest

//guest:rig afib
//guest:rig small-hca

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/probe"
	"github.com/srptd/srptd/tests/lab"
)

// runForJSON requires an exit status of a srptd command, and returns its JSON.
func runForJSON[T any](t *testing.T, status int, args ...string) (report T) {
	t.Helper()
	run := lab.Start(t, nil, "srptd", append(args, "--json")...)
	if got := run.Wait(t); got != status {
		t.Fatalf("srptd %v exited with %d, want %d\n%s%s", args, got, status, run.Stdout(), run.Stderr())
	}
	lab.Must(t, json.Unmarshal([]byte(run.Stdout()), &report))
	return report
}

func probeReport(t *testing.T, status int, args ...string) probe.Report {
	t.Helper()
	return runForJSON[probe.Report](t, status, append([]string{"probe", "--timeout", "2m"}, args...)...)
}

func wantProbedDisk(t *testing.T, report probe.Report, vendor string, size uint64) {
	t.Helper()
	if luns := report.LUNs; len(luns) != 1 || !strings.EqualFold(luns[0].Vendor, vendor) || luns[0].Serial == "" ||
		luns[0].Blocks*uint64(luns[0].BlockSize) != size {
		t.Errorf("want one disk of %d bytes from %s in:\n%s", size, vendor, report.Text())
	}
}

func TestProbeOfSrptd(t *testing.T) {
	lab.PatientFabric(t)
	d := lab.NewSrptd(t, "--allow", "any", "--native", "on", lab.Image(t, 8*lab.MiB))
	d.Env = []string{"LD_PRELOAD=" + lab.Rig(t, "small-hca.so")}
	line := d.Start(t).Target(t, "dest="+lab.IPv4)
	disk := d.Login(t, "ch_count=1").Disk(t, 0)
	check := withoutRecovery(t, disk)

	for profile, depths := range map[string]string{"linux": "0/4 0/2", "windows": "15/16 4/2", "ipxe": "1/1 1/1"} {
		report := probeReport(t, 0, "--profile", profile, line)
		wantProbedDisk(t, report, "srptd", 8*lab.MiB)
		if got := report.Asked.ReadDepths.String() + " " + report.Granted.ReadDepths.String(); got != depths {
			t.Errorf("%s asked for and got the depths %s, want %s", profile, got, depths)
		}
	}
	ids, _, _ := strings.Cut(line, ",dest=")
	native := ids + ",dgid=" + lab.GID(t, lab.Device) + ",pkey=ffff,service_id=13f15b3"
	wantProbedDisk(t, probeReport(t, 0, "--profile", "windows", native), "srptd", 8*lab.MiB)

	out := lab.Run(t, "srptd", "probe", "--socket", d.Socket, lab.IPv4)
	t.Log("\n" + out)
	lab.Contains(t, out, ids, "accepted", "8 MiB", "initiator_ext of its own")

	out, status := lab.Try(t, "srptd", "probe", lab.IPv4+":5555")
	lab.Contains(t, out, "REFUSED", "Add --guid")
	if status != 1 {
		t.Errorf("a refusal gave exit status %d", status)
	}
	lab.Contains(t, probeReport(t, 1, lab.IPv4+":5599").Error, "nothing listens")
	lab.Must(t, disk.ReadAt(make([]byte, 4096), 0))
	check()
}

func TestProbeExplainsARefusal(t *testing.T) {
	d := lab.Serve(t, "--allow", "192.0.2.99", lab.Image(t, lab.MiB))
	for _, profile := range []string{"linux", "windows", "ipxe"} {
		report := probeReport(t, 1, "--profile", profile, "--socket", d.Socket, lab.IPv4+":5555")
		if report.Rejected == nil || report.Granted != nil {
			t.Fatalf("want a rejection in:\n%s", report.Text())
		}
		lab.Contains(t, strings.Join(report.Notes, "\n"), "The local srptd says", lab.IPv4)
	}
}

func TestProbeOfLIO(t *testing.T) {
	lab.PatientFabric(t)
	line := lab.ServeLIO(t, lab.LIOFile(t, lab.Image(t, 8*lab.MiB)))
	wantProbedDisk(t, probeReport(t, 0, lab.IPv4+":5556"), "LIO-ORG", 8*lab.MiB)
	wantProbedDisk(t, probeReport(t, 0, "--profile", "ipxe", line), "LIO-ORG", 8*lab.MiB)
	// Windows makes another port ID, for which there is no ACL.
	refused := probeReport(t, 1, "--profile", "windows", line)
	lab.Contains(t, refused.Text(), "REFUSED", "no ACL")

	disk := lab.Login(t, line, "ch_count=1").Disk(t, 0)
	check := withoutRecovery(t, disk)
	beside := probeReport(t, 0, line)
	t.Log("\n" + beside.Text())
	wantProbedDisk(t, beside, "LIO-ORG", 0)
	lab.Must(t, disk.ReadAt(make([]byte, 4096), 0))
	check()
}
