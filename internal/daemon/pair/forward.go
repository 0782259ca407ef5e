package pair

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
)

// forwarder is the scsi.ReservationStore of a standby's disk. It decides nothing:
// each comparison is made by the keeper on the active machine.
type forwarder struct {
	machine *Machine
	disk    string
	source  string

	mu      sync.Mutex
	current scsi.ReservationDocument
	apply   func(scsi.ReservationDocument, func(error))
}

func (f *forwarder) Load() scsi.ReservationDocument {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

func (f *forwarder) Watch(_ uint64, apply func(scsi.ReservationDocument, func(error))) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.apply = apply
}

// deliver hands the disk a document that the active machine has sent.
func (f *forwarder) deliver(doc scsi.ReservationDocument) {
	f.mu.Lock()
	isNew, apply := doc.Revision > f.current.Revision, f.apply
	if isNew {
		f.current = doc
	}
	f.mu.Unlock()
	if isNew && apply != nil {
		apply(doc, func(error) {}) // No command of a standby reaches a store, so nobody waits.
	}
}

var errNoActive = fmt.Errorf("no active machine answers: %w", syscall.ENOLINK)

func (f *forwarder) CompareAndSet(number uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	p := &proposal{Disk: f.disk, Source: f.source, Number: number}
	if next != nil {
		p.Next = next.Data
	}
	go func() {
		v, err := f.machine.propose(p)
		switch {
		case err != nil, v.Outcome == unserved:
			done(f.Load(), errNoActive)
		case v.Outcome == behind:
			done(f.Load(), syscall.EAGAIN)
		case v.Outcome == outdated:
			done(v.Current.document(), scsi.ErrStaleRevision)
		case v.Outcome == failed:
			done(f.Load(), errors.New("the active machine could not save the reservations"))
		default:
			done(v.Current.document(), nil)
		}
	}()
}

func (m *Machine) propose(p *proposal) (*verdict, error) {
	m.mu.Lock()
	served := m.role == admin.RoleStandby && m.peer.role() == admin.RoleActive && m.peer.last.Side != m.side
	p.Mirrored = m.mirrored
	m.mu.Unlock()
	if !served {
		return nil, errNoActive
	}
	ctx, cancel := context.WithTimeout(m.open, silence)
	defer cancel()
	var v verdict
	return &v, m.proposer.call(ctx, routeReservations, p, &v)
}
