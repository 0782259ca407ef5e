package scsi

import (
	"bytes"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// visitor looks at the stored bytes at an offset in the extent. If it ends the task it returns false.
type visitor func(t *Task, offset int, stored []byte) bool

// scan reads the task's extent from offset on, one scratch space at a time, shows each piece
// to visit, and then runs next. The task stays at the store throughout, so a lock holds.
// With durable it reads the medium rather than a cache.
func (t *Task) scan(offset int, durable bool, visit visitor, next stage) {
	left := int(t.extent.length) - offset
	if left == 0 {
		next(t)
		return
	}
	piece := t.scratch()[:min(left, len(t.scratch()))]
	r := t.prepare(backing.OpRead, piece)
	r.Offset, r.Length, r.Durable = r.Offset+int64(offset), int64(len(piece)), durable && t.extent.state.caches()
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
	t.fail(sense.Miscompare.At(uint64(t.pieces.done + offset + same)))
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
	length = int(t.extent.length)
	if length == 0 {
		t.succeed()
	}
	return length, length != 0
}

// verify is SBC-3 5.29 to 5.31.
func verify(t *Task) {
	if t.byteCheck() == checkReserved {
		t.fail(sense.BadField(1, 2))
		return
	}
	length, ok := t.aimAtBlocks()
	if !ok {
		return
	}
	out, visit := 0, ignoreStored
	if t.byteCheck() == checkData {
		out, visit, t.shape = length, compareStored, divisible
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
	t.shape = divisible
	t.receiveWithScratch(length, int64(length), func(t *Task) {
		access(t, func(t *Task) {
			t.prepare(backing.OpWrite, t.dataOut()).Durable = true
			t.submit(readBack)
		})
	})
}
