package sim

import (
	"errors"

	"github.com/srptd/srptd/backing"
)

// ballastSize is the start of every disk: zeros that are only ever verified. The
// model counts sectors from its end.
const ballastSize = 1 << 20

// medium is the store under the faults. It keeps the data beyond its size, as a
// volume group does when a volume shrinks.
type medium struct {
	data         []byte // what follows the ballast
	sectors      int    // of data, within the present size
	logicalBlock int
	features     backing.Features
	declines     func() bool // a copy
	lent         *lentMemory // nil unless READs may be sent from it
}

func (m *medium) Info() backing.Info {
	return backing.Info{
		Size: ballastSize + int64(m.sectors)*sectorSize, Features: m.features,
		LogicalBlock: m.logicalBlock, PhysicalBlock: m.logicalBlock, DiscardUnit: m.logicalBlock,
	}
}

func (m *medium) Refresh() (backing.Info, error) { return m.Info(), nil }
func (*medium) Close() error                     { return nil }

func (m *medium) at(sector int) content { return contentIn(m.data[sector*sectorSize:]) }

func (m *medium) Submit(_ *backing.Queue, r *backing.Request) bool {
	switch offset := r.Offset - ballastSize; {
	case r.Op == backing.OpFlush:
	case offset < 0: // A ballast miscompares in its first sector.
		clear(r.Data[:sectorSize])
	case r.Op == backing.OpRead:
		copy(r.Data, m.data[offset:])
	case r.Op == backing.OpWrite:
		copy(m.data[offset:], r.Data)
	case r.Op == backing.OpDiscard:
		clear(m.data[offset:][:r.Length])
	case r.Op == backing.OpCopy && m.declines():
		r.Err = errors.ErrUnsupported
	case r.Op == backing.OpCopy:
		copy(m.data[offset:][:r.Length], backing.CopyOrigin(r.Source).(*medium).data[r.SourceOffset-ballastSize:])
	}
	return true
}

// extent is a run of a disk's sectors.
type extent struct{ first, sectors int }

func (e extent) end() int { return e.first + e.sectors }

func (e extent) overlaps(other extent) bool { return e.first < other.end() && other.first < e.end() }

// extentAt returns the sectors of a range of a store's bytes.
func extentAt(offset, length int64) extent {
	return extent{int((offset - ballastSize) / sectorSize), int(length / sectorSize)}
}
