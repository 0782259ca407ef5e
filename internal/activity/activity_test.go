package activity_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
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
	// Under the race detector a sync.Pool, which encoding/json uses, drops a quarter of what it is given.
	if each := n / activity.RingSize; each > 0.01 && !lossyPools() {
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

// lossyPools reports whether a sync.Pool drops items with no collection.
func lossyPools() bool {
	pool := sync.Pool{New: func() any { return new([64]byte) }}
	return testing.AllocsPerRun(1, func() {
		for range 1000 {
			pool.Put(pool.Get())
		}
	}) > 10
}
