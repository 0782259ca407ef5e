package top

import (
	"context"
	"errors"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/internal/admin"
)

// after is the status of a daemon that has had the same traffic for n intervals of 2 s.
func after(n uint64) *admin.Status {
	s := admin.Seconds(n)
	return &admin.Status{
		Uptime: 2 * s,
		Disks:  []admin.Disk{{Name: "fast", State: admin.DiskOnline}, {Name: "hung", State: admin.DiskOnline}, {Name: "gone", State: admin.DiskMissing}},
		Hosts:  []admin.Host{{Name: "one", Channels: make([]admin.Channel, 2)}, {Name: "two", Channels: make([]admin.Channel, 1)}, {Name: "away"}},
		Counters: admin.Counters{
			LatencyBounds: []admin.Seconds{0.001, 0.002, 0.004}, Stalls: admin.Stalls{Buffers: 4 * n, ReadDepth: 2 * n},
			Flows: []admin.Flow{
				{
					Disk: "fast", Host: "one", InStore: 6 * s, OnFabric: s, Waiting: s, InFlight: 3,
					Read: admin.Traffic{Commands: 1000 * n, Bytes: n << 21, Time: 8 * s, Latency: []uint64{0, 1000 * n, 0, 0}},
				},
				{Disk: "fast", Host: "two", Write: admin.Traffic{Commands: 1000 * n, Failed: 2 * n, Bytes: n << 31, Latency: []uint64{0, 0, 1000 * n, 0}}},
				{Disk: "hung", Host: "two", InFlight: 5},
				{Disk: "removed", Host: "removed"},
			},
		},
	}
}

func wantRows(t *testing.T, lines []line, rows ...string) {
	t.Helper()
	text := join(lines, false, "", "\n")
	squeezed := regexp.MustCompile(` +`).ReplaceAllString(text, " ")
	for _, row := range rows {
		if !strings.Contains(squeezed, row) {
			t.Errorf("want %q in\n%s", row, text)
		}
	}
}

func TestFigures(t *testing.T) {
	var w window
	for n := range uint64(3) {
		w.advance(after(100 + n))
	}
	v := view{width: 200, glyphs: &asciiGlyphs}
	wantRows(t, v.report(&w, time.Now()),
		"healthy up 3m24s hosts 2 of 3 channels 3",
		"\nfast 1.00k 1.00MiB 1.00GiB 2.00ms 3.96ms 4.00ms 4.00 3 1.00 75% 12% 12%\n",
		"\none 500 1.00MiB 0B 1.50ms 1.99ms 2.00ms 4.00 3 0 75% 12% 12%\n",
		"\nhung 0 0B 0B - - - 0 5 0 - - - 5 stuck\n", "- missing\n", "- not connected\n",
		"\nall 1.00k", "2.00/s for buffers, 1.00/s for send slots")
}

func TestAHungStoreShowsWhileOtherCommandsEnd(t *testing.T) {
	var w window
	status := after(2)
	status.Counters.Flows[0].StoreWait = 12
	w.advance(after(1))
	w.advance(status)
	v := view{width: 200, glyphs: &asciiGlyphs}
	wantRows(t, v.report(&w, time.Now()), "12% 3 stuck\n")
}

func TestARestartOrANewCounterMakesNoSpike(t *testing.T) {
	var w window
	w.advance(after(1))
	restarted := after(500)
	restarted.Started = time.Now()
	w.advance(restarted)
	if w.measured || w.total.last.commands != 0 {
		t.Errorf("a restart counted %v commands", w.total.last.commands)
	}
	renewed := after(1)
	renewed.Started, renewed.Uptime = restarted.Started, restarted.Uptime+2
	w.advance(renewed)
	if w.total.last.iops() != 1000 {
		t.Errorf("counters that began again gave %v IOPS", w.total.last.iops())
	}
}

func TestPercentileOfTheOpenBucket(t *testing.T) {
	l := load{bounds: []admin.Seconds{1, 2}, latency: []float64{1, 0, 1}}
	if low, high := l.percentile(25), l.percentile(99); low != 0.5 || high != 2 {
		t.Errorf("got %v and %v", low, high)
	}
}

func TestGraph(t *testing.T) {
	rows, peak := unicodeGlyphs.graph([]float64{99, 0, math.NaN(), 0.1, 8, 12, 16}, 6, 2)
	if got := strings.Join(rows, "|"); got != "    ▄█|  ▁███" || peak != 16 {
		t.Errorf("got %q with the peak %v", got, peak)
	}
}

func TestKeysScrollAndSort(t *testing.T) {
	var w window
	status := after(2)
	status.Disks[0], status.Disks[2] = status.Disks[2], status.Disks[0]
	w.advance(after(1))
	w.advance(status)
	v := view{width: 80, height: 4, glyphs: &asciiGlyphs, graphs: true}
	wantRows(t, v.screen(&w, nil), "\ngone ", "7 more")
	v.press("s")
	wantRows(t, v.screen(&w, nil), "\nfast ")
	v.press(strings.Repeat("\x1b[B", 50))
	wantRows(t, v.screen(&w, nil), "\naway ")
	if v.press("x") || !v.press("q") || !v.press("\x03") {
		t.Error("only q and the control keys should quit")
	}
}

func TestAnyScreenFitsAndStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w window
		name := rapid.String().Draw(t, "name") + "\x1b[2J\n"
		for _, n := range rapid.SliceOfN(rapid.Uint64Range(0, 1<<30), 1, 5).Draw(t, "times") {
			status := after(n)
			status.Disks[0].Name, status.Counters.Flows[0].Disk, status.Disks[1].State = name, name, admin.DiskState(name)
			status.Problems = []string{name, name, name}
			w.advance(status)
		}
		v := view{width: rapid.IntRange(1, 250).Draw(t, "width"), height: rapid.IntRange(1, 50).Draw(t, "height"), glyphs: &unicodeGlyphs, graphs: true}
		v.scroll = rapid.IntRange(-5, 20).Draw(t, "scroll")
		lines := v.screen(&w, rapid.SampledFrom([]error{nil, nil, errors.New(name)}).Draw(t, "trouble"))
		if len(lines) > v.height {
			t.Fatalf("%d lines", len(lines))
		}
		for _, l := range lines {
			if text := l.render(false); cells(text) > v.width || strings.ContainsFunc(text, unicode.IsControl) {
				t.Fatalf("bad line %q", text)
			}
		}
	})
}

func TestPrintOutlastsTheDaemon(t *testing.T) {
	away := errors.New("no srptd is running")
	play := func(count int, script ...*admin.Status) (string, error) {
		var out strings.Builder
		err := Print(t.Context(), &out, Options{Interval: time.Millisecond, Status: func(context.Context) (admin.Status, error) {
			var next *admin.Status
			if len(script) > 0 {
				next, script = script[0], script[1:]
			}
			if next == nil {
				return admin.Status{}, away
			}
			return *next, nil
		}}, count)
		return out.String(), err
	}
	out, err := play(3, after(7), after(8), nil, after(1), after(2))
	if err != nil || strings.Count(out, "1.00k") != 4 || strings.Count(out, away.Error()) != 1 {
		t.Errorf("%v:\n%s", err, out)
	}
	if out, err := play(0); !errors.Is(err, away) || out != "" {
		t.Errorf("with no daemon at the start: %v, %q", err, out)
	}
	if _, err := play(1, after(1)); !errors.Is(err, away) {
		t.Errorf("with no daemon at the end: %v", err)
	}
}
