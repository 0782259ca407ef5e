//go:build guest

package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/srptd/srptd/tests/bench/figure"
	"github.com/srptd/srptd/tests/lab"
)

var choice = figure.Flags(flag.CommandLine, "")

// job is a fixed number of I/Os, about a second's worth on the guest's clock.
type job struct {
	pattern           string
	kib, depth, count int
}

var (
	fastJobs = []job{
		{"randread", 4, 1, 1000}, {"randread", 4, 32, 2000},
		{"randwrite", 4, 1, 1000}, {"randwrite", 4, 32, 2000},
		{"randread", 64, 8, 400}, {"randwrite", 64, 8, 400},
		{"read", 512, 4, 64}, {"write", 512, 4, 64},
	}
	slowJobs = []job{{"randread", 4, 32, 3200}}
)

var commonArgs = []string{"--iomem=shmhuge", "--hugepage-size=2m", "--invalidate=1"}

func (j job) String() string { return fmt.Sprintf("%s-%dk-depth%d", j.pattern, j.kib, j.depth) }

// args run a part of the job, scaled, on a file or device.
func (j job) args(path string, divisor int) []string {
	return []string{
		"--name=" + j.String(), "--stonewall", "--filename=" + path, "--rw=" + j.pattern, fmt.Sprintf("--bs=%dk", j.kib),
		fmt.Sprint("--iodepth=", j.depth), fmt.Sprintf("--io_size=%dk", choice.Count(j.count/divisor, j.depth)*j.kib),
	}
}

// steady removes what would move the figures from run to run.
func steady(t *testing.T) {
	lab.Set(t, "/proc/sys/vm/nr_hugepages", "16")
	// One side's dirty pages must not be written back on the other's time.
	lab.Set(t, "/proc/sys/vm/dirty_writeback_centisecs", "0")
	lab.Set(t, "/proc/sys/vm/dirty_background_ratio", "30")
	lab.Set(t, "/proc/sys/vm/dirty_ratio", "60")
}

func TestIOPS(t *testing.T) {
	steady(t)
	for _, p := range pairs {
		jobs := slices.DeleteFunc(slices.Clone(p.jobs), func(j job) bool { return !choice.Job(j.String()) })
		if choice.Row(p.row) && len(jobs) > 0 {
			t.Run(p.row, func(t *testing.T) { p.compare(t, jobs) })
		}
	}
}

// compare runs all the jobs in one fio, which is slow to start. Huge pages fix
// the buffers' layout, which otherwise moves results by 15%. Short runs come
// before each job, to fault in code and buffers, and at the end, as fio's final
// job is slower than the others.
func (p pair) compare(t *testing.T, jobs []job) {
	subject, peer := p.start(t)
	args := slices.Clone(commonArgs)
	for _, j := range jobs {
		args = slices.Concat(args, j.args(subject, 8), j.args(peer, 8), j.args(subject, 1), j.args(peer, 1))
	}
	results := lab.StartFio(t, append(args, job{"read", 4, 1, 1}.args(peer, 1)...)...).Results(t)
	for i, j := range jobs {
		f := figure.Figure{Row: p.row, Job: j.String(), Unit: "IOPS", Value: iops(results[4*i+2]), Peer: iops(results[4*i+3])}
		if p.latency > 0 && max(f.Value, f.Peer) > 1.01*float64(j.depth)/p.latency.Seconds() {
			t.Fatalf("%.0f and %.0f IOPS are more than the disk can do: a cache was warm", f.Value, f.Peer)
		}
		f.Print()
	}
}

func iops(result lab.FioJob) float64 { return result.Read.IOPS + result.Write.IOPS }
