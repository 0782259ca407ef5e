//go:build guest

package crash

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

var logins = flag.Int("logins", 40, "logins in each of the two login tests")

const metricsAddress = "127.0.0.1:9555"

func serveWithMetrics(t *testing.T) *lab.Srptd {
	t.Helper()
	head := fmt.Sprintf("metrics = %q\nlog_level = 'warn'\n", metricsAddress)
	return lab.NewSrptd(t).Configure(t, head+rig.Tables(rig.Disk{Path: lab.NullBlock(t, 8*lab.MiB, "memory_backed=1")})).Start(t)
}

// usage is what the daemon holds. Sizes are in KiB.
type usage struct {
	Descriptors, Goroutines, Threads   int
	Registered, Pinned, Resident, Heap int
	CPU                                time.Duration
}

func number(t *testing.T, text, name string) float64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + name + `\s+(\S+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no %s in:\n%s", name, text)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	lab.Must(t, err)
	return value
}

func pinned(t *testing.T, daemon *lab.Srptd) int {
	t.Helper()
	return int(number(t, lab.Read(t, fmt.Sprintf("/proc/%d/status", daemon.PID())), "VmPin:"))
}

func measure(t *testing.T, daemon *lab.Srptd) usage {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}, Timeout: rig.Patience}
	response, err := client.Get("http://" + metricsAddress + "/metrics")
	lab.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	lab.Must(t, err)
	metric := func(name string) int { return int(number(t, string(body), name)) }
	return usage{
		Descriptors: metric("process_open_fds"), Goroutines: metric("go_goroutines"), Threads: metric("go_threads"),
		Registered: metric("srptd_memory_used_bytes") / lab.KiB,
		Pinned:     pinned(t, daemon),
		Resident:   metric("process_resident_memory_bytes") / lab.KiB,
		Heap:       metric("go_memstats_heap_alloc_bytes") / lab.KiB,
		CPU:        time.Duration(number(t, string(body), "process_cpu_seconds_total") * float64(time.Second)),
	}
}

// atRest measures once only so many channels are left, and the figures have stopped moving.
func atRest(t *testing.T, daemon *lab.Srptd, channels int) (now usage) {
	t.Helper()
	lab.Eventually(t, "the channels to end", func() bool { return len(rig.Status(t, daemon).Hosts[0].Channels) == channels })
	lab.Eventually(t, "the daemon to come to rest", func() bool {
		last := now
		time.Sleep(500 * time.Millisecond) // A teardown takes up to 250 ms.
		now = measure(t, daemon)
		return now.Descriptors == last.Descriptors && now.Goroutines == last.Goroutines && now.Pinned == last.Pinned
	})
	return now
}

// exchange writes a page, and reads it back.
func exchange(t *testing.T, c *initiator.Channel, n int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	page := workload.Extent{First: n % 1024, Pages: 1}
	want, got := page.Data(workload.Version(n+1)), make([]byte, workload.PageSize)
	lab.Must(t, c.Ready(ctx, 0))
	lab.Must(t, c.Write(ctx, 0, page.LBA(), 512, want))
	lab.Must(t, c.Read(ctx, 0, page.LBA(), 512, got))
	if !bytes.Equal(got, want) {
		t.Fatalf("exchange %d read back other data", n)
	}
}

// lean asks for little, since the initiator's own set-up costs as much as the target's.
func lean(extension int) initiator.Options {
	return initiator.Options{Extension: uint64(extension), Depth: 2}
}

// With a lasting channel the poller and its queues stay, and must not wear out.
// They keep the receive buffers of the most channels that they had at once, so there
// each visitor waits for the last one's teardown.
// Without one they are made and freed again and again, and the visits may overlap.
func TestLoginsLeaveNothingBehind(t *testing.T) {
	for lasting, name := range []string{"alone", "beside a lasting channel"} {
		t.Run(name, func(t *testing.T) {
			daemon := serveWithMetrics(t)
			line := daemon.Target(t, "dest="+lab.IPv4)
			for range lasting {
				c := rig.Connect(t, line, lean(0))
				defer c.Close()
				defer exchange(t, c, 0)
			}
			warmUp := max(*logins/10, 10)
			var warm usage
			for n := 1; n <= *logins; n++ {
				held := visit(t, daemon, line, n)
				if lasting > 0 {
					lab.Eventually(t, "the visitor's memory to return", func() bool { return pinned(t, daemon) < held })
				}
				if n == warmUp {
					warm = atRest(t, daemon, lasting)
					t.Logf("after %d logins: %+v", n, warm)
				} else if n%1000 == 0 {
					t.Logf("after %d logins, not at rest: %+v", n, measure(t, daemon))
				}
			}
			end := atRest(t, daemon, lasting)
			t.Logf("after %d logins: %+v", *logins, end)
			checkFlat(t, warm, end)
			if got := rig.Status(t, daemon).Counters.Logins; got != uint64(*logins+lasting) {
				t.Errorf("the daemon counts %d logins", got)
			}
		})
	}
}

// visit comes as a new nexus each time. Some visits move data, and some say goodbye.
// It returns the memory that was pinned during the visit.
func visit(t *testing.T, daemon *lab.Srptd, line string, n int) int {
	t.Helper()
	c := rig.Connect(t, line, lean(n))
	defer c.Close()
	if n%10 == 1 {
		exchange(t, c, n)
	}
	held := pinned(t, daemon)
	if n%2 == 0 {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		lab.Must(t, c.Logout(ctx))
	}
	return held
}

func checkFlat(t *testing.T, warm, end usage) {
	t.Helper()
	// A scrape holds a few descriptors and goroutines, and the Go heap swings by 4 MiB between collections.
	if end.Descriptors > warm.Descriptors+2 || end.Goroutines > warm.Goroutines+4 ||
		end.Pinned > warm.Pinned || end.Registered > warm.Registered || end.Resident > warm.Resident+6*lab.KiB {
		t.Errorf("leak: the daemon went from %+v to %+v", warm, end)
	}
}

func TestHundredChannels(t *testing.T) {
	daemon := serveWithMetrics(t)
	line := daemon.Target(t, "dest="+lab.IPv4)
	idle := atRest(t, daemon, 0)
	t.Logf("idle: %+v", idle)
	cost := map[int]usage{}
	for _, count := range []int{10, 100} {
		before, began := measure(t, daemon), time.Now()
		var channels []*initiator.Channel
		for n := range count {
			channels = append(channels, rig.Connect(t, line, lean(n)))
		}
		loggedIn := time.Since(began)
		for n, c := range channels {
			exchange(t, c, n)
		}
		took := time.Since(began)
		cost[count] = measure(t, daemon)
		status := rig.Status(t, daemon)
		t.Logf("%d channels: logged in after %s, data moved after %s, with %s of the daemon's CPU: %+v",
			count, loggedIn.Round(time.Millisecond), took.Round(time.Millisecond), cost[count].CPU-before.CPU, cost[count])
		if got := len(status.Hosts[0].Channels); got != count || status.Memory.Used > status.Memory.Limit {
			t.Errorf("the daemon has %d channels, and %+v", got, status.Memory)
		}
		for _, c := range channels {
			c.Close()
		}
		if end := atRest(t, daemon, 0); end.Pinned > idle.Pinned {
			t.Errorf("leak: %d KiB stay pinned", end.Pinned)
		}
	}
	if few, many := cost[10], cost[100]; many.Pinned > 10*few.Pinned || many.Resident-idle.Resident > 10*(few.Resident-idle.Resident) {
		t.Errorf("memory grows faster than the channels: %+v for 10, %+v for 100", few, many)
	}
}
