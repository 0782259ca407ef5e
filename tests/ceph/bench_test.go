//go:build rbd

package ceph

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

const benchDepth = 32

// benchJob is count requests of block bytes each, at random offsets.
type benchJob struct {
	kind         string
	op           backing.Op
	block, count int
}

// BenchmarkStore gives the median ratios of the store's speed to those of rbd bench and of fio's rbd
// engine, which take turns with it. It fails if the ratio to the faster of them is below the goal.
// The store's CPU time and thread switches for each request vary less on a busy machine.
func BenchmarkStore(b *testing.B) {
	const rounds, goal = 7, 0.90
	image := cluster.Image(b, 64*mib)
	cluster.RBD(b, "bench", cephlab.Pool+"/"+image, "--io-type", "write", "--io-size", "4M", "--io-total", "64M") // fills it
	for _, job := range []benchJob{
		{"read", backing.OpRead, 4096, 30000}, {"write", backing.OpWrite, 4096, 1500}, {"read", backing.OpRead, 256 << 10, 1000},
	} {
		b.Run(fmt.Sprintf("%s-%dKiB", job.kind, job.block>>10), func(b *testing.B) {
			var speeds, toBench, toFio, cpu, switches []float64
			for range rounds {
				bench := rbdBench(b, image, job)
				own := drive(b, image, job)
				speeds, toBench, toFio = append(speeds, own.iops), append(toBench, own.iops/bench), append(toFio, own.iops/fioRBD(b, image, job))
				cpu, switches = append(cpu, own.microseconds), append(switches, own.switches)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(speeds), "IOPS")
			b.ReportMetric(median(toBench), "x-rbd-bench")
			b.ReportMetric(median(toFio), "x-fio")
			b.ReportMetric(median(cpu), "CPU-µs/IO")
			b.ReportMetric(median(switches), "switches/IO")
			b.Logf("ratios to rbd bench: %.2f, to fio: %.2f", toBench, toFio)
			if ratio := min(median(toBench), median(toFio)); ratio < goal {
				b.Errorf("%.2f times the faster of rbd bench and fio; the goal is %.2f", ratio, goal)
			}
		})
	}
}

// median sorts the values.
func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// rbdBench returns the requests per second of rbd bench without its cache.
func rbdBench(b *testing.B, image string, job benchJob) float64 {
	out := cluster.RBD(b, "bench", cephlab.Pool+"/"+image, "--id", cephlab.User, "--rbd_cache=false", "--io-type", job.kind, "--io-pattern", "rand",
		"--io-size", strconv.Itoa(job.block), "--io-threads", strconv.Itoa(benchDepth), "--io-total", strconv.Itoa(job.block*job.count))
	iops, err := strconv.ParseFloat(regexp.MustCompile(`ops/sec: *([\d.]+)`).FindStringSubmatch(out)[1], 64)
	must(b, err)
	return iops
}

// fioRBD returns the requests per second of fio's rbd engine without librbd's cache.
func fioRBD(b *testing.B, image string, job benchJob) float64 {
	fio := exec.CommandContext(b.Context(), "fio", "--name=peer", "--output-format=json", "--ioengine=rbd", "--direct=1", "--invalidate=0",
		"--clientname="+cephlab.User, "--pool="+cephlab.Pool, "--rbdname="+image, "--rw=rand"+job.kind, "--norandommap",
		fmt.Sprint("--bs=", job.block), fmt.Sprint("--iodepth=", benchDepth), fmt.Sprint("--io_size=", job.block*job.count))
	fio.Env, fio.Stderr = append(os.Environ(), "CEPH_CONF="+cluster.ConfigWith(b, "rbd_cache = false")), os.Stderr
	out, err := fio.Output()
	must(b, err)
	type side struct {
		IOPS     float64
		Requests int `json:"total_ios"`
	}
	var report struct{ Jobs [1]struct{ Read, Write side } }
	must(b, json.Unmarshal(out, &report))
	did := report.Jobs[0]
	if n := did.Read.Requests + did.Write.Requests; n < job.count {
		b.Fatalf("fio made %d of %d requests", n, job.count)
	}
	return did.Read.IOPS + did.Write.IOPS
}

// cost is the speed of a run, and what the process spent on each request.
type cost struct{ iops, microseconds, switches float64 }

// spent returns the CPU time and the thread switches of the process so far.
func spent(b *testing.B) (cpu time.Duration, switches int64) {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), usage.Nvcsw + usage.Nivcsw
}

// drive runs the job on the store.
func drive(b *testing.B, image string, job benchJob) cost {
	store, d := open(b, image), storeio.NewDriver(1, false)
	defer store.Close()
	defer d.Close()
	started := 0
	submit := func(r *backing.Request) {
		started++
		r.Offset = rand.Int64N(store.Info().Size/r.Length) * r.Length
		if d.Start(store, 0, r) {
			b.Fatal(r.Err)
		}
	}
	requests := make([]backing.Request, benchDepth)
	for i := range requests {
		r := &requests[i]
		r.Op, r.Length, r.Data = job.op, int64(job.block), storeio.Pattern(1, job.block)
	}
	cpuBefore, switchesBefore := spent(b)
	start := time.Now()
	for i := range requests {
		r := &requests[i]
		submit(r)
		counted := r.Done
		var again func()
		again = func() {
			counted()
			if r.Err != nil {
				b.Fatal(r.Err)
			}
			if started < job.count {
				submit(r)
				r.Done = again
			}
		}
		r.Done = again
	}
	d.Wait()
	took, count := time.Since(start), float64(job.count)
	cpu, switches := spent(b)
	return cost{count / took.Seconds(), float64((cpu - cpuBefore).Microseconds()) / count, float64(switches-switchesBefore) / count}
}
