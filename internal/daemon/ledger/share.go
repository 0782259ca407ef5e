package ledger

import (
	"maps"
	"time"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/srp"
)

func initiatorOf(saved state.Initiator) *initiator {
	peer := srp.Peer{Initiator: saved.PortID, GUID: srp.GUID(saved.GUID), Source: saved.Source, SourceGID: saved.SourceGID}
	return &initiator{peer: peer, lastLogin: saved.LastLogin, luns: saved.LUNs, channels: savedChannels(saved)}
}

// Share adds what the state directory of a pair remembers, and saves there too until Unshare.
// Where the two disagree this machine's own word stands, since that is the disk which the
// host holds on its path to this machine.
func (l *Ledger) Share(dir *state.Dir) error {
	saved, err := dir.Initiators()
	if err != nil {
		return err
	}
	kept, served := dir.HasInitiators()
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, in := range saved {
		theirs := initiatorOf(in)
		own := l.initiators[keyOf(theirs.peer)]
		if own == nil {
			l.makeRoomLocked()
			l.initiators[keyOf(theirs.peer)] = theirs
			continue
		}
		luns := map[uint16]state.SeenDisk{}
		maps.Copy(luns, theirs.luns)
		maps.Copy(luns, own.luns)
		own.luns, own.channels = luns, max(own.channels, theirs.channels)
	}
	if served && !kept {
		l.upgraded = time.Now()
	}
	l.shared = dir
	l.touchLocked()
	return nil
}

// Unshare saves in the shared directory for the last time.
func (l *Ledger) Unshare() error {
	err := l.Save()
	l.saving.Lock()
	defer l.saving.Unlock()
	l.shared = nil
	return err
}
