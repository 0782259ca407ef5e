package scsi

import (
	"encoding/binary"
	"math/bits"
)

// need is a set of conditions that must hold for a command to run.
type need uint16

const (
	// needUnit refuses a LUN that is not mapped.
	needUnit need = 1 << iota
	// needCalm reports a pending unit attention instead.
	needCalm
	// needMedium refuses a disk without a store.
	needMedium
	// needWrite refuses a disk or mapping that is read-only.
	needWrite
	// needThin refuses a disk that cannot unmap.
	needThin
	// needLock refuses a shared store, whose other users no lock here keeps out.
	needLock
	// needCompare refuses a disk that cannot compare and write a block atomically.
	needCompare
	// needShared refuses a disk whose reservations and shared modes are not known.
	needShared
	// tellsCache marks the command from which hosts learn of the write cache.
	tellsCache
	// tellsCapacity marks the commands from which hosts learn the disk's size.
	tellsCapacity

	// A command has at most one of these reservation classes; see conflicts.
	classProbe
	classPersistent
	classRead
	classWrite

	needsDevice = needUnit | needCalm
	needsReady  = needsDevice | needMedium
	needsRead   = needsReady | classRead
	needsWrite  = needsReady | needWrite | classWrite
)

// admit makes the checks that the command table asks for, in the order of
// SAM-5 5.3.3, and starts the command.
func (t *Task) admit() {
	t.command = commands.find(&t.CDB)
	needs := needsDevice
	if t.command != nil {
		needs = t.command.needs
	}
	if t.unit != nil {
		t.state = t.unit.disk.state.Load()
	} else if needs&needUnit != 0 {
		t.failWith(senseLUNNotSupported)
		return
	}
	if needs&needCalm != 0 {
		among := anyAttention
		if needs&classPersistent != 0 {
			among = reservationAttentions
		}
		if code := t.unit.takeAttention(among); code != senseNone {
			t.failWith(code)
			return
		}
	}
	switch {
	case t.command == nil:
		t.fail(commands.explainUnknown(&t.CDB))
	case t.command.strayBits(&t.CDB):
		t.fail(t.command.explainStrayBits(&t.CDB))
	case t.unit == nil:
		t.command.run(t)
	case !t.refused(t.unit, t.state, needs):
		t.pace()
	}
}

// refused ends the task, and returns true, unless the disk as u's nexus sees it meets needs.
func (t *Task) refused(u *unit, state *diskState, needs need) bool {
	switch {
	case state.shared.Reserved() && needs&u.conflictsUnder(state.shared) != 0:
		if needs&tellsCache != 0 {
			u.cache.set(cacheDenied)
		}
		t.finish(StatusReservationConflict)
	case needs&needMedium != 0 && state.Store == nil, needs&needShared != 0 && state.ReservationsUnknown:
		if needs&tellsCapacity != 0 {
			u.owe(1<<attentionCapacity | 1<<attentionInquiry)
		}
		t.failWith(state.notReady())
	case needs&needWrite != 0 && u.protected(state):
		t.failWith(senseWriteProtected)
	case needs&needWrite != 0 && state.shared.WriteProtect:
		t.failWith(senseSoftwareProtected)
	case needs&(needThin|needLock|needCompare) != 0 && state.lacks(needs):
		t.fail(unknownOpcode())
	default:
		return false
	}
	return true
}

func (s *diskState) notReady() senseCode {
	if s.Expected {
		return senseBecomingReady
	}
	return senseInterventionNeeded
}

func (u *unit) protected(state *diskState) bool { return u.readOnly || state.ReadOnly }

// strayBits reports whether the CDB sets a bit that the command does not take.
func (c *command) strayBits(cdb *[16]byte) bool {
	return binary.BigEndian.Uint64(cdb[:8])&c.refuses[0]|binary.BigEndian.Uint64(cdb[8:])&c.refuses[1] != 0
}

// explainStrayBits points at the first such bit. In a run of refused bits, which
// is one field, it points at the most significant (SPC-4 4.5.2.4.2).
func (c *command) explainStrayBits(cdb *[16]byte) sense {
	for offset, b := range cdb {
		refused := byte(c.refuses[offset/8] >> (56 - offset%8*8))
		if b&refused == 0 {
			continue
		}
		bit := bits.Len8(b&refused) - 1
		for isControl := offset == len(c.usage)-1; !isControl && bit < 7 && refused>>(bit+1)&1 != 0; {
			bit++
		}
		return badField(offset, bit)
	}
	panic("scsi: no stray bit to explain")
}
