package scsi

import (
	"sync/atomic"

	"github.com/srptd/srptd/backing"
)

// flushAlone flushes the store on behalf of no command. A failure goes to OnError.
//
// It uses no lane, since there may be none and any may close meanwhile. Its queue
// is polled by whichever goroutine wakes it, one at a time, and holds nothing to close.
func (d *Disk) flushAlone(store backing.Store, done func()) {
	r := &backing.Request{Op: backing.OpFlush}
	r.Done = func() {
		if r.Err != nil {
			d.failed(attemptOf(r), r.Err)
		} else {
			d.succeeded(attemptOf(r))
		}
		done()
	}
	var queue *backing.Queue
	var wakes atomic.Int32 // not yet served; whoever raises it from 0 owns the queue
	serve := func() {
		for n := int32(1); n > 0; n = wakes.Add(-n) {
			for queue.Poll() > 0 {
				continue
			}
		}
	}
	queue = backing.NewQueue(backing.QueueOptions{NoRing: true, Wake: func() {
		if wakes.Add(1) == 1 {
			serve()
		}
	}})
	wakes.Store(1)
	if store.Submit(queue, r) {
		r.Done()
	}
	serve()
}
