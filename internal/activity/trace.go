package activity

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"
)

const (
	// MaxTraces bounds what readers can cost a command, and their memory.
	MaxTraces = 4
	// lookPause is the time between two looks at the rings. A poller never wakes a reader, since that takes a system call.
	lookPause = 20 * time.Millisecond
)

// ErrTooManyTraces refuses a reader beyond MaxTraces.
var ErrTooManyTraces = fmt.Errorf("%d traces are running, which is the most; end one of them", MaxTraces)

// Trace is one reader's view of the commands that end. Its methods belong to one goroutine.
type Trace struct {
	feed   *Feed
	filter Filter
	rings  []*ring // under Feed.mu

	looked []*ring
	// batch has what Take has so far; the other two are room for merging another ring into it.
	batch, next, spare []Command
	// epoch is the time at which the lanes' clock read zero.
	epoch time.Time
}

// Trace records the commands that end from now on, until Close.
func (f *Feed) Trace(filter Filter) (*Trace, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.traces) == MaxTraces {
		return nil, ErrTooManyTraces
	}
	t := &Trace{feed: f, filter: filter}
	f.traces = append(f.traces, t)
	for _, tap := range f.taps {
		t.connectLocked(tap, newRing())
	}
	return t, nil
}

func (t *Trace) connectLocked(tap *Tap, r *ring) {
	r.filter, r.clock = t.filter, tap.clock
	t.rings = append(t.rings, r)
	tap.set(append(tap.list(), r))
}

// Close ends the recording.
func (t *Trace) Close() {
	f := t.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	f.traces = slices.DeleteFunc(f.traces, func(other *Trace) bool { return other == t })
	for _, tap := range f.taps {
		tap.set(slices.DeleteFunc(tap.list(), func(r *ring) bool { return slices.Contains(t.rings, r) }))
	}
}

// Take returns the commands since the last call, and how many more found no room. They are valid until the next call.
func (t *Trace) Take() (commands []Command, lost uint64) {
	t.feed.mu.Lock()
	t.looked = t.looked[:0]
	t.rings = slices.DeleteFunc(t.rings, func(r *ring) bool {
		t.looked = append(t.looked, r)
		return r.finished.Load()
	})
	t.feed.mu.Unlock()

	t.batch = t.batch[:0]
	for _, r := range t.looked {
		var n uint64
		if len(t.batch) == 0 {
			t.batch, n = r.take(t.batch)
		} else {
			t.next, n = r.take(t.next[:0])
			t.batch, t.spare = merge(t.spare[:0], t.batch, t.next), t.batch
		}
		lost += n
	}
	if len(t.looked) > 0 {
		t.epoch = time.Now().Add(-t.looked[0].clock())
	}
	return t.batch, lost
}

// merge appends two lists by their times, and keeps the order of each.
func merge(to, a, b []Command) []Command {
	for len(a) > 0 && len(b) > 0 {
		if b[0].Ended < a[0].Ended {
			to, b = append(to, b[0]), b[1:]
		} else {
			to, a = append(to, a[0]), a[1:]
		}
	}
	return append(append(to, a...), b...)
}

// Stream writes the trace as lines of JSON, until a write fails or ctx ends. The last line then has ctx's cause.
func (t *Trace) Stream(ctx context.Context, w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	// The buffer keeps a write's error for Flush.
	send := func(line Line) { _ = json.NewEncoder(out).Encode(line) }
	var e encoder
	var line []byte
	ticks := time.NewTicker(lookPause)
	defer ticks.Stop()
	send(Line{Time: time.Now().UnixNano(), Begun: true})
	for {
		if err := out.Flush(); err != nil {
			return err
		}
		select {
		case <-ticks.C:
		case <-ctx.Done():
		}
		ended := context.Cause(ctx)
		commands, lost := t.Take()
		epoch := t.epoch.UnixNano()
		for i := range commands {
			line = e.append(line[:0], &commands[i], epoch)
			_, _ = out.Write(line)
		}
		if lost > 0 {
			send(Line{Time: time.Now().UnixNano(), Lost: lost})
		}
		if ended != nil {
			send(Line{Time: time.Now().UnixNano(), End: ended.Error()})
			return out.Flush()
		}
	}
}
