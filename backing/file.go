package backing

import (
	"math"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// stage is what a request to a file is waiting for. Stages change only on the
// request's own queue, or under the flusher's lock.
//
//	Submit → stageIO → done
//	            ↓ durable change      ↑ durable read
//	Submit → stageFollow ──────→ stageSynced → done
//	            ↓                     ↑
//	         stageLead → stageSync ───┘
type stage uint8

const (
	stageIO     stage = iota // the operation itself, on the ring or a worker
	stageAhead               // a worker, to read ahead and go on to stageIO
	stageFollow              // a flush that another request runs
	stageLead                // its queue, to start the next flush
	stageSync                // the flush that it runs
	stageSynced              // its queue, after a flush that succeeded
	stageFailed              // its queue, with Err set for good
)

// progress is the state of a request in flight. It is zero at other times.
type progress struct {
	queue *Queue
	file  *file
	lane  *lane // while it is in the ring
	moved int   // bytes of Data transferred
	stage stage
	// started is the store's history at Submit.
	started history
	// writeErr is the error of a failed write, kept while a round learns whether more has failed.
	writeErr error
}

// medium is what a file store rests on.
type medium uint8

const (
	onDevice medium = iota // a block device
	onMemory               // tmpfs: nothing blocks, and there is nothing to flush
	onLocal                // a file system whose lseek to the end takes no lock
	onOther                // any other, such as NFS or FUSE
)

// file is a store on a regular file or a block device.
type file struct {
	path string
	// fd carries the lock and all transfers.
	fd int
	// sideFD is a second opening of a regular file, or -1. Extents are sought on
	// it, because lseek holds the position lock of its descriptor while it waits
	// for the disk, and pollers lseek on fd.
	sideFD int
	medium medium
	device device
	direct bool
	// readOnly is how fd was opened. Info.ReadOnly also follows a device's write protection.
	readOnly bool
	// ext4 is set for a file system that io_uring never asks for a buffered write on the caller's thread.
	ext4 bool

	info atomic.Pointer[Info]
	// intact is the lowest size at which the file was found cut short.
	intact atomic.Int64
	cache  pageCache

	flusher   flusher
	exposure  exposure
	transfers *workers
	ranges    *workers

	mu     sync.Mutex // orders Refresh, Grow and Close
	closed bool
}

func newFile(path string, fd int, opts Options) *file {
	f := &file{path: path, fd: fd, sideFD: -1, readOnly: opts.ReadOnly}
	f.exposure.unflushed.Store(true)
	f.intact.Store(math.MaxInt64)
	f.flusher.onFailure = opts.OnFlushFailure
	if opts.FlushFailed {
		f.flusher.failure = f.ioError(ErrFlushFailed)
		f.flusher.saved = true
		f.flusher.broken.Store(true)
	}
	f.transfers = newWorkers(transferWorkers, f.work)
	f.ranges = newWorkers(rangeWorkers, f.work)
	return f
}

func (f *file) Info() Info { return *f.info.Load() }

func (f *file) Submit(q *Queue, r *Request) bool {
	r.Err = f.info.Load().check(f, r)
	if r.Err != nil {
		return true
	}
	r.progress = progress{queue: q, file: f, started: f.exposure.now()}
	if !f.start(r) {
		return false
	}
	r.progress = progress{}
	return true
}

// start, like every method that takes a request on, reports whether it is complete.
func (f *file) start(r *Request) bool {
	switch {
	case f.readOnly && r.Op == OpFlush:
		return !f.flusher.broken.Load() || f.flusher.refuse(r)
	case f.readOnly:
		return f.startIO(r)
	case r.Op == OpFlush, r.Op == OpRead && r.Durable:
		return f.flush(r)
	case r.Durable && r.Op.changes() && f.flusher.broken.Load():
		return f.flusher.refuse(r)
	}
	return f.startIO(r)
}

func (f *file) startIO(r *Request) bool {
	r.stage = stageIO
	if r.span() == 0 {
		return true
	}
	if q := r.queue; r.Op == OpWrite && q.sized != f {
		// Writes that enter the ring together need one look.
		if f.watchSize(); f.medium != onMemory && q.ring != nil {
			q.sized = f
		}
	}
	switch {
	case r.Offset+r.span() > f.intact.Load():
		r.Err = f.ioError(ErrTruncated)
		return true
	case r.Op != OpRead && r.Op != OpWrite:
		f.ranges.submit(r)
		return false
	case f.medium == onMemory:
		f.transferInline(r)
		return f.endIO(r)
	case r.Op == OpRead && !f.direct:
		return f.readBuffered(r)
	}
	f.dispatch(r)
	return false
}

// dispatch starts a transfer or flush that may block.
func (f *file) dispatch(r *Request) {
	if r.stage == stageIO && f.misaligned(r) || r.stage == stageSync && f.syncsTwice() || !r.queue.enqueue(r) {
		f.transfers.submit(r)
	}
}

// advance takes r on once what its stage waited for has happened.
func (f *file) advance(r *Request) bool {
	switch r.stage {
	case stageIO:
		return f.endIO(r)
	case stageLead:
		r.queue.leaders.push(r)
		return false
	case stageSync:
		return f.endRound(r)
	case stageSynced:
		r.Err = r.writeErr
		return r.Op != OpRead || f.startIO(r)
	default:
		return true
	}
}

// endIO sees to the durability of an operation that has ended.
func (f *file) endIO(r *Request) bool {
	if !r.Op.changes() {
		return true
	}
	f.noteChange(r)
	switch {
	case !r.Durable:
	case r.Err == nil && f.writeFlags(r) == 0:
		return f.flush(r)
	case r.Err == nil:
		return !f.flusher.broken.Load() || f.flusher.refuse(r)
	case r.Op == OpWrite:
		return f.durableWriteFailed(r)
	}
	return true
}

// writeFlags returns the RWF flags for r's transfer.
func (f *file) writeFlags(r *Request) int {
	if r.Durable && f.direct && r.Op == OpWrite {
		return unix.RWF_DSYNC
	}
	return 0
}

// work runs r's stage on a worker.
func (f *file) work(r *Request) {
	switch {
	case r.stage == stageSync:
		r.Err = f.sync()
	case r.stage == stageAhead:
		f.readAhead(r)
	case r.Op == OpRead || r.Op == OpWrite:
		f.transferBlocking(r)
	default:
		r.Err = f.ioError(f.doRange(r))
	}
	r.queue.Complete(r)
}

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return os.ErrClosed
	}
	f.closed = true
	f.transfers.close()
	f.ranges.close()
	var err error
	if !f.readOnly {
		err = f.lastFlush()
	}
	if closeErr := f.closeDescriptors(); err == nil {
		err = f.ioError(closeErr)
	}
	return err
}

func (f *file) closeDescriptors() error {
	f.release()
	var err error
	if f.sideFD >= 0 {
		err = unix.Close(f.sideFD)
	}
	if mainErr := unix.Close(f.fd); mainErr != nil {
		err = mainErr
	}
	f.fd, f.sideFD = -1, -1
	return err
}
