package state

import (
	"errors"
	"math"
	"slices"
)

// PortsPerTarget is the range of relative port IDs that each of several targets of a shared disk has.
const PortsPerTarget = 256

type port struct {
	Node   guid  `json:"node_guid"`
	Number uint8 `json:"port"`
}

type portEntry struct {
	port
	// Machine is the host name under which the port was numbered. Without one the entry counts on every machine.
	Machine string `json:"machine,omitempty"`
	// ID, if 0, is the entry's place in the list, from 1.
	ID uint16 `json:"id,omitempty"`
}

// portsRecord only grows.
type portsRecord struct {
	Ports []portEntry `json:"ports"`
}

func (r *portsRecord) validate() error {
	if len(r.Ports) > math.MaxUint16 {
		return errors.New("more ports than there are relative target port IDs")
	}
	return nil
}

func (r *portsRecord) id(index int) uint16 {
	if id := r.Ports[index].ID; id != 0 {
		return id
	}
	return uint16(index + 1)
}

// number returns p's ID. It gives a new one to a port that has none, or whose
// own is in use for another, as when adapters move between machines.
func (r *portsRecord) number(p port, machine string, inUse map[uint16]port) uint16 {
	index := slices.IndexFunc(r.Ports, func(e portEntry) bool { return e.port == p })
	if index < 0 {
		index, r.Ports = len(r.Ports), append(r.Ports, portEntry{port: p})
	} else if user, used := inUse[r.id(index)]; !used || user == p {
		return r.id(index)
	}
	taken := map[uint16]bool{}
	for id := range inUse {
		taken[id] = true
	}
	for i, e := range r.Ports {
		if i != index && (e.Machine == machine || e.Machine == "") {
			taken[r.id(i)] = true
		}
	}
	id := uint16(1)
	for taken[id] {
		id++
	}
	r.Ports[index].Machine, r.Ports[index].ID = machine, id
	return id
}

// PortID returns the relative target port ID of an adapter port, which keeps it.
// Each machine numbers its ports from 1, so that registrations, which name a
// port by its ID, hold on a standby that takes the directory over.
func (d *Dir) PortID(nodeGUID uint64, number uint8) (id uint16, err error) {
	var r portsRecord
	p := port{guid(nodeGUID), number}
	err = d.with("ports", kindPorts, func(f file) error {
		err := f.update(&r, func(bool) error {
			id = r.number(p, d.machine, d.portsInUse)
			return nil
		})
		if err == nil {
			d.portsInUse[id] = p
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return id, nil
}
