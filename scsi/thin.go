package scsi

import "github.com/srptd/srptd/backing"

const (
	maxUnmapBlocks      = 1 << 20
	maxUnmapDescriptors = 256
	maxSameBlocks       = 1 << 15
	// maxStatusDescriptors bounds the lookups of one GET LBA STATUS.
	maxStatusDescriptors = 256
	// rangePiece is the most bytes that a store discards or zeroes in one request.
	rangePiece = 32 << 20
)

// span is a run of blocks.
type span struct{ lba, blocks uint64 }

func (s *span) skip(blocks uint64) { s.lba, s.blocks = s.lba+blocks, s.blocks-blocks }

// rangePieceOf returns the blocks of the first piece of s. Pieces end between
// discard units, since a unit that is discarded in halves is not given back.
func (s *diskState) rangePieceOf(of span) uint64 {
	unit := uint64(s.unmapUnit)
	size := max(rangePiece>>s.shift/unit, 1) * unit
	intoPiece := (of.lba + size - uint64(s.unmapStart)) % size
	return min(of.blocks, size-intoPiece)
}

// unmap is SBC-3 5.28.
func unmap(t *Task) {
	const lengthField, header = 7, 8
	switch length := int(be.Uint16(t.CDB[lengthField:])); {
	case length == 0:
		t.succeed()
	case length < header:
		t.fail(badListLength(lengthField))
	default:
		t.receive(length, length, func(t *Task) {
			if spans, problem := t.state.parseUnmapList(t.buffer); problem.isError() {
				t.fail(problem)
			} else {
				t.discard(spans)
			}
		})
	}
}

// parseUnmapList ignores an incomplete last descriptor, as the standard asks.
func (s *diskState) parseUnmapList(list []byte) (spans []span, problem sense) {
	const listLengthField, header, descriptor = 7, 8, 16
	dataEnd, end := 2+int(be.Uint16(list)), header+int(be.Uint16(list[2:]))
	switch {
	case dataEnd > len(list) || end > len(list):
		return nil, badListLength(listLengthField)
	case end > dataEnd:
		return nil, badParameter(0, wholeByte)
	case (end-header)/descriptor > maxUnmapDescriptors:
		return nil, badParameter(2, wholeByte)
	}
	var total uint64
	for at := header; at+descriptor <= end; at += descriptor {
		next := span{lba: be.Uint64(list[at:]), blocks: uint64(be.Uint32(list[at+8:]))}
		if !s.contains(next.lba, next.blocks) {
			return nil, sense{code: senseLBAOutOfRange}
		}
		if total += next.blocks; total > maxUnmapBlocks {
			return nil, badParameter(at+8, wholeByte)
		}
		spans = append(spans, next)
	}
	return spans, sense{}
}

func (t *Task) discard(spans []span) {
	for len(spans) != 0 && spans[0].blocks == 0 {
		spans = spans[1:]
	}
	if len(spans) == 0 {
		t.succeed()
		return
	}
	blocks := t.state.rangePieceOf(spans[0])
	t.aim(spans[0].lba, blocks)
	spans[0].skip(blocks)
	t.enter(func(t *Task) {
		t.prepare(backing.OpDiscard, nil)
		t.submit(func(t *Task) {
			if !t.storeFailed() {
				t.nextPiece(func(t *Task) { t.discard(spans) })
			}
		})
	})
}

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
		t.fail(badField(1, 3))
	case !t.state.contains(lba, blocks):
		t.failWith(senseLBAOutOfRange)
	case blocks == 0 || blocks > maxSameBlocks:
		t.fail(badField(lengthField, wholeByte))
	case t.OutLength > out:
		t.failWith(senseInvalidFieldInIU)
	default:
		f := &fill{left: span{lba, blocks}}
		t.receiveWithScratch(out, int64(blocks<<t.state.shift), func(t *Task) {
			switch {
			case !isZero(t.dataOut()):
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
	piece uint64
}

func (f *fill) choose(t *Task, op backing.Op) {
	can := t.state.info.Features.Has
	if f.op = op; op == backing.OpZero && !can(backing.CanZero) || op == backing.OpWriteSame && !can(backing.CanWriteSame) {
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
	if f.piece = t.state.rangePieceOf(f.left); f.op == backing.OpWrite {
		f.piece = min(f.left.blocks, uint64(len(t.scratch())>>t.state.shift))
		data = t.scratch()[:f.piece<<t.state.shift]
	} else if f.op == backing.OpWriteSame {
		data = t.dataOut()
	}
	t.aim(f.left.lba, f.piece)
	t.enter(func(t *Task) {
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
		f.left.skip(f.piece)
	}
	if f.left.blocks == 0 {
		t.succeed()
		return
	}
	t.nextPiece(f.next)
}
