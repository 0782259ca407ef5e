package scsi

import (
	"slices"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// removableCommands are those of a disk, but for the two that work its tray.
func removableCommands(rows []spec) []spec {
	const startStop, preventAllow = 0x1b, 0x1e
	rows = slices.Clone(rows)
	for i := range rows {
		switch row := &rows[i]; row.Opcode() {
		case startStop:
			row.needs, row.start = needsDevice|needActive, startStopDrive
		case preventAllow:
			row.start = lockDrive
		}
	}
	return rows
}

// startStopDrive is START STOP UNIT for a drive with a tray (SBC-3 5.25, MMC-6 6.42).
func startStopDrive(t *Task) {
	const start, loadEject, noFlush = 0x01, 0x02, 0x04
	flags := t.CDB[4]
	// With a power condition the other bits mean nothing. There is no power to save, so each is like a stop.
	power := flags>>4 != 0
	starts := !power && flags&start != 0
	switch {
	case !starts && t.refused(t.unit, t.state, classWrite):
	case !power && flags&loadEject != 0:
		t.moveTray(!starts)
	case starts && t.refused(t.unit, t.state, needMedium):
	case !starts && flags&noFlush == 0 && t.state.loaded():
		flush(t)
	default:
		t.succeed()
	}
}

// moveTray ejects or loads, with every other command kept from the store. An eject flushes first.
func (t *Task) moveTray(open bool) {
	t.lockDisk(func(t *Task) {
		state := t.extent.state
		_, lockedBy := t.unit.disk.Tray()
		switch {
		case open && t.refused(t.unit, state, classWrite):
		case open == state.tray.Open:
			t.succeed()
		// A host that may not write may not stop others' writes.
		case state.Drive == Removable && t.unit.readOnly && !state.ReadOnly:
			t.failWith(sense.WriteProtected)
		// A lock keeps a disk's medium out as well as in, but lets a CD-ROM drive close.
		case len(lockedBy) != 0 && (open || state.Drive == Removable):
			t.failWith(sense.RemovalPrevented)
		case state.loaded():
			t.prepare(backing.OpFlush, nil).Length = 0
			t.submit(func(t *Task) {
				if !t.storeFailed() {
					t.commitTray(open)
				}
			})
		default:
			t.commitTray(open)
		}
	})
}

func (t *Task) commitTray(open bool) {
	var failure error
	at, lane, save := t.unit.attachment, t.lane, t.extent.state.SaveTray
	t.committed = true
	t.wait(phaseStore, func(t *Task) {
		if failure != nil {
			t.failWith(sense.LoadOrEjectFailed)
		} else {
			t.succeed()
		}
	})
	saved := func(err error) {
		failure = err
		if err == nil {
			var otherDisc bool
			old, now := at.disk.update(func(s *diskState) {
				otherDisc = at.otherDisc
				s.setTray(Tray{Open: open, Empty: s.tray.Empty})
			})
			if now.loaded() && !old.loaded() && !otherDisc {
				at.pending.clear(attentionBecameReady) // This host knows, and the medium is the one that it had.
			}
		}
		lane.Post(t.stored)
	}
	if save == nil {
		saved(nil)
	} else {
		save(open, saved)
	}
}

// lockDrive is PREVENT ALLOW MEDIUM REMOVAL for a drive with a tray (SBC-3 5.10, MMC-6 6.14).
func lockDrive(t *Task) {
	const prevent, persistent = 0x01, 0x02
	switch flags := t.CDB[4]; {
	case flags&persistent != 0: // That locks the drive's button, and there is none.
		t.succeed()
	case flags&prevent == 0:
		t.unit.prevents.Store(false)
		t.succeed()
	case !t.refused(t.unit, t.state, classWrite):
		// At the checkpoint it waits for an eject that has already looked at the locks.
		t.aimAtDisk()
		t.enter(func(t *Task) {
			t.unit.prevents.Store(true)
			t.succeed()
		})
	}
}
