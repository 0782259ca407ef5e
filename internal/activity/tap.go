package activity

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

// RingSize is how many commands of one lane can wait for one reader.
const RingSize = 8192

// Tap is a lane's end of the traces. It has a ring for each, so that no two threads write to one.
type Tap struct {
	rings atomic.Pointer[[]*ring] // nil while nobody traces; replaced under Feed.mu
	clock func() time.Duration
}

// On reports whether anyone traces. It is all that a command costs otherwise.
func (t *Tap) On() bool { return t.rings.Load() != nil }

// Record gives c to each trace that wants it and has room. Only the lane's thread may call it.
func (t *Tap) Record(c *Command) {
	rings := t.rings.Load()
	if rings == nil {
		return
	}
	for _, r := range *rings {
		if r.filter.wants(c) {
			r.put(c)
		}
	}
}

// Attach adds a lane, also to the traces that are running. Any goroutine may read its clock.
func (f *Feed) Attach(t *Tap, clock func() time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t.clock = clock
	f.taps = append(f.taps, t)
	for _, trace := range f.traces {
		trace.connectLocked(t, newRing())
	}
}

// Detach removes a lane. What it has recorded is still read.
func (f *Feed) Detach(t *Tap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taps = slices.DeleteFunc(f.taps, func(other *Tap) bool { return other == t })
	for _, r := range t.list() {
		r.finished.Store(true)
	}
}

// list returns a copy of the tap's rings.
func (t *Tap) list() []*ring {
	if rings := t.rings.Load(); rings != nil {
		return slices.Clone(*rings)
	}
	return nil
}

func (t *Tap) set(rings []*ring) {
	if len(rings) == 0 {
		t.rings.Store(nil)
	} else {
		t.rings.Store(&rings)
	}
}

// Filter chooses the commands of a trace. The zero value takes all.
type Filter struct {
	Host, Disk string
	// Errors leaves out the commands whose status was GOOD.
	Errors bool
}

func (f *Filter) wants(c *Command) bool {
	return (!f.Errors || c.Status != Good || c.Silent || c.Function != 0) &&
		(f.Host == "" || f.Host == c.From.Host) &&
		(f.Disk == "" || c.Disk != nil && f.Disk == *c.Disk)
}

// ring passes commands from one lane to one reader. When it is full, new ones are only counted.
type ring struct {
	filter Filter
	clock  func() time.Duration
	slots  *[RingSize]Command

	// The lane writes these.
	written, lost atomic.Uint64
	room          uint64 // as of its last look at taken
	finished      atomic.Bool

	_     cpu.CacheLinePad
	taken atomic.Uint64
}

func newRing() *ring { return &ring{slots: new([RingSize]Command)} }

func (r *ring) put(c *Command) {
	at := r.written.Load()
	if r.room == 0 {
		r.room = RingSize - (at - r.taken.Load())
		if r.room == 0 {
			r.lost.Add(1)
			return
		}
	}
	r.room--
	r.slots[at%RingSize] = *c
	r.written.Store(at + 1)
}

// take appends what waits, and says how many commands have been lost since the last call.
func (r *ring) take(to []Command) (_ []Command, lost uint64) {
	from, end := r.taken.Load(), r.written.Load()
	for from != end {
		at := from % RingSize
		n := min(end-from, RingSize-at)
		to, from = append(to, r.slots[at:at+n]...), from+n
	}
	r.taken.Store(end)
	return to, r.lost.Swap(0)
}
