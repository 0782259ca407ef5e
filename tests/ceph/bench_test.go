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
// engine, which take turns with it. It fails if both are below the goal.
func BenchmarkStore(b *testing.B) {
	const rounds, goal = 7, 0.90
	image := cluster.Image(b, 64*mib)
	cluster.RBD(b, "bench", cephlab.Pool+"/"+image, "--io-type", "write", "--io-size", "4M", "--io-total", "64M") // fills it
	for _, job := range []benchJob{
		{"read", backing.OpRead, 4096, 30000}, {"write", backing.OpWrite, 4096, 1500}, {"read", backing.OpRead, 256 << 10, 1000},
	} {
		b.Run(fmt.Sprintf("%s-%dKiB", job.kind, job.block>>10), func(b *testing.B) {
			var speeds, toBench, toFio []float64
			for range rounds {
				bench := rbdBench(b, image, job)
				own := drive(b, image, job)
				speeds, toBench, toFio = append(speeds, own), append(toBench, own/bench), append(toFio, own/fioRBD(b, image, job))
			}
			slices.Sort(speeds)
			slices.Sort(toBench)
			slices.Sort(toFio)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(speeds[rounds/2], "IOPS")
			b.ReportMetric(toBench[rounds/2], "x-rbd-bench")
			b.ReportMetric(toFio[rounds/2], "x-fio")
			b.Logf("ratios to rbd bench: %.2f, to fio: %.2f", toBench, toFio)
			if max(toBench[rounds/2], toFio[rounds/2]) < goal {
				b.Errorf("below %.2f times both rbd bench and fio", goal)
			}
		})
	}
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

// drive returns the requests per second of the store.
func drive(b *testing.B, image string, job benchJob) float64 {
	store, wake := open(b, image), make(chan struct{}, 1)
	defer store.Close()
	q := backing.NewQueue(backing.QueueOptions{Wake: func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	}})
	defer q.Close()
	started, ended := 0, 0
	submit := func(r *backing.Request) {
		started++
		r.Offset = rand.Int64N(store.Info().Size/r.Length) * r.Length
		if store.Submit(q, r) {
			b.Fatal(r.Err)
		}
	}
	requests := make([]backing.Request, benchDepth)
	for i := range requests {
		r := &requests[i]
		r.Op, r.Length, r.Data = job.op, int64(job.block), storeio.Pattern(1, job.block)
		r.Done = func() {
			must(b, r.Err)
			ended++
			if started < job.count {
				submit(r)
			}
		}
	}
	start := time.Now()
	for i := range requests {
		submit(&requests[i])
	}
	for ended < job.count {
		if q.Poll() == 0 {
			<-wake
		}
	}
	return float64(job.count) / time.Since(start).Seconds()
}
