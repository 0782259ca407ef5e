package scsi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// AccessState is the asymmetric access state of a target port (SPC-4 5.15.2.4). It holds for every disk.
type AccessState uint8

// The access states. Through a port in any but the first two, no command reaches a store.
const (
	AccessOptimized AccessState = iota
	AccessNonOptimized
	// AccessStandby describes the disks, and serves persistent reservations and MODE SELECT.
	AccessStandby
	// AccessUnavailable tells hosts that no disk is connected, so Linux makes no block device.
	AccessUnavailable
	// AccessTransitioning only describes the disks. Hosts are told that it lasts at most a minute.
	AccessTransitioning
	// AccessUnknown is for a peer's port whose state is not known. It is not reported, since
	// Linux applies what it hears through one port to its paths through all others.
	AccessUnknown
)

var accessNames = [...]string{
	AccessOptimized: "active/optimized", AccessNonOptimized: "active/non-optimized", AccessStandby: "standby",
	AccessUnavailable: "unavailable", AccessTransitioning: "transitioning", AccessUnknown: "unknown",
}

// String returns the state's name in SPC-4.
func (a AccessState) String() string { return accessNames[min(a, AccessUnknown)] }

// MarshalText returns the state's name.
func (a AccessState) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (a *AccessState) UnmarshalText(text []byte) error {
	at := slices.Index(accessNames[:], string(text))
	if at < 0 {
		return fmt.Errorf("%q is not an access state", text)
	}
	*a = AccessState(at)
	return nil
}

// Port is a target port as hosts are told of it. Each is a target port group of its own.
type Port struct {
	ID        PortID      `json:"id"`
	State     AccessState `json:"state"`
	Preferred bool        `json:"preferred"`
}

// PortMarks is what the operator says of a port. Hosts are told of it only while the server
// is active, since multipathd would rank a preferred standby port above every active one.
type PortMarks struct {
	NonOptimized bool `json:"non_optimized,omitempty"`
	Preferred    bool `json:"preferred,omitempty"`
}

// portTable is an immutable snapshot of the target ports.
type portTable struct {
	own    []PortID    // sorted
	access AccessState // of all those
	marks  map[PortID]PortMarks
	peers  []Port
	// asymmetric says that some port has been other than plainly active/optimized.
	asymmetric bool
}

func (p *portTable) port(id PortID) Port {
	port := Port{ID: id, State: p.access, Preferred: p.access <= AccessNonOptimized && p.marks[id].Preferred}
	if p.access == AccessOptimized && p.marks[id].NonOptimized {
		port.State = AccessNonOptimized
	}
	return port
}

func (p *portTable) ownPorts() []Port {
	ports := make([]Port, len(p.own))
	for i, id := range p.own {
		ports[i] = p.port(id)
	}
	return ports
}

// all returns the ports in order. Of two with one number, the server's own counts.
func (p *portTable) all() []Port {
	ports := append(p.ownPorts(), p.peers...)
	slices.SortStableFunc(ports, func(a, b Port) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(ports, func(a, b Port) bool { return a.ID == b.ID })
}

// reported returns the ports that REPORT TARGET PORT GROUPS lists.
func (p *portTable) reported() []Port {
	return slices.DeleteFunc(p.all(), func(port Port) bool { return port.State >= AccessUnknown })
}

// AddPort makes a target port known before any nexus uses it. Add the ports of
// other gateways too, for hosts that register on all target ports at once.
func (s *Server) AddPort(port PortID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.ports.Load()
	if at, found := slices.BinarySearch(next.own, port); !found {
		next.own = slices.Insert(slices.Clone(next.own), at, port)
		s.ports.Store(&next)
	}
}

// Ports returns the ports that AddPort and NewNexus have made known, in order.
func (s *Server) Ports() []Port { return s.ports.Load().ownPorts() }

// SetAccess puts the server's ports, also those added later, in a state, and tells the hosts.
// With AccessOptimized, which is the start, each port is as MarkPorts says. AccessUnknown
// counts as AccessUnavailable.
//
// Once no command that the state refuses can touch a store or change reservations, done is
// called, from any goroutine; it must not block. No lane may be closed before then.
func (s *Server) SetAccess(state AccessState, done func()) {
	if state >= AccessUnknown {
		state = AccessUnavailable
	}
	s.changePorts(func(p *portTable) { p.access = state })
	if refusals[state].needs == 0 {
		done()
		return
	}
	s.raise(&barrier{matches: func(*Task) bool { return true }, awaits: awaitStore, drained: done})
}

// MarkPorts replaces the marks of the server's ports, and tells the hosts of any change.
func (s *Server) MarkPorts(marks map[PortID]PortMarks) {
	s.changePorts(func(p *portTable) { p.marks = maps.Clone(marks) })
}

// SetPeerPorts replaces the ports through which other machines serve the same disks, and
// tells the hosts of any change. A registration on all target ports covers them.
func (s *Server) SetPeerPorts(ports []Port) {
	s.changePorts(func(p *portTable) { p.peers = slices.Clone(ports) })
}

// changePorts publishes a changed copy of the table, and raises the unit attention if hosts have something to learn.
func (s *Server) changePorts(change func(*portTable)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.ports.Load()
	next := *old
	change(&next)
	next.asymmetric = next.asymmetric || next.access != AccessOptimized || len(next.peers) != 0 ||
		slices.ContainsFunc(slices.Collect(maps.Values(next.marks)), func(m PortMarks) bool { return m != PortMarks{} })
	s.ports.Store(&next)
	before := old.reported()
	if !slices.ContainsFunc(next.reported(), func(port Port) bool { return !slices.Contains(before, port) }) {
		return
	}
	for n := range s.nexuses {
		for _, u := range *n.units.Load() {
			u.pending.raise(attentionAccess)
		}
	}
}
