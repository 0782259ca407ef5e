package backing

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
)

// exposure knows whether a cache holds changes that a failed flush would lose.
// Only then does a failure last, as ErrFlushFailed; otherwise it fails the requests that met it.
//
// Under direct I/O the cache is the device's, and only changes that were
// acknowledged without a flush count. Under buffered I/O every change counts, even
// one whose request fails: Linux marks its pages clean, so hosts would read data that the
// medium lacks, and ext4 may lose later writes to those pages without an error.
type exposure struct {
	// unflushed says that a change which counts has ended since the last round began.
	// It starts true, since the store's last user may have been killed.
	unflushed atomic.Bool
	// failures counts failed flushes, and cleanings the rounds that made changes durable.
	failures, cleanings atomic.Uint32

	mu       sync.Mutex
	flushing bool // the round that is running began with unflushed changes
}

// history is what had befallen a store when a request started.
type history struct{ failures, cleanings uint32 }

func (e *exposure) now() history { return history{e.failures.Load(), e.cleanings.Load()} }

// add notes a change that has ended. It reports whether a flush failed while the
// change was under way, and so may have lost it unseen. It writes before it reads,
// as flushFailed does, so of two that race at least one sees the other.
func (e *exposure) add(start history) (overtaken bool) {
	if !e.unflushed.Load() { // Pollers share this cache line.
		e.unflushed.Store(true)
	}
	return e.failures.Load() != start.failures
}

func (e *exposure) beginRound() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flushing = e.unflushed.Swap(false)
}

// endRound notes a round that lost nothing: it succeeded, or was not carried out.
func (e *exposure) endRound(succeeded bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.flushing && succeeded:
		e.cleanings.Add(1)
	case e.flushing:
		e.unflushed.Store(true)
	}
	e.flushing = false
}

// flushFailed notes a flush that failed some time after start, and reports whether
// the cache held changes at any time since. A round that succeeded meanwhile may have come too late for them.
func (e *exposure) flushFailed(start history) (lost bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failures.Add(1)
	return e.flushing || e.unflushed.Load() || e.cleanings.Load() != start.cleanings
}

var errOvertaken = fmt.Errorf("a flush failed while this change was under way: %w", syscall.EIO)

// noteChange accounts for a change that has ended, and fails it or the store if it may be lost already.
func (f *file) noteChange(r *Request) {
	counts := r.Err == nil && !r.Durable
	if !f.direct {
		counts = r.Err == nil || r.moved > 0 || f.device == nil
	}
	switch {
	case !counts || !f.exposure.add(r.started):
	case f.direct:
		r.Err = f.ioError(errOvertaken)
	default:
		f.flusher.fail(f.ioError(errOvertaken))
	}
}

// overtaken reports whether a flush has failed since r started. It may have dropped r's
// change from the cache before r's own flush, which then succeeded without it.
func (f *file) overtaken(r *Request) bool { return f.exposure.failures.Load() != r.started.failures }

// repeat makes an overtaken durable change again, so that one bad block does not fail its neighbours.
func (f *file) repeat(r *Request) bool {
	const mostRepeats = 4
	if r.repeats == mostRepeats {
		r.Err = f.ioError(errOvertaken)
		return true
	}
	r.repeats++
	r.moved, r.started = 0, f.exposure.now()
	return f.start(r)
}

// judgeRound takes the result of a round, and breaks the store if data may be lost.
func (f *file) judgeRound(err error) {
	e := &f.exposure
	if err == nil || f.poolIsFull(err) {
		e.endRound(err == nil)
		return
	}
	// A file system may pass even direct writes through the page cache, so a file's failure always counts.
	if e.flushFailed(e.now()) || f.direct && f.device == nil {
		f.flusher.fail(err)
	}
	e.endRound(false)
}

// poolIsFull reports whether the error of a flush is a thin pool's refusal, which loses nothing.
func (f *file) poolIsFull(err error) bool { return f.device != nil && f.device.PoolIsFull(err) }

// durableWriteFailed decides whether more than r has failed.
func (f *file) durableWriteFailed(r *Request) bool {
	switch {
	case errors.Is(r.Err, syscall.ENOSPC), errors.Is(r.Err, ErrTruncated), f.device != nil && errors.Is(r.Err, syscall.EROFS):
		return true // It was turned away before any flush.
	case f.direct && f.exposure.flushFailed(r.started):
		// The write includes a flush, and that may be the part that failed.
		f.flusher.fail(r.Err)
		return f.flusher.refuse(r)
	case f.direct && f.device != nil:
		return true
	}
	// The error may belong to an earlier write in the page cache. A round finds out.
	r.writeErr, r.Err = r.Err, nil
	return f.flush(r)
}
