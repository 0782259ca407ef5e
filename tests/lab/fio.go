//go:build guest

package lab

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Fio is a run of fio, with libaio and direct I/O unless told otherwise.
type Fio struct{ *Process }

// FioJob is one job's result.
type FioJob struct {
	Name        string `json:"jobname"`
	Error       syscall.Errno
	Read, Write FioDirection
}

// FioDirection is a job's result for reads or for writes.
type FioDirection struct {
	Bytes int64   `json:"io_bytes"`
	IOPS  float64 `json:"iops"`
	// Latency needs TimeEachIO.
	Latency struct{ Max time.Duration } `json:"lat_ns"`
}

// TimeEachIO is the flag that makes fio measure latency.
const TimeEachIO = "--gtod_reduce=0"

// VerifyFlags make fio write blocks with checksums at depth 32, in random
// order, and read each of them back.
var VerifyFlags = []string{"--rw=randwrite", "--iodepth=32", "--verify=xxhash", "--verify_fatal=1", "--verify_state_save=0"}

// StartFio starts fio in the background.
func StartFio(t testing.TB, args ...string) Fio {
	t.Helper()
	// Threads and a small job table spare the emulator fio's costly start.
	common := []string{"--output-format=json", "--eta=never", "--max-jobs=64", "--thread", "--clocksource=clock_gettime",
		"--ioengine=libaio", "--direct=1", "--disk_util=0", "--allow_file_create=0"}
	if !slices.Contains(args, TimeEachIO) { // fio cannot turn it on again.
		common = append(common, "--gtod_reduce=1")
	}
	return Fio{Start(t, nil, "fio", append(common, args...)...)}
}

// Results waits for fio, which must succeed.
func (f Fio) Results(t testing.TB) []FioJob {
	t.Helper()
	if status := f.waitFor(t, 10*time.Minute); status != 0 {
		t.Fatalf("fio exited with status %d", status)
	}
	return f.report(t)
}

// Interrupt ends a fio that is still running, and requires that no job had failed.
func (f Fio) Interrupt(t testing.TB) []FioJob {
	t.Helper()
	f.Signal(t, os.Interrupt)
	f.Wait(t) // the status tells only of the signal
	return f.report(t)
}

func (f Fio) report(t testing.TB) []FioJob {
	t.Helper()
	var report struct{ Jobs []FioJob }
	out := f.Stdout()
	Must(t, json.Unmarshal([]byte(out[max(0, strings.Index(out, "{")):]), &report)) // notes can precede it
	if len(report.Jobs) == 0 {
		t.Fatal("fio ran no job")
	}
	for _, job := range report.Jobs {
		if job.Error != 0 {
			t.Fatalf("fio job %s: %v", job.Name, job.Error)
		}
	}
	return report.Jobs
}

// Verify runs fio with VerifyFlags and then args, which name at least one job.
// Every job must write something and read all of it back.
func Verify(t testing.TB, args ...string) {
	t.Helper()
	for _, job := range StartFio(t, slices.Concat(VerifyFlags, args)...).Results(t) {
		if job.Write.Bytes == 0 || job.Read.Bytes < job.Write.Bytes {
			t.Errorf("fio job %s wrote %d bytes and verified %d", job.Name, job.Write.Bytes, job.Read.Bytes)
		}
	}
}

// Verify checks the disk's first 4 MiB with a mix of sizes. It is the quick
// proof that a session moves data; args can override its choices.
func (d Disk) Verify(t testing.TB, args ...string) {
	t.Helper()
	Verify(t, append([]string{"--name=verify", "--filename=" + d.Block, "--size=4m", "--bssplit=4k/50:8k/20:64k/25:256k/5"}, args...)...)
}
