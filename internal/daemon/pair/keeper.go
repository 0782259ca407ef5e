package pair

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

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

	mu sync.Mutex
	// draining counts the standby's changes that may be saved and are not yet in force. When it is back at 0, drained is closed.
	draining int
	drained  chan struct{}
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
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(data, saved) {
		// The old document keeps the same hosts out, so a full volume need not keep the disk from the others.
		if err := save(data); err != nil {
			m.log.WithField("disk", name).WithField("reason", err.Error()).Error("state not saved")
		}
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

// CompareAndSet holds a mere look back while a change from the standby drains. A host
// must not find that another is fenced while a write of that one can still land.
func (k *keeper) CompareAndSet(number uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	if next != nil {
		k.set(number, next, done)
		return
	}
	k.set(number, nil, func(current scsi.ReservationDocument, err error) {
		k.mu.Lock()
		draining, drained := k.draining > 0, k.drained
		k.mu.Unlock()
		if !draining || err != nil {
			done(current, err)
			return
		}
		go func() {
			select {
			case <-drained:
				done(current, nil)
			case <-time.After(time.Second): // The drain may be waiting for this very command.
				done(current, syscall.EAGAIN)
			}
		}()
	})
}

// beginDrain returns the function that ends it.
func (k *keeper) beginDrain() func() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.draining == 0 {
		k.drained = make(chan struct{})
	}
	k.draining++
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.draining--
		if k.draining == 0 {
			close(k.drained)
		}
	}
}

func (k *keeper) set(number uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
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
		endDrain, answer := k.beginDrain(), done
		done = func(v *verdict) {
			endDrain()
			answer(v)
		}
	}
	k.set(p.Number, next, func(current scsi.ReservationDocument, err error) {
		v := &verdict{Outcome: accepted, Current: k.revisionOf(current)}
		switch {
		case errors.Is(err, scsi.ErrStaleRevision):
			v.Outcome = outdated
		case errors.Is(err, state.ErrClosed):
			done(&verdict{Outcome: unserved})
			return
		case err != nil:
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
