package pair

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// keeper is the scsi.ReservationStore of a disk on the active machine. It saves every change
// in the state directory before it takes effect, whatever APTPL says. It never waits for the
// standby, which has no store to guard and asks the keeper before it answers a host.
type keeper struct {
	scsi.ReservationStore
	machine *Machine
	source  string
	apply   atomic.Pointer[func(scsi.ReservationDocument, func(error))]
	// changed is the moment of the last change, under the machine's lock.
	changed moment
}

// Reservations implements disk.Pair.
func (m *Machine) Reservations(name string, saved []byte, save func([]byte) error) (scsi.ReservationStore, error) {
	m.mu.Lock()
	t := m.term
	m.mu.Unlock()
	if t == nil {
		return nil, state.ErrClosed
	}
	twin := func(port scsi.PortID) scsi.PortID {
		return port%state.PortsPerTarget + scsi.PortID(m.side*state.PortsPerTarget)
	}
	data, err := scsi.Takeover{Twin: twin, Present: t.present}.Apply(saved)
	if err == nil && !bytes.Equal(data, saved) {
		err = save(data)
	}
	if err != nil {
		return nil, err
	}
	store, err := scsi.NewLocalReservations(func() ([]byte, error) { return data, nil }, func(data []byte) error {
		if data == nil { // A failed save is being undone.
			data, _ = scsi.ReservationDocument{}.Lasting()
		}
		return save(data)
	})
	if err != nil {
		return nil, err
	}
	k := &keeper{ReservationStore: store, machine: m, source: rand.Text()}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.keepers[name], k.changed = k, m.advanceLocked()
	return k, nil
}

func (k *keeper) CompareAndSet(number uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	if next == nil {
		k.ReservationStore.CompareAndSet(number, nil, done)
		return
	}
	lasting, err := next.Lasting()
	if err != nil {
		done(k.Load(), err)
		return
	}
	whole := &scsi.ReservationDocument{Revision: next.Revision, Data: next.Data, AfterRestart: lasting}
	k.ReservationStore.CompareAndSet(number, whole, func(current scsi.ReservationDocument, err error) {
		if err == nil {
			k.machine.mu.Lock()
			k.changed = k.machine.advanceLocked()
			k.machine.mu.Unlock()
		}
		done(current, err)
	})
}

func (k *keeper) Watch(_ uint64, apply func(scsi.ReservationDocument, func(error))) {
	k.apply.Store(&apply)
}

func (k *keeper) revisionOf(doc scsi.ReservationDocument) revision {
	return revision{Source: k.source, Number: doc.Revision, Data: doc.Data}
}

// revisionsSince returns the reservations that have changed after a moment, by the name of the disk.
func (m *Machine) revisionsSince(t *term, since moment) map[string]revision {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]revision{}
	for name, k := range t.keepers {
		if !since.covers(k.changed) {
			all[name] = k.revisionOf(k.Load())
		}
	}
	return all
}

// judge answers a standby's proposal, once it is saved and no command that it forbids can touch the store.
func (m *Machine) judge(ctx context.Context, p *proposal) message {
	var k *keeper
	m.mu.Lock()
	if m.role == admin.RoleActive {
		k = m.term.keepers[p.Disk]
	}
	current := p.Mirrored.covers(m.pictured)
	m.mu.Unlock()
	switch {
	case k == nil || k.apply.Load() == nil:
		return &verdict{Outcome: unserved}
	case !current || p.Source != k.source, !m.judging.TryRLock():
		return &verdict{Outcome: behind}
	}
	result := make(chan *verdict, 1)
	k.judge(p, func(v *verdict) {
		m.judging.RUnlock()
		result <- v
	})
	select {
	case v := <-result:
		return v
	case <-ctx.Done():
		return &verdict{Outcome: unserved}
	}
}

// judge has the disk apply the current revision whatever the outcome, since the standby's answer to
// its host rests on that one. A fence that was tried again must not succeed before the first has drained.
func (k *keeper) judge(p *proposal, done func(*verdict)) {
	var next *scsi.ReservationDocument
	if p.Next != nil {
		next = &scsi.ReservationDocument{Revision: p.Number + 1, Data: p.Next}
	}
	k.CompareAndSet(p.Number, next, func(current scsi.ReservationDocument, err error) {
		v := &verdict{Outcome: accepted, Current: k.revisionOf(current)}
		if errors.Is(err, scsi.ErrStaleRevision) {
			v.Outcome = outdated
		} else if err != nil {
			k.machine.log.WithField("disk", p.Disk).WithField("reason", err.Error()).Error("state not saved")
			done(&verdict{Outcome: failed})
			return
		}
		(*k.apply.Load())(current, func(err error) {
			if err != nil {
				v = &verdict{Outcome: failed}
			}
			done(v)
		})
	})
}
