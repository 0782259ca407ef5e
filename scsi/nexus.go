package scsi

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/scsi/internal/mmc"
	"github.com/srptd/srptd/scsi/internal/reserve"
)

// NexusID is the identity of an I_T nexus, to which reservations belong.
type NexusID struct {
	// Initiator is the initiator port's TransportID (SPC-4 7.6.4), as raw bytes.
	Initiator string
	// Origin tells apart initiators whose TransportID does not. It is usually empty.
	Origin string
	Port   PortID
}

// Nexus is the relation of one initiator port and one target port: its LUN map
// and unit attentions. Its methods may be called from any goroutine.
type Nexus struct {
	server  *Server
	id      NexusID
	host    atomic.Pointer[host]
	source  atomic.Pointer[activity.Source] // how traces and events name it
	units   atomic.Pointer[unitTable]
	pending attentions // reported once, on whichever LUN is addressed first

	mu       sync.Mutex // serializes changes of units
	attached map[*Disk]*attachment
}

// attachment is what one nexus and one disk know of each other. If a LUN map has
// the disk twice, both of its units have the same attachment.
type attachment struct {
	nexus   *Nexus
	disk    *Disk
	pending attentions
	owed    atomic.Uint32 // an attentionSet to raise once the disk has a store

	verdict         atomic.Pointer[verdict]
	descriptorSense atomic.Bool   // D_SENSE
	knownModes      reserve.Modes // what the nexus last knew, while attentionModesSelected is pending; under disk.mu
	copies          copyLog
	losses          atomic.Uint32 // counts the times that the nexus was lost or the disk was taken from it
	orphans         atomic.Int32  // requests of its dead channels that are still in the store
	knowsCache      atomic.Bool   // its writes may be cached; see cache.go
	warnedOfSpace   atomic.Bool   // it has had its attention since the space turned low; see space.go
	prevents        atomic.Bool   // it has locked the medium in; see drive.go
	mediaEvent      mmc.Event     // that it has yet to ask for; under disk.mu
	otherDisc       bool          // the disc that is out is not the last of which it was told; under disk.mu
	strayUntil      uint64        // it has no place on a tape before that many unloads; under sharedDevice.mu
}

// reset forgets what the nexus has set on the disk, and tells it why.
func (at *attachment) reset(why attention) {
	at.descriptorSense.Store(false)
	at.prevents.Store(false)
	at.copies.clear()
	at.pending.raise(why)
	at.disk.device.forget(at)
}

// modesSelected tells the nexus of another's MODE SELECT. A change that is undone
// before the nexus has heard of it is no news.
func (at *attachment) modesSelected(old, now reserve.Modes) {
	if !at.pending.has(attentionModesSelected) {
		at.knownModes = old
	}
	if now == at.knownModes {
		at.pending.clear(attentionModesSelected)
	} else {
		at.pending.raise(attentionModesSelected)
	}
}

// NewNexus returns a nexus that sees luns. Its commands are counted and limited under the name host.
func (s *Server) NewNexus(id NexusID, host string, luns LUNMap) *Nexus {
	s.AddPort(id.Port)
	n := &Nexus{server: s, id: id}
	n.SetHost(host)
	n.units.Store(&unitTable{})
	s.mu.Lock()
	s.nexuses[n] = true
	s.mu.Unlock()
	n.remap(luns)
	n.pending.clear(attentionLUNs)
	return n
}

// SetLUNs replaces the LUN map and tells the host. Commands on entries that were
// removed or changed are aborted. Once none of them can reach a store, done is
// called, from any goroutine; it must not block.
func (n *Nexus) SetLUNs(luns LUNMap, done func()) {
	if !n.remap(luns) {
		done()
		return
	}
	n.server.raise(&barrier{
		matches: func(t *Task) bool { return t.session.nexus == n && t.uses((*unit).isRevoked) },
		abort:   true,
		awaits:  awaitStore,
		visit:   (*Lane).dropIdleFlows,
		drained: done,
	})
}

// AddLUN adds an entry to the LUN map and tells the host, at a far lower cost than SetLUNs of a
// large map. It leaves alone a LUN that the map has.
func (n *Nexus) AddLUN(lun LUN, mapping Mapping) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := *n.units.Load()
	place, found := slices.BinarySearchFunc(old, lun, func(u *unit, lun LUN) int { return cmp.Compare(u.lun, lun) })
	if found {
		return
	}
	at := n.attachLocked(mapping.Disk)
	if n.attached == nil {
		n.attached = map[*Disk]*attachment{}
	}
	n.attached[mapping.Disk] = at
	table := slices.Concat(old[:place], unitTable{{attachment: at, lun: lun, readOnly: mapping.ReadOnly}}, old[place:])
	n.units.Store(&table)
	n.pending.raise(attentionLUNs)
}

func (u *unit) isRevoked() bool { return u.revoked.Load() }

// remap publishes a new unit table and reports whether any old entry was revoked.
func (n *Nexus) remap(luns LUNMap) (revoked bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := *n.units.Load()
	table := make(unitTable, 0, len(luns))
	attached := make(map[*Disk]*attachment, len(luns))
	inventoryChanged := len(luns) != len(old)
	for _, lun := range slices.Sorted(maps.Keys(luns)) {
		mapping, u := luns[lun], old.find(lun)
		if attached[mapping.Disk] == nil {
			attached[mapping.Disk] = n.attachLocked(mapping.Disk)
		}
		at := attached[mapping.Disk]
		switch {
		case u == nil || u.disk != mapping.Disk:
			inventoryChanged = true
			u = &unit{attachment: at, lun: lun, readOnly: mapping.ReadOnly}
		case u.readOnly != mapping.ReadOnly:
			at.pending.raise(attentionModes)
			u = &unit{attachment: at, lun: lun, readOnly: mapping.ReadOnly}
		}
		table = append(table, u)
	}
	n.units.Store(&table)
	for _, u := range old {
		if table.find(u.lun) != u {
			u.revoked.Store(true)
			revoked = true
		}
	}
	for disk, at := range n.attached {
		if attached[disk] == nil {
			disk.detach(at)
		}
	}
	n.attached = attached
	if inventoryChanged {
		n.pending.raise(attentionLUNs)
	}
	return revoked
}

func (n *Nexus) attachLocked(disk *Disk) *attachment {
	if at := n.attached[disk]; at != nil {
		return at
	}
	at := &attachment{nexus: n, disk: disk}
	at.pending.raise(attentionPowerOn)
	disk.attach(at)
	return at
}

// Lost records that the nexus's last connection has ended (SAM-5 6.3.4). The
// nexus keeps its unit attentions and registrations, loses any RESERVE, and
// may be used again.
func (n *Nexus) Lost() {
	for _, u := range *n.units.Load() {
		u.reset(attentionNexusLoss)
		u.lose()
	}
}

// Close forgets a nexus whose sessions are all closed.
func (n *Nexus) Close() {
	n.SetLUNs(nil, func() {})
	n.server.mu.Lock()
	defer n.server.mu.Unlock()
	delete(n.server.nexuses, n)
}
