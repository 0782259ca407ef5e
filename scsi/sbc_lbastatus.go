package scsi

import (
	"math"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

const (
	statusHeader, statusDescriptor = 8, 16
	// maxStatusDescriptors bounds the lookups of one GET LBA STATUS.
	maxStatusDescriptors = 256
)

// survey is a GET LBA STATUS under way.
type survey struct {
	lba        uint64 // the first that is not yet described
	data       []byte
	allocation int
	lookups    int // that are left
}

// getLBAStatus is SBC-3 5.6. Blocks of which the store cannot tell are "mapped or unknown".
func getLBAStatus(t *Task) {
	s := &survey{lba: be.Uint64(t.CDB[2:]), data: make([]byte, statusHeader), allocation: int(be.Uint32(t.CDB[10:]))}
	if s.lba >= t.state.blocks {
		t.failWith(sense.LBAOutOfRange)
		return
	}
	s.lookups = min(max((s.allocation-statusHeader)/statusDescriptor, 1), maxStatusDescriptors)
	s.next(t)
}

func (s *survey) next(t *Task) {
	if s.lookups == 0 || s.lba == t.state.blocks {
		be.PutUint32(s.data, uint32(len(s.data)-4))
		t.reply(s.data, s.allocation)
		return
	}
	s.lookups--
	blocks := min(t.state.blocks-s.lba, math.MaxUint32)
	if !t.state.thin || !t.state.info.Features.Has(backing.CanMapExtents) {
		s.add(t, blocks, true)
		return
	}
	t.aim(s.lba, blocks)
	t.enter(func(t *Task) {
		t.prepare(backing.OpExtent, nil)
		t.submit(func(t *Task) {
			switch run := uint64(t.request.Length); {
			case t.unsupported():
				s.add(t, blocks, true)
			case t.storeFailed():
			case t.request.Mapped || run>>t.state.shift == 0: // a block is mapped if any of it is
				s.add(t, (max(run, 1)-1)>>t.state.shift+1, true)
			default:
				s.add(t, run>>t.state.shift, false)
			}
		})
	})
}

func (s *survey) add(t *Task, blocks uint64, mapped bool) {
	const deallocated = 0x01
	s.data = append(be.AppendUint32(be.AppendUint64(s.data, s.lba), uint32(blocks)), field.Flag(!mapped, deallocated), 0, 0, 0)
	s.lba += blocks
	t.nextPiece(s.next)
}
