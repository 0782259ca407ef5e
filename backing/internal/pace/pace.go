// Package pace decides whether a poller makes one kind of a store's calls itself.
//
// A call that only computes costs the same on any thread, and is cheapest in place.
// One that sleeps keeps the poller from its other work, and belongs on a worker. Time
// alone cannot tell them apart, since a thread may be preempted and a transfer may be
// large. So when calls are long, a few are watched to see whether the thread sleeps in them.
package pace

import (
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing/internal/sys"
)

const (
	// long is the time above which a call that sleeps costs more than a trip to a worker.
	long = 50 * time.Microsecond
	// After doubtsToWatch long calls, up to watchedCalls are watched.
	doubtsToWatch, watchedCalls = 16, 32
	// A wait is remembered for this many watches.
	memory = 8
	// A second call that slept sends later ones to workers until some in a row have been quick:
	// one for each perQuickCall that it took, within these bounds.
	perQuickCall        = 100 * time.Microsecond
	leastOwed, mostOwed = 8, 1024
	// blindFactor multiplies that number where a worker's call shows nothing.
	blindFactor = 8
)

// Pace is what is known of one kind of call. Any goroutine may use it. The zero
// value takes calls to be quick.
type Pace struct {
	// Blind says that a worker's call is not the one that a poller would make: the
	// poller would only start the I/O, and the worker waits for it.
	Blind atomic.Bool

	stuck    atomic.Int32 // calls that have lost their poller and not returned
	owed     atomic.Int32 // quick calls that workers must still see
	doubts   atomic.Int32 // long calls since the last watched one
	watching atomic.Int32 // calls still to watch
	grudge   atomic.Int32 // watches that must find nothing before the last wait is forgotten
}

// Quick reports whether the next call may be made in place.
func (p *Pace) Quick() bool { return p.stuck.Load() <= 0 && p.owed.Load() <= 0 }

// Stuck counts a call that has been left behind by its poller.
func (p *Pace) Stuck() { p.stuck.Add(1) }

// Returned undoes Stuck.
func (p *Pace) Returned() { p.stuck.Add(-1) }

// Sample is taken before a call in place.
type Sample struct {
	watched bool
	usage   sys.Usage
}

// Begin comes before a call in place.
func (p *Pace) Begin() Sample {
	if p.watching.Load() <= 0 {
		return Sample{}
	}
	return Sample{true, sys.ThreadUsage()}
}

// End comes after that call.
func (p *Pace) End(before Sample, took time.Duration) {
	switch {
	case before.watched && took > long:
		after := sys.ThreadUsage()
		p.watched(Timing{took, after.Computed - before.usage.Computed, after.Sleeps != before.usage.Sleeps})
	case before.watched:
		if p.watching.Add(-1) == 0 {
			p.forgive()
		}
	case took > long:
		// A very long call weighs as much as many that add up to it.
		if p.doubts.Add(int32(min(1+took/time.Millisecond, doubtsToWatch))) >= doubtsToWatch {
			p.doubts.Store(0)
			p.watching.Store(watchedCalls)
		}
	}
}

// Timing is how one call spent its time.
type Timing struct {
	Took, Computed time.Duration
	Slept          bool
}

// waited reports whether the call slept for long, and for longer than it computed.
func (t Timing) waited() bool { return t.Slept && t.Took-t.Computed > max(long, t.Computed) }

// watched takes a long call that was made in place.
func (p *Pace) watched(t Timing) {
	if !t.waited() {
		p.watching.Store(0)
		p.forgive()
		return
	}
	// One wait may have been the thread's own, for a page of code or the garbage collector.
	if p.grudge.Swap(memory) > 0 {
		p.owe(t.Took)
	}
	p.watching.Store(watchedCalls)
}

func (p *Pace) forgive() {
	if p.grudge.Load() > 0 {
		p.grudge.Add(-1)
	}
}

func (p *Pace) owe(took time.Duration) {
	calls := int32(min(max(took/perQuickCall, leastOwed), mostOwed))
	if p.Blind.Load() {
		calls *= blindFactor
	}
	p.owed.Store(max(calls, p.owed.Load()))
}

// Worked takes a call that a worker made.
func (p *Pace) Worked(t Timing) {
	switch {
	case t.waited() && !p.Blind.Load():
		p.owe(t.Took)
	case p.owed.Load() > 0:
		p.owed.Add(-1)
	}
}
