package pair

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// memory is what a machine keeps in its own directory, so that it can start as a standby alone.
type memory struct {
	// Address is the machine's end of the link.
	Address netip.AddrPort `json:"address"`
	Side    int            `json:"side"`
	// PeerPorts are for hosts that register on all target ports while the other machine is away.
	PeerPorts []scsi.PortID `json:"peer_ports"`
	// Picture is nil until the machine has been active or has heard from an active one.
	Picture *Picture `json:"picture"`
}

func (k *memory) validate() error {
	switch {
	case !k.Address.IsValid() || k.Side != 0 && k.Side != 1:
		return errors.New("no address or side")
	case slices.ContainsFunc(k.PeerPorts, func(id scsi.PortID) bool { return !onSide(id, 1-k.Side) }):
		return errors.New("a port of the other machine is not of its side")
	case k.Picture != nil:
		return k.Picture.validate()
	}
	return nil
}

// record is what the machine last knew of the state directory.
func (k *memory) record() state.Pair {
	if k.Picture == nil {
		return state.Pair{}
	}
	return k.Picture.Record
}

// remember edits the memory, and saves it if it is then different or the last save failed.
func (m *Machine) remember(edit func(*memory)) {
	m.saving.Lock()
	defer m.saving.Unlock()
	m.mu.Lock()
	before, unsaved := m.memory, m.troubles[memoryUnsaved] != nil
	edit(&m.memory)
	after := m.memory
	m.mu.Unlock()
	if !unsaved && reflect.DeepEqual(before, after) {
		return
	}
	err := state.SetStandby(m.local, &after)
	if err != nil {
		err = fmt.Errorf("after a restart this machine would show hosts old disks until it hears from the other, since local_dir cannot be written: %w", err)
	}
	m.note(memoryUnsaved, err)
}

// keepPicture has the active machine remember its own picture, since its next start is as a standby.
func (m *Machine) keepPicture() {
	const pause = 250 * time.Millisecond // lets the many changes of one reload share a save
	var kept moment
	for m.open.Err() == nil {
		m.await(m.open, func() bool {
			changed := m.pictured != kept
			kept = m.pictured
			return changed
		})
		m.rememberOwnPicture()
		m.sleep(pause)
	}
}

func (m *Machine) rememberOwnPicture() {
	m.mirror.Lock() // A demotion must not come between the look and the save.
	defer m.mirror.Unlock()
	if picture := m.ownPicture(); picture != nil {
		m.remember(func(k *memory) { k.Picture = picture })
	}
}

// ownPicture returns nil unless the machine was active all the while that it was taken.
func (m *Machine) ownPicture() *Picture {
	t := m.activeTerm()
	if t == nil {
		return nil
	}
	record := m.recordOf(t) // first, since a pardon must not reach the standby before the LUNs that it is for
	picture, _ := m.daemon.Picture()
	picture.Record = record
	if m.activeTerm() != t {
		return nil
	}
	return &picture
}

func (m *Machine) sleep(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-m.open.Done():
	}
}
