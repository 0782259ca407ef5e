package rdma

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

var (
	errPrepared   = errors.New("the connection already has a queue pair")
	errUnprepared = errors.New("the connection has no queue pair yet")
)

// end is what incoming and outgoing connections share.
type end struct {
	id     *cm.ID
	device *device
	// self is the Conn of this end's events, or nil for an outgoing connection.
	self srp.Conn

	mu     sync.Mutex
	qp     *queuePair
	depths cm.Depths
	closed bool
}

func (e *end) report(kind srp.EventKind, err error) {
	e.device.deliver(srp.Event{Kind: kind, Conn: e.self, Err: err})
}

// prepare makes the queue pair, and keeps it if ready succeeds.
func (e *end) prepare(cfg srp.QPConfig, ready func(*verbs.QP) error) (srp.QP, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return nil, net.ErrClosed
	case e.qp != nil:
		return nil, errPrepared
	}
	qp, err := e.device.newQueuePair(cfg, e.onPairEvent)
	if err != nil {
		return nil, err
	}
	if err := ready(qp.verbs); err != nil {
		qp.verbs.Close()
		return nil, err
	}
	e.qp, e.depths = qp, cm.Depths(cfg.Depths)
	return qp, nil
}

// withPair keeps the queue pair from being closed while use runs.
func (e *end) withPair(use func(*verbs.QP) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return net.ErrClosed
	case e.qp == nil:
		return errUnprepared
	}
	return use(e.qp.verbs)
}

func (e *end) onPairEvent(event verbs.Event) {
	switch event.Kind {
	case verbs.EventFirstMessage:
		e.id.FirstMessage()
	case verbs.EventLastReceive:
		e.report(srp.EventLastReceive, nil)
	default:
		e.report(srp.EventDisconnected, fmt.Errorf("the queue pair failed: %w", event.Err))
	}
}

// onEnding handles the events that end a connection.
func (e *end) onEnding(event cm.Event) {
	if event.Kind == cm.EventRemoved {
		e.device.lose(event.Err)
	}
	e.report(srp.EventDisconnected, event.Err)
}

func (e *end) disconnect() {
	_ = e.withPair(func(qp *verbs.QP) error {
		// In this order iWARP closes its TCP stream cleanly, and the peer sees no error.
		e.id.Disconnect()
		qp.Flush()
		return nil
	})
}

func (e *end) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	if e.qp != nil {
		e.qp.verbs.Close()
	}
	e.id.Close()
}

// conn is an srp.Conn.
type conn struct {
	end
	request srp.ConnRequest
	owner   *connSet
}

func (c *conn) onEvent(event cm.Event) {
	if event.Kind == cm.EventEstablished {
		c.report(srp.EventEstablished, nil)
		return
	}
	c.onEnding(event)
}

func (c *conn) Request() srp.ConnRequest { return c.request }

func (c *conn) Prepare(cfg srp.QPConfig) (srp.QP, error) {
	return c.prepare(cfg, func(qp *verbs.QP) error { return c.id.PrepareAccept(qp, cm.Depths(cfg.Depths)) })
}

func (c *conn) Accept(private []byte) error {
	return c.withPair(func(qp *verbs.QP) error { return c.id.Accept(qp, c.depths, private) })
}

func (c *conn) Reject(private []byte) error { return c.id.Reject(private) }

func (c *conn) Disconnect() { c.disconnect() }

func (c *conn) Close() {
	c.close()
	c.owner.remove(c)
}

// connSet holds a fabric's open connections.
type connSet struct {
	mu    sync.Mutex
	conns map[*conn]struct{}
}

func (s *connSet) add(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		s.conns = map[*conn]struct{}{}
	}
	s.conns[c] = struct{}{}
}

func (s *connSet) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *connSet) list() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := make([]*conn, 0, len(s.conns))
	for c := range s.conns {
		list = append(list, c)
	}
	return list
}
