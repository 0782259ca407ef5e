package ledger

import (
	"math"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/srp"
)

// anyChannels stands for an initiator that logged in under a release with no limit on its channels.
const anyChannels = math.MaxInt32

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
