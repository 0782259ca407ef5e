package backing

import (
	"cmp"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/aio"
	"github.com/srptd/srptd/backing/internal/blockdev"
	"github.com/srptd/srptd/backing/internal/claim"
	"github.com/srptd/srptd/backing/internal/iothread"
	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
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
	stageIO     stage = iota // the operation itself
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
	moved int // bytes of Data transferred
	stage stage
	// route is where the system call of this stage is made.
	route route
	// returned says that the call has ended away from the queue, with result and perhaps a ticket.
	returned bool
	result   sys.Result
	ticket   aio.Ticket
	// started is the store's history at Submit.
	started history
	// repeats counts how often a failed flush has made the change start again.
	repeats uint8
	// writeErr is the error of a failed write, kept while a round learns whether more has failed.
	writeErr error
}

// engine makes the blocking calls that differ between a regular file and a block device.
type engine interface {
	Size() (int64, error)
	Discard(offset, length int64) error
	Zero(offset, length int64) error
	Flush() error
}

const (
	// transferThreads bounds one store's reads that wait at once, and likewise its writes.
	transferThreads = 64
	// rangeThreads bounds its long operations, which so never hold up a transfer.
	rangeThreads = 8
)

// file is a store on a regular file or a block device. It decides where and when
// each request's calls are made; the engines below backing/internal know how.
type file struct {
	path string
	// fd carries the locks and all transfers.
	fd int
	// Either regular or device is set, and is the engine.
	engine  engine
	regular *regular.File
	device  *blockdev.Device

	direct   bool
	inMemory bool // There is nothing to flush.
	// readOnly is how fd was opened. Info.ReadOnly also follows a device's write protection.
	readOnly bool
	// writableFeatures are those of a device while it is not write-protected.
	writableFeatures Features

	info atomic.Pointer[Info]
	// intact is the lowest size at which the file was found cut short.
	intact atomic.Int64
	// paths has the way of each kind of system call.
	paths [sys.Kinds]callPath
	// makeCall makes a call in place. Tests replace it.
	makeCall func(sys.Call) sys.Result

	flusher   flusher
	exposure  exposure
	transfers *iothread.Group[Request] // for those that take more than one plain call
	ranges    *iothread.Group[Request]

	mu     sync.Mutex // orders Refresh, Grow and Close
	closed bool
	// disowned says that another process goes on with fd.
	disowned bool
}

func newFile(path string, fd int, opts Options) *file {
	f := &file{path: path, fd: fd, readOnly: opts.ReadOnly, makeCall: sys.Call.Make}
	f.exposure.unflushed.Store(true)
	f.intact.Store(math.MaxInt64)
	f.flusher.onFailure = opts.OnFlushFailure
	if opts.FlushFailed {
		f.flusher.failure = f.ioError(ErrFlushFailed)
		f.flusher.saved = true
		f.flusher.broken.Store(true)
	}
	f.transfers = iothread.New(transferThreads, f.runBlocking)
	f.ranges = iothread.New(rangeThreads, f.runBlocking)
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

// start begins r. Like each method below that moves a request on, it reports whether r is complete.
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
	switch {
	case r.Offset+r.span() > f.intact.Load():
		r.Err = f.ioError(ErrTruncated)
		return true
	case r.Op != OpRead && !r.Op.writes():
		f.ranges.Submit(r, &r.link)
		return false
	case f.inMemory && r.queue.baton == nil:
		f.transferBlocking(r)
		return f.endIO(r)
	}
	f.dispatch(r)
	return false
}

// advance moves r on, once what its stage waited for has happened.
func (f *file) advance(r *Request) bool {
	if r.returned && !f.takeResult(r) {
		return false
	}
	switch r.stage {
	case stageIO:
		return f.endIO(r)
	case stageLead:
		r.queue.leaders.Push(r, &r.link)
		return false
	case stageSync:
		return f.endRound(r)
	case stageSynced:
		r.Err = r.writeErr
		if r.Err == nil && r.Op.changes() && f.overtaken(r) {
			return f.repeat(r)
		}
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
	case r.Err == nil && f.overtaken(r):
		return f.repeat(r)
	case r.Err == nil:
		return !f.flusher.broken.Load() || f.flusher.refuse(r)
	case r.Op.writes():
		return f.durableWriteFailed(r)
	}
	return true
}

// writeFlags returns the RWF flags for r's transfer. A durable write that gets none joins a flush.
func (f *file) writeFlags(r *Request) int {
	if r.Durable && f.direct && r.Op.writes() && (f.regular == nil || f.regular.Volume.SyncsDirect) {
		return unix.RWF_DSYNC
	}
	return 0
}

// runBlocking runs r's stage on an I/O thread.
func (f *file) runBlocking(r *Request) {
	switch {
	case r.stage == stageSync:
		r.Err = f.ioError(f.engine.Flush())
	case r.Op == OpRead || r.Op.writes():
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
	f.transfers.Close()
	f.ranges.Close()
	f.closePaths()
	var err error
	if !f.readOnly && !f.disowned {
		err = f.lastFlush()
	}
	if closeErr := f.closeDescriptors(); err == nil {
		err = f.ioError(closeErr)
	}
	return err
}

func (f *file) closeDescriptors() error {
	if !f.disowned {
		claim.Release(f.fd)
	}
	var sideErr error
	if f.regular != nil {
		sideErr = f.regular.CloseSide()
	}
	err := unix.Close(f.fd)
	f.fd = -1
	return cmp.Or(err, sideErr)
}
