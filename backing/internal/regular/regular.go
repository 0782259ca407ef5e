// Package regular is the engine for regular files: what their file system can do,
// and the calls that create, extend, discard, zero, copy, map and flush them.
package regular

import (
	"cmp"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// File is an open regular file.
type File struct {
	Volume Volume
	// FD carries the locks and all transfers. It stays the caller's to close.
	FD int
	// SideFD is a second opening, or -1 before OpenSide. Extents are sought on it,
	// because lseek holds the position lock of its descriptor while it waits for the
	// disk, and pollers lseek on FD. It also has its own record of writeback errors.
	SideFD int
	// Direct says that FD bypasses the page cache.
	Direct bool
}

// OpenSide opens the file, which was found at path, for SideFD.
func (f *File) OpenSide(path string, readOnly bool) (err error) {
	f.SideFD, err = reopen(path, f.FD, sys.AccessMode(readOnly))
	return err
}

// CloseSide undoes OpenSide.
func (f *File) CloseSide() error {
	fd := f.SideFD
	if fd < 0 {
		return nil
	}
	f.SideFD = -1
	return unix.Close(fd)
}

// Size returns the present size in bytes. It may block.
func (f *File) Size() (int64, error) {
	// Asked for the times too, as fstat does, NFS would first write out all cached data.
	var st unix.Statx_t
	err := unix.Statx(f.FD, "", unix.AT_EMPTY_PATH, unix.STATX_SIZE, &st)
	return int64(st.Size), err
}

// KnownSize returns the size that this machine knows. It can block only on a volume of the kind Other.
func (f *File) KnownSize() (int64, syscall.Errno) {
	if f.Volume.Kind == Other {
		return sys.CachedSize(f.FD)
	}
	return sys.SeekEnd(f.FD)
}

// DirectBlock returns the unit of direct I/O, or a safe one where the kernel
// (before 6.1) or the file system does not say.
func (f *File) DirectBlock() int {
	var st unix.Statx_t
	if unix.Statx(f.FD, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN|unix.STATX_DIO_READ_ALIGN, &st) != nil {
		return sys.CommonBlock
	}
	return directBlockOf(&st)
}

func directBlockOf(st *unix.Statx_t) int {
	if st.Mask&unix.STATX_DIOALIGN == 0 || st.Dio_offset_align == 0 {
		return sys.CommonBlock
	}
	// Once a file has had a reflink, XFS gives its own block as the unit of writes. It still
	// takes smaller ones, through the page cache, and a disk must keep its block size.
	unit := st.Dio_offset_align
	if st.Mask&unix.STATX_DIO_READ_ALIGN != 0 {
		unit = cmp.Or(st.Dio_read_offset_align, unit)
	}
	return int(max(unit, st.Dio_mem_align, sys.Sector))
}

// Abilities are the optional calls that work on a file.
type Abilities struct{ Discard, Copy, Extent bool }

// Try makes the optional calls where they touch no data.
func (f *File) Try(readOnly bool) (can Abilities) {
	size, err := f.Size()
	if err != nil {
		return can // Without the size, no hole can be punched safely.
	}
	if !readOnly {
		// XFS needs space to punch a hole, so a full file system has not said no.
		err := f.Discard(sys.RoundUp(size, sys.CommonBlock), sys.CommonBlock)
		can.Discard = err == nil || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EFBIG)
		_, err = f.CopyFrom(f, 0, 0, 0)
		can.Copy = err == nil
	}
	// A file system that knows nothing of holes answers too, and calls everything data.
	hole, err := unix.Seek(f.SideFD, 0, unix.SEEK_HOLE)
	knowsHoles := can.Discard || hole < size || readOnly && f.Volume.Kind != Other
	can.Extent = (err == nil || size == 0) && knowsHoles
	return can
}

// Discard punches a hole.
func (f *File) Discard(offset, length int64) error {
	return sys.Fallocate(f.FD, unix.FALLOC_FL_PUNCH_HOLE, offset, length)
}

// Zero has the file system zero a range. Where it cannot, the error matches errors.ErrUnsupported.
func (f *File) Zero(offset, length int64) error {
	return sys.Fallocate(f.FD, unix.FALLOC_FL_ZERO_RANGE, offset, length)
}

// CopyFrom copies up to length bytes, and returns 0 at the end of source. It leaves the
// method to copy_file_range, which shares blocks (reflink) or has a file server copy them where it can.
func (f *File) CopyFrom(source *File, from, to int64, length int) (n int, err error) {
	err = sys.Uninterrupted(func() error {
		n, err = unix.CopyFileRange(source.FD, &from, f.FD, &to, length, 0)
		return err
	})
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EINVAL) {
		return 0, errors.ErrUnsupported
	}
	return n, err
}

// Extent returns whether the block at start is mapped, and where before end that
// state stops. A block is mapped if any of it is. File systems count space that is
// allocated but was never written as a hole, and so does this what lies beyond the file.
func (f *File) Extent(start, end int64, block int) (mapped bool, stop int64, err error) {
	data, err := unix.Seek(f.SideFD, start, unix.SEEK_DATA)
	switch {
	case errors.Is(err, syscall.ENXIO):
		return false, end, nil
	case err != nil:
		return false, 0, err
	case sys.RoundDown(data, block) != start:
		return false, min(sys.RoundDown(data, block), end), nil
	}
	hole, err := unix.Seek(f.SideFD, data, unix.SEEK_HOLE)
	// A discard may have made the hole since the first seek.
	return true, min(sys.RoundUp(max(hole, start+1), block), end), err
}

// FlushFD returns the one descriptor whose fdatasync is a Flush, or false if that takes two.
func (f *File) FlushFD() (int, bool) {
	if f.Direct {
		// Durable direct writes flush FD by themselves, and one of them could take our error.
		return f.SideFD, f.Volume.Kind != Other
	}
	return f.FD, f.Volume.Kind != Other
}

// Flush makes completed changes durable.
func (f *File) Flush() error {
	if fd, alone := f.FlushFD(); alone {
		return sys.Datasync(fd)
	}
	// On NFS any write can take the error of an earlier one, which then shows only on the
	// descriptor that writes do not use. A FUSE server may flush only the one that they do.
	return cmp.Or(sys.Datasync(f.FD), sys.Datasync(f.SideFD))
}
