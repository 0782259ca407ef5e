package sim

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/lend"
	"github.com/srptd/srptd/internal/testing/faultstore"
)

// This file has the disks whose READs are sent straight from their memory, as a RAM disk's are.

// lentMemory is a medium's ballast and data, in one piece.
type lentMemory struct {
	w     *world
	bytes []byte
	pins  int
}

func (m *medium) Lendable() lend.Memory { return m.lent }

func (m *lentMemory) Size() int64               { return int64(len(m.bytes)) }
func (m *lentMemory) Written(int64, int64) bool { return true }
func (m *lentMemory) Unpin(int64, int64)        { m.pins-- }

func (m *lentMemory) Pin(offset, length int64) []byte {
	if m.w.oneIn(20) {
		return nil
	}
	m.w.note(evLent, 0, nil)
	m.pins++
	return m.bytes[offset : offset+length]
}

// maybeLend must come before the medium has any data.
func (w *world) maybeLend(d *disk) {
	if w.oneIn(3) {
		d.medium.lent = &lentMemory{w: w, bytes: make([]byte, ballastSize+len(d.medium.data))}
		d.medium.data = d.medium.lent.bytes[ballastSize:]
	}
}

// served is the store that the target is given.
func (d *disk) served() backing.Store {
	if d.medium.lent != nil {
		return faultstore.Lending{Store: d.store}
	}
	return d.store
}

// isSent reports whether an adapter has yet to read some of the sectors.
func (w *world) isSent(d *disk, e extent) bool {
	return d.medium.lent != nil && w.fabric.WillTouch(d.medium.data[e.first*sectorSize:e.end()*sectorSize])
}

func (w *world) checkUnpinned(d *disk) {
	if m := d.medium.lent; m != nil && m.pins != 0 {
		w.fail(checkBuffers, "disk %d is still pinned %d times", d.index, m.pins)
	}
}
