package scsi_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// shape is what a host reads of a disk's geometry, in bytes. An unmapStart of -1 is "not valid".
type shape struct{ physical, start, minimum, optimal, unmapUnit, unmapStart int }

func (r *rig) shape() shape {
	capacity, limits, be := r.a.Must(readCapacity), r.a.Must(scsitest.Inquiry(0xb0)), binary.BigEndian
	block := int(be.Uint32(capacity[8:]))
	s := shape{
		physical: block << capacity[13], start: block * int(be.Uint16(capacity[14:])&0x3fff),
		minimum: block * int(be.Uint16(limits[6:])), optimal: block * int(be.Uint32(limits[12:])),
		unmapUnit: block * int(be.Uint32(limits[28:])), unmapStart: block * int(be.Uint32(limits[32:])&^(1<<31)),
	}
	if limits[32]&0x80 == 0 {
		s.unmapStart = -1
	}
	return s
}

func withGeometry(store shape, block, physical int) func(*scsi.DiskConfig) {
	return func(c *scsi.DiskConfig) {
		c.BlockSize, c.PhysicalBlock = block, physical
		withInfo(func(info *backing.Info) {
			info.PhysicalBlock, info.AlignmentOffset, info.MinimumIO = store.physical, store.start, store.minimum
			info.OptimalIO, info.DiscardUnit, info.DiscardAlignment = store.optimal, store.unmapUnit, store.unmapStart
		})(c)
	}
}

func TestGeometryReachesTheHost(t *testing.T) {
	const k = 1 << 10
	for name, c := range map[string]struct {
		block, physical int
		store, want     shape
	}{
		"nothing known":    {512, 0, shape{}, shape{512, 0, 512, 0, 512, 0}},
		"RAID":             {512, 0, shape{4 * k, 3584, 64 * k, 192 * k, 1024 * k, 8 * k}, shape{4 * k, 3584, 64 * k, 192 * k, 1024 * k, 8 * k}},
		"a zvol":           {512, 0, shape{physical: 16 * k}, shape{16 * k, 0, 16 * k, 0, 512, 0}},
		"a zvol told as 4": {512, 4 * k, shape{physical: 16 * k, start: 13 * k}, shape{4 * k, k, 16 * k, 0, 512, 0}},
		"told as larger":   {512, 16 * k, shape{4 * k, 0, 4 * k, 8 * k, 4 * k, 0}, shape{16 * k, 0, 16 * k, 0, 4 * k, 0}},
		"told as smaller":  {4 * k, 512, shape{physical: 512}, shape{4 * k, 0, 4 * k, 0, 4 * k, 0}},
		"a wide stripe":    {512, 0, shape{4 * k, 0, 512 * k, 2560 * k, 0, 0}, shape{4 * k, 0, 512 * k, 0, 512, 0}},
		"a USB bridge":     {512, 0, shape{4 * k, 0, 4 * k, 0xffff * 512, 0, 0}, shape{4 * k, 0, 4 * k, 0, 512, 0}},
		"a huge chunk":     {512, 0, shape{4 * k, 0, 32 << 20, 0, 0, 0}, shape{4 * k, 0, 4 * k, 0, 512, 0}},
		"never aligned":    {4 * k, 0, shape{8 * k, 3584, 0, 0, 64 * k, 512}, shape{8 * k, 0, 8 * k, 0, 64 * k, -1}},
	} {
		if got := newRig(t, withGeometry(c.store, c.block, c.physical)).shape(); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// These are the conditions under which Linux's sd accepts the sizes.
func TestAnyGeometryIsToldConsistently(t *testing.T) {
	random, r := rand.New(rand.NewPCG(1, 2)), newRig(t)
	size := func() int { return 512 * random.IntN(8) << random.IntN(16) }
	for range 500 {
		store := shape{512 << random.IntN(18), size(), size(), size(), size(), size()}
		r.config.Store = r.store
		r.reconfigure(withGeometry(store, 512<<(3*random.IntN(2)), 512*random.IntN(2)<<random.IntN(8)))
		r.a.Attentions(0)
		s := r.shape()
		if s.start >= s.physical || s.minimum == 0 || s.minimum%s.physical != 0 || s.unmapStart >= s.unmapUnit ||
			s.optimal != 0 && (s.optimal != store.optimal || s.optimal%s.minimum != 0 || s.optimal < 4096 || s.optimal > scsi.MaxTransfer) {
			t.Fatalf("%+v is told as %+v", store, s)
		}
	}
}

func TestPhysicalBlockIsAPowerOfTwo(t *testing.T) {
	for _, size := range []int{-4096, 3072} {
		if (scsi.DiskConfig{BlockSize: 512, PhysicalBlock: size}).Validate() == nil {
			t.Errorf("%d is accepted", size)
		}
	}
}

func TestLongUnmapIsCutBetweenDiscardUnits(t *testing.T) {
	const unit, start = 1 << 20, 8 << 10
	r := newRig(t, withGeometry(shape{unmapUnit: unit, unmapStart: start}, 512, 0))
	var cuts []int64
	r.store.Observe(func(request *backing.Request) { cuts = append(cuts, request.Offset) })
	r.a.Must(scsitest.Unmap(scsitest.Range{Blocks: rigBlocks}))
	for _, cut := range cuts[1:] {
		if cut%unit != start {
			t.Errorf("a piece starts at %d", cut)
		}
	}
	if len(cuts) < 2 {
		t.Errorf("the pieces start at %d", cuts)
	}
}

func TestZvolDoesNotCapItsHostsRequests(t *testing.T) {
	r := newRig(t, withInfo(func(i *backing.Info) { i.PhysicalBlock, i.MinimumIO, i.OptimalIO = 16<<10, 16<<10, 16<<10 }))
	if blocks := binary.BigEndian.Uint32(r.a.Must(scsitest.Inquiry(0xb0))[12:]); blocks != 0 {
		t.Errorf("the optimal transfer length is %d blocks", blocks)
	}
}
