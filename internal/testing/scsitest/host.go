package scsitest

import (
	"crypto/sha256"
	"slices"
	"sync/atomic"

	"github.com/srptd/srptd/scsi"
)

// Host is one nexus.
type Host struct {
	Nexus *scsi.Nexus
	ID    scsi.NexusID

	target *Target
}

// TransportID returns the SRP TransportID (SPC-4 7.6.4.5) of the host called name.
func TransportID(name string) []byte {
	const srp = 0x04
	sum := sha256.Sum256([]byte(name))
	return append([]byte{srp, 7: 0}, sum[:16]...)
}

// LUNs maps disks, writable, from LUN 0.
func LUNs(disks ...*scsi.Disk) scsi.LUNMap {
	luns := scsi.LUNMap{}
	for lun, disk := range disks {
		luns[scsi.LUN(lun)] = scsi.Mapping{Disk: disk}
	}
	return luns
}

// Host adds a nexus on target port 1 that sees disks from LUN 0.
func (t *Target) Host(name string, disks ...*scsi.Disk) *Host {
	return t.HostWithID(scsi.NexusID{Initiator: string(TransportID(name)), Port: 1}, name, LUNs(disks...))
}

// HostWithID adds any nexus.
func (t *Target) HostWithID(id scsi.NexusID, name string, luns scsi.LUNMap) *Host {
	return &Host{Nexus: t.Server.NewNexus(id, name, luns), ID: id, target: t}
}

// Conn is a session of a host on one lane.
type Conn struct {
	Host *Host

	lane    *Lane
	session *scsi.Session
	closed  bool
}

// Open starts a session on the lane with that index.
func (h *Host) Open(lane int) *Conn {
	l := h.target.Lanes[lane]
	c := &Conn{Host: h, lane: l}
	l.Call(func() {
		c.session = l.Inner.Open(h.Nexus)
		l.conns = append(l.conns, c)
	})
	return c
}

// Close ends the session as a broken link does: held data never comes, and held
// answers are given up. The channel is closed once the server has been told.
func (c *Conn) Close() <-chan struct{} {
	told := make(chan struct{})
	c.lane.Call(func() {
		c.close()
		close(told)
	})
	return told
}

func (c *Conn) close() {
	if c.closed {
		return
	}
	c.closed = true
	l := c.lane
	l.conns = slices.DeleteFunc(l.conns, func(other *Conn) bool { return other == c })
	c.session.Close()
	for _, cmd := range l.commands {
		if cmd.conn == c {
			l.later(cmd.resumeIfReady)
			l.later(cmd.endIfReady)
		}
	}
}

// Do runs a command to its end.
func (c *Conn) Do(r Request) Result {
	c.Host.target.tb.Helper()
	return c.Start(r).Await()
}

// Must runs a command, fails the test unless it is GOOD, and returns its data-in.
func (c *Conn) Must(r Request) []byte {
	tb := c.Host.target.tb
	tb.Helper()
	result := c.Do(r)
	if !result.Good() {
		tb.Fatalf("CDB % x: %v", r.CDB, result)
	}
	return result.Data
}

// Attentions takes and returns the unit attentions that are pending on lun.
func (c *Conn) Attentions(lun scsi.LUN) []Code {
	c.Host.target.tb.Helper()
	var codes []Code
	for {
		code := c.Do(TestUnitReady().On(lun)).Code()
		if code.Key() != KeyUnitAttention {
			return codes
		}
		codes = append(codes, code)
	}
}

// Connect opens a session and clears the unit attentions of the first luns LUNs.
func (h *Host) Connect(lane, luns int) *Conn {
	h.target.tb.Helper()
	c := h.Open(lane)
	for lun := range luns {
		c.Attentions(scsi.LUN(lun))
	}
	return c
}

// Management is a task management function in progress.
type Management struct {
	target   *Target
	response scsi.Response
	done     chan struct{}
}

// Manage starts a task management function.
func (c *Conn) Manage(function scsi.Function, lun scsi.LUN, tag scsi.Tag) *Management {
	m := &Management{target: c.Host.target, done: make(chan struct{})}
	c.lane.Call(func() {
		c.session.Manage(function, lun, tag, func(r scsi.Response) {
			m.response = r
			close(m.done)
		})
	})
	return m
}

// Answered reports whether the function has been answered.
func (m *Management) Answered() bool { return Closed(m.done) }

// Await returns the answer.
func (m *Management) Await() scsi.Response {
	m.target.tb.Helper()
	m.target.Await(m.done, "the answer to a task management function")
	return m.response
}

var lastTag atomic.Uint64

// freshTag returns a tag far from those that tests choose.
func freshTag() scsi.Tag { return scsi.Tag(1<<40 + lastTag.Add(1)) }
