package srp_test

import (
	"flag"
	"runtime"
	"slices"
	"testing"

	"github.com/srptd/srptd/tests/bench/figure"
)

var chosen = figure.Flags(flag.CommandLine, figure.HostPrefix)

const (
	benchRounds = 21
	// roundCommands take some tens of milliseconds.
	roundCommands = 200_000
)

// BenchmarkRows prints this package's rows of docs/performance.md. It sets its
// own counts, so run it with -benchtime 1x.
func BenchmarkRows(b *testing.B) {
	for _, row := range []struct {
		name    string
		measure func(*testing.B, string)
	}{
		{"cost", measureCost},
		{"reserved", compareLayouts(layout{reserved: true}, layout{}, countAllocations(layout{reserved: true}))},
		{"limited", compareLayouts(layout{limited: true}, layout{}, countAllocations(layout{limited: true}))},
		{"traced", compareLayouts(layout{traced: true}, layout{}, countAllocations(layout{traced: true}))},
		{"recorded", compareLayouts(layout{recorded: true}, layout{}, countAllocations(layout{recorded: true}))},
		{"pollers", compareLayouts(layout{pollers: 2, channels: 2}, layout{})},
		{"channels", compareLayouts(layout{channels: 256, depth: 4 * loadDepth}, layout{channels: 4, depth: 4 * loadDepth}, measureIdleChannels)},
		{"neighbour", measureNeighbour},
	} {
		if chosen.Row(row.name) {
			b.Run(row.name, func(b *testing.B) { row.measure(b, row.name) })
		}
	}
}

func chosenTraffics() []traffic {
	return slices.DeleteFunc(traffics(), func(kind traffic) bool { return !chosen.Job(kind.name) })
}

func (d *driver) round() float64 { return d.rate(chosen.Count(roundCommands, 1000)) }

func measureCost(b *testing.B, row string) {
	for _, kind := range chosenTraffics() {
		d, rates := newDriver(b, kind, layout{}), make([]float64, benchRounds)
		for i := range rates {
			rates[i] = d.round()
		}
		slices.Sort(rates)
		figure.Figure{Row: row, Job: kind.name, Unit: "ns", Value: 1e9 / rates[benchRounds/2]}.Print()
	}
	countAllocations(layout{})(b, row)
}

func compareLayouts(subject, peer layout, more ...func(*testing.B, string)) func(*testing.B, string) {
	return func(b *testing.B, row string) {
		for _, kind := range chosenTraffics() {
			f := figure.Figure{Row: row, Job: kind.name, Unit: "commands/s"}
			f.Value, f.Peer = figure.Alternate(benchRounds, newDriver(b, kind, subject).round, newDriver(b, kind, peer).round)
			f.Print()
		}
		for _, measure := range more {
			measure(b, row)
		}
	}
}

// countAllocations reports the worst kind of command.
func countAllocations(shape layout) func(*testing.B, string) {
	return func(b *testing.B, row string) {
		if f := (figure.Figure{Row: row, Job: "allocations", Unit: "each"}); chosen.Job(f.Job) {
			for _, kind := range traffics() {
				f.Value = max(f.Value, newDriver(b, kind, shape).allocations())
			}
			f.Print()
		}
	}
}

// measureIdleChannels counts the heap and all registered memory but receive
// buffers, once the channels have done work.
func measureIdleChannels(b *testing.B, row string) {
	const job, added = "idle-memory", 252
	if !chosen.Job(job) {
		return
	}
	d := newDriver(b, traffics()[0], layout{channels: 4, depth: 4 * loadDepth})
	held := func() int {
		var stats runtime.MemStats
		d.rate(roundCommands / 10)
		d.settle()
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc) + d.device.otherBytes()
	}
	before := held()
	d.login(added)
	_ = d.feeders[0].exchange(4 * added) // Takes the unit attentions.
	figure.Figure{Row: row, Job: job, Unit: "KiB", Value: float64(held()-before) / added / 1024}.Print()
}
