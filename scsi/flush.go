package scsi

import (
	"sync/atomic"

	"github.com/srptd/srptd/backing"
)

// Flush waits for the requests that are in the store, flushes it, and calls done from any
// goroutine; done must not block. The disk must not be configured meanwhile.
func (d *Disk) Flush(done func(error)) {
	store := d.state.Load().Store
	if store == nil {
		done(nil)
		return
	}
	d.server.raise(&barrier{matches: d.usedBy, awaits: d.awaitAccess, unhurried: true, drained: func() { d.flushAlone(store, done) }})
}

// awaitAccess is awaitStore without the tasks that are held, as by a pause.
func (d *Disk) awaitAccess(t *Task, b *barrier) milestone {
	if !t.accessing {
		return passed
	}
	return d.awaitStore(t, b)
}

// flushAlone flushes the store on behalf of no command. A failure goes to OnError.
//
// It cannot use a lane's queue, since there may be no lane and any may close meanwhile.
// So it makes a queue of its own, which has no descriptor and therefore needs no closing.
// Whichever goroutine wakes that queue polls it, one at a time.
func (d *Disk) flushAlone(store backing.Store, done func(error)) {
	r := &backing.Request{Op: backing.OpFlush}
	r.Done = func() {
		if r.Err != nil {
			d.failed(attemptOf(r), r.Err)
		} else {
			d.succeeded(attemptOf(r))
		}
		done(r.Err)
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
