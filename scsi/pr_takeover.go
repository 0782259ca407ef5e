package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/reserve"
)

// Lasting returns the Data with which another server can take the disk over: all reservations
// and modes, whatever APTPL says. It leaves out the history, so a change that does nothing else
// leaves it as it was. It fails for Data that no disk would accept.
func (doc ReservationDocument) Lasting() ([]byte, error) {
	decoded, err := reserve.Decode(doc.Data)
	if err != nil {
		return nil, err
	}
	return (&reserve.Document{State: decoded.State}).Encode(), nil
}

// Kept returns the AfterRestart that the document would have under DiskConfig.KeepReservations.
func (doc ReservationDocument) Kept() ([]byte, error) {
	decoded, err := reserve.Decode(doc.Data)
	if err != nil {
		return nil, err
	}
	return decoded.AfterRestart(true).Encode(), nil
}

// Takeover describes a server that serves a disk in place of another, whose ports no longer carry data.
type Takeover struct {
	// Twin gives the server's own port that stands for a port of the other. It gives an own port as it is.
	Twin func(PortID) PortID
	// Present are the nexuses that are logged in to the server.
	Present []NexusID
}

// Apply returns the Data of a ReservationDocument in which each initiator port has the rights,
// through the server's own ports, that it had through the other's. No other initiator port gains any.
//
//   - The registrations of one that has none here move here, and so do those of one that is logged in only where it has none.
//   - One that has the same key on both servers holds its reservation here.
//   - A RESERVE moves if its initiator port is present, and otherwise ends, as when a nexus is lost.
func (t Takeover) Apply(data []byte) ([]byte, error) {
	doc, err := reserve.Decode(data)
	if err != nil || data == nil {
		return nil, err
	}
	before := slices.Clone(doc.Registrations)
	for i, r := range before {
		if t.owns(r.Nexus) || t.canUse(t.registeredHere(before, r.Nexus), r.Nexus) {
			continue
		}
		for _, to := range append(t.presentAs(r.Nexus), t.twinOf(r.Nexus)) {
			if doc.Find(to) == nil {
				doc.Registrations[i].Nexus = to
				break
			}
		}
	}
	for i, r := range before {
		if r.Holder && !t.owns(r.Nexus) {
			t.passHold(&doc.State, &doc.Registrations[i])
		}
	}
	if from := doc.Reserver; from != nil {
		doc.Reserver = nil
		if present := t.presentAs(*from); len(present) > 0 {
			doc.Reserver = &present[0]
		}
	}
	return doc.Encode(), nil
}

// canUse reports whether n's initiator port has the use of one of these. If it is logged in, that must be by one of them.
func (t Takeover) canUse(registered []reserve.Nexus, n reserve.Nexus) bool {
	present := t.presentAs(n)
	return slices.ContainsFunc(registered, func(r reserve.Nexus) bool { return len(present) == 0 || slices.Contains(present, r) })
}

// passHold gives the reservation that from holds to the best registration here of the same initiator port and key.
func (t Takeover) passHold(state *reserve.State, from *reserve.Registration) {
	for _, nexus := range slices.Concat(t.presentAs(from.Nexus), []reserve.Nexus{t.twinOf(from.Nexus)}, t.registeredHere(state.Registrations, from.Nexus)) {
		if to := state.Find(nexus); to != nil && to.Key == from.Key {
			from.Holder, to.Holder = to.Holder, true // All registrants may be holders.
			return
		}
	}
}

// registeredHere returns the nexuses at the server's own ports by which n's initiator port is registered.
func (t Takeover) registeredHere(registrations []reserve.Registration, n reserve.Nexus) (found []reserve.Nexus) {
	for _, r := range registrations {
		if t.owns(r.Nexus) && sameInitiator(r.Nexus, n) {
			found = append(found, r.Nexus)
		}
	}
	return found
}

func (t Takeover) owns(n reserve.Nexus) bool { return t.twinOf(n) == n }

func (t Takeover) twinOf(n reserve.Nexus) reserve.Nexus {
	n.Port = uint16(t.Twin(PortID(n.Port)))
	return n
}

// presentAs returns the nexuses by which n's initiator port is logged in, n's twin first.
func (t Takeover) presentAs(n reserve.Nexus) (found []reserve.Nexus) {
	for _, id := range t.Present {
		switch present := id.key(); {
		case present == t.twinOf(n):
			found = slices.Insert(found, 0, present)
		case sameInitiator(present, n):
			found = append(found, present)
		}
	}
	return found
}

func sameInitiator(a, b reserve.Nexus) bool {
	return a.Initiator == b.Initiator && a.Origin == b.Origin
}
