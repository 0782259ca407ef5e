package activity

import (
	"bufio"
	"cmp"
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
	batch  []Command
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
		t.batch, n = r.take(t.batch)
		lost += n
	}
	if len(t.looked) > 0 {
		t.epoch = time.Now().Add(-t.looked[0].clock())
	}
	if len(t.looked) > 1 {
		slices.SortStableFunc(t.batch, func(a, b Command) int { return cmp.Compare(a.Ended, b.Ended) })
	}
	return t.batch, lost
}

// Line is a line of a trace as it leaves the daemon: a command, a loss, the beginning or the end. It has
// numbers, which the reader puts into words, so that a trace gives the daemon no garbage to collect.
type Line struct {
	// Time is in nanoseconds since 1970.
	Time int64 `json:"time_ns"`

	Host      string        `json:"host,omitempty"`
	Initiator string        `json:"initiator,omitempty"`
	Port      uint16        `json:"target_port,omitempty"`
	Disk      string        `json:"disk,omitempty"`
	LUN       uint16        `json:"lun,omitempty"`
	Device    Device        `json:"device_type,omitempty"`
	Tag       uint64        `json:"tag,omitempty"`
	CDB       []byte        `json:"cdb,omitempty"`
	Function  Function      `json:"function,omitempty"`
	Status    Status        `json:"status,omitempty"`
	Sense     Sense         `json:"sense,omitempty"`
	Silent    bool          `json:"silent,omitempty"`
	Bytes     uint32        `json:"bytes,omitempty"`
	Took      time.Duration `json:"latency_ns,omitempty"`

	Begun bool   `json:"begun,omitempty"`
	Lost  uint64 `json:"lost,omitempty"`
	End   string `json:"end,omitempty"`
}

// Line returns the command, which ended at that time, as a line. The line's CDB is c's.
func (c *Command) Line(at time.Time) Line {
	line := Line{
		Time: at.UnixNano(), Host: c.From.Host, Initiator: c.From.Initiator, Port: c.From.Port, LUN: c.LUN, Device: c.Device,
		Tag: c.Tag, Function: c.Function, Status: c.Status, Sense: c.Sense, Silent: c.Silent, Bytes: c.Bytes, Took: c.Took,
	}
	if c.Disk != nil {
		line.Disk = *c.Disk
	}
	if c.Function == 0 {
		line.CDB = c.CDB[:]
	}
	return line
}

// Stream writes the trace as lines of JSON, until a write fails or ctx ends. The last line then has ctx's cause.
func (t *Trace) Stream(ctx context.Context, w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	encoder, line := json.NewEncoder(out), new(Line)
	send := func(next Line) {
		*line = next
		_ = encoder.Encode(line) // The buffer keeps a write's error for Flush.
	}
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
		for i := range commands {
			send(commands[i].Line(t.epoch.Add(commands[i].Ended)))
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
