package backing

import (
	"sync"
	"time"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/aio"
	"github.com/srptd/srptd/backing/internal/baton"
	"github.com/srptd/srptd/backing/internal/callback"
	"github.com/srptd/srptd/backing/internal/crew"
	"github.com/srptd/srptd/backing/internal/pace"
	"github.com/srptd/srptd/backing/internal/sys"
	"github.com/srptd/srptd/internal/fifo"
)

// QueueOptions configures a Queue.
type QueueOptions struct {
	// Wake is called, from any goroutine, after a completion that FD will not
	// announce. One call may stand for all completions up to the next Poll.
	Wake func()
	// NoRing has each store's I/O threads do all blocking I/O, so that the queue needs
	// no descriptor. That suits one which is made for a few requests.
	NoRing bool
}

// Queue is one poller's way to the stores. Only Complete may be called from
// another goroutine.
//
// A queue with requests in flight must keep being polled: one of them may be
// running a flush that other queues wait for.
type Queue struct {
	_ cpu.CacheLinePad // its neighbours in memory may be another poller's

	wake   func()
	noRing bool

	ready   list // requests that the next pass of Poll advances
	leaders list // requests that start a flush in the next pass

	// These are for the calls that Poll makes itself, under Serve.
	baton   *baton.Baton
	calls   list          // requests whose call is still to be made
	calling *pace.Pace    // that of the last call
	clock   time.Duration // when it ended
	// wary is how many of calls still go to workers after a takeover.
	wary int
	// sizeChecked is the file that was last checked for truncation in this pass.
	sizeChecked *file
	batch       *aio.Batch[Request]

	aio       aio.Engine[Request]
	workers   crew.Desk[Request]
	callbacks callback.Tray[Request]
	bell      int // an eventfd that these ring, made at first need, or -1

	mail   fifo.Mailbox[Request] // requests handed back by other goroutines
	waking sync.WaitGroup        // calls of wake that Close must outlast

	_ cpu.CacheLinePad
}

// NewQueue returns an idle queue.
func NewQueue(opts QueueOptions) *Queue {
	q := &Queue{wake: opts.Wake, noRing: opts.NoRing, bell: -1}
	if q.wake == nil {
		q.wake = func() {}
	}
	return q
}

// Poll hands what was submitted to the kernel, calls Done for every request that
// has completed, and returns their number. It never blocks; but see Serve. Once it has
// returned 0, nothing more will complete without FD becoming readable or Wake being called.
//
// Done may submit requests, but must not call Poll.
func (q *Queue) Poll() int {
	if q.baton != nil {
		q.baton.Breathe()
	}
	for !q.ready.Empty() || !q.calls.Empty() || !q.leaders.Empty() || q.mail.Pending() || q.reapable() {
		for r := q.leaders.Pop(); r != nil; r = q.leaders.Pop() {
			r.file.startRound(r)
		}
		if !q.calls.Empty() {
			q.makeCalls()
		}
		q.reap()
		n := q.advance(q.ready.Take())
		if q.mail.Pending() {
			n += q.advance(q.mail.Take())
		}
		if n > 0 {
			return n
		}
	}
	return 0
}

// FD returns a descriptor that is readable while completions wait, or -1 if the
// queue has none to offer at present. Ask again before each sleep.
func (q *Queue) FD() int {
	if q.aio.Idle() && q.workers.Idle() && q.callbacks.Idle() {
		return -1
	}
	// Poll leaves the bell ringing, so that a busy loop makes no system call for it.
	sys.Silence(q.bell)
	q.callbacks.Arm()
	if q.reapable() {
		sys.Ring(q.bell)
	}
	return q.bell
}

// Complete is how a store finishes a request from any goroutine, after setting r.Err.
// It may call Wake, so the store should hold no lock of its own.
func (q *Queue) Complete(r *Request) {
	// Once r is in the mailbox, the owner may finish it and call Close.
	q.waking.Add(1)
	if q.mail.Put(r, &r.link) {
		q.wake()
	}
	q.waking.Done()
}

// Close releases the queue. No request may be in flight. Wake is not called
// once Close has returned.
func (q *Queue) Close() {
	q.waking.Wait()
	q.aio.Close()
	q.workers.Close()
	q.callbacks.Close()
	if q.bell >= 0 {
		_ = unix.Close(q.bell)
		q.bell = -1
	}
}

// advance moves each request on by a stage and returns how many completed.
func (q *Queue) advance(requests list) (completed int) {
	for r := requests.Pop(); r != nil; r = requests.Pop() {
		if r.file == nil || r.file.advance(r) {
			r.progress = progress{}
			r.Done()
			completed++
		}
	}
	return completed
}

// handBack returns r, which may belong to another queue, to its owner. Only
// the owner of q may call it.
func (q *Queue) handBack(r *Request) {
	if r.queue == q {
		q.ready.Push(r, &r.link)
	} else {
		r.queue.Complete(r)
	}
}
