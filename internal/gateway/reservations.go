package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/srptd/srptd/scsi"
)

// reservations is the part of a Member that is a scsi.ReservationStore. The
// documents outlive the gateways whatever the hosts say of APTPL: the cluster has
// lost no power, and a host that was fenced must stay so.
type reservations struct {
	// loaded is set by Load. Until then no disk uses the reservations, so each revision counts as applied.
	loaded bool
	apply  func(scsi.ReservationDocument, func(error))
	// setting counts this member's own changes under way, by the revision that each would make.
	setting map[uint64]int
	// The newest revision that was given to apply, that apply has finished with, and that a beat has reported.
	delivered, applied, announced uint64
}

// Load implements scsi.ReservationStore. It ends any earlier Watch, and the member
// acknowledges no later revision until the next.
func (m *Member) Load() scsi.ReservationDocument {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loaded, m.apply = true, nil
	return m.record.document()
}

// Watch implements scsi.ReservationStore. It may repeat the revision that was loaded.
func (m *Member) Watch(_ uint64, apply func(scsi.ReservationDocument, func(error))) {
	m.mu.Lock()
	m.apply = apply
	m.mu.Unlock()
	signal(m.kick)
}

// deliver gives the disk the newest document. It waits if that may be the disk's
// own change, since the disk must first learn of it as the answer to CompareAndSet.
func (m *Member) deliver() {
	m.mu.Lock()
	doc, apply := m.record.document(), m.apply
	due := doc.Revision > m.delivered && m.setting[doc.Revision] == 0 && (apply != nil || !m.loaded)
	if due {
		m.delivered = doc.Revision
		if apply == nil {
			m.applied = doc.Revision
		}
	}
	m.mu.Unlock()
	if !due || apply == nil {
		return
	}
	apply(doc, func(err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if err != nil {
			m.endLocked(fmt.Errorf("%w: %w", ErrRecord, err))
			return
		}
		m.applied = max(m.applied, doc.Revision)
		signal(m.kick)
	})
}

const errUnacknowledged RefusalError = "a change of the reservations was not confirmed in time by Ceph and every gateway"

// CompareAndSet implements scsi.ReservationStore. Even a mere comparison waits for
// the other gateways, since it may be the retry of a change that some have yet to apply.
func (m *Member) CompareAndSet(revision uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	m.mu.Lock()
	refusal, current := m.refusalLocked(false), m.record.document()
	if refusal == nil && current.Revision > revision {
		refusal = scsi.ErrStaleRevision
	}
	if refusal != nil {
		m.mu.Unlock()
		done(current, refusal)
		return
	}
	if next != nil {
		m.setting[next.Revision]++
	}
	// The membership has not ended, so nobody waits on m.running yet, and it may still grow.
	stored := make(chan outcome, 1)
	m.running.Go(func() { stored <- m.store(revision, next) })
	m.mu.Unlock()
	go func() {
		done(m.conclude(stored))
		if next != nil {
			m.mu.Lock()
			m.setting[next.Revision]--
			if m.setting[next.Revision] == 0 {
				delete(m.setting, next.Revision)
			}
			m.mu.Unlock()
			signal(m.kick)
		}
	}()
}

type outcome struct {
	doc scsi.ReservationDocument
	err error
}

// store puts next, unless it is nil, in the record if that still has the revision.
func (m *Member) store(revision uint64, next *scsi.ReservationDocument) outcome {
	var refusal error
	r, err := update(m.cluster, func(r *record) bool {
		refusal = nil
		switch {
		case !r.admits(m.address):
			refusal = errEnded
		case r.Revision != revision:
			refusal = scsi.ErrStaleRevision
		case next != nil:
			r.Revision, r.Reservations = next.Revision, next.Data
			return true
		}
		return false
	})
	if err != nil {
		m.note(err)
		return outcome{err: errors.Join(errUnacknowledged, err)}
	}
	if next != nil {
		signal(m.kick)
		m.nudge()
	}
	return outcome{r.document(), refusal}
}

// conclude waits for the cluster, and then for each member of the record to have
// applied the document. One that is fenced meanwhile leaves the record.
func (m *Member) conclude(stored <-chan outcome) (scsi.ReservationDocument, error) {
	ctx, cancel := context.WithTimeout(context.Background(), changeLeases*m.opts.Lease)
	defer cancel()
	var o outcome
	select {
	case o = <-stored:
	case <-ctx.Done():
		o.err = errUnacknowledged
	case <-m.ended:
		o.err = errEnded
	}
	inForce := func() bool {
		for _, p := range m.peers {
			if p.beat.Applied < o.doc.Revision {
				return false
			}
		}
		return m.record.Revision >= o.doc.Revision
	}
	if o.err == nil && m.await(ctx, inForce) != nil {
		o.err = errUnacknowledged
	}
	return o.doc, o.err
}

// Absent is the reservation store of a shared disk whose gateway has not joined yet.
// It has hosts retry, where one in memory would grant what no other gateway knows of.
type Absent struct{}

// Load implements scsi.ReservationStore.
func (Absent) Load() scsi.ReservationDocument { return scsi.ReservationDocument{} }

// Watch implements scsi.ReservationStore.
func (Absent) Watch(uint64, func(scsi.ReservationDocument, func(error))) {}

// CompareAndSet implements scsi.ReservationStore.
func (Absent) CompareAndSet(_ uint64, _ *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	done(scsi.ReservationDocument{}, errEnded)
}
