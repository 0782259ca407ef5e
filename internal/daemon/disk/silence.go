package disk

import (
	"sync/atomic"
	"time"
)

// stopwatch tells any goroutine how long something has been going on.
type stopwatch struct{ began atomic.Pointer[time.Time] }

// start reports false, and changes nothing, if it is running already.
func (s *stopwatch) start() bool { return s.began.CompareAndSwap(nil, new(time.Now())) }

func (s *stopwatch) stop() { s.began.Store(nil) }

func (s *stopwatch) elapsed() time.Duration {
	if began := s.began.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

// Silence returns how long an operation or a preview has been waiting for the store, if one is.
func (d *Disk) Silence() time.Duration { return max(d.operating.elapsed(), d.previewing.elapsed()) }

// ReconcileLater is Reconcile for a store that hangs. It returns at once, and calls that
// come before its turn share one. What it finds is logged and shown by status.
func (d *Disk) ReconcileLater() {
	if d.reconcileDue.Swap(true) {
		return
	}
	go d.recheck(func() bool { return d.reconcileDue.Swap(false) })
}
