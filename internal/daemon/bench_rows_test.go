package daemon_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/bench/figure"
)

var chosen = figure.Flags(flag.CommandLine, figure.HostPrefix)

// BenchmarkRows prints this package's row of docs/performance.md. It sets its own counts, so run it with -benchtime 1x.
func BenchmarkRows(b *testing.B) {
	const row, around = "catalog", 100
	if !chosen.Row(row) {
		return
	}
	p := startProvider(b)
	p.add()
	if f := (figure.Figure{Row: row, Job: "allocations", Unit: "each"}); chosen.Job(f.Job) {
		f.Value = p.allocations()
		f.Print()
	}
	// medianAt adds disks, and returns the median time of the last ones, in milliseconds.
	medianAt := func(count int) float64 {
		for p.disks < count-around {
			p.add()
		}
		times := make([]float64, around)
		for i := range times {
			times[i] = p.add().Seconds() * 1000
		}
		slices.Sort(times)
		return times[around/2]
	}
	if f := (figure.Figure{Row: row, Job: "create-and-map", Unit: "ms"}); chosen.Job(f.Job) {
		f.Peer = medianAt(chosen.Count(500, 2*around))
		f.Value = medianAt(chosen.Count(5000, 4*around))
		f.Print()
	}
}

// provider is a daemon with a pool, and one host that is logged in and gets all its disks.
type provider struct {
	*testing.B
	client api.Service
	host   *initiator.Channel
	disks  int
}

func (p *provider) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func startProvider(b *testing.B) *provider {
	p := &provider{B: b}
	dir, err := os.MkdirTemp("/var/tmp", "srptd") //nolint:usetesting // The state must be on a real disk.
	p.must(err)
	b.Cleanup(func() { p.must(os.RemoveAll(dir)) })
	p.must(os.Mkdir(filepath.Join(dir, "pool"), 0o700))
	toml := fmt.Sprintf("state_dir = '$D/state'\nsocket = '$D/s'\n[target]\nguid = '%016x'\n%s%s", guid, poolTable, hostTable("h", "any", ""))
	cfg, err := config.Parse("bench.toml", []byte(strings.ReplaceAll(toml, "$D", dir)))
	p.must(err)
	log, memory := logrus.New(), memfabric.New()
	log.SetOutput(io.Discard)
	var device *memfabric.Device
	d, err := daemon.Start(daemon.Options{Config: cfg, Log: log, Lines: io.Discard, OpenFabric: func(deliver func(srp.Event)) (daemon.Fabric, error) {
		device = memory.AddDevice(memfabric.Generous(), deliver)
		return &fabric{device: device, changed: make(chan struct{})}, nil
	}})
	p.must(err)
	b.Cleanup(func() { p.must(d.Stop(time.Minute)) })
	dial := memory.NewHost(memfabric.HostConfig{IP: netip.MustParseAddr("192.0.2.11")}).Dialer(device, 1)
	p.host, err = initiator.Login(context.Background(), dial, initiator.Options{Target: wire.NewPortID(guid, guid)})
	p.must(err)
	p.client = rest.NewClient(admin.NewClient(cfg.Socket).Do)
	return p
}

// add creates and maps a disk through the admin socket.
func (p *provider) add() time.Duration {
	name, start := fmt.Sprint("d", p.disks), time.Now()
	p.must(errOf(p.client.CreateDisk(p.Context(), operator, api.CreateDisk{Name: name, Pool: "p", Size: mib})))
	p.must(errOf(p.client.Map(p.Context(), operator, api.CreateMap{Disk: name, Host: "h"})))
	p.disks++
	return time.Since(start)
}

// allocations counts those of the target's data path for each command to the first disk. The host and the fabric have their own.
func (p *provider) allocations() float64 {
	const pairs = 2000
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	data := make([]byte, 4096)
	_, err := p.host.Do(p.Context(), initiator.Request{}, nil) // It takes the unit attention.
	p.must(err)
	for p.host.Read(p.Context(), initiator.LUN(0), 0, 512, data) != nil {
		p.must(p.Context().Err())
	}
	var counts [2]int64
	for round := range counts { // The first warms up.
		for range pairs {
			p.must(p.host.Write(p.Context(), initiator.LUN(0), 0, 512, data))
			p.must(p.host.Read(p.Context(), initiator.LUN(0), 0, 512, data))
		}
		counts[round] = pollersAllocations()
	}
	if counts[0] == 0 {
		p.Fatal("not even a poller's warming up was counted")
	}
	return float64(counts[1]-counts[0]) / (2 * pairs)
}

// pollersAllocations counts all that pollers have made so far, apart from those of the in-memory fabric.
func pollersAllocations() (count int64) {
	runtime.GC()
	runtime.GC() // The profile lags by a collection.
	records := make([]runtime.MemProfileRecord, 1<<16)
	n, _ := runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		var names strings.Builder
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			names.WriteString(frame.Function + "\n")
		}
		if stack := names.String(); strings.Contains(stack, "/srp.(*poller)") && !strings.Contains(stack, "/memfabric.") {
			count += record.AllocObjects
		}
	}
	return count
}
