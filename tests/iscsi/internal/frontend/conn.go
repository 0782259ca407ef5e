package frontend

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// window is how many commands an initiator may send beyond the last one read.
const window = 128

// conn is a connection and its session. One goroutine reads and another writes,
// so that a lane never waits for the network.
type conn struct {
	server *Server
	socket net.Conn
	lane   int

	// These belong to the reading goroutine.
	keys      map[string]string // that the initiator sent in its login
	session   *scsitest.Conn    // nil before the login and after the logout
	gathering map[uint32]*command

	mu       sync.Mutex
	more     *sync.Cond
	outgoing net.Buffers
	ending   bool // nothing more will be queued
	statSN   uint32
	expCmdSN uint32
}

func newConn(s *Server, socket net.Conn, lane int) *conn {
	c := &conn{server: s, socket: socket, lane: lane, keys: map[string]string{}, gathering: map[uint32]*command{}}
	c.more = sync.NewCond(&c.mu)
	return c
}

func (c *conn) serve() error {
	c.server.running.Go(c.write)
	defer c.drop()
	defer c.endSession()
	in := bufio.NewReader(c.socket)
	for {
		p, err := readPDU(in)
		if err == nil {
			err = c.handle(p)
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) handle(p *pdu) error {
	op := p.opcode()
	if (op == opLogin) != (c.session == nil) {
		return fmt.Errorf("%w: opcode %#x in the wrong phase", errProtocol, op)
	}
	if op != opDataOut {
		c.count(p)
	}
	switch op {
	case opLogin:
		return c.login(p)
	case opCommand:
		return c.command(p)
	case opDataOut:
		return c.dataOut(p)
	case opManage:
		c.manage(p)
	case opNOPOut:
		c.ping(p)
	case opLogout:
		c.endSession()
		c.send(p.reply(opLoggedOut))
		return io.EOF
	default:
		return fmt.Errorf("%w: opcode %#x is not supported", errProtocol, op)
	}
	return nil
}

// count moves the command window past p. TCP keeps commands in order.
func (c *conn) count(p *pdu) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !p.immediate() {
		c.expCmdSN = p.get(fieldCmdSN) + 1
	} else if p.opcode() == opLogin {
		c.expCmdSN = p.get(fieldCmdSN)
	}
}

func (c *conn) ping(p *pdu) {
	if p.get(fieldTaskTag) != noTag {
		r := p.reply(opNOPIn)
		r.set(fieldTransferTag, noTag)
		r.data = p.data
		c.send(r)
	}
}

// endSession is the loss of the nexus.
func (c *conn) endSession() {
	if c.session != nil {
		<-c.session.Close()
		c.session.Host.Nexus.Lost()
		c.awaitRelease(c.session.Host.ID)
		c.session = nil
	}
}

// awaitRelease waits for the RESERVE of a lost nexus to end, which on a shared disk
// takes a moment. The answer to a logout says that it has.
func (c *conn) awaitRelease(id scsi.NexusID) {
	deadline := time.Now().Add(time.Minute)
	for _, mapping := range c.server.luns {
		for time.Now().Before(deadline) {
			if holder := mapping.Disk.Reservations().ReservedBy; holder == nil || *holder != id {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// send numbers PDUs and queues them together. Any goroutine may call it.
func (c *conn) send(pdus ...*pdu) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending {
		return
	}
	for _, p := range pdus {
		p.set(fieldStatSN, c.statSN)
		p.set(fieldExpCmdSN, c.expCmdSN)
		p.set(fieldMaxCmdSN, c.expCmdSN+window-1)
		if op := p.opcode(); op != opDataIn && op != opReadyToGet {
			c.statSN++
		}
		c.outgoing = append(c.outgoing, p.bytes())
	}
	c.more.Signal()
}

// drop closes the connection once what is queued has been sent.
func (c *conn) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ending = true
	c.more.Signal()
}

func (c *conn) write() {
	defer func() { _ = c.socket.Close() }() // the reader reports what matters
	for {
		c.mu.Lock()
		for len(c.outgoing) == 0 && !c.ending {
			c.more.Wait()
		}
		batch, last := c.outgoing, c.ending
		c.outgoing = nil
		c.mu.Unlock()
		if _, err := batch.WriteTo(c.socket); err != nil || last {
			return
		}
	}
}
