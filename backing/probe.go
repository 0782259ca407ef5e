package backing

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"
)

const (
	// commonBlock is the largest block that every host accepts. It caps a file's
	// physical block, since NFS and ZFS give their transfer size as their block.
	commonBlock = 4096
	zfsMagic    = 0x2fc12fc1
	loopMajor   = 7
)

// probe finds out what a newly opened store is and can do, apart from its size.
func (f *file) probe(device bool, opts Options) error {
	info, err := f.describe(device, opts)
	if err != nil {
		return err
	}
	if !device {
		f.sideFD, err = reopen(f.path, f.fd, opts.accessMode())
		if err != nil {
			return err
		}
		info.Features |= f.tryFeatures(opts.ReadOnly)
	}
	if info.Features.Has(CanPrefetch) {
		f.cache.probe(f.fd)
	}
	f.info.Store(&info)
	// Updating the access time could make a cached read wait for the journal.
	// Only the file's owner may turn that off.
	_ = addFlag(f.fd, unix.O_NOATIME)
	return nil
}

// describe is the part of probe that changes nothing outside this process.
func (f *file) describe(device bool, opts Options) (Info, error) {
	info := Info{ReadOnly: opts.ReadOnly}
	var st unix.Stat_t
	err := unix.Fstat(f.fd, &st)
	switch kind := st.Mode & unix.S_IFMT; {
	case err != nil:
	case device && kind == unix.S_IFBLK:
		err = f.probeDevice(&info, &st, opts)
	case !device && kind == unix.S_IFREG:
		err = f.probeRegular(&info, &st, opts)
	default:
		err = errReplaced
	}
	if err == nil {
		err = info.limitBlock(f.direct)
	}
	if err != nil {
		return Info{}, err
	}
	if !f.direct && f.medium != onMemory {
		info.Features |= CanPrefetch
	}
	f.device.features = info.Features
	info.normalize()
	return info, nil
}

// limitBlock sees to a store whose blocks are larger than any that hosts can use.
// The page cache can make up for that, in reads and writes.
func (i *Info) limitBlock(direct bool) error {
	switch {
	case i.LogicalBlock <= commonBlock:
	case direct:
		return fmt.Errorf("direct I/O needs blocks of %d bytes here, and hosts use at most %d; %s", i.LogicalBlock, commonBlock, turnDirectOff)
	default:
		i.LogicalBlock, i.Features = commonBlock, 0
	}
	return nil
}

const turnDirectOff = `set direct = "off" in its [[disk]] table`

// normalize makes what the system has said meet the promises of Info.
func (i *Info) normalize() {
	if i.ReadOnly {
		i.Features &= CanMapExtents | CanPrefetch
	}
	i.PhysicalBlock = max(i.PhysicalBlock, i.LogicalBlock)
	i.DiscardUnit = int(roundUp(int64(max(i.DiscardUnit, 1)), i.LogicalBlock))
}

func addFlag(fd, flag int) error {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags|flag)
	}
	return err
}

func (f *file) goDirect() error {
	if err := addFlag(f.fd, unix.O_DIRECT); err != nil {
		return fmt.Errorf("direct I/O is refused: %w; %s", err, turnDirectOff)
	}
	f.direct = true
	return nil
}

// describeDevice adds what sysfs says of a disk or partition.
func describeDevice(info *Info, device sysDir, loop bool) {
	// A partition has its own alignment, and its disk's queue. The offset is -1, and
	// so 0 here, if the parts of a stacked device do not line up with each other.
	disk := device.disk()
	info.AlignmentOffset = int(device.number("alignment_offset"))
	describeTransfers(info, disk)
	info.MaxZero = int64(disk.number("queue/write_zeroes_max_bytes"))
	info.MaxDiscard = int64(disk.number("queue/discard_max_bytes"))
	info.Rotational = disk.number("queue/rotational") == 1
	info.Features = CanZero // the kernel writes zeros itself if the device cannot
	if info.MaxDiscard == 0 {
		return
	}
	info.Features |= CanDiscard
	info.DiscardUnit = int(disk.number("queue/discard_granularity"))
	info.DiscardAlignment = int(device.number("discard_alignment"))
	// Linux has no call that both frees and zeroes blocks on every device: a
	// discard may leave the data, and writing zeros may keep the space. A loop
	// device does both, by punching a hole in its file.
	if loop && info.MaxZero > 0 {
		info.Features |= DiscardZeroes
	}
}

func describeTransfers(info *Info, disk sysDir) {
	info.MinimumIO = int(disk.number("queue/minimum_io_size"))
	info.OptimalIO = int(disk.number("queue/optimal_io_size"))
	info.MaxTransfer = int64(disk.number("queue/max_hw_sectors_kb")) << 10
}

func (f *file) probeRegular(info *Info, st *unix.Stat_t, opts Options) error {
	var fs unix.Statfs_t
	err := unix.Fstatfs(f.fd, &fs)
	if err != nil {
		return err
	}
	f.medium, f.ext4 = mediumOf(uint32(fs.Type)), uint32(fs.Type) == unix.EXT4_SUPER_MAGIC
	info.LogicalBlock = sector
	if opts.Direct == DirectOn && f.medium != onMemory {
		if err := f.goDirect(); err != nil {
			return err
		}
		info.LogicalBlock = directBlock(f.fd)
	}
	info.Features = CanZero
	describeVolume(info, st, &fs)
	return nil
}

// describeVolume adds what a file has from its file system.
func describeVolume(info *Info, st *unix.Stat_t, fs *unix.Statfs_t) {
	info.DiscardUnit = int(st.Blksize)
	if mediumOf(uint32(fs.Type)) != onLocal || uint32(fs.Type) == unix.XFS_SUPER_MAGIC {
		// These give a preferred transfer size: a huge page, a stripe, an RPC.
		info.DiscardUnit = min(info.DiscardUnit, int(fs.Bsize))
	}
	info.PhysicalBlock = min(1<<(bits.Len(uint(max(info.DiscardUnit, 1)))-1), commonBlock)
	info.Rotational = sysfsDevice(sysfs, st.Dev).disk().number("queue/rotational") == 1
}

func mediumOf(magic uint32) medium {
	switch magic {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return onMemory
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic:
		return onLocal
	}
	return onOther
}

// directBlock returns the unit of direct I/O on a file, or a safe one where the
// kernel (before 6.1) or the file system does not say.
func directBlock(fd int) int {
	var st unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN|unix.STATX_DIO_READ_ALIGN, &st) != nil {
		return commonBlock
	}
	return directBlockOf(&st)
}

func directBlockOf(st *unix.Statx_t) int {
	if st.Mask&unix.STATX_DIOALIGN == 0 || st.Dio_offset_align == 0 {
		return commonBlock
	}
	// Once a file has had a reflink, XFS gives its own block as the unit of writes. It still
	// takes smaller ones, through the page cache, and a disk must keep its block size.
	unit := st.Dio_offset_align
	if st.Mask&unix.STATX_DIO_READ_ALIGN != 0 {
		unit = cmp.Or(st.Dio_read_offset_align, unit)
	}
	return int(max(unit, st.Dio_mem_align, sector))
}

// tryFeatures tries a regular file's optional calls where they touch no data.
func (f *file) tryFeatures(readOnly bool) (features Features) {
	size, err := f.measure()
	if err != nil {
		return 0 // without the size, no hole can be punched safely
	}
	if !readOnly {
		// XFS needs space to punch a hole, so a full file system has not said no.
		err := f.fallocate(unix.FALLOC_FL_PUNCH_HOLE, roundUp(size, commonBlock), commonBlock)
		if err == nil || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EFBIG) {
			features |= CanDiscard | DiscardZeroes
		}
		var from, to int64
		if _, err := unix.CopyFileRange(f.fd, &from, f.fd, &to, 0, 0); err == nil {
			features |= CanCopy
		}
	}
	// A file system that knows nothing of holes answers too, and calls everything data.
	hole, err := unix.Seek(f.sideFD, 0, unix.SEEK_HOLE)
	if (err == nil || size == 0) && (features.Has(CanDiscard) || hole < size || readOnly && f.medium != onOther) {
		features |= CanMapExtents
	}
	return features
}
