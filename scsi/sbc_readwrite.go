package scsi

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// blockRange is the CDB's range of blocks, and the offset of its length field.
func (t *Task) blockRange() (lba, blocks uint64, lengthField int) { return t.spec.BlockRange(&t.CDB) }

func (t *Task) forceUnitAccess() bool { return t.spec.ForceUnitAccess(&t.CDB) }

func (s *diskState) contains(lba, blocks uint64) bool {
	return lba <= s.blocks && blocks <= s.blocks-lba
}

// aimAtCDB aims at the CDB's range. If that leaves the disk or is longer than
// limit bytes, it ends the task and returns false.
func (t *Task) aimAtCDB(limit uint64) bool {
	lba, blocks, lengthField := t.blockRange()
	return t.aimWithin(lba, blocks, limit, lengthField)
}

// aimWithin is aimAtCDB for a CDB that has its range in other fields.
func (t *Task) aimWithin(lba, blocks, limit uint64, lengthField int) bool {
	switch {
	case !t.state.contains(lba, blocks):
		t.failWith(sense.LBAOutOfRange)
	case blocks > limit>>t.state.shift:
		t.fail(sense.BadField(lengthField, sense.WholeByte))
	default:
		t.aim(lba, blocks)
		return true
	}
	return false
}

// read is READ, of any length of CDB.
func read(t *Task) {
	if t.aimAtCDB(MaxTransfer) {
		t.readExtent()
	}
}

func (t *Task) readExtent() {
	t.shape = divisible
	switch length := int(t.extent.length); {
	case length == 0:
		t.succeed()
	case length > t.InLength:
		t.Result.InOverflow = length - t.InLength
		t.failWith(sense.InvalidFieldInIU)
	case t.mayLend():
		t.enter(readInPlace)
	default:
		t.borrow(length, func(t *Task) { t.enter(readBlocks) })
	}
}

func readBlocks(t *Task) {
	t.Result.Data = t.buffer[:t.extent.length]
	t.prepare(backing.OpRead, t.Result.Data).Durable = t.forceUnitAccess() && t.state.caches()
	t.submit((*Task).conclude)
}

// write is WRITE, of any length of CDB.
func write(t *Task) {
	if !t.aimAtCDB(MaxTransfer) {
		return
	}
	t.shape = divisible
	if length := int(t.extent.length); length == 0 {
		t.succeed()
	} else {
		t.receive(length, length, func(t *Task) { t.enter(writeBlocks) })
	}
}

func writeBlocks(t *Task) { t.store(t.dataOut()) }

// store ends the command by writing data to its extent.
func (t *Task) store(data []byte) {
	r := t.prepare(backing.OpWrite, data)
	r.Durable = r.Durable || t.forceUnitAccess()
	t.submit((*Task).conclude)
}

// synchronizeCache flushes the whole disk, and answers only then even if IMMED is set.
func synchronizeCache(t *Task) {
	if lba, blocks, _ := t.blockRange(); !t.state.contains(lba, blocks) {
		t.failWith(sense.LBAOutOfRange)
		return
	}
	if t.state.caches() {
		t.unit.knowsCache.Store(true) // A host that flushes knows of the cache.
	}
	flush(t)
}

func flush(t *Task) {
	t.aim(0, 0)
	t.enter(func(t *Task) {
		t.prepare(backing.OpFlush, nil)
		t.submit((*Task).conclude)
	})
}

// maxPrefetch is how much of a PRE-FETCH is passed on to the store.
const maxPrefetch = 16 << 20

// prefetch (SBC-3 5.8 and 5.9) answers GOOD, which unlike CONDITION MET does not
// promise that the blocks are in a cache.
func prefetch(t *Task) {
	lba, blocks, _ := t.blockRange()
	if !t.state.contains(lba, blocks) {
		t.failWith(sense.LBAOutOfRange)
		return
	}
	if blocks == 0 {
		blocks = t.state.blocks - lba
	}
	if blocks == 0 || !t.state.info.Features.Has(backing.CanPrefetch) {
		t.succeed()
		return
	}
	t.aim(lba, min(blocks, maxPrefetch>>t.state.shift))
	t.enter(func(t *Task) {
		t.prepare(backing.OpPrefetch, nil)
		t.submit(func(t *Task) {
			if t.unsupported() || !t.storeFailed() {
				t.succeed()
			}
		})
	})
}
