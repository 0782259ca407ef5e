package backing

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/blockdev"
	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
)

const turnDirectOff = `set direct = "off" in its [[disk]] table`

// probe finds out what a newly opened store is and can do, apart from its size.
func (f *file) probe(device bool, opts Options) error {
	info, err := f.describe(device, opts)
	if err != nil {
		return err
	}
	if f.regular != nil {
		if err := f.regular.OpenSide(f.path, opts.ReadOnly); err != nil {
			return err
		}
		can := f.regular.Try(opts.ReadOnly)
		info.Features |= only(can.Discard, CanDiscard|DiscardZeroes) | only(can.Copy, CanCopy) | only(can.Extent, CanMapExtents)
	}
	f.choosePaths()
	f.info.Store(&info)
	// Updating the access time could make a cached read wait for the journal.
	// Only the file's owner may turn that off.
	_ = sys.AddFlag(f.fd, unix.O_NOATIME)
	return nil
}

// only returns features if condition holds.
func only(condition bool, features Features) Features {
	if condition {
		return features
	}
	return 0
}

// describe is the part of probe that changes nothing outside this process. It chooses the engine.
func (f *file) describe(device bool, opts Options) (info Info, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(f.fd, &st); err != nil {
		return Info{}, err
	}
	switch kind := st.Mode & unix.S_IFMT; {
	case device && kind == unix.S_IFBLK:
		info, err = f.describeDevice(&st, opts)
	case !device && kind == unix.S_IFREG:
		info, err = f.describeRegular(&st, opts)
	default:
		err = regular.ErrReplaced
	}
	if err != nil {
		return Info{}, err
	}
	if err := info.limitBlock(f.direct); err != nil {
		return Info{}, err
	}
	f.describeAtomic(&info)
	info.Features |= only(!f.direct && !f.inMemory, CanPrefetch)
	info.ReadOnly = info.ReadOnly || opts.ReadOnly
	f.writableFeatures = info.Features
	info.normalize()
	return info, nil
}

func (f *file) describeDevice(st *unix.Stat_t, opts Options) (Info, error) {
	if opts.Direct != DirectOff {
		if err := f.goDirect(); err != nil {
			return Info{}, err
		}
	}
	device, err := blockdev.New(f.fd, blockdev.Number(st.Rdev), f.direct)
	if err != nil {
		return Info{}, err
	}
	f.engine, f.device = device, device
	g := device.Geometry
	info := Info{
		LogicalBlock: g.LogicalBlock, PhysicalBlock: g.PhysicalBlock, AlignmentOffset: g.AlignmentOffset,
		DiscardUnit: g.DiscardUnit, DiscardAlignment: g.DiscardAlignment,
		Features: CanZero | only(g.MaxDiscard > 0, CanDiscard) | only(g.DiscardZeroes, DiscardZeroes),
		ReadOnly: device.WriteProtected(), Rotational: g.Rotational,
	}
	info.setTransfers(g.Transfers)
	return info, nil
}

func (i *Info) setTransfers(t blockdev.Transfers) {
	i.MinimumIO, i.OptimalIO = t.MinimumIO, t.OptimalIO
}

func (f *file) describeRegular(st *unix.Stat_t, opts Options) (Info, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(f.fd, &fs); err != nil {
		return Info{}, err
	}
	volume := regular.VolumeOf(st, &fs)
	f.regular = &regular.File{Volume: volume, FD: f.fd, SideFD: -1, Direct: opts.directOn(volume)}
	f.engine, f.inMemory = f.regular, volume.Kind == regular.Memory
	info := describeVolume(volume)
	if !f.regular.Direct {
		return info, nil
	}
	info.LogicalBlock = f.regular.DirectBlock()
	return info, f.goDirect()
}

// describeVolume returns what is true of every buffered file on a volume.
func describeVolume(v regular.Volume) Info {
	return Info{
		LogicalBlock: sys.Sector, PhysicalBlock: v.PhysicalBlock, DiscardUnit: v.DiscardUnit,
		Features: CanZero, Volume: VolumeID(v.LocalID), Rotational: v.Device.Rotational(),
	}
}

// directOn reports whether a file on a volume gets direct I/O.
func (o Options) directOn(v regular.Volume) bool {
	return o.Direct == DirectOn && v.Kind != regular.Memory
}

func (f *file) goDirect() error {
	if err := sys.AddFlag(f.fd, unix.O_DIRECT); err != nil {
		return fmt.Errorf("direct I/O is refused: %w; %s", err, turnDirectOff)
	}
	f.direct = true
	return nil
}

// limitBlock sees to a store whose blocks are larger than any that hosts can use.
// The page cache can make up for that, but only in reads and writes.
func (i *Info) limitBlock(direct bool) error {
	switch {
	case i.LogicalBlock <= sys.CommonBlock:
	case direct:
		return fmt.Errorf("direct I/O needs blocks of %d bytes here, and hosts use at most %d; %s", i.LogicalBlock, sys.CommonBlock, turnDirectOff)
	default:
		i.LogicalBlock, i.Features = sys.CommonBlock, 0
	}
	return nil
}

// normalize makes what the system has said meet the promises of Info.
func (i *Info) normalize() {
	if i.ReadOnly {
		i.Features &= CanMapExtents | CanPrefetch
	}
	i.PhysicalBlock = max(i.PhysicalBlock, i.LogicalBlock)
	i.DiscardUnit = int(sys.RoundUp(int64(max(i.DiscardUnit, 1)), i.LogicalBlock))
}
