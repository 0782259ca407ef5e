package scsi

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
	"github.com/srptd/srptd/scsi/internal/unmaplist"
)

// rangePiece is the most bytes that a store discards or zeroes in one request.
const rangePiece = 32 << 20

// span is a run of blocks that is worked through from its start.
type span = unmaplist.Range

func skip(s *span, blocks uint64) { s.LBA, s.Blocks = s.LBA+blocks, s.Blocks-blocks }

// rangePieceOf returns the blocks of the first piece of a span. Pieces end between
// discard units, since a unit that is discarded in halves is not given back.
func (s *diskState) rangePieceOf(of span) uint64 {
	unit := uint64(s.unmapUnit)
	size := max(rangePiece>>s.shift/unit, 1) * unit
	intoPiece := (of.LBA + size - uint64(s.unmapStart)) % size
	return min(of.Blocks, size-intoPiece)
}

// unmap is SBC-3 5.28.
func unmap(t *Task) {
	switch length := int(be.Uint16(t.CDB[unmaplist.LengthField:])); {
	case length == 0:
		t.succeed()
	case length < unmaplist.HeaderLength:
		t.fail(sense.BadListLength(unmaplist.LengthField))
	default:
		t.receive(length, length, func(t *Task) {
			if spans, problem := unmaplist.Parse(t.buffer, t.state.blocks); problem.Failed() {
				t.fail(problem)
			} else {
				t.discard(spans)
			}
		})
	}
}

// discard unmaps the spans, piece by piece.
func (t *Task) discard(spans []span) {
	for len(spans) != 0 && spans[0].Blocks == 0 {
		spans = spans[1:]
	}
	if len(spans) == 0 {
		t.succeed()
		return
	}
	blocks := t.state.rangePieceOf(spans[0])
	t.aim(spans[0].LBA, blocks)
	skip(&spans[0], blocks)
	t.enter(func(t *Task) {
		t.prepare(backing.OpDiscard, nil)
		t.submit(func(t *Task) {
			if !t.storeFailed() {
				t.nextPiece(func(t *Task) { t.discard(spans) })
			}
		})
	})
}
