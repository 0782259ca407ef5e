package soak

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/internal/workload"
)

var (
	duration = flag.Duration("duration", 10*time.Second, "how long to run; longer if not every fault has been tried by then")
	cpuShare = flag.Float64("share", 1, "the share of one core to use")
	keep     = flag.Bool("keep", true, "keep the images and the log of a failed run")
	seed     = flag.Uint64("seed", 1, "chooses the commands and faults, but not their timing")
)

// patience bounds each step of a host or the operator.
const patience = 3 * time.Minute

type soak struct {
	target   *target
	tally    tally
	batches  atomic.Int64
	stopping atomic.Bool
	began    time.Time
}

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string, n int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
	return t.counts[what]
}

func (t *tally) get(what string) int { return t.add(what, 0) }

// awaitTraffic lets the hosts take some steps, if they can.
func (s *soak) awaitTraffic(steps int64) {
	goal := s.batches.Load() + steps
	for tries := 0; tries < 200 && s.batches.Load() < goal && !s.stopping.Load(); tries++ {
		time.Sleep(10 * time.Millisecond)
	}
}

// pace sleeps off the CPU time beyond the share. All sleepers wake together, so work comes in bursts.
func (s *soak) pace() {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // It cannot fail for this process.
	const slack = 200 * time.Millisecond
	if ahead := time.Duration(float64(usage.Utime.Nano()+usage.Stime.Nano()) / *cpuShare) - time.Since(s.began); ahead > slack {
		time.Sleep(ahead)
	}
}

// repeat takes steps until the soak stops, and stops it at the first failure.
func (s *soak) repeat(t *testing.T, who string, step func(context.Context) error) {
	for !s.stopping.Load() {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		err := step(ctx)
		cancel()
		if err != nil {
			t.Errorf("%s, at %s: %v", who, time.Now().Format(time.TimeOnly), err)
			if !s.stopping.Swap(true) && errors.Is(err, context.DeadlineExceeded) {
				t.Log(stacks())
			}
		}
		s.pace()
	}
}

// watch asks for the status while all else goes on.
func (s *soak) watch(ctx context.Context) error {
	status, err := s.target.status(ctx)
	if err == nil && status.Memory.Used > status.Memory.Limit {
		err = fmt.Errorf("memory is over its limit: %+v", status.Memory)
	}
	if time.Since(s.began) > *duration && s.tally.get("rounds of faults") > 0 && s.tally.get("fences") > 0 {
		s.stopping.Store(true)
	}
	time.Sleep(200 * time.Millisecond)
	return err
}

func TestSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("`make unit` runs it")
	}
	// A test's own directory may be on tmpfs, where nothing is flushed.
	dir, err := os.MkdirTemp("/var/tmp", "srptd-soak")
	must(t, err)
	defer func() {
		if t.Failed() && *keep {
			t.Log("the images and the daemon's whole log are in", dir)
		} else {
			must(t, os.RemoveAll(dir))
		}
	}()
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	defer log.Close()
	defer showLogOnFailure(t, log.Name())

	before := held(t)
	s := &soak{target: newTarget(dir, log), tally: tally{counts: map[string]int{}}, began: time.Now()}
	must(t, s.target.configure())
	must(t, s.target.start())
	var hosts []*host
	var running sync.WaitGroup
	for id := range hostCount {
		h := &host{soak: s, id: id, random: rand.New(rand.NewPCG(*seed, uint64(id))), book: workload.NewBook()}
		hosts = append(hosts, h)
		running.Go(func() {
			defer h.close()
			s.repeat(t, hostName(id), h.step)
		})
	}
	running.Go(func() {
		s.repeat(t, "operator", (&operator{soak: s, random: rand.New(rand.NewPCG(*seed, hostCount))}).step)
	})
	running.Go(func() { s.repeat(t, "status", s.watch) })
	running.Wait()
	must(t, s.target.daemon.Stop(patience))
	for _, what := range slices.Sorted(maps.Keys(s.tally.counts)) {
		t.Logf("%9d %s", s.tally.counts[what], what)
	}
	if t.Failed() {
		return
	}
	s.checkImages(t, hosts)
	for _, fabric := range s.target.fabrics {
		must(t, fabric.Check())
	}
	checkReleased(t, before)
}

// checkImages reads the files behind the daemon's back.
func (s *soak) checkImages(t *testing.T, hosts []*host) {
	read := func(e workload.Extent) []byte {
		image, err := os.Open(s.target.image(e.Disk))
		must(t, err)
		defer image.Close()
		data := make([]byte, e.Pages*workload.PageSize)
		_, err = image.ReadAt(data, int64(e.First)*workload.PageSize)
		must(t, err)
		return data
	}
	for disk := range diskCount {
		if s.tally.get("pages checked on "+diskName(disk)) == 0 {
			t.Errorf("no read of disk %d ever succeeded", disk)
		}
		for _, h := range hosts {
			region := workload.Extent{Disk: disk, First: firstPage(disk) + h.id*regionPages, Pages: regionPages}
			must(t, h.book.Check(region, read(region)))
		}
	}
	value, err := workload.VersionOf(read(counter), counter.Disk, counter.First)
	must(t, err)
	if least, doubt := s.tally.get("increments"), s.tally.get("increments in doubt"); int(value) < least || int(value) > least+doubt {
		t.Errorf("the counter is %d after %d increments, with %d more in doubt", value, least, doubt)
	}
}

type resources struct{ descriptors, goroutines int }

func held(t *testing.T) resources {
	descriptors, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return resources{len(descriptors), runtime.NumGoroutine()}
}

func checkReleased(t *testing.T, before resources) {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		now := held(t)
		if now.descriptors <= before.descriptors && now.goroutines <= before.goroutines {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("leak: the process holds %+v, and held %+v before the daemon started\n%s", now, before, stacks())
		}
	}
}

func stacks() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // A Builder never fails.
	return text.String()
}

func showLogOnFailure(t *testing.T, path string) {
	if text, err := os.ReadFile(path); err == nil && t.Failed() {
		lines := bytes.SplitAfter(text, []byte("\n"))
		t.Logf("the end of the daemon's log:\n%s", bytes.Join(lines[max(0, len(lines)-60):], nil))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
