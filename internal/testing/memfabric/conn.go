package memfabric

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/srptd/srptd/srp"
)

// The room for private data. InfiniBand and RoCE always deliver all of it.
const (
	roomRequestIP     = 56
	roomRequestNative = 92
	roomAccept        = 196
	roomReject        = 148
	roomIWARP         = 255
)

var (
	errUnreachable = errors.New("the peer cannot be reached")
	errWithdrawn   = errors.New("the peer withdrew its connection request")
	errRejected    = errors.New("the peer rejected the connection")
)

// path is the route from a host to a port.
type path struct {
	host   *Host
	device *Device
	port   int
	stale  bool // The port has another address.
}

func (p path) open() bool {
	return !p.stale && !p.host.vanished && !p.device.lost && !p.device.down[p.port]
}

// endState only rises, perhaps skipping a step.
type endState uint8

const (
	endNew       endState = iota // A link before Connect.
	endPending                   // Awaits the accept or reject.
	endConnected                 // Accepted.
	endOver                      // Rejected, or ended by this side.
)

// end is what the two sides of a connection have in common.
type end struct {
	d      *Device
	path   path
	peer   *end
	conn   srp.Conn // Nil on the host's side.
	qp     *qp
	state  endState
	closed bool
}

func (e *end) emit(event srp.Event) {
	event.Conn = e.conn
	e.d.emit(event)
}

// tell sends the peer an event, if it can hear.
func (e *end) tell(event srp.Event) {
	if e.peer != nil && !e.peer.closed && e.path.open() {
		e.peer.emit(event)
	}
}

// pad returns private data as the peer will see it.
func (e *end) pad(private []byte, room int) ([]byte, error) {
	size := room
	if e.d.model.Link == srp.IWARP {
		room, size = roomIWARP, len(private)
	}
	if len(private) > room {
		return nil, fmt.Errorf("%d bytes of private data exceed the room of %d: %w", len(private), room, syscall.EINVAL)
	}
	padded := make([]byte, size)
	copy(padded, private)
	return padded, nil
}

func (e *end) expect(state endState, call string) error {
	if e.closed || e.state != state {
		return e.d.violate("%s was called on a connection that is closed or in the wrong state", call)
	}
	return nil
}

func (e *end) prepare(cfg srp.QPConfig) (srp.QP, error) {
	if e.qp != nil {
		return nil, e.d.violate("Prepare was called again after it succeeded")
	}
	q, err := e.d.newQP(e, cfg)
	if err != nil {
		return nil, err
	}
	e.qp = q
	return q, nil
}

// leave tells the peer, once, that this side is gone.
func (e *end) leave() {
	switch {
	case e.state == endConnected:
		e.tell(srp.Event{Kind: srp.EventDisconnected})
		if e.d.model.Link == srp.IWARP && e.path.open() {
			e.peer.qp.fail()
		}
	case e.state == endPending && e.conn == nil:
		e.tell(srp.Event{Kind: srp.EventDisconnected, Err: errWithdrawn})
	case e.state == endPending:
		e.refuse(nil)
	}
	e.state = endOver
}

func (e *end) refuse(private []byte) {
	e.state = endOver
	if e.peer.state == endPending && e.path.open() {
		e.peer.state = endOver
		e.tell(srp.Event{Kind: srp.EventRejected, Private: private, Err: errRejected})
	}
}

// Disconnect implements srp.Conn and initiator.Link.
func (e *end) Disconnect() {
	e.d.f.mu.Lock()
	defer e.d.f.unlock()
	if e.closed {
		_ = e.d.violate("a connection was used after Close")
		return
	}
	e.qp.fail()
	if e.conn == nil || e.state != endPending { // A target may still Reject.
		e.leave()
	}
}

// Close implements srp.Conn and initiator.Link.
func (e *end) Close() {
	e.d.f.mu.Lock()
	defer e.d.f.unlock()
	if e.d.retire(&e.closed, "a connection") {
		e.leave()
		e.qp.linger()
		e.qp.destroy()
		e.d.usage.Conns--
	}
}

// conn is the target's side.
type conn struct {
	end
	request srp.ConnRequest
}

func (c *conn) Request() srp.ConnRequest { return c.request }

func (c *conn) checkDepths(depths srp.Depths) error {
	if most := c.d.model.Depth; min(depths.Incoming, depths.Outgoing) < 0 || max(depths.Incoming, depths.Outgoing) > most {
		return fmt.Errorf("set read depths %+v on a device that allows %d: %w", depths, most, syscall.EINVAL)
	}
	return nil
}

func (c *conn) Prepare(cfg srp.QPConfig) (srp.QP, error) {
	c.d.f.mu.Lock()
	defer c.d.f.unlock()
	if err := c.expect(endPending, "Prepare"); err != nil {
		return nil, err
	}
	if c.d.model.Link == srp.IWARP { // There the accept sets the depths and the state.
		return c.prepare(cfg)
	}
	if err := c.checkDepths(cfg.Depths); err != nil {
		return nil, err
	}
	q, err := c.prepare(cfg)
	if err == nil {
		c.qp.state = qpReady
	}
	return q, err
}

func (c *conn) Accept(private []byte) error {
	c.d.f.mu.Lock()
	defer c.d.f.unlock()
	if err := c.expect(endPending, "Accept"); err != nil {
		return err
	}
	if c.qp == nil {
		return c.d.violate("Accept was called before Prepare")
	}
	depths, asked := c.qp.depths, c.request.Asked
	if c.d.model.HidesDepths && c.peer.qp.state != qpDestroyed {
		asked.Outgoing = c.peer.qp.depths.Incoming // More would overrun the host.
	}
	if depths.Incoming > asked.Incoming || depths.Outgoing > asked.Outgoing {
		return c.d.violate("the accept has read depths %+v, above the %+v asked for", depths, asked)
	}
	private, err := c.pad(private, roomAccept)
	if err := errors.Join(err, c.checkDepths(depths)); err != nil {
		return err
	}
	if !c.path.open() || c.peer.state != endPending {
		return errUnreachable
	}
	for _, e := range []*end{&c.end, c.peer} {
		e.state = endConnected
		e.qp.state = max(e.qp.state, qpReady)
		e.qp.activate()
	}
	c.peer.qp.depths = mirror(depths)
	c.tell(srp.Event{Kind: srp.EventEstablished, Private: private, Depths: mirror(depths)})
	c.emit(srp.Event{Kind: srp.EventEstablished})
	return nil
}

func (c *conn) Reject(private []byte) error {
	c.d.f.mu.Lock()
	defer c.d.f.unlock()
	if err := c.expect(endPending, "Reject"); err != nil {
		return err
	}
	private, err := c.pad(private, roomReject)
	if err == nil {
		c.refuse(private)
	}
	return err
}

// mirror returns depths as the other side sees them.
func mirror(d srp.Depths) srp.Depths { return srp.Depths{Incoming: d.Outgoing, Outgoing: d.Incoming} }
