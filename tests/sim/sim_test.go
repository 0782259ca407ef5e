// Only one goroutine runs at a time, so the race detector would only make the seeds slow.

//go:build !race

package sim

import (
	"flag"
	"os"
	"runtime/debug"
	"testing"
	"testing/synctest"

	"github.com/srptd/srptd/internal/testing/memfabric"
)

var (
	firstSeed = flag.Uint64("first", 0, "the first seed")
	seedCount = flag.Uint64("seeds", 500, "how many seeds to run")
	tracing   = flag.Bool("trace", false, "print every event")
	only      = flag.String("only", "", "stop at the first failure of this checker, and ignore the others")
)

// A sample of this many seeds must reach every event.
const fullSample = 500

func TestSeeds(t *testing.T) { synctest.Test(t, runSeeds) }

func runSeeds(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(300))
	const progressEvery, mostFailures = 10000, 5
	arena, total, failures := &memfabric.Arena{}, counts{}, 0
	for n := range *seedCount {
		seed := *firstSeed + n
		w := newWorld(seed, arena, total)
		if *tracing {
			w.trace = os.Stdout
		}
		if f := w.run(); f != nil && (*only == "" || *only == string(f.checker)) {
			t.Errorf("seed %d, step %d: checker %q: %s\nreplay: go test ./tests/sim -run TestSeeds -v -args -first %[1]d -seeds 1 -trace",
				seed, w.step, f.checker, f.text)
			failures++
			if *only != "" || failures == mostFailures {
				return
			}
		}
		if (n+1)%progressEvery == 0 {
			t.Logf("%d seeds run, %d failed", n+1, failures)
		}
	}
	t.Logf("events in %d seeds:\n%s", *seedCount, total)
	for _, e := range events {
		if total[e] == 0 && *seedCount >= fullSample && *only == "" {
			t.Errorf("no seed reached %q", e)
		}
	}
}

// The second run has the first one's stale memory, and other orders of Go's maps.
func TestSeedReplays(t *testing.T) { synctest.Test(t, replaySeeds) }

func replaySeeds(t *testing.T) {
	arena, seen := &memfabric.Arena{}, map[uint64]bool{}
	for seed := range uint64(40) {
		var hashes [2]uint64
		for i := range hashes {
			w := newWorld(seed, arena, counts{})
			if f := w.run(); f != nil {
				t.Fatalf("seed %d: checker %q: %s", seed, f.checker, f.text)
			}
			hashes[i] = w.hash
		}
		if hashes[0] != hashes[1] || seen[hashes[0]] {
			t.Errorf("seed %d gave the traces %x, which should be equal and unlike any other seed's", seed, hashes)
		}
		seen[hashes[0]] = true
	}
}
