//go:build guest

package conformance

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

const watchedConfig = `
[[disk]]
name = "shared"
path = %q
size = "4MiB"

[[host]]
name = "node1"
allow = ["any"]
luns = { 0 = "shared" }
`

const secondNode = `
[[host]]
name = "node2"
allow = [%q]
luns = { 0 = "shared" }
`

func TestLogTraceAndSmartctlShowWhatHostsDid(t *testing.T) {
	image := lab.Image(t, 4*lab.MiB)
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(watchedConfig, image)).Start(t)
	a, b := twoPaths(t, daemon)
	second := regexp.MustCompile(`0x0{15}b[0-9a-f]{16}`).FindString(lab.Run(t, "srptd", "status", "--socket", daemon.Socket))
	daemon.Configure(t, fmt.Sprintf(watchedConfig+secondNode, image, second))
	lab.Run(t, "srptd", "reload", "--socket", daemon.Socket)
	survivor, victim := a.Disk(t, 0), b.Disk(t, 0)
	trace := lab.Start(t, nil, "srptd", "trace", "--socket", daemon.Socket)
	failures := lab.Start(t, nil, "srptd", "trace", "--socket", daemon.Socket, "--json", "--errors", "--host", "node2", "--disk", "shared")
	lab.Eventually(t, "the traces to begin", func() bool { return trace.Stdout() != "" && failures.Stderr() != "" })

	secret := []byte(strings.Repeat("private.", lab.MiB/8))
	lab.Must(t, victim.WriteAt(secret, 0))
	report := lab.Run(t, "smartctl", "-x", survivor.Generic)
	lab.Contains(t, report, "SMART Health Status: OK", "Current Drive Temperature:     <not available>", "Drive Trip Temperature:        <not available>")
	if !regexp.MustCompile(`(?m)^write: .* 0\.001 +0$`).MatchString(report) {
		t.Errorf("smartctl does not show the mebibyte that was written:\n%s", report)
	}

	persist(t, victim, "--out --register --param-sark=b")
	for _, step := range [][]string{{"--action=on", "--key=a"}, {"--action=off", "--key=b"}} {
		lab.Run(t, "fence_scsi", append(step, "--devices="+survivor.Block, "--power-timeout=150")...)
	}
	if err := victim.WriteAt(secret[:4096], 0); !errors.Is(err, errConflict) {
		t.Fatalf("the fenced host's write: %v, want a reservation conflict", err)
	}
	lab.Run(t, "sg_reset", "--device", "--no-esc", victim.Generic)
	daemon.WaitLog(t, `time=.* msg="host fenced" action="PREEMPT AND ABORT" disk=shared host=node1 .* key=0xa .* victim=node2 .* victim_key=0xb`)
	daemon.WaitLog(t, `msg=reset disk=shared host=node2`)
	lab.Contains(t, lab.Run(t, "srptd", "status", "--socket", daemon.Socket), "LAST FAILED COMMAND", "RESERVATION CONFLICT")

	lab.Must(t, os.Truncate(image, 0))
	daemon.WaitLog(t, "disk degraded")
	lab.Try(t, "sg_turs", survivor.Generic) // takes the reset's unit attention
	const diskFailing = 8
	if report, status := lab.Try(t, "smartctl", "-H", survivor.Generic); status != diskFailing {
		t.Errorf("with its store gone, smartctl exits with %d:\n%s", status, report)
	}

	daemon.Stop(t)
	if trace.Wait(t) != 1 || failures.Wait(t) != 1 {
		t.Error("a trace that the daemon ended has not exited with status 1")
	}
	lab.Contains(t, trace.Stderr(), "the trace has ended")
	lab.Contains(t, trace.Stdout(), "WRITE(10) lba=0", "LOG SENSE page=0x2f", "PREEMPT AND ABORT type=0x05", "RESERVATION CONFLICT", "LOGICAL UNIT RESET")
	lab.Contains(t, failures.Stdout(), `"status":"RESERVATION CONFLICT"`, `"command":"LOGICAL UNIT RESET"`)
	for _, unwanted := range []string{"node1", "GOOD", "private"} {
		if strings.Contains(failures.Stdout(), unwanted) {
			t.Errorf("the filtered trace has %q", unwanted)
		}
	}
}
