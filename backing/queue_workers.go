package backing

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/crew"
	"github.com/srptd/srptd/backing/internal/sys"
)

// threadRetry is the pause after the system had no thread or descriptor to give.
const threadRetry = 10 * time.Millisecond

// openBell reports whether the queue has its eventfd.
func (q *Queue) openBell() bool {
	if q.bell < 0 {
		q.bell, _ = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK) // -1 on failure
	}
	return q.bell >= 0
}

// delegate gives r's system call to a worker.
func (q *Queue) delegate(r *Request) {
	f, path := r.file, r.path()
	r.route = routeWorker
	job := crew.Job{Call: f.callOf(r), Timed: q.baton != nil && !path.pace.Blind.Load()}
	if job.Kind == sys.Write && f.regular != nil {
		job.LeastSize = f.info.Load().Size // in place of watchSize
	}
	if !q.openBell() || !q.workers.Submit(path.workers, r, job, q.bell) {
		r.returned, r.result = true, sys.Failure(syscall.EINTR)
		time.AfterFunc(threadRetry, func() { q.Complete(r) })
	}
}

// reap makes ready the requests whose calls the kernel or a worker has finished.
func (q *Queue) reap() {
	q.reapCallbacks()
	for r, result := q.aio.Next(); r != nil; r, result = q.aio.Next() {
		r.returned, r.result = true, result
		q.ready.Push(r, &r.link)
	}
	for r, outcome := q.workers.Next(); r != nil; r, outcome = q.workers.Next() {
		if outcome.Cut {
			r.file.cutAt(outcome.Size)
		}
		r.path().pace.Worked(outcome.Timing)
		r.returned, r.result = true, outcome.Result
		q.ready.Push(r, &r.link)
	}
}

// reapable reports whether reap would find anything.
func (q *Queue) reapable() bool { return q.aio.Ready() || q.workers.Ready() || q.callbacks.Ready() }
