// Package frontend is as much of an iSCSI target (RFC 7143) as libiscsi's test
// tool needs to reach the scsi package. It listens on loopback only, and has one
// connection to a session, no discovery, no authentication and no error recovery.
package frontend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const targetName = "iqn.2026-01.test.srptd:disks"

var errProtocol = errors.New("iSCSI protocol error")

// Server has one portal, and so one target port, for each lane of its target.
type Server struct {
	target    *scsitest.Target
	luns      scsi.LUNMap
	listeners []net.Listener
	running   sync.WaitGroup

	mu       sync.Mutex
	hosts    map[scsi.NexusID]*scsitest.Host
	conns    map[*conn]bool
	closed   bool
	problems []error
}

// Listen serves luns to every initiator. The target's lanes must have threads.
func Listen(ctx context.Context, target *scsitest.Target, luns scsi.LUNMap) (*Server, error) {
	s := &Server{target: target, luns: luns, hosts: map[scsi.NexusID]*scsitest.Host{}, conns: map[*conn]bool{}}
	for lane := range target.Lanes {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		target.Server.AddPort(portOf(lane))
		s.listeners = append(s.listeners, listener)
		s.running.Go(func() { s.accept(listener, lane) })
	}
	return s, nil
}

func portOf(lane int) scsi.PortID { return scsi.PortID(lane + 1) }

// URLs returns libiscsi's name for lun through each portal.
func (s *Server) URLs(lun scsi.LUN) []string {
	var urls []string
	for _, listener := range s.listeners {
		urls = append(urls, fmt.Sprintf("iscsi://%s/%s/%d", listener.Addr(), targetName, lun))
	}
	return urls
}

// Close ends every connection, and returns the protocol errors that initiators made.
func (s *Server) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for _, listener := range s.listeners {
		_ = listener.Close() // it holds nothing
	}
	s.dropAll()
	s.running.Wait()
	return errors.Join(s.problems...)
}

func (s *Server) accept(listener net.Listener, lane int) {
	for {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		c := newConn(s, socket, lane)
		s.mu.Lock()
		s.conns[c] = true
		if s.closed {
			c.drop()
		}
		s.mu.Unlock()
		s.running.Go(func() { s.forget(c, c.serve()) })
	}
}

func (s *Server) forget(c *conn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if errors.Is(err, errProtocol) {
		s.problems = append(s.problems, err)
	}
}

func (s *Server) dropAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.drop()
	}
}

// host returns the nexus of an initiator port and a portal, which outlives its sessions.
func (s *Server) host(name string, isid []byte, lane int) *scsitest.Host {
	id := scsi.NexusID{Initiator: transportID(name, isid), Port: portOf(lane)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hosts[id] == nil {
		s.hosts[id] = s.target.HostWithID(id, name, s.luns)
	}
	return s.hosts[id]
}

// transportID names an iSCSI initiator port (SPC-4 7.6.4.6).
func transportID(name string, isid []byte) string {
	const iscsiPortFormat = 0x45
	port := fmt.Appendf(nil, "%s,i,0x%x\x00", name, isid)
	port = append(port, make([]byte, padding(len(port)))...)
	return string(append(be.AppendUint16([]byte{iscsiPortFormat, 0}, uint16(len(port))), port...))
}
