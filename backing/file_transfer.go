package backing

import (
	"io"
	"sync"
	"syscall"

	"github.com/srptd/srptd/backing/internal/ring"
	"github.com/srptd/srptd/backing/internal/sys"
)

const (
	bounceSize = 256 << 10
	// bounceAlign is the largest logical block that Linux allows.
	bounceAlign = 64 << 10
)

// bounceBuffers holds aligned memory for direct I/O.
var bounceBuffers = sync.Pool{New: func() any {
	return (*[bounceSize]byte)(sys.AlignedBuffer(bounceSize, bounceAlign))
}}

func takeBounceBuffer() *[bounceSize]byte {
	b, _ := bounceBuffers.Get().(*[bounceSize]byte)
	return b
}

// misaligned reports whether direct I/O would refuse r's memory.
func (f *file) misaligned(r *Request) bool {
	return f.direct && sys.Address(r.Data)&uintptr(f.info.Load().LogicalBlock-1) != 0
}

// account adds the result of one read or write call to r, and reports whether
// the transfer has ended.
func (f *file) account(r *Request, n int, errno syscall.Errno) bool {
	switch {
	case errno == syscall.EINTR:
		return false
	case errno == syscall.ENOSPC && f.device != nil && f.deviceEndsBefore(r):
		r.Err = f.ioError(ErrTruncated)
	case errno != 0:
		r.Err = f.ioError(errno)
	case n == 0 && r.Op == OpWrite:
		r.Err = f.ioError(io.ErrShortWrite)
	case n == 0:
		f.watchSize()
		r.Err = f.ioError(ErrTruncated)
	default:
		r.moved += n
		return r.moved == len(r.Data)
	}
	return true
}

func (f *file) transferInline(r *Request) {
	for {
		n, errno := sys.TransferNow(r.Op.direction(), f.fd, r.Data[r.moved:], r.Offset+int64(r.moved))
		if f.account(r, n, errno) {
			return
		}
	}
}

// readBuffered starts a read through the page cache, and does what it can of it at once.
func (f *file) readBuffered(r *Request) bool {
	n, sequential := f.cache.ReadNow(r.Data, r.Offset)
	r.moved = n
	switch {
	case n == len(r.Data):
		return true
	case sequential:
		r.stage = stageAhead
		f.transfers.Submit(r, &r.link)
	default:
		f.dispatch(r)
	}
	return false
}

// stageOn gives a ring the system call that r's present stage needs.
func (f *file) stageOn(g *ring.Ring[Request], r *Request) {
	if r.stage == stageSync {
		fd, _ := f.flushFD()
		g.Datasync(r, fd)
		return
	}
	// Left to itself the kernel would start the transfer on our thread, and wait there for
	// the file's map, a frozen file system or room in the disk's queue.
	start := ring.OnKernelThread
	switch {
	case f.device != nil && f.direct:
		start = ring.AnyThreadMayWait // A cgroup may throttle it.
	case f.regular != nil && f.regular.Volume.Ext4 && !f.direct && r.Op == OpWrite:
		start = ring.AnyThread // The kernel moves it to a thread by itself, and then wakes fewer of them.
	}
	g.Transfer(r, r.Op.direction(), f.fd, r.Data[r.moved:], r.Offset+int64(r.moved), f.writeFlags(r), start)
}

// ringResult takes the result of r's system call from the ring. It reports
// whether the stage has ended, and otherwise has started the rest.
func (f *file) ringResult(r *Request, result int) bool {
	errno := syscall.Errno(max(-result, 0))
	switch {
	case errno == syscall.EAGAIN, errno == syscall.EINTR, errno == syscall.ECANCELED:
		// The ring gave up, as it does when it cannot start a thread.
		f.transfers.Submit(r, &r.link)
		return false
	case r.stage == stageSync && errno == syscall.ENOSPC && f.poolIsFull(errno):
		f.transfers.Submit(r, &r.link) // an I/O thread may wait for the pool
		return false
	case r.stage == stageSync:
		if errno != 0 {
			r.Err = f.ioError(errno)
		}
		return true
	case f.account(r, result, errno):
		return true
	}
	f.dispatch(r)
	return false
}

func (f *file) transferBlocking(r *Request) {
	if f.misaligned(r) {
		f.transferBounced(r)
		return
	}
	for {
		n, errno := sys.Transfer(r.Op.direction(), f.fd, r.Data[r.moved:], r.Offset+int64(r.moved), f.writeFlags(r))
		if f.account(r, n, errno) {
			return
		}
	}
}

func (f *file) transferBounced(r *Request) {
	bounce := takeBounceBuffer()
	defer bounceBuffers.Put(bounce)
	for {
		rest := r.Data[r.moved:]
		part := bounce[:min(len(rest), bounceSize)]
		if r.Op == OpWrite {
			copy(part, rest)
		}
		n, errno := sys.Transfer(r.Op.direction(), f.fd, part, r.Offset+int64(r.moved), f.writeFlags(r))
		if r.Op == OpRead && errno == 0 {
			copy(rest, part[:n])
		}
		if f.account(r, n, errno) {
			return
		}
	}
}
