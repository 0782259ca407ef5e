package scsi

import "github.com/srptd/srptd/scsi/internal/reserve"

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
