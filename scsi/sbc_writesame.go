package scsi

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// maxSameBlocks is the longest WRITE SAME.
const maxSameBlocks = 1 << 15

// writeSame is SBC-3 5.42 and 5.43, with the NDOB bit of SBC-4. A length of 0, which
// could mean the rest of the disk, is refused (WSNZ).
func writeSame(t *Task) {
	const unmapBit, noDataOut = 0x08, 0x01
	lba, blocks, lengthField := t.blockRange()
	unmaps, out := t.CDB[1]&unmapBit != 0, t.state.BlockSize
	if t.CDB[1]&noDataOut != 0 {
		out = 0
	}
	switch {
	case unmaps && !t.state.unmapsToZeros:
		t.fail(sense.BadField(1, 3))
	case !t.state.contains(lba, blocks):
		t.failWith(sense.LBAOutOfRange)
	case blocks == 0 || blocks > maxSameBlocks:
		t.fail(sense.BadField(lengthField, sense.WholeByte))
	case t.OutLength > out:
		t.failWith(sense.InvalidFieldInIU)
	default:
		f := &fill{left: span{LBA: lba, Blocks: blocks}}
		t.receiveWithScratch(out, int64(blocks<<t.state.shift), func(t *Task) {
			switch {
			case !field.IsZero(t.dataOut()):
				f.choose(t, backing.OpWriteSame)
			case unmaps:
				f.choose(t, backing.OpDiscard)
			default:
				f.choose(t, backing.OpZero)
			}
			f.next(t)
		})
	}
}

// fill is a WRITE SAME under way. As the store declines, its op goes from OpDiscard
// to OpZero, and from that or OpWriteSame to OpWrite.
type fill struct {
	left  span
	op    backing.Op
	piece uint64 // the blocks of the current request
}

// choose sets the op, or OpWrite if the store lacks it. For OpWrite it fills the scratch space with copies of the block.
func (f *fill) choose(t *Task, op backing.Op) {
	can := t.state.info.Features.Has
	f.op = op
	if op == backing.OpZero && !can(backing.CanZero) || op == backing.OpWriteSame && !can(backing.CanWriteSame) {
		f.op = backing.OpWrite
	}
	if f.op != backing.OpWrite {
		return
	}
	pattern := t.scratch()
	done := copy(pattern, t.dataOut())
	if done == 0 {
		clear(pattern)
		return
	}
	for done < len(pattern) {
		done += copy(pattern[done:], pattern[:done])
	}
}

func (f *fill) next(t *Task) {
	var data []byte
	f.piece = t.state.rangePieceOf(f.left)
	switch f.op {
	case backing.OpWrite:
		f.piece = min(f.left.Blocks, uint64(len(t.scratch())>>t.state.shift))
		data = t.scratch()[:f.piece<<t.state.shift]
	case backing.OpWriteSame:
		data = t.dataOut()
	}
	t.aim(f.left.LBA, f.piece)
	t.enter(func(t *Task) {
		if f.op == backing.OpDiscard && !t.extent.state.unmapsToZeros { // The disk has moved to another store.
			f.choose(t, backing.OpZero)
			t.nextPiece(f.next)
			return
		}
		t.prepare(f.op, data)
		t.submit(f.stored)
	})
}

func (f *fill) stored(t *Task) {
	switch {
	case t.unsupported() && f.op == backing.OpDiscard:
		f.choose(t, backing.OpZero)
	case t.unsupported() && f.op != backing.OpWrite:
		f.choose(t, backing.OpWrite)
	case t.storeFailed():
		return
	default:
		skip(&f.left, f.piece)
	}
	if f.left.Blocks == 0 {
		t.succeed()
		return
	}
	t.nextPiece(f.next)
}
