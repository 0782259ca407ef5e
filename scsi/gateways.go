package scsi

import (
	"errors"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/reserve"
)

// Ping calls done, from any goroutine, once every lane has run. It must not block.
func (s *Server) Ping(done func()) {
	s.raise(&barrier{matches: func(*Task) bool { return false }, drained: done})
}

// LosePorts ends a RESERVE that was made through a port that gone accepts. It is
// for the nexuses of an earlier run of a gateway. It calls done as ClearReservations does.
func (d *Disk) LosePorts(gone func(PortID) bool, done func(error)) {
	lose := func(c *reserve.Change) error {
		if c.Reserver != nil && gone(PortID(c.Reserver.Port)) {
			c.Lose(*c.Reserver)
		}
		return nil
	}
	if holder := d.state.Load().shared.Reserver; holder == nil || !gone(PortID(holder.Port)) {
		done(nil)
		return
	}
	d.change(cause{}, lose, done)
}

// tooOld reports whether the host may have retried, through another gateway, a command that changes e.
func (t *Task) tooOld(e *extent) bool {
	return e.state.MaxAge != 0 && e.needs&needWrite != 0 && t.lane.Now()-t.started > e.state.MaxAge
}

// lacks reports whether the disk does not perform a command with those needs.
func (s *diskState) lacks(needs need) bool {
	return needs&needThin != 0 && !s.thin || needs&needLock != 0 && s.info.Shared || needs&needCompare != 0 && s.maxCompare == 0
}

// compareInStore is COMPARE AND WRITE on a shared store.
func compareInStore(t *Task) {
	r := t.prepare(backing.OpCompareAndWrite, t.dataOut())
	r.Durable = r.Durable || t.forceUnitAccess()
	t.submit(func(t *Task) {
		if at, differs := errors.AsType[backing.MiscompareError](t.request.Err); differs {
			t.fail(sense{code: senseMiscompare}.withInformation(uint64(at)))
			return
		}
		t.conclude()
	})
}
