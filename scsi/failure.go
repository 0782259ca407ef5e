package scsi

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// storeFailure says how a host learns of a store's error.
//
// The choice decides what Linux's dm-multipath does. It passes DATA PROTECT, HARDWARE
// ERROR and UNRECOVERED READ ERROR up to the program. For all else, MEDIUM ERROR: WRITE
// ERROR included, it blames the path and tries the next, with queue_if_no_path for ever.
// That is right only for a store that may come back, or that another gateway may reach.
func storeFailure(op backing.Op, err error, shared bool) (Status, sense.Code) {
	switch {
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.ENOMEM):
		return StatusBusy, sense.None
	case lacksSpace(err):
		return StatusCheckCondition, sense.AllocationFailed
	case errors.Is(err, syscall.EROFS):
		return StatusCheckCondition, sense.WriteProtected
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.ENXIO):
		return StatusCheckCondition, sense.InterventionNeeded
	case shared && (errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.ESHUTDOWN) || errors.Is(err, syscall.ENOTCONN)):
		return StatusCheckCondition, sense.CommunicationFailure
	case onlyReads(op):
		return StatusCheckCondition, sense.ReadError
	default:
		return StatusCheckCondition, sense.TargetFailure
	}
}

func lacksSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func onlyReads(op backing.Op) bool {
	return op == backing.OpRead || op == backing.OpExtent || op == backing.OpPrefetch
}

// requestKind is a kind of request to either of a disk's stores.
type requestKind uint32

const (
	requestNone requestKind = iota
	requestRead
	requestWrite
	requestFlush
	requestDiscard
	requestExtent
	requestPrefetch
	// requestConsult is any request to the reservation store, and requestSave one that changes what survives a restart.
	requestConsult
	requestSave
)

// attempt is a request, as far as it can show that an earlier failure is over. If
// start equals end, it is about no blocks in particular.
type attempt struct {
	kind       requestKind
	start, end int64
}

func attemptOf(r *backing.Request) attempt {
	a := attempt{kind: requestWrite, start: r.Offset, end: r.Offset + r.Length}
	switch r.Op {
	case backing.OpRead:
		a.kind = requestRead
	case backing.OpDiscard:
		a.kind = requestDiscard
	case backing.OpFlush:
		return attempt{kind: requestFlush}
	case backing.OpExtent:
		a.kind, a.end = requestExtent, a.start+1
	case backing.OpPrefetch:
		a.kind = requestPrefetch
	case backing.OpWrite, backing.OpWriteAtomic, backing.OpZero, backing.OpCopy, backing.OpWriteSame, backing.OpCompareAndWrite:
	}
	return a
}

// health remembers what must succeed to show that a disk's last failure is over.
type health struct {
	// mu keeps the calls of OnError and OnRecovery in the order of their causes. It guards
	// writes to the other fields. Lanes read them without it, to pass over most successes.
	mu         sync.Mutex
	awaited    atomic.Uint32 // a requestKind
	start, end atomic.Int64
}

func (h *health) failing() bool { return requestKind(h.awaited.Load()) != requestNone }

func (h *health) await(a attempt) {
	h.start.Store(a.start)
	h.end.Store(a.end)
	h.awaited.Store(uint32(a.kind))
}

// after returns what is still awaited once done has succeeded, and whether that is
// less than before. A host may retry in pieces, so each that covers an end of the range shortens it.
func (h *health) after(done attempt) (left attempt, shorter bool) {
	left = attempt{kind: requestKind(h.awaited.Load()), start: h.start.Load(), end: h.end.Load()}
	switch {
	case done.kind != left.kind && (done.kind != requestSave || left.kind != requestConsult):
		return left, false
	case left.start == left.end, done.start <= left.start && done.end >= left.end:
		return attempt{}, true
	case done.start <= left.start && done.end > left.start:
		left.start = done.end
	case done.start < left.end && done.end >= left.end:
		left.end = done.start
	default:
		return left, false
	}
	return left, true
}

// failed tells the disk's owner of a failure.
func (d *Disk) failed(a attempt, err error) {
	if a.kind < requestConsult && lacksSpace(err) {
		a = attempt{kind: requestWrite}
	}
	d.health.mu.Lock()
	defer d.health.mu.Unlock()
	// The retry of a request that was only put off says nothing of a real failure before it.
	if !errors.Is(err, syscall.EAGAIN) || !d.health.failing() {
		d.health.await(a)
	}
	if tell := d.state.Load().OnError; tell != nil {
		tell(err)
	}
}

// succeeded tells the disk's owner if a shows that the last failure is over.
func (d *Disk) succeeded(a attempt) {
	if _, shorter := d.health.after(a); !shorter {
		return
	}
	d.health.mu.Lock()
	defer d.health.mu.Unlock()
	left, shorter := d.health.after(a)
	if !shorter {
		return
	}
	d.health.await(left)
	if tell := d.state.Load().OnRecovery; tell != nil && left.kind == requestNone {
		tell()
	}
}

// requestFailed books the outcome of the task's request, and reports whether it failed.
func (t *Task) requestFailed() bool {
	disk, err := t.target.unit.disk, t.request.Err
	if err == nil {
		if disk.health.failing() {
			disk.succeeded(attemptOf(&t.request))
		}
		return false
	}
	t.flow.stats.StoreErrors++
	if onlyReads(t.request.Op) {
		disk.readErrors.Add(1)
	} else {
		disk.writeErrors.Add(1)
	}
	disk.failed(attemptOf(&t.request), err)
	return true
}

// storeFailed ends the task, and returns true, if its request failed.
func (t *Task) storeFailed() bool {
	if !t.requestFailed() {
		return false
	}
	t.failAsStore()
	return true
}

// failAsStore ends the task with the failure of its request.
func (t *Task) failAsStore() {
	status, code := storeFailure(t.request.Op, t.request.Err, t.target.state.info.Shared)
	switch {
	case status != StatusCheckCondition:
		t.finish(status)
	case t.request.Op == backing.OpFlush:
		t.failWith(code)
	default:
		t.fail(code.At(uint64(t.request.Offset) >> t.target.state.shift))
	}
}
