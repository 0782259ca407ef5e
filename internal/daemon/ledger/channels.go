package ledger

import (
	"math"
	"time"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/srp"
)

// anyChannels stands for an initiator that logged in under a release with no limit on its channels.
const anyChannels = math.MaxInt32

// returnTime is how long Linux tries to reconnect, by default.
const returnTime = 10 * time.Minute

// noteUpgrade also has a missing file written, so that the next start is not taken for an upgrade.
func (l *Ledger) noteUpgrade() {
	saved, served := l.dir.HasInitiators()
	if saved {
		return
	}
	if served {
		l.upgraded = time.Now()
	}
	l.dirty = true
	_ = l.Save() // Err has the failure, and it is tried again.
}

// strangersChannels allows for hosts of the first release, which kept no ledger.
func (l *Ledger) strangersChannels() int {
	if !l.upgraded.IsZero() && time.Since(l.upgraded) < returnTime {
		return anyChannels
	}
	return 0
}

func savedChannels(in state.Initiator) int {
	if in.Channels == nil {
		return anyChannels
	}
	return *in.Channels
}

// Channels implements srp.ChannelBook.
func (l *Ledger) Channels(peer srp.Peer) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if in := l.initiators[keyOf(peer)]; in != nil {
		return in.channels
	}
	return 0
}

// SetChannels implements srp.ChannelBook, for an initiator that Show has met.
func (l *Ledger) SetChannels(peer srp.Peer, channels int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if in := l.initiators[keyOf(peer)]; in != nil && in.channels != channels {
		in.channels = channels
		l.touchLocked()
	}
}
