package srp

import (
	"slices"

	"github.com/srptd/srptd/scsi"
)

// nexus is an I_T nexus under one host entry. It outlives its channels, so that
// a host that returns learns what it missed.
type nexus struct {
	id          scsi.NexusID
	host        string
	scsi        *scsi.Nexus
	peer        Peer   // of the latest login
	lastLogin   uint64 // its serial
	index       int    // in nexusSet.all
	connections []*connection
	pathState
	// awaited is set while a host that was logged in to the target's predecessor has yet to come back.
	awaited *nexusRecord
	// forgotten is set by forget, and is called once no command of the nexus can reach a disk.
	forgotten func()
}

// live returns the connections that are not ending.
func (n *nexus) live() []*connection {
	return slices.DeleteFunc(slices.Clone(n.connections), func(c *connection) bool { return c.state >= connEnding })
}

func (n *nexus) has(such func(*connection) bool) bool {
	return slices.ContainsFunc(n.connections, such)
}

// nexusSet holds the nexuses. Until it is at its limit, no login has to look through it.
type nexusSet struct {
	all  []*nexus
	byID map[scsi.NexusID][]*nexus // an ID may come in under several host entries
	lost int                       // how many have a pathState.lost
}

func (s *nexusSet) add(n *nexus) {
	if s.byID == nil {
		s.byID = map[scsi.NexusID][]*nexus{}
	}
	n.index = len(s.all)
	s.all, s.byID[n.id] = append(s.all, n), append(s.byID[n.id], n)
}

func (s *nexusSet) remove(n *nexus) {
	s.pathFound(n)
	last := len(s.all) - 1
	s.all[n.index], s.all[last].index = s.all[last], n.index
	s.all = slices.Delete(s.all, last, last+1)
	s.byID[n.id] = without(s.byID[n.id], n)
	if len(s.byID[n.id]) == 0 {
		delete(s.byID, n.id)
	}
}

func (s *nexusSet) find(id scsi.NexusID, host string) *nexus {
	for _, n := range s.byID[id] {
		if n.host == host {
			return n
		}
	}
	return nil
}

// liveAtLeast reports whether so many nexuses have a connection that is not ending.
func (s *nexusSet) liveAtLeast(count int) bool {
	if len(s.all) < count {
		return false
	}
	for _, n := range s.all {
		if n.has(func(c *connection) bool { return c.state < connEnding }) {
			count--
		}
	}
	return count <= 0
}

// stalest returns the nexus without connections whose last login is oldest, or nil.
func (s *nexusSet) stalest() (found *nexus) {
	for _, n := range s.all {
		if len(n.connections) == 0 && (found == nil || n.lastLogin < found.lastLogin) {
			found = n
		}
	}
	return found
}

// join adds c to n, or to a new nexus if n is nil.
func (t *Target) join(c *connection, n *nexus, id scsi.NexusID, host *Host) {
	luns := t.policy.lunsOf(c.peer, host)
	if n == nil {
		if len(t.nexuses.all) >= t.policy.MaxNexuses {
			if stale := t.nexuses.stalest(); stale != nil {
				t.forget(stale, func() {})
			}
		}
		n = &nexus{id: id, host: host.Name, scsi: t.opts.Server.NewNexus(id, host.Name, luns)}
		t.nexuses.add(n)
	}
	n.peer, n.lastLogin, n.awaited, c.nexus = c.peer, c.serial, nil, n
	n.connections = append(n.connections, c)
}

// forget drops a nexus whose connections, if any, are ending. It calls done once
// none of their commands can reach a disk.
func (t *Target) forget(n *nexus, done func()) {
	t.nexuses.remove(n)
	n.forgotten = done
	n.unmapIfForgotten()
}

// unmapIfForgotten waits for the last channel to stop. One that still ran would
// answer that its LUNs do not exist, which Linux takes for a final I/O error
// where it would have retried a lost channel.
func (n *nexus) unmapIfForgotten() {
	if n.forgotten == nil || n.has(func(c *connection) bool { return c.state < connStopped }) {
		return
	}
	n.scsi.Lost()
	n.scsi.SetLUNs(nil, n.forgotten)
	n.forgotten = nil
}
