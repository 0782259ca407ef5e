package scsi

import "github.com/srptd/srptd/scsi/internal/sense"

// need is a set of conditions that must hold for a command to run.
type need uint32

const (
	// needUnit refuses a LUN that is not mapped.
	needUnit need = 1 << iota
	// needNoAttention reports a pending unit attention instead of running the command.
	needNoAttention
	// needAvailable refuses a port that is unavailable, and needActive any that is not active.
	needAvailable
	needActive
	// needMedium refuses a disk without a store, and a port that is not active.
	needMedium
	// needDescribed refuses a disk with neither a store nor an Appearance.
	needDescribed
	// needWrite refuses a disk or mapping that is read-only.
	needWrite
	// needThin refuses a disk that cannot unmap.
	needThin
	// needLock refuses a shared store, since a lock in this process does not keep its other users out.
	needLock
	// needCompare refuses a disk that cannot compare and write a block atomically.
	needCompare
	// needAtomic refuses a disk whose store does not promise untorn writes.
	needAtomic
	// needShared refuses a disk whose reservations and shared modes are not known, and a port in transition.
	needShared
	// tellsCache marks the command from which hosts learn of the write cache.
	tellsCache
	// tellsCapacity marks the commands from which hosts learn the disk's size.
	tellsCapacity

	// A command has at most one of these classes, which say what reservations it conflicts
	// with: like TEST UNIT READY, PERSISTENT RESERVE IN, READ or WRITE. See conflicts.
	classProbe
	classPersistent
	classRead
	classWrite

	needsDevice = needUnit | needNoAttention | needAvailable
	needsSize   = needsDevice | needDescribed | tellsCapacity
	needsReady  = needsDevice | needMedium
	needsRead   = needsReady | classRead
	needsWrite  = needsReady | needWrite | classWrite
)

// admit makes the checks that the command table asks for, in the order of
// SAM-5 5.3.3, and starts the command.
func (t *Task) admit() {
	table := specs
	if t.unit != nil {
		t.state = t.unit.disk.state.Load()
		table = t.state.table
	}
	t.spec = table.find(&t.CDB)
	needs := needsDevice
	if t.spec != nil {
		needs = t.spec.needs
	}
	if t.unit == nil && needs&needUnit != 0 {
		t.failWith(sense.LUNNotSupported)
		return
	}
	if needs&needNoAttention != 0 {
		among := anyAttention
		if needs&classPersistent != 0 {
			among = reservationAttentions
		}
		if code := t.unit.takeAttention(among); code != sense.None {
			t.fail(attentionData(code))
			return
		}
	}
	switch {
	case t.spec == nil:
		t.fail(table.blameUnknown(&t.CDB))
	case t.spec.HasStrayBits(&t.CDB):
		t.fail(t.spec.BlameStrayBits(&t.CDB))
	case t.unit == nil:
		t.spec.start(t)
	case !t.refused(t.unit, t.state, needs):
		t.pace()
	}
}

// refused ends the task, and returns true, unless the disk as u's nexus sees it meets needs.
func (t *Task) refused(u *unit, state *diskState, needs need) bool {
	switch {
	case t.barred(needs):
	case state.shared.Reserved() && needs&u.conflictsUnder(state.shared) != 0:
		if needs&tellsCache != 0 {
			u.refuseCache(state)
		}
		t.finish(StatusReservationConflict)
	case needs&state.unloaded != 0:
		t.failWith(state.noMedium())
	case needs&needMedium != 0 && state.Store == nil, needs&needDescribed != 0 && !state.described(),
		needs&needShared != 0 && state.ReservationsUnknown:
		if needs&tellsCapacity != 0 {
			u.owe(1<<attentionCapacity | 1<<attentionInquiry)
		}
		t.failWith(state.notReady())
	case needs&needWrite != 0 && u.protected(state):
		t.failWith(sense.WriteProtected)
	case needs&needWrite != 0 && state.shared.WriteProtect:
		t.failWith(sense.SoftwareProtected)
	case needs&(needThin|needLock|needCompare|needAtomic) != 0 && state.lacks(needs):
		t.fail(sense.BadOpcode())
	default:
		return false
	}
	return true
}

func (s *diskState) notReady() sense.Code {
	if s.Expected {
		return sense.BecomingReady
	}
	return sense.InterventionNeeded
}

func (u *unit) protected(state *diskState) bool { return u.readOnly || state.ReadOnly }

// lacks reports whether the disk does not perform a command with those needs.
func (s *diskState) lacks(needs need) bool {
	return needs&needThin != 0 && !s.thin || needs&needLock != 0 && s.info.Shared || needs&needCompare != 0 && s.maxCompare == 0 ||
		needs&needAtomic != 0 && s.atomic.most == 0
}
