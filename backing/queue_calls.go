package backing

import (
	"runtime"
	"syscall"
	"time"

	"github.com/srptd/srptd/backing/internal/aio"
	"github.com/srptd/srptd/backing/internal/baton"
	"github.com/srptd/srptd/backing/internal/pace"
	"github.com/srptd/srptd/backing/internal/sys"
)

// bytesPerPass is how much a pass of Poll copies before it lets the loop answer hosts.
const bytesPerPass = 1 << 20

var (
	noTicket aio.Ticket
	epoch    = time.Now()
)

// now reads a clock that costs half of what time.Now does.
func now() time.Duration { return time.Since(epoch) }

// Serve runs loop, which owns q and polls it, and returns when loop does. It is the
// fast way to use a queue: Poll then makes the stores' system calls itself while they
// are quick, where otherwise it hands each to another thread.
//
// If such a call lasts some milliseconds, that Poll never returns. Serve calls loop
// again on a new goroutine, which owns q from then on, and the first one ends by
// runtime.Goexit once its call is over. So loop must be ready to start afresh wherever it
// calls Poll: it holds no lock there, keeps no state in local variables, and defers nothing
// that touches what it owns. Call Serve once, before any Submit.
func (q *Queue) Serve(loop func()) {
	q.baton, q.batch = baton.New(), new(aio.Batch[Request])
	q.baton.Run(loop, func() {
		q.calling.Stuck()
		// Stores often hang together, so the calls that waited behind this one are not risked.
		q.batch, q.wary = new(aio.Batch[Request]), q.calls.Len()
	})
}

// makeCalls makes the calls that wait, or gives them to workers. The queue is whole
// at each call, since another goroutine may have to go on with it.
func (q *Queue) makeCalls() {
	q.sizeChecked, q.clock = nil, now()
	for copied := 0; copied < bytesPerPass && !q.calls.Empty(); {
		r := q.calls.Pop()
		path := r.path()
		r.route = route(path.quick.Load())
		switch {
		case q.wary > 0 || !path.pace.Quick():
			q.wary = max(q.wary-1, 0)
			q.delegate(r)
			q.clock = now()
		case r.route == routeAIO:
			q.startBatch(r)
		default:
			copied += len(r.Data)
			q.callInPlace(r)
		}
	}
}

// absence is the time from putting the baton down to taking it up.
type absence struct {
	call   baton.Call
	pace   *pace.Pace
	sample pace.Sample
	start  time.Duration
}

// leave comes before a call that may block. Until comeBack, q is not the caller's.
func (q *Queue) leave(p *pace.Pace) absence {
	a := absence{pace: p, start: q.clock}
	q.calling = p
	a.call = q.baton.PutDown()
	a.sample = p.Begin()
	return a
}

// comeBack reports whether q is the caller's again. If not, the caller must hand
// its requests back as a worker would, and end its goroutine.
func (q *Queue) comeBack(a absence) bool {
	end := now()
	a.pace.End(a.sample, end-a.start)
	if !q.baton.TakeUp(a.call) {
		a.pace.Returned()
		return false
	}
	q.clock = end
	return true
}

// needsSizeCheck reports whether r is its file's first write in a row of calls.
func (q *Queue) needsSizeCheck(r *Request) bool {
	if r.kind() != sys.Write || q.sizeChecked == r.file {
		return false
	}
	q.sizeChecked = r.file
	return true
}

func (q *Queue) callInPlace(r *Request) {
	f, check := r.file, q.needsSizeCheck(r)
	away := q.leave(&r.path().pace)
	if check {
		f.watchSize()
	}
	r.returned, r.result = true, 0
	if call := f.callOf(r); call.Offset+int64(len(call.Data)) <= f.intact.Load() {
		r.result = f.makeCall(call)
	}
	if !q.comeBack(away) {
		q.Complete(r)
		runtime.Goexit()
	}
	q.ready.Push(r, &r.link)
}

// startBatch starts r, and the transfers of the same kind and store that follow it.
// A batch has one store, since the kernel submits no more of it while one transfer blocks.
func (q *Queue) startBatch(r *Request) {
	f, path, batch := r.file, r.path(), q.batch
	if !q.openBell() || !q.aio.Begin(batch, q.bell) {
		q.delegate(r)
		return
	}
	check, end := q.needsSizeCheck(r), int64(0)
	for {
		r.route, end = routeAIO, max(end, r.Offset+r.span())
		q.aio.Add(batch, r, f.callOf(r))
		if batch.Full() || q.calls.Empty() || q.calls.Front().path() != path {
			break
		}
		r = q.calls.Pop()
	}
	away, taken := q.leave(&path.pace), 0
	if check {
		f.watchSize()
	}
	if end <= f.intact.Load() {
		taken = batch.Submit()
	}
	mine := q.comeBack(away)
	batch.Refused(taken, func(r *Request, ticket aio.Ticket) {
		r.returned, r.result, r.ticket = true, sys.Failure(syscall.EAGAIN), ticket
		q.Complete(r)
	})
	if !mine {
		runtime.Goexit()
	}
}
