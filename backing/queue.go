package backing

import (
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/srptd/srptd/backing/internal/ring"
	"github.com/srptd/srptd/internal/fifo"
)

const (
	// ringShare is the number of requests that one store may have in one ring.
	// The ring has no limit of its own, so stores never wait for each other.
	ringShare = 256
	// kernelThreads lets 32 stores hang with a full share before a ring has no thread left for others.
	kernelThreads = 32 * ringShare
	// ringRetry is the pause after the kernel had no memory for a submission.
	ringRetry = time.Millisecond
)

// QueueOptions configures a Queue.
type QueueOptions struct {
	// Wake is called, from any goroutine, after a completion that FD will not
	// announce. One call may stand for all completions up to the next Poll.
	Wake func()
	// NoRing keeps the queue off io_uring, so that each store's I/O threads do all blocking I/O.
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
	ring   *ring.Ring[Request] // made at first need

	shares map[*file]*share // the stores that have requests in the ring
	spare  []*share
	// sizeChecked is the file that has been checked for truncation since the last Poll.
	sizeChecked *file
	ready       list // requests that the next pass of Poll advances
	leaders     list // requests that start a flush at the end of this pass

	mail   fifo.Mailbox[Request] // requests handed back by other goroutines
	waking sync.WaitGroup        // calls of wake that Close must outlast

	_ cpu.CacheLinePad
}

// share is one store's part of a ring.
type share struct {
	inRing  int  // at most ringShare
	waiting list // empty unless inRing is ringShare
}

// NewQueue returns a queue on io_uring, or on I/O threads where the system forbids io_uring.
func NewQueue(opts QueueOptions) *Queue {
	q := &Queue{wake: opts.Wake, noRing: opts.NoRing}
	if q.wake == nil {
		q.wake = func() {}
	}
	return q
}

// Poll hands what was submitted to the kernel, calls Done for every request that
// has completed, and returns their number. It never blocks. Once it has returned
// 0, nothing more will complete without FD becoming readable or Wake being called.
//
// Done may submit requests, but must not call Poll.
func (q *Queue) Poll() int {
	q.sizeChecked = nil
	if q.ready.Empty() && q.leaders.Empty() && !q.mail.Pending() && (q.ring == nil || q.ring.Idle()) {
		return 0
	}
	for {
		n := q.advance(q.ready.Take())
		if q.mail.Pending() {
			n += q.advance(q.mail.Take())
		}
		n += q.reap()
		for r := q.leaders.Pop(); r != nil; r = q.leaders.Pop() {
			r.file.startRound(r)
		}
		if more := q.submit(); n > 0 || !more && q.ready.Empty() {
			return n
		}
	}
}

// FD returns a descriptor that is readable while completions wait, or -1 if the
// queue has none to offer at present. Ask again before each sleep.
func (q *Queue) FD() int {
	if q.ring == nil || q.ring.Idle() {
		return -1
	}
	return q.ring.FD()
}

// Complete is how a store finishes a request from any goroutine, after setting r.Err.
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
	if q.ring != nil {
		q.ring.Close()
		q.ring = nil
	}
}

func (q *Queue) callWake() {
	q.wake()
	q.waking.Done()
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

// enqueue gives r's present stage to the ring, and reports false if there is none.
func (q *Queue) enqueue(r *Request) bool {
	if q.ring == nil && !q.openRing() {
		return false
	}
	s := q.shares[r.file]
	if s == nil {
		if last := len(q.spare) - 1; last >= 0 {
			s, q.spare = q.spare[last], q.spare[:last]
		} else {
			s = new(share)
		}
		q.shares[r.file] = s
	}
	r.share = s
	if s.inRing == ringShare {
		s.waiting.Push(r, &r.link)
		return true
	}
	s.inRing++
	r.file.stageOn(q.ring, r)
	return true
}

func (q *Queue) openRing() bool {
	if q.noRing {
		return false
	}
	g, err := ring.New[Request](kernelThreads)
	if err != nil {
		q.noRing = true
		return false
	}
	q.ring, q.shares = g, map[*file]*share{}
	return true
}

// leaveRing passes a place in the ring to the store's next waiting request.
func (q *Queue) leaveRing(f *file, s *share) {
	if r := s.waiting.Pop(); r != nil {
		r.file.stageOn(q.ring, r)
		return
	}
	s.inRing--
	if s.inRing == 0 {
		delete(q.shares, f)
		q.spare = append(q.spare, s)
	}
}

func (q *Queue) reap() int {
	if q.ring == nil || q.ring.Idle() {
		return 0
	}
	var ended list
	for r, result := q.ring.Next(); r != nil; r, result = q.ring.Next() {
		q.leaveRing(r.file, r.share)
		if r.file.ringResult(r, result) {
			ended.Push(r, &r.link)
		}
	}
	return q.advance(ended)
}

// submit enters the kernel if the ring needs it, and reports whether that left
// completions to reap.
func (q *Queue) submit() bool {
	if q.ring == nil || !q.ring.NeedsEnter() {
		return false
	}
	if !q.ring.Enter() {
		q.waking.Add(1)
		time.AfterFunc(ringRetry, q.callWake)
	}
	return q.ring.HasCompletions()
}
