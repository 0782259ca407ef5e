package activity_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/activity"
)

func newTap(feed *activity.Feed) *activity.Tap {
	tap := new(activity.Tap)
	feed.Attach(tap, func() time.Duration { return 0 })
	return tap
}

func start(t *testing.T, feed *activity.Feed, filter activity.Filter) *activity.Trace {
	t.Helper()
	trace, err := feed.Trace(filter)
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

var from = &activity.Source{Host: "h"}

func TestEveryCommandIsReadInOrderOrCounted(t *testing.T) {
	const total = 40 * activity.RingSize
	var feed activity.Feed
	reader, sleeper := start(t, &feed, activity.Filter{}), start(t, &feed, activity.Filter{})
	tap := newTap(&feed) // A lane may come and go while a trace runs.
	go func() {
		defer feed.Detach(tap)
		for tag := range uint64(total) {
			tap.Record(&activity.Command{From: from, Tag: tag + 1})
		}
	}()
	for seen, last := 0, uint64(0); seen < total; runtime.Gosched() {
		commands, lost := reader.Take()
		for _, c := range commands {
			if c.Tag <= last {
				t.Fatalf("command %d comes after %d", c.Tag, last)
			}
			last = c.Tag
		}
		seen += len(commands) + int(lost)
	}
	reader.Close()
	if commands, _ := sleeper.Take(); len(commands) != activity.RingSize || commands[0].Tag != 1 {
		t.Errorf("a reader that slept has %d commands", len(commands))
	}
}

func TestTapIsOnOnlyWhileSomeoneReads(t *testing.T) {
	var feed activity.Feed
	var traces []*activity.Trace
	tap := newTap(&feed)
	for range activity.MaxTraces {
		traces = append(traces, start(t, &feed, activity.Filter{}))
	}
	if _, err := feed.Trace(activity.Filter{}); !errors.Is(err, activity.ErrTooManyTraces) {
		t.Errorf("one reader too many: %v", err)
	}
	for _, trace := range traces {
		if !tap.On() {
			t.Error("the tap is off under a reader")
		}
		trace.Close()
	}
	if tap.On() {
		t.Error("the tap is on without a reader")
	}
}

func TestStreamMakesNoGarbageForACommand(t *testing.T) {
	var feed activity.Feed
	tap, trace := newTap(&feed), start(t, &feed, activity.Filter{})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	n := testing.AllocsPerRun(3, func() {
		for range activity.RingSize {
			tap.Record(&activity.Command{From: from, Tag: 1 << 40})
		}
		_ = trace.Stream(ended, io.Discard)
	})
	if each := n / activity.RingSize; each > 0.01 {
		t.Errorf("%v allocations for each command", each)
	}
}

func TestFloodsHideNoFence(t *testing.T) {
	const flood, disks = 5000, 1000
	var feed activity.Feed
	logged, leftOut, blocked := map[activity.Kind]int{}, map[activity.Kind]int{}, make(chan struct{})
	j := feed.StartJournal(func(e activity.Event) {
		<-blocked // Nobody waits for a log that hangs.
		logged[e.Kind]++
	}, func(share activity.Share, n int) { leftOut[share.Kind] += n })
	floods := []activity.Kind{activity.Abort, activity.Reset, activity.Mode, activity.Reservation}
	for range flood {
		for _, kind := range floods {
			feed.Tell(activity.Event{Kind: kind, Disk: "d0", By: from})
		}
	}
	for disk := range disks {
		feed.Tell(activity.Event{Kind: activity.Fence, Disk: fmt.Sprint("d", disk), By: from})
	}
	close(blocked)
	<-j.Close()
	for _, kind := range floods {
		if logged[kind] < 200 || leftOut[kind] < flood/2 || logged[kind]+leftOut[kind] != flood {
			t.Errorf("%s: %d logged and %d left out", kind, logged[kind], leftOut[kind])
		}
	}
	if logged[activity.Fence] != disks {
		t.Errorf("%d of %d fences were logged", logged[activity.Fence], disks)
	}
}

func TestStreamHasEachCommandsLineInOrderOfTime(t *testing.T) {
	var feed activity.Feed
	taps, trace, random := []*activity.Tap{newTap(&feed), newTap(&feed), newTap(&feed)}, start(t, &feed, activity.Filter{}), rand.New(rand.NewPCG(1, 2))
	sources, disks := []*activity.Source{{}, {Host: "a\"\n", Initiator: "0x1", Port: 2}}, []*string{nil, new("d\\")}
	some := func() uint64 { return random.Uint64() * random.Uint64N(2) }
	commands := make([]activity.Command, 500)
	for i := range commands {
		commands[i] = activity.Command{
			From: sources[random.IntN(2)], Disk: disks[random.IntN(2)], Ended: time.Duration(i), Took: time.Duration(some()), Tag: some(),
			CDB: [16]byte{0: byte(some()), 15: 0xff}, Sense: activity.Sense(some()), Bytes: uint32(some()), LUN: uint16(some()),
			Status: activity.Status(some()), Device: activity.Device(some()), Function: activity.Function(some()), Silent: some() == 0,
		}
		taps[random.IntN(len(taps))].Record(&commands[i])
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var out bytes.Buffer
	if err := trace.Stream(ended, &out); err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(&out)
	lines := make([]activity.Line, len(commands)+2)
	for i := range lines {
		if err := decoder.Decode(&lines[i]); err != nil {
			t.Fatal(err)
		}
	}
	for i, c := range commands {
		if want := c.Line(time.Unix(0, lines[1].Time+int64(i))); !reflect.DeepEqual(lines[i+1], want) {
			t.Fatalf("got  %+v\nwant %+v", lines[i+1], want)
		}
	}
}
