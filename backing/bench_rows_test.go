package backing_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/bench/figure"
)

var chosen = figure.Flags(flag.CommandLine, figure.HostPrefix)

const rowSize, rowDepth = 64 * mib, 32

// rowJob is random 4 KiB requests at rowDepth.
type rowJob struct {
	name    string
	op      backing.Op
	durable bool
	fio     []string
}

var rowJobs = []rowJob{
	{"randread", backing.OpRead, false, []string{"--rw=randread"}},
	{"randwrite", backing.OpWrite, false, []string{"--rw=randwrite"}},
	{"randwrite-durable", backing.OpWrite, true, []string{"--rw=randwrite", "--sync=dsync"}},
}

// BenchmarkRows prints this package's rows of docs/performance.md. It sets its
// own counts, so run it with -benchtime 1x.
func BenchmarkRows(b *testing.B) {
	for _, row := range []struct {
		name   string
		path   func(*testing.B) string
		direct bool
	}{{"store-cached", writtenFile, false}, {"store-direct", writtenFile, true}, {"store-block", loopDevice, true}} {
		if chosen.Row(row.name) {
			b.Run(row.name, func(b *testing.B) { besideFio(b, row.name, row.path(b), row.direct) })
		}
	}
}

// writtenFile has no holes, and is cached in single pages as random writes would leave it.
func writtenFile(b *testing.B) string {
	f, err := os.CreateTemp(diskDir(b), "disk")
	must(b, err)
	data := storeio.Pattern(1, page)
	for range rowSize / page {
		_, err := f.Write(data)
		must(b, err)
	}
	must(b, errors.Join(f.Sync(), f.Close()))
	return f.Name()
}

func loopDevice(b *testing.B) string {
	if os.Geteuid() != 0 {
		fmt.Println("store-block is left out: only root can attach a loop device")
		b.SkipNow()
	}
	device := strings.TrimSpace(string(outputOf(b, "losetup", "--find", "--show", writtenFile(b))))
	b.Cleanup(func() { outputOf(b, "losetup", "--detach", device) })
	return device
}

func outputOf(b *testing.B, name string, args ...string) []byte {
	b.Helper()
	cmd := exec.Command(name, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		b.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return out
}

func besideFio(b *testing.B, row, path string, direct bool) {
	mode, flag := backing.DirectOff, "--direct=0"
	if direct {
		mode, flag = backing.DirectOn, "--direct=1"
	}
	s := open(b, path, backing.Options{Direct: mode})
	period := time.Duration(chosen.Count(500, 20)) * time.Millisecond
	flush := func() { must(b, driver(b, 1, storeio.Served).Do(s, &backing.Request{Op: backing.OpFlush})) }
	for _, job := range rowJobs {
		if f := (figure.Figure{Row: row, Job: job.name, Unit: "IOPS"}); chosen.Job(f.Job) {
			f.Value, f.Peer = figure.Alternate(chosen.Count(7, 1),
				func() float64 { flush(); return job.onStore(b, s, period) },
				func() float64 { flush(); return job.onFio(b, path, flag, period) })
			f.Print()
		}
	}
}

// onFio lets fio batch as a poller does, and spares it the work that is not I/O.
func (j rowJob) onFio(b *testing.B, path, direct string, period time.Duration) float64 {
	out := outputOf(b, "fio", append([]string{
		"--output-format=json", "--name=peer", "--filename=" + path, direct, "--thread", "--ioengine=io_uring", "--bs=4k",
		fmt.Sprint("--iodepth=", rowDepth), fmt.Sprint("--iodepth_batch_submit=", rowDepth), fmt.Sprint("--iodepth_batch_complete_max=", rowDepth),
		"--time_based", fmt.Sprintf("--runtime=%dms", period.Milliseconds()), "--invalidate=0", "--fadvise_hint=0", "--allow_file_create=0",
		"--norandommap", "--randrepeat=0", "--gtod_reduce=1", "--disk_util=0", "--scramble_buffers=0",
	}, j.fio...)...)
	var report struct {
		Jobs [1]struct{ Read, Write struct{ IOPS float64 } }
	}
	must(b, json.Unmarshal(out[max(0, bytes.IndexByte(out, '{')):], &report))
	iops := report.Jobs[0].Read.IOPS + report.Jobs[0].Write.IOPS
	if iops == 0 {
		b.Fatalf("fio did nothing:\n%s", out)
	}
	return iops
}

// onStore submits, polls and sleeps as a poller does, and returns the requests per second.
func (j rowJob) onStore(b *testing.B, s backing.Store, period time.Duration) float64 {
	q, sleep := sleepyQueue(b)
	data, idle := storeio.Aligned(b, rowDepth*page), make([]*backing.Request, 0, rowDepth)
	copy(data, storeio.Pattern(2, len(data)))
	var failure error
	for i := range rowDepth {
		r := &backing.Request{Op: j.op, Durable: j.durable, Data: data[i*page:][:page]}
		r.Done = func() { idle, failure = append(idle, r), cmp.Or(failure, r.Err) }
		r.Done()
	}
	start, count, batch := time.Now(), 0, make([]*backing.Request, 0, rowDepth)
	q.Serve(func() {
		for running := true; running || len(idle) < rowDepth; running = time.Since(start) < period {
			if running {
				batch, idle = idle, batch[:0]
				for _, r := range batch {
					r.Offset = rand.Int64N(rowSize/page) * page
					count++
					if s.Submit(q, r) {
						r.Done()
					}
				}
			}
			if q.Poll() == 0 && (len(idle) == 0 || !running) {
				sleep()
			}
		}
	})
	must(b, failure)
	return float64(count) / time.Since(start).Seconds()
}

func sleepyQueue(b *testing.B) (q *backing.Queue, sleep func()) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	must(b, err)
	one, count := []byte{0: 1, 7: 0}, make([]byte, 8)
	q = backing.NewQueue(backing.QueueOptions{Wake: func() { _, _ = unix.Write(event, one) }})
	b.Cleanup(func() { q.Close(); _ = unix.Close(event) })
	fds := []unix.PollFd{{Fd: int32(event), Events: unix.POLLIN}, {Events: unix.POLLIN}}
	return q, func() {
		fds[1].Fd = int32(q.FD())
		if n, err := unix.Poll(fds, 60_000); n == 0 && err == nil {
			panic("nothing woke the poller")
		}
		if fds[0].Revents != 0 {
			_, _ = unix.Read(event, count) // Only resets the counter.
		}
	}
}
