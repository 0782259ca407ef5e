package scsi

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/srptd/srptd/scsi/internal/reserve"
)

// sharedState is an immutable revision of what a disk's hosts and gateways share.
type sharedState struct {
	reserve.Document
	store    ReservationStore
	revision uint64
}

func loadShared(store ReservationStore) (*sharedState, error) {
	if store == nil {
		store = &localReservations{}
	}
	return decodeShared(store, store.Load())
}

func decodeShared(store ReservationStore, doc ReservationDocument) (*sharedState, error) {
	decoded, err := reserve.Decode(doc.Data)
	if err != nil {
		return nil, err
	}
	return &sharedState{Document: *decoded, store: store, revision: doc.Revision}, nil
}

func (id NexusID) key() reserve.Nexus {
	return reserve.Nexus{Initiator: reserve.TransportID(id.Initiator), Origin: id.Origin, Port: uint16(id.Port)}
}

// cause says who, on this gateway, asks for a change.
type cause struct {
	nexus *Nexus
	// resetter, if set, resets the disk: its commands have been aborted, and those now held came later.
	resetter *Nexus
	// action, and host where no nexus asks, are for the log.
	action, host string
}

func (d *Disk) watch(from *sharedState) {
	from.store.Watch(from.revision, func(doc ReservationDocument, applied func(error)) {
		d.adopt(from.store, doc, cause{}, applied)
	})
}

// change applies edit to the newest shared state, and starts over if another change
// gets in first. If edit refuses or changes nothing, the store is still asked whether
// the state was current, since another gateway may have moved on. Then done, on any
// goroutine, gets the error of edit or of the store.
func (d *Disk) change(by cause, edit func(*reserve.Change) error, done func(error)) {
	d.changes.enter(func() {
		d.changeNow(by, edit, func(err error) {
			d.changes.leave()
			done(err)
		})
	})
}

func (d *Disk) changeNow(by cause, edit func(*reserve.Change) error, done func(error)) {
	state := d.state.Load()
	from, keep := state.shared, state.KeepReservations
	edited, refusal := from.Apply(func(c *reserve.Change) error {
		c.Account = by.account()
		return edit(c)
	})
	var next *ReservationDocument
	request := attempt{kind: requestConsult}
	if edited != nil {
		next = &ReservationDocument{Revision: from.revision + 1, Data: edited.Encode(), AfterRestart: edited.AfterRestart(keep).Encode()}
		if d.unsaved.Load() || !bytes.Equal(next.AfterRestart, from.AfterRestart(keep).Encode()) {
			request.kind = requestSave
		}
	}
	retry := func(err error) {
		if err != nil {
			done(err)
			return
		}
		d.changeNow(by, edit, done)
	}
	from.store.CompareAndSet(from.revision, next, func(current ReservationDocument, err error) {
		switch now := d.state.Load(); {
		case now.shared.store != from.store:
			retry(nil)
		case errors.Is(err, ErrStaleRevision) && current.Revision > from.revision:
			d.adopt(from.store, current, cause{}, retry)
		case err != nil:
			d.failed(request, err)
			done(err)
		case next == nil:
			d.succeeded(request)
			done(refusal)
		default:
			d.savedKeeping(keep)
			d.succeeded(request)
			d.adopt(from.store, *next, by, done)
		}
	})
}

// savedKeeping notes that a document was saved under that value of KeepReservations.
func (d *Disk) savedKeeping(keep bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if keep == d.state.Load().KeepReservations {
		d.unsaved.Store(false)
	}
}

// saveIfDue gives the reservation store a change of KeepReservations, and calls done.
// It makes a new revision even of an empty document, so that a registration that is on
// its way under the old value loses the race and is made again. A failure goes to OnError.
func (d *Disk) saveIfDue(done func()) {
	if !d.unsaved.Load() || d.state.Load().ReservationsUnknown {
		done()
		return
	}
	d.change(cause{}, func(c *reserve.Change) error {
		c.Touch()
		return nil
	}, func(error) { done() })
}

// persists reports whether the registrations of s would survive a restart.
func (d *Disk) persists(s *reserve.State) bool {
	return s.Persist || d.state.Load().KeepReservations && !d.unsaved.Load()
}

// adopt makes doc the disk's shared state, raises its unit attentions and aborts what it
// aborts, unless the disk has a later revision already. Either way it calls done once no
// task that was checked under an earlier revision can touch the store.
//
// It never waits for a task that is held before the store or is itself changing
// the state: those may be waiting for another gateway, which waits for this one.
// They will meet the new state when they go on.
func (d *Disk) adopt(store ReservationStore, doc ReservationDocument, by cause, done func(error)) {
	next, err := decodeShared(store, doc)
	if err != nil {
		err = fmt.Errorf("revision %d: %w", doc.Revision, err)
		d.failed(attempt{kind: requestSave}, err)
		done(err)
		return
	}
	var waits atomic.Int32
	arrive := func() {
		if waits.Add(-1) == 0 {
			done(nil)
		}
	}
	await := func(b *barrier) {
		waits.Add(1)
		b.drained = arrive
		d.server.raise(b)
	}
	waits.Add(1) // for this call, so that done comes after the last barrier is raised and the lock is free
	defer arrive()
	d.adopting.Lock()
	defer d.adopting.Unlock()
	if old := d.state.Load().shared; old.store == store && old.revision < next.revision {
		d.update(func(s *diskState) { s.shared = next })
		d.tellChanges(old, next)
		for _, effects := range next.Last(next.revision - old.revision) {
			d.announce(effects, old.Modes, next.Modes)
			if all := effects.Reset && by.resetter == nil; all || len(effects.Aborted) != 0 {
				await(&barrier{matches: d.victims(all, effects.Aborted), abort: true, awaits: d.awaitAborted(by.nexus)})
			}
		}
	}
	await(&barrier{matches: func(t *Task) bool { return t.accessing && d.usedBy(t) }, awaits: d.awaitStore})
}

// victims matches the tasks that a change aborts: all on the disk, or those of some nexuses.
func (d *Disk) victims(all bool, nexuses []reserve.Nexus) func(*Task) bool {
	return func(t *Task) bool {
		return !t.committed && d.usedBy(t) && (all || slices.Contains(nexuses, t.session.nexus.id.key()))
	}
}

// announce raises the unit attentions of one change.
func (d *Disk) announce(effects reserve.Effects, old, now reserve.Modes) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, at := range d.attached {
		id := at.nexus.id.key()
		if effects.Reset {
			at.reset(attentionReset)
		}
		if effects.ModesBy != nil && *effects.ModesBy != id {
			at.modesSelected(old, now)
		}
		if slices.Contains(effects.Cleared, id) {
			at.pending.raise(attentionCleared)
		}
		if slices.Contains(effects.Released, id) {
			at.pending.raise(attentionReleased)
		}
		if slices.Contains(effects.Preempted, id) {
			at.pending.raise(attentionPreempted)
		}
		if slices.Contains(effects.Aborted, id) { // A fenced host could never unlock the medium (SPC-4 5.13.11.5).
			at.prevents.Store(false)
		}
	}
}
