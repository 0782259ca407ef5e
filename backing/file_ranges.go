package backing

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// rangeStep is the most that one system call covers. The kernel holds the file's
// lock throughout a call, so transfers get their turn between the steps.
const rangeStep = 64 << 20

// doRange performs an operation other than read, write and flush. It blocks.
func (f *file) doRange(r *Request) error {
	if err := f.checkIntact(r.Offset + r.Length); err != nil {
		return err
	}
	switch r.Op {
	case OpDiscard:
		return f.inSteps(r, f.engine.Discard)
	case OpZero:
		return f.inSteps(r, f.zero)
	case OpCopy:
		return f.copyRange(r)
	case OpExtent:
		return f.extent(r)
	default:
		return unix.Fadvise(f.fd, r.Offset, r.Length, unix.FADV_WILLNEED)
	}
}

// inSteps cuts r's range only between discard units, since half a unit frees nothing.
func (f *file) inSteps(r *Request, do func(offset, length int64) error) error {
	info := f.Info()
	step, first := int(sys.RoundUp(rangeStep, max(info.DiscardUnit, sys.Sector))), sys.RoundDown(int64(info.DiscardAlignment), info.LogicalBlock)
	for offset, end := r.Offset, r.Offset+r.Length; offset < end; {
		next := min(first+sys.RoundDown(max(offset-first, 0), step)+int64(step), end)
		if err := do(offset, next-offset); err != nil {
			return partial(err, offset > r.Offset)
		}
		offset = next
	}
	return nil
}

// partial keeps an operation that has changed something from being called
// unsupported, which promises that it has not.
func partial(err error, changed bool) error {
	if changed && errors.Is(err, errors.ErrUnsupported) {
		return syscall.EIO
	}
	return err
}

// zero writes the zeros itself where a file system has no call for that.
func (f *file) zero(offset, length int64) error {
	if err := f.engine.Zero(offset, length); f.regular == nil || !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	zeros := takeBounceBuffer()
	defer bounceBuffers.Put(zeros)
	clear(zeros[:min(length, bounceSize)])
	for end := offset + length; offset < end; {
		if err := f.checkIntact(end); err != nil {
			return err
		}
		n := sys.Call{Kind: sys.Write, FD: f.fd, Data: zeros[:min(end-offset, bounceSize)], Offset: offset}.Make()
		switch errno := n.Errno(); {
		case errno == syscall.EINTR:
		case errno != 0:
			return errno
		case n == 0:
			return syscall.EIO
		default:
			offset += int64(n)
		}
	}
	return nil
}

// fileSource is a store that a file can copy from.
type fileSource interface{ copyFile() *file }

func (f *file) copyFile() *file { return f }

func (f *file) copyRange(r *Request) error {
	origin, ok := CopyOrigin(r.Source).(fileSource)
	if !ok || origin.copyFile().regular == nil {
		return errors.ErrUnsupported
	}
	source := origin.copyFile()
	for done := int64(0); done < r.Length; {
		if err := source.checkIntact(r.SourceOffset + r.Length); err != nil {
			return source.ioError(err)
		}
		if err := f.checkIntact(r.Offset + r.Length); err != nil {
			return err
		}
		n, err := f.regular.CopyFrom(source.regular, r.SourceOffset+done, r.Offset+done, int(min(r.Length-done, rangeStep)))
		switch {
		case err != nil:
			return partial(err, done > 0)
		case n == 0:
			return source.ioError(ErrTruncated)
		default:
			done += int64(n)
		}
	}
	return nil
}

func (f *file) extent(r *Request) error {
	end := r.Offset + r.Length
	mapped, stop, err := f.regular.Extent(r.Offset, end, f.Info().LogicalBlock)
	if err == nil && !mapped && stop == end {
		err = f.checkIntact(end) // What has been cut off looks like a hole.
	}
	if err != nil {
		return err
	}
	r.Mapped, r.Length = mapped, stop-r.Offset
	return nil
}
