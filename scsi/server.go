// Package scsi is a SCSI device server for disks (SAM-5, SPC-4, SBC-3). It knows
// no transport.
//
// A transport runs one Lane on each of its threads, opens a Session on a lane for
// each connection, and submits Tasks to it. A lane starts no goroutine and never
// blocks. Disks and nexuses span lanes: commands read their immutable snapshots,
// and whatever must see other lanes' commands goes through a barrier.
//
// # The way of a WRITE
//
// Each line is a stage that runs without blocking. Between two of them the task may
// wait, in one of the phases that phase.go draws.
//
//	Session.Submit  session.go        finds the unit and the flow
//	order           session.go        applies the task attribute, at the checkpoint beforeAdmit
//	admit           admit.go          finds the row in table.go; unit attentions, CDB, port state, reservations
//	pace            throttle.go       holds it to the host's and the disk's Rate
//	write           sbc_readwrite.go  checks the range
//	receive         buffer.go         takes quotas, and gets buffer and data from the Transport
//	enter, recheck  access.go         passes the checkpoint beforeStore; checks again if the disk changed
//	submit          access.go         gives the request to the store
//	conclude        access.go         turns the outcome into a status, with failure.go
//	finish          task.go           calls Transport.Respond
//	Task.End        task.go           counts the task and returns its quotas
//
// The commands are in files named for their standard: spc_, sbc_ and mmc_, pr_ for
// reservations and copy_ for EXTENDED COPY. What only turns bytes into values, or
// back, is in the packages under internal.
package scsi

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/srptd/srptd/internal/activity"
)

// PortID is a relative target port identifier, from 1.
type PortID uint16

// Server joins the disks, nexuses and lanes of one SCSI target device. Its
// methods may be called from any goroutine.
type Server struct {
	ports atomic.Pointer[portTable] // replaced under mu
	_     cpu.CacheLinePad          // keeps mu out of the cache line that every command reads

	gate pauseGate
	feed activity.Feed

	mu       sync.Mutex
	lanes    []*Lane
	lastSeq  barrierSeq
	standing map[*barrier]bool // those that hold commands; a new lane starts with them
	hosts    map[string]*host
	nexuses  map[*Nexus]bool
}

// NewServer returns a server with no disks.
func NewServer() *Server {
	s := &Server{hosts: map[string]*host{}, standing: map[*barrier]bool{}, nexuses: map[*Nexus]bool{}}
	s.ports.Store(&portTable{})
	return s
}

// Ping calls done, from any goroutine, once every lane has run; done must not block.
func (s *Server) Ping(done func()) {
	s.raise(&barrier{matches: func(*Task) bool { return false }, drained: done})
}
