package ledger

import (
	"maps"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// Past is what is remembered of one initiator.
type Past struct {
	Peer srp.Peer
	luns map[uint16]state.SeenDisk
}

// Had reports whether it was ever shown a disk at a LUN.
func (p Past) Had(lun scsi.LUN) bool {
	_, seen := p.luns[uint16(lun)]
	return seen
}

// Pasts returns those of the initiators that match accepts.
func (l *Ledger) Pasts(match func(srp.Peer) bool) (pasts []Past) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, in := range l.initiators {
		if match(in.peer) {
			pasts = append(pasts, Past{in.peer, in.luns})
		}
	}
	return pasts
}

// ForgetLUN takes the operator's word that the initiators that match accepts hold no device at a LUN.
func (l *Ledger) ForgetLUN(match func(srp.Peer) bool, lun scsi.LUN) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, in := range l.initiators {
		if _, seen := in.luns[uint16(lun)]; seen && match(in.peer) {
			in.luns = maps.Clone(in.luns)
			delete(in.luns, uint16(lun))
			l.touchLocked()
		}
	}
}
