package ledger

import (
	"errors"
	"fmt"
	"time"

	"github.com/srptd/srptd/internal/daemon/state"
)

// savePause lets a crowd of logins share a save, and paces the retries of one that failed.
const savePause = 250 * time.Millisecond

func (l *Ledger) touchLocked() {
	l.dirty = true
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// keepSaved saves apart from the control loop, so that no login waits for the state directory.
func (l *Ledger) keepSaved() {
	for {
		select {
		case <-l.changed:
			_ = l.Save() // Err has the failure, and it is tried again.
		case <-l.closing:
			return
		}
		select {
		case <-time.After(savePause):
		case <-l.closing:
			return
		}
	}
}

// Save returns once every change so far is on stable media.
func (l *Ledger) Save() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	initiators, dirty := l.takeChanges()
	if !dirty {
		return nil
	}
	err := l.dir.SetInitiators(initiators)
	if l.shared != nil {
		err = errors.Join(err, l.shared.SetInitiators(initiators))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		err = fmt.Errorf("cannot record which disks the hosts have seen: %w; it is tried again, and until then change no LUN by a restart", err)
		if l.failure == nil {
			l.log.WithField("reason", err.Error()).Error("state not saved")
		}
		l.touchLocked()
	}
	l.failure = err
	return err
}

func (l *Ledger) takeChanges() (initiators []state.Initiator, dirty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.dirty {
		return nil, false
	}
	l.dirty = false
	for _, in := range l.initiators {
		initiators = append(initiators, state.Initiator{
			PortID: in.peer.Initiator, GUID: uint64(in.peer.GUID), Source: in.peer.Source, SourceGID: in.peer.SourceGID,
			LastLogin: in.lastLogin, LUNs: in.luns, Channels: new(in.channels),
		})
	}
	return initiators, true
}

// Err returns why the last save failed, or nil.
func (l *Ledger) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// Close saves for the last time.
func (l *Ledger) Close() error {
	close(l.closing)
	return l.Save()
}
