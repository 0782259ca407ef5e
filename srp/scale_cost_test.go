package srp_test

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
)

var measureScale = flag.Bool("crowd", false, "print the cost of 100 and of 1,000 channels and disks")

func cpuTime(r *rig) time.Duration {
	var usage syscall.Rusage
	r.Must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// TestScaleCost is `make scale`. It prints the least of several runs, hosts and
// fabric included, and judges nothing.
func TestScaleCost(t *testing.T) {
	if !*measureScale {
		t.Skip("run by `make scale`")
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	const runs, credits, rounds = 5, 16, 10
	var names []string
	least := map[string]map[int]float64{}
	for _, n := range []int{100, 1000} {
		record := func(name string, value float64) {
			if least[name] == nil {
				names, least[name] = append(names, name), map[int]float64{}
			}
			if old, ok := least[name][n]; !ok || value < old {
				least[name][n] = value
			}
		}
		for range runs {
			runtime.GC()
			srptest.Run(t, memfabric.Generous(), config{Disks: n}, func(r *rig) {
				timed := func(name string, f func()) {
					runtime.GC()
					start := cpuTime(r)
					f()
					record(name+", CPU ms", (cpuTime(r)-start).Seconds()*1000)
				}
				c := newCrowd(r)
				r.SetPolicy(c.policy(credits, 0))
				timed("log in", c.logIn)
				timed("20 commands each", func() {
					for range rounds {
						c.allAtOnce()
					}
				})
				timed("status", func() { record("registered memory, MiB", float64(r.Status().Memory)/(1<<20)) })
				var heap runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&heap)
				record("all live memory, MiB", float64(heap.HeapAlloc)/(1<<20))
				timed("reload that moves every disk", func() { r.SetPolicy(c.policy(credits, 1)) })
				timed("log out", c.logOut)
			})
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "channels and disks\t100\t1,000\tratio")
	for _, name := range names {
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.1f\n", name, least[name][100], least[name][1000], least[name][1000]/least[name][100])
	}
	table.Flush()
}
