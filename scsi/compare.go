package scsi

import (
	"bytes"

	"github.com/srptd/srptd/backing"
)

const (
	// maxScratch is the room that a task has beside its data-out, and so the
	// most that a long command reads or writes at once.
	maxScratch = MaxBuffer - MaxTransfer
	// maxCompareBlocks is all that the CDB of COMPARE AND WRITE can ask for.
	maxCompareBlocks = 255
	// maxPrefetch is how much of a PRE-FETCH is passed on to the store.
	maxPrefetch = 16 << 20
)

// receiveWithScratch is receive, with scratch space for work bytes or maxScratch.
func (t *Task) receiveWithScratch(out int, work int64, next step) {
	t.receive(out, pageAligned(out)+int(min(work, maxScratch)), next)
}

func (t *Task) dataOut() []byte { return t.buffer[:t.Result.Received] }
func (t *Task) scratch() []byte { return t.buffer[pageAligned(t.Result.Received):t.size] }

func pageAligned(n int) int { return (n + pageSize - 1) &^ (pageSize - 1) }

// visitor looks at the stored bytes at an offset in the extent. If it ends the task it returns false.
type visitor func(t *Task, offset int, stored []byte) bool

// scan reads the first extent from offset on, through the scratch space and
// without leaving it, and then runs next. With durable it reads the medium.
func (t *Task) scan(offset int, durable bool, visit visitor, next step) {
	left := int(t.extents[0].length) - offset
	if left == 0 {
		next(t)
		return
	}
	piece := t.scratch()[:min(left, len(t.scratch()))]
	r := t.prepare(backing.OpRead, piece)
	r.Offset, r.Length, r.Durable = r.Offset+int64(offset), int64(len(piece)), durable && t.extents[0].state.caches()
	t.submit(func(t *Task) {
		if !t.storeFailed() && visit(t, offset, piece) {
			t.scan(offset+len(piece), durable, visit, next)
		}
	})
}

func ignoreStored(*Task, int, []byte) bool { return true }

// compareStored reports a miscompare with the offset of the first byte that differs.
func compareStored(t *Task, offset int, stored []byte) bool {
	sent := t.buffer[offset : offset+len(stored)]
	if bytes.Equal(sent, stored) {
		return true
	}
	same := 0
	for sent[same] == stored[same] {
		same++
	}
	t.fail(sense{code: senseMiscompare}.withInformation(uint64(offset + same)))
	return false
}

func compareEachBlock(t *Task, _ int, stored []byte) bool {
	for size := t.state.BlockSize; len(stored) != 0; stored = stored[size:] {
		if !compareStored(t, 0, stored[:size]) {
			return false
		}
	}
	return true
}

// byteCheck is the BYTCHK field.
type byteCheck uint8

const (
	checkMedium byteCheck = iota
	checkData
	checkReserved
	checkOneBlock
)

func (t *Task) byteCheck() byteCheck { return byteCheck(t.CDB[1] >> 1 & 0x03) }

// aimAtBlocks is aimAtCDB, and also ends a command that has no blocks.
func (t *Task) aimAtBlocks() (length int, ok bool) {
	if !t.aimAtCDB(MaxTransfer) {
		return 0, false
	}
	if length = int(t.extents[0].length); length == 0 {
		t.succeed()
	}
	return length, length != 0
}

// verify is SBC-3 5.29 to 5.31.
func verify(t *Task) {
	if t.byteCheck() == checkReserved {
		t.fail(badField(1, 2))
		return
	}
	length, ok := t.aimAtBlocks()
	if !ok {
		return
	}
	out, visit := 0, ignoreStored
	if t.byteCheck() == checkData {
		out, visit = length, compareStored
	} else if t.byteCheck() == checkOneBlock {
		out, visit = t.state.BlockSize, compareEachBlock
	}
	t.receiveWithScratch(out, int64(length), func(t *Task) {
		t.enter(func(t *Task) { t.scan(0, true, visit, (*Task).succeed) })
	})
}

// writeAndVerify (SBC-3 5.37 to 5.39) locks its blocks if it compares, so that
// another host's write cannot look like a fault of the medium.
func writeAndVerify(t *Task) {
	length, ok := t.aimAtBlocks()
	if !ok {
		return
	}
	visit, access := ignoreStored, (*Task).enter
	if t.byteCheck() == checkData {
		visit, access = compareStored, (*Task).lock
	}
	readBack := func(t *Task) {
		if !t.storeFailed() {
			t.scan(0, false, visit, (*Task).succeed)
		}
	}
	t.receiveWithScratch(length, int64(length), func(t *Task) {
		access(t, func(t *Task) {
			t.prepare(backing.OpWrite, t.dataOut()).Durable = true
			t.submit(readBack)
		})
	})
}

// compareAndWrite is SBC-3 5.2.
func compareAndWrite(t *Task) {
	const blocksField = 13
	if !t.aimAtCDB(uint64(t.state.maxCompare) << t.state.shift) {
		return
	}
	// With any other amount of data, the half to be written is not where the host put it.
	switch length := int(t.extents[0].length); {
	case t.OutLength != 2*length:
		t.fail(badField(blocksField, wholeByte))
	case length == 0:
		t.succeed()
	case t.state.info.Shared:
		t.receive(2*length, 2*length, func(t *Task) { t.enter(compareInStore) })
	default:
		t.receiveWithScratch(2*length, int64(length), func(t *Task) {
			t.readModifyWrite(compareStored, t.dataOut()[length:])
		})
	}
}

// orWrite is SBC-3 5.7.
func orWrite(t *Task) {
	if length, ok := t.aimAtBlocks(); ok {
		t.receiveWithScratch(length, int64(length), func(t *Task) { t.readModifyWrite(mergeStored, t.dataOut()) })
	}
}

func mergeStored(t *Task, offset int, stored []byte) bool {
	sent := t.buffer[offset : offset+len(stored)]
	for i := 0; i < len(stored); i += 8 {
		be.PutUint64(sent[i:], be.Uint64(sent[i:])|be.Uint64(stored[i:]))
	}
	return true
}

// readModifyWrite shows the extent to visit and then writes data, with every other access kept out.
func (t *Task) readModifyWrite(visit visitor, data []byte) {
	t.lock(func(t *Task) {
		t.scan(0, t.forceUnitAccess(), visit, func(t *Task) { t.store(data) })
	})
}

// prefetch (SBC-3 5.8 and 5.9) answers GOOD, which unlike CONDITION MET does not
// promise that the blocks are in a cache.
func prefetch(t *Task) {
	lba, blocks, _ := t.blockRange()
	if !t.state.contains(lba, blocks) {
		t.failWith(senseLBAOutOfRange)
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

func isZero(b []byte) bool { return len(b) == 0 || b[0] == 0 && bytes.Equal(b[1:], b[:len(b)-1]) }
