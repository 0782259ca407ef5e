package scsi

import "github.com/srptd/srptd/scsi/internal/reserve"

// conflicts says which classes of command get RESERVATION CONFLICT (SPC-4 5.13.1,
// SBC-3 4.17, SPC-2 5.5.1). A command with no class never does.
var conflicts = [...]need{
	reserve.Free:      0,
	reserve.Reader:    classWrite,
	reserve.Excluded:  classWrite | classRead,
	reserve.Reserving: classPersistent,
	reserve.ShutOut:   classWrite | classRead | classPersistent | classProbe,
}

// verdict is the classes that conflict for one nexus under one revision. It is
// cached, so that a read or write need not search the registrations.
type verdict struct {
	under   *sharedState
	classes need
}

func (at *attachment) conflictsUnder(shared *sharedState) need {
	v := at.verdict.Load()
	if v == nil || v.under != shared {
		v = &verdict{under: shared, classes: conflicts[shared.StandingOf(at.nexus.id.key())]}
		at.verdict.Store(v)
	}
	return v.classes
}

// Reservations describes who holds a disk.
type Reservations struct {
	// Type names the persistent reservation, such as "write exclusive". It is empty if there is none.
	Type          string
	Registrations []Registration
	// Generation is the PRgeneration that hosts read.
	Generation uint32
	// Persistent says that all the above but Generation survives a restart, by APTPL or KeepReservations.
	Persistent bool
	// ReservedBy holds the disk by RESERVE(6) or RESERVE(10), if it is not nil.
	ReservedBy *NexusID
}

// Registration is the reservation key of a nexus, which need not be logged in.
type Registration struct {
	Nexus NexusID
	Key   uint64
	// Holder says that the nexus holds the persistent reservation.
	Holder bool
}

// Reservations returns the disk's reservations.
func (d *Disk) Reservations() Reservations {
	idOf := func(n reserve.Nexus) NexusID {
		return NexusID{Initiator: string(n.Initiator), Origin: n.Origin, Port: PortID(n.Port)}
	}
	shared := d.state.Load().shared
	list := Reservations{Type: shared.Type.String(), Generation: shared.Generation, Persistent: d.persists(&shared.State)}
	for _, r := range shared.Registrations {
		list.Registrations = append(list.Registrations, Registration{Nexus: idOf(r.Nexus), Key: uint64(r.Key), Holder: r.Holder})
	}
	if shared.Reserver != nil {
		list.ReservedBy = new(idOf(*shared.Reserver))
	}
	return list
}

// ClearReservations drops every reservation and registration, on stable storage
// too, and tells the hosts that were registered. Fenced hosts can then write
// again. It calls done from any goroutine, perhaps within this call; done must not block.
func (d *Disk) ClearReservations(done func(error)) {
	d.device.release(nil)
	d.change(cause{action: actionOperator}, func(c *reserve.Change) error {
		c.Wipe()
		return nil
	}, done)
}

// reset applies a LOGICAL UNIT RESET (SAM-5 6.3.3), on every gateway, once no
// command is running on this one.
func (d *Disk) reset(by *Nexus, done func(error)) {
	reset := func(c *reserve.Change) error {
		c.Reset()
		return nil
	}
	d.server.gate.enter(func() {
		d.change(cause{action: actionReset, resetter: by}, reset, func(err error) {
			d.server.gate.leave()
			done(err)
		})
	})
}

// lose ends the RESERVE of a nexus that is gone. A failure goes to OnError.
func (at *attachment) lose() {
	at.losses.Add(1)
	at.disk.device.forget(at)
	d, id := at.disk, at.nexus.id
	if d.state.Load().shared.StandingOf(id.key()) != reserve.Reserving {
		return
	}
	d.change(cause{action: actionLogout, host: at.nexus.source.Load().Host}, func(c *reserve.Change) error {
		c.Lose(id.key())
		return nil
	}, func(error) {})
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
	d.change(cause{action: actionLogout}, lose, done)
}
