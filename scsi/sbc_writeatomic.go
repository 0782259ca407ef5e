package scsi

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// atomicLimits are the shortest and the longest WRITE ATOMIC, in blocks: powers of two, or 0 if there is none.
type atomicLimits struct{ least, most uint32 }

func atomicLimitsOf(cfg DiskConfig, info backing.Info, c capacity) atomicLimits {
	least, most := max(info.AtomicMin, cfg.BlockSize, cfg.AtomicSize), min(info.AtomicMax, MaxTransfer)
	if cfg.AtomicSize != 0 {
		most = min(most, cfg.AtomicSize)
	}
	if !info.Features.Has(backing.CanWriteAtomic) || least > most {
		return atomicLimits{}
	}
	return atomicLimits{uint32(least >> c.shift), uint32(most >> c.shift)}
}

const atomicLengthField = 12

// check refuses a range that the store cannot write as one. Linux takes only a power of
// two that starts at a multiple of itself, which page B0 has no way to say.
func (a atomicLimits) check(lba uint64, blocks uint32) sense.Data {
	switch {
	case blocks < a.least || blocks > a.most || blocks&(blocks-1) != 0:
		return sense.BadField(atomicLengthField, sense.WholeByte)
	case lba%uint64(blocks) != 0:
		return sense.BadField(2, sense.WholeByte)
	}
	return sense.Data{}
}

// writeAtomic is WRITE ATOMIC(16) of SBC-4. It is one request to the store, or none.
func writeAtomic(t *Task) {
	lba, blocks := be.Uint64(t.CDB[2:]), uint32(be.Uint16(t.CDB[atomicLengthField:]))
	if !t.aimWithin(lba, uint64(blocks), MaxTransfer, atomicLengthField) {
		return
	}
	if blocks == 0 {
		t.succeed()
		return
	}
	refused := func(state *diskState) bool {
		problem := state.atomic.check(lba, blocks)
		if problem.Failed() {
			t.fail(problem)
		}
		return problem.Failed()
	}
	if refused(t.state) {
		return
	}
	// The lock keeps an overlapping command from seeing half of the write, or from landing in the middle of it.
	length := int(t.extent.length)
	t.receive(length, length, func(t *Task) {
		t.lock(func(t *Task) {
			if refused(t.extent.state) { // The disk has moved to a store with other limits.
				return
			}
			r := t.prepare(backing.OpWriteAtomic, t.dataOut())
			r.Durable = r.Durable || t.forceUnitAccess()
			t.submit((*Task).conclude)
		})
	})
}
