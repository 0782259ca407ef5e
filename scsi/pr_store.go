package scsi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/srptd/srptd/scsi/internal/reserve"
)

// ReservationDocument is one revision of all that the hosts of a disk share:
// reservations, registrations, resets and mode settings. Its bytes are versioned
// JSON, which a store need not understand and nobody may change.
type ReservationDocument struct {
	// Revision grows by one with each change.
	Revision uint64
	// Data is nil for a disk that has no history.
	Data []byte
	// AfterRestart is the Data with which the disk must start once all its gateways
	// have stopped. It is nil unless a host (APTPL) or DiskConfig.KeepReservations asks for that.
	AfterRestart []byte
}

// ErrStaleRevision says that a compare-and-set lost to another change.
var ErrStaleRevision = errors.New("the reservations have changed")

// ReservationStore keeps the document of one disk for all the gateways that serve
// it. Implementations must be comparable. The methods may be called from any
// goroutine and never block. The callbacks may be called from any goroutine, also
// within the call but never under a lock, and do not block either.
type ReservationStore interface {
	// Load returns the newest document that this gateway has seen.
	Load() ReservationDocument

	// CompareAndSet replaces the document by next if it has the given revision. If
	// next is nil it only compares. It calls done once, within a bounded time, with
	//
	//   - no error, when next.AfterRestart is on stable storage and every other
	//     gateway has applied next or has been fenced;
	//   - ErrStaleRevision and the current document; or
	//   - any other error, if nothing has changed or a change may still reach Watch.
	//     Hosts retry one that matches syscall.EAGAIN, and get NOT READY for syscall.ENOLINK.
	CompareAndSet(revision uint64, next *ReservationDocument, done func(current ReservationDocument, err error))

	// Watch has apply called with the documents after the given revision that other
	// gateways set. They may be skipped, repeated or out of order, if the newest
	// comes. The disk calls applied once no command that the document forbids or
	// aborts can touch the store. After an error there it must not be served.
	Watch(after uint64, apply func(doc ReservationDocument, applied func(error)))
}

// NewLocalReservations returns the store of a disk that only this process serves.
//
// It calls load once, now, for what save was last given, or nil if there is
// nothing. It calls save only while reservations are to survive a restart,
// and with nil when that ends. Save must replace the data atomically and durably;
// it runs on a goroutine of its own, one call at a time.
func NewLocalReservations(load func() ([]byte, error), save func([]byte) error) (ReservationStore, error) {
	data, err := load()
	if err == nil {
		_, err = reserve.Decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("loading reservations: %w", err)
	}
	return &localReservations{save: save, current: ReservationDocument{Data: data, AfterRestart: data}}, nil
}

// localReservations without save serves a disk that refuses APTPL.
type localReservations struct {
	save func([]byte) error

	mu      sync.Mutex
	current ReservationDocument
	saving  bool
	unsure  bool     // the last save failed, so stable storage may hold a change that was refused
	waiting []func() // calls that came during the save
}

func (l *localReservations) Load() ReservationDocument {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

func (*localReservations) Watch(uint64, func(ReservationDocument, func(error))) {}

func (l *localReservations) CompareAndSet(revision uint64, next *ReservationDocument, done func(ReservationDocument, error)) {
	if current, settled, err := l.try(revision, next, done); settled {
		done(current, err)
	}
}

// try is CompareAndSet, but leaves it to the caller to call done if there is no wait.
func (l *localReservations) try(revision uint64, next *ReservationDocument,
	done func(ReservationDocument, error),
) (current ReservationDocument, settled bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case revision != l.current.Revision:
		return l.current, true, ErrStaleRevision
	case next == nil && !l.unsure:
		return l.current, true, nil
	case l.saving:
		l.waiting = append(l.waiting, func() { l.CompareAndSet(revision, next, done) })
	case l.unsure || !bytes.Equal(next.AfterRestart, l.current.AfterRestart):
		l.saving = true
		go l.persist(*cmp.Or(next, &l.current), done)
	default:
		l.current, settled = *next, true
	}
	return l.current, settled, nil
}

func (l *localReservations) persist(next ReservationDocument, done func(ReservationDocument, error)) {
	before := l.Load().AfterRestart
	err := l.save(next.AfterRestart)
	unsure := err != nil
	if bytes.Equal(next.AfterRestart, before) {
		err = nil // This was only a repair, for which a reset or a report must not fail.
	} else if err != nil {
		// It may have failed after its rename. If this fails too, the next call tries again.
		unsure = l.save(before) != nil
		err = fmt.Errorf("saving reservations: %w", err)
	}
	l.mu.Lock()
	if err == nil {
		l.current = next
	}
	current, waiting := l.current, l.waiting
	l.saving, l.unsure, l.waiting = false, unsure, nil
	l.mu.Unlock()
	done(current, err)
	for _, retry := range waiting {
		retry()
	}
}
