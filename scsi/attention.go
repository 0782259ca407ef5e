package scsi

import (
	"math/bits"
	"sync/atomic"

	"github.com/srptd/srptd/scsi/internal/sense"
)

// attention is a unit attention condition. Lower values are reported first (SAM-5 5.14).
type attention uint8

const (
	attentionPowerOn attention = iota
	attentionReset
	attentionNexusLoss
	attentionCleared
	attentionReleased
	attentionPreempted
	attentionBecameReady
	attentionAccess
	attentionCapacity
	attentionModes
	attentionModesSelected // by another nexus
	attentionInquiry
	attentionThreshold
	attentionLUNs
)

var attentionSense = [...]sense.Code{
	attentionPowerOn:       sense.PowerOn,
	attentionReset:         sense.UnitReset,
	attentionNexusLoss:     sense.NexusLoss,
	attentionCleared:       sense.ReservationsPreempted,
	attentionReleased:      sense.ReservationsReleased,
	attentionPreempted:     sense.RegistrationsPreempted,
	attentionBecameReady:   sense.BecameReady,
	attentionAccess:        sense.AccessChanged,
	attentionCapacity:      sense.CapacityChanged,
	attentionModes:         sense.ModesChanged,
	attentionModesSelected: sense.ModesChanged,
	attentionInquiry:       sense.InquiryChanged,
	attentionThreshold:     sense.ThresholdReached,
	attentionLUNs:          sense.LUNsChanged,
}

// attentionSet has the bit 1<<a for each attention a.
type attentionSet uint32

const (
	anyAttention = ^attentionSet(0)

	// reservationAttentions are all that PERSISTENT RESERVE IN and OUT report. The rest
	// wait for the next command, as if they had come a moment later: these two neither
	// depend on them nor reveal them, and a fence agent gives up after a few.
	reservationAttentions attentionSet = 1<<attentionBecameReady - 1

	// supersededByReset is what a host must find out anew after a reset anyway (SAM-5 5.14).
	// Reservations and the LUN map outlast a reset, so news of them stays. So does
	// INQUIRY DATA HAS CHANGED, on which alone Linux rescans a disk, and the news of
	// access states, for which it does not ask after a LOGICAL UNIT RESET.
	supersededByReset attentionSet = 1<<attentionNexusLoss | 1<<attentionBecameReady | 1<<attentionCapacity |
		1<<attentionModes | 1<<attentionModesSelected
)

// supersedes says which pending attentions each one drops.
var supersedes = [len(attentionSense)]attentionSet{
	attentionPowerOn: supersededByReset | 1<<attentionReset,
	attentionReset:   supersededByReset,
}

// attentions is a set of pending conditions. Each is reported to exactly one
// command, on whichever lane.
type attentions struct{ bits atomic.Uint32 }

func (a *attentions) raise(which attention) {
	for {
		set := a.bits.Load()
		if a.bits.CompareAndSwap(set, set&^uint32(supersedes[which])|1<<which) {
			return
		}
	}
}

func (a *attentions) clear(which attention) { a.bits.And(^uint32(1 << which)) }

func (a *attentions) has(which attention) bool { return a.bits.Load()&(1<<which) != 0 }

// take removes the most urgent condition among those given, or returns sense.None.
func (a *attentions) take(among attentionSet) sense.Code {
	for {
		set := a.bits.Load()
		if set&uint32(among) == 0 {
			return sense.None
		}
		first := bits.TrailingZeros32(set & uint32(among))
		if a.bits.CompareAndSwap(set, set&^(1<<first)) {
			return attentionSense[first]
		}
	}
}

// takeAttention removes the next condition that a command to u must report.
func (u *unit) takeAttention(among attentionSet) sense.Code {
	if code := u.pending.take(among); code != sense.None {
		return code
	}
	return u.nexus.pending.take(among)
}

// owe raises attentions once the disk is described. It is for a nexus that has asked
// about the store and got no answer, and would otherwise keep the answer.
func (at *attachment) owe(set attentionSet) {
	at.owed.Or(uint32(set))
	if at.disk.state.Load().described() { // Configure may have looked too early.
		at.raiseOwed()
	}
}

func (at *attachment) raiseOwed() { at.pending.bits.Or(at.owed.Swap(0)) }

// changesSince returns the attentions that tell hosts of a new configuration. A store
// is compared with the last before it, however long the disk had none between them. An
// Appearance counts as a store.
func (s *diskState) changesSince(old *diskState) (changes []attention) {
	hasStore, everHadStore := s.described(), old.lastStore.capacity.blocks != 0
	// A disk that changes places with its standby finds the same reservations in another store, as does one that moves.
	swapped := s.origin != nil && s.Store != old.Store
	replaced, switches := old.shared.store != s.shared.store, s.Appearance != nil || old.Appearance != nil || swapped
	carried := switches && s.shared.HeldAs(&old.shared.State)
	if replaced && !carried && (len(old.shared.Registrations) != 0 || old.shared.Reserver != nil) {
		changes = append(changes, attentionPowerOn)
	}
	// A new disc has one unit attention, from announceMediumLocked. Linux fails a read for each.
	hasStore = hasStore && s.Drive != Optical
	if hasStore && s.Store != nil && !old.described() {
		changes = append(changes, attentionBecameReady)
	}
	if hasStore && s.capacity != old.lastStore.capacity {
		changes = append(changes, attentionCapacity)
	}
	if s.ReadOnly != old.ReadOnly || s.Writeback != old.Writeback || replaced && switches && s.shared.Modes != old.shared.Modes {
		changes = append(changes, attentionModes)
	}
	if s.Identity.known() && !s.Identity.equal(old.Identity) || hasStore && everHadStore && s.traits != old.lastStore.traits {
		changes = append(changes, attentionInquiry)
	}
	return changes
}

// tellHosts raises the attentions of a new configuration.
func (d *Disk) tellHosts(old, now *diskState) {
	if d.device != nil {
		d.tellOfDevice(old, now)
		return
	}
	changes := now.changesSince(old)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, at := range d.attached {
		for _, which := range changes {
			at.pending.raise(which)
		}
		if now.described() {
			at.raiseOwed()
		}
	}
}
