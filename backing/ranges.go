package backing

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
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
		return f.inSteps(r, f.discard)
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
	step := int(roundUp(rangeStep, max(f.Info().DiscardUnit, sector)))
	for offset, end := r.Offset, r.Offset+r.Length; offset < end; {
		next := min(roundDown(offset, step)+int64(step), end)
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

func (f *file) fallocate(mode uint32, offset, length int64) error {
	return uninterrupted(func() error { return unix.Fallocate(f.fd, mode|unix.FALLOC_FL_KEEP_SIZE, offset, length) })
}

func (f *file) discard(offset, length int64) error {
	if f.Info().Features.Has(DiscardZeroes) {
		err := f.fallocate(unix.FALLOC_FL_PUNCH_HOLE, offset, length)
		if f.medium != onDevice || !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		// A loop device stops offering this once its file has refused any kind of
		// zeroing. A discard alone would not do: the kernel hides its refusal.
		if err := f.zero(offset, length); err != nil {
			return err
		}
		return ignoreUnsupported(f.discardBlocks(offset, length))
	}
	return f.discardBlocks(offset, length)
}

func (f *file) discardBlocks(offset, length int64) error {
	defer f.device.noteDiscard()
	return ioctl(f.fd, unix.BLKDISCARD, &[2]int64{offset, length})
}

func ignoreUnsupported(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (f *file) zero(offset, length int64) error {
	if f.medium == onDevice {
		return ioctl(f.fd, unix.BLKZEROOUT, &[2]int64{offset, length})
	}
	if err := f.fallocate(unix.FALLOC_FL_ZERO_RANGE, offset, length); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	zeros := takeBounceBuffer()
	defer bounceBuffers.Put(zeros)
	clear(zeros[:min(length, bounceSize)])
	for end := offset + length; offset < end; {
		if err := f.checkIntact(end); err != nil {
			return err
		}
		switch n, errno := transfer(OpWrite, f.fd, zeros[:min(end-offset, bounceSize)], offset, 0); {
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

// copyRange leaves the method to copy_file_range, which shares blocks (reflink)
// or has a file server copy them where it can.
func (f *file) copyRange(r *Request) error {
	origin, ok := CopyOrigin(r.Source).(fileSource)
	if !ok || origin.copyFile().medium == onDevice {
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
		from, to := r.SourceOffset+done, r.Offset+done
		n, err := unix.CopyFileRange(source.fd, &from, f.fd, &to, int(min(r.Length-done, rangeStep)), 0)
		switch {
		case errors.Is(err, syscall.EINTR):
		case errors.Is(err, syscall.EXDEV), errors.Is(err, syscall.EINVAL):
			return partial(errors.ErrUnsupported, done > 0)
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

// extent calls a block mapped if any of it is. File systems count space that is
// allocated but was never written as a hole.
func (f *file) extent(r *Request) error {
	block, end := f.Info().LogicalBlock, r.Offset+r.Length
	data, err := unix.Seek(f.sideFD, r.Offset, unix.SEEK_DATA)
	if errors.Is(err, syscall.ENXIO) {
		data, err = end, f.checkIntact(end)
	}
	if err != nil {
		return err
	}
	stop := roundDown(data, block)
	if r.Mapped = stop == r.Offset; r.Mapped {
		hole, err := unix.Seek(f.sideFD, data, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		// A discard may have made the hole since the first seek.
		stop = roundUp(max(hole, r.Offset+1), block)
	}
	r.Length = min(stop, end) - r.Offset
	return nil
}
