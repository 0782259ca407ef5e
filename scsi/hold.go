package scsi

// HoldWrites holds all that would change the disk's data, until release is called: writes, unmaps,
// and copies into it, whichever disk they were sent to. Reads and flushes go on, unless they are
// ordered behind something that is held. It calls drained, from any goroutine, once the earlier
// changes have left the store; drained must not block. A command that works in pieces can be held
// between two of them. Call release once, at any time. A Configure is not done before then.
func (d *Disk) HoldWrites(drained func()) (release func()) {
	// Writes that arrive meanwhile wait without a buffer, which reads may need.
	admission := &barrier{matches: isWrite, disk: d, holdsAt: beforeAdmit}
	store := &barrier{matches: d.changedBy, disk: d, holdsAt: beforeStore, awaits: awaitStore, drained: drained}
	d.server.raise(admission, store)
	return func() {
		d.server.release(store)
		d.server.release(admission)
	}
}

func isWrite(t *Task) bool {
	s := specs.find(&t.CDB)
	return s != nil && s.needs&needWrite != 0
}

// changedBy reports whether t is aimed at blocks of the disk in order to change them.
func (d *Disk) changedBy(t *Task) bool {
	e := &t.extent
	return e.unit != nil && e.unit.disk == d && e.needs&needWrite != 0
}

// HoldReservations holds this server's changes of all that the disk's hosts share, and their questions
// about it, until release is called. It calls still, from any goroutine, once none is under way, with
// the document that another ReservationStore needs to take over; still must not block. Call release once.
func (d *Disk) HoldReservations(still func(ReservationDocument)) (release func()) {
	d.changes.close()
	d.changes.whenQuiet(func() {
		s := d.state.Load()
		still(ReservationDocument{Revision: s.shared.revision, Data: s.shared.Encode(), AfterRestart: s.shared.AfterRestart(s.KeepReservations).Encode()})
	})
	return d.changes.open
}
