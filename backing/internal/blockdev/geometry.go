package blockdev

// Geometry is what a device says of its shape, in bytes. backing.Info explains the fields.
type Geometry struct {
	LogicalBlock, PhysicalBlock       int
	DiscardUnit                       int
	AlignmentOffset, DiscardAlignment int
	MaxDiscard, MaxZero               int64 // MaxDiscard is 0 unless the device discards.
	DiscardZeroes, Rotational         bool
	Transfers
}

// Transfers is the part of a geometry that may change when a RAID array grows.
type Transfers struct {
	MinimumIO, OptimalIO int
}

// geometry returns what sysfs says. A partition has its own alignment, and the queue of its disk.
func (d Dir) geometry(loop bool) Geometry {
	disk := d.Disk()
	g := Geometry{
		// This is -1, and so 0 here, if the parts of a stacked device do not line up with each other.
		AlignmentOffset: int(d.Uint("alignment_offset")),
		MaxDiscard:      int64(disk.Uint("queue/discard_max_bytes")),
		MaxZero:         int64(disk.Uint("queue/write_zeroes_max_bytes")),
		Rotational:      d.Rotational(),
		Transfers:       disk.transfers(),
	}
	if g.MaxDiscard == 0 {
		return g
	}
	g.DiscardUnit = int(disk.Uint("queue/discard_granularity"))
	g.DiscardAlignment = int(d.Uint("discard_alignment"))
	// Linux has no call that both frees and zeroes blocks on every device: a
	// discard may leave the data, and writing zeros may keep the space. A loop
	// device does both, by punching a hole in its file.
	g.DiscardZeroes = loop && g.MaxZero > 0
	return g
}

func (d Dir) transfers() Transfers {
	return Transfers{
		MinimumIO: int(d.Uint("queue/minimum_io_size")),
		OptimalIO: int(d.Uint("queue/optimal_io_size")),
	}
}
