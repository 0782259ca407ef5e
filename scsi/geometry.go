package scsi

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/srptd/srptd/backing"
)

// capacity is the geometry that READ CAPACITY reports.
type capacity struct {
	blocks uint64
	shift  int // log2 of the block size
	// physicalShift is log2 of the blocks in a physical block, and lowestAligned the first block that starts one.
	physicalShift int
	lowestAligned uint16
}

// traits is what the VPD pages B0 to B2 report of a store. Sizes are in blocks.
type traits struct {
	// granularity is the smallest transfer that costs no extra work, and optimal the best, or 0.
	granularity uint16
	optimal     uint32
	// unmapUnit is the smallest range whose space UNMAP gives back. The first starts
	// at unmapStart, unless unmapAligned is false: then none starts with a block.
	unmapUnit, unmapStart uint32
	unmapAligned          bool

	thin, unmapsToZeros, solidState bool
	// thresholdShift is log2 of the blocks in a threshold set, or 0 for a disk without thresholds.
	thresholdShift uint8
	// maxCompare is the longest COMPARE AND WRITE.
	maxCompare int
	atomic     atomicLimits
}

func capacityOf(cfg DiskConfig, info backing.Info) capacity {
	const maxPhysicalShift, maxLowestAligned = 15, 1<<14 - 1
	shift := bits.TrailingZeros(uint(cfg.BlockSize))
	physical := cmp.Or(cfg.PhysicalBlock, info.PhysicalBlock)
	c := capacity{
		blocks: uint64(info.Size) >> shift, shift: shift,
		physicalShift: min(max(bits.Len(uint(physical))-1-shift, 0), maxPhysicalShift),
	}
	if start, whole := c.inBlocks(info.AlignmentOffset % (cfg.BlockSize << c.physicalShift)); whole && start <= maxLowestAligned {
		c.lowestAligned = uint16(start)
	}
	return c
}

func (c capacity) inBlocks(bytes int) (blocks int, whole bool) {
	return bytes >> c.shift, bytes >= 0 && bytes%(1<<c.shift) == 0
}

// traitsOf leaves out a size that does not fit the others. Linux would refuse it
// with a warning, and a rounded one would mislead a file system about the stripes.
func traitsOf(cfg DiskConfig, info backing.Info, c capacity) traits {
	if cfg.Drive == Optical {
		return traits{} // It has none of those pages.
	}
	t := traits{
		granularity: 1 << c.physicalShift,
		unmapUnit:   1,
		thin:        !cfg.Thick && info.Features.Has(backing.CanDiscard),
		solidState:  cfg.described() && !info.Rotational,
		maxCompare:  maxCompareOf(info, c),
		atomic:      atomicLimitsOf(cfg, info, c),
	}
	// A physical block that is larger than hosts are told is still worth writing whole.
	for _, size := range [...]int{info.PhysicalBlock, info.MinimumIO} {
		if blocks, whole := c.inBlocks(size); whole && blocks != 0 && blocks <= math.MaxUint16 && blocks%int(t.granularity) == 0 {
			t.granularity = uint16(blocks)
		}
	}
	// Linux cuts its requests to the optimal size, and a zvol gives its block size as that. Only a stripe is worth it.
	if blocks, whole := c.inBlocks(info.OptimalIO); whole && blocks > int(t.granularity) && blocks%int(t.granularity) == 0 &&
		info.OptimalIO >= pageSize && info.OptimalIO <= MaxTransfer {
		t.optimal = uint32(blocks)
	}
	if !t.thin {
		return t
	}
	if cfg.Thresholds {
		t.thresholdShift = thresholdShiftOf(c)
	}
	t.unmapsToZeros = info.Features.Has(backing.DiscardZeroes)
	t.unmapUnit = uint32(min(max(int64(info.DiscardUnit)>>c.shift, 1), math.MaxUint32))
	if blocks, whole := c.inBlocks(info.DiscardAlignment); whole {
		t.unmapStart, t.unmapAligned = uint32(blocks)%t.unmapUnit, true
	}
	return t
}

// maxCompareOf heeds that on a shared store only the store can make COMPARE AND WRITE atomic.
func maxCompareOf(info backing.Info, c capacity) int {
	switch {
	case !info.Shared:
		return maxCompareBlocks
	case info.Features.Has(backing.CanCompareAndWrite):
		return min(info.MaxCompare>>c.shift, maxCompareBlocks)
	}
	return 0
}
