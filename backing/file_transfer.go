package backing

import (
	"io"
	"sync"
	"syscall"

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
func (f *file) account(r *Request, result sys.Result) bool {
	switch n, errno := int(result), result.Errno(); {
	case errno == syscall.EINTR:
		return false
	case errno == syscall.ENOSPC && f.device != nil && f.deviceEndsBefore(r):
		r.Err = f.ioError(ErrTruncated)
	case errno != 0:
		r.Err = f.ioError(errno)
	case n == 0 && r.Op.writes() && r.Offset+r.span() <= f.intact.Load():
		r.Err = f.ioError(io.ErrShortWrite)
	case n == 0:
		f.endsBefore(r.Offset + int64(r.moved))
		r.Err = f.ioError(ErrTruncated)
	case n < len(r.Data) && r.Op == OpWriteAtomic: // The rest must not follow as a second write.
		r.Err = f.ioError(io.ErrShortWrite)
	default:
		r.moved += n
		return r.moved == len(r.Data)
	}
	return true
}

// transferBlocking makes a whole read or write on the caller's thread.
func (f *file) transferBlocking(r *Request) {
	switch {
	case r.Op.writes() && f.checkIntact(r.Offset+r.span()) != nil:
		r.Err = f.ioError(ErrTruncated)
	case f.misaligned(r) && r.Op == OpWriteAtomic:
		f.writeAtomicCopy(r)
	case f.misaligned(r):
		f.transferBounced(r)
	default:
		for !f.account(r, f.callOf(r).Make()) {
			continue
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
		call := f.callOf(r)
		call.Data = part
		result := call.Make()
		if r.Op == OpRead && result > 0 {
			copy(rest, part[:result])
		}
		if f.account(r, result) {
			return
		}
	}
}
