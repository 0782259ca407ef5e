package srp

import (
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/srp/wire"
)

// connection is the control loop's half of a channel.
type connection struct {
	conn    Conn
	request ConnRequest
	login   wire.LoginRequest
	peer    Peer
	serial  uint64
	nexus   *nexus
	round   *round // may be nil

	holdUntil time.Duration // it may wait for buffers until then

	// The terms that the login was given.
	depths     Depths
	credits    int
	maxRequest int
	immediate  bool
	result     wire.ChannelResult
	since      time.Time

	// What reserve has set aside for it.
	pollerRecord   *pollerRecord
	queues         *queueSet
	promised       promise
	responseMemory memory
	receiveMemory  memory // only where the queue set has no SRQ

	// The poller owns this. It may be used only in mail to the poller.
	channel *channel

	state       connState
	accepted    bool
	flushed     bool // the send queue of the stopped channel is empty
	lastReceive bool // the queue pair takes no more buffers from the SRQ, or its own have all completed
	lingering   bool // only commands in a store are left
	overdue     bool // the wait of this state has timed out
}

// connState only moves forward.
type connState uint8

const (
	connAttaching connState = iota // the poller is posting receives
	connAttached                   // older channels of the nexus are stopping
	connOpen
	connEnding    // the poller is aborting the commands
	connStopped   // a logout may be on its way
	connDraining  // the queue pair is in error and flushing
	connSweeping  // the poller is emptying the completion queue
	connDestroyed // commands may still be in a store
)

const (
	// logoutWait is the time for a logout to arrive.
	logoutWait = 500 * time.Millisecond
	// drainWait is the time for a failed queue pair to flush and to say that it has
	// taken its last receive buffer, which Soft-RoCE and iWARP may never do.
	drainWait = 250 * time.Millisecond
	// patrolInterval paces the search for hosts that have vanished or gone silent.
	patrolInterval = 20 * time.Second
)

// attach hands a reserved connection to its poller.
func (t *Target) attach(c *connection) {
	t.connections[c.conn] = c
	t.tallyLive(c, 1)
	c.pollerRecord.connections = append(c.pollerRecord.connections, c)
	p, nexus := c.pollerRecord.poller, c.nexus.scsi
	p.mail.Post(func() { p.attach(c.channel, nexus) })
	if !t.patrolling {
		t.patrolling = true
		t.after(patrolInterval, t.patrol)
	}
}

func (t *Target) patrol() {
	t.recallIfShort()
	for r := range t.pollers {
		// A channel whose login is still unanswered has no peer to probe.
		var open []*channel
		for _, c := range r.connections {
			if c.state == connOpen {
				open = append(open, c.channel)
			}
		}
		r.poller.mail.Post(func() { r.poller.patrol(open) })
	}
	t.patrolling = len(t.connections) > 0
	if t.patrolling {
		t.after(patrolInterval, t.patrol)
	}
}

// attached is the poller's word that the channel's receives are posted.
func (t *Target) attached(c *connection) {
	if c.state == connAttaching {
		c.state = connAttached
		t.acceptWaiting(c.nexus)
	}
}

// acceptWaiting accepts logins once no older channel of the nexus can start more work.
func (t *Target) acceptWaiting(n *nexus) {
	for _, c := range n.connections {
		if c.state == connAttached && !n.has(func(c *connection) bool { return c.state == connEnding }) {
			t.accept(c)
		}
	}
}

// end begins the teardown of a connection, unless that has begun.
func (t *Target) end(c *connection, how ending) {
	if c.state >= connEnding {
		return
	}
	c.state = connEnding
	t.tallyLive(c, -1)
	how.sendLogout = how.sendLogout && c.accepted
	c.pollerRecord.poller.mail.Post(func() { c.channel.stop(how) })
}

// endAll ends the connections that match accepts, and returns their number.
func (t *Target) endAll(how ending, match func(*connection) bool) (count int) {
	for r := range t.pollers {
		for _, c := range r.connections {
			if c.state < connEnding && match(c) {
				t.end(c, how)
				count++
			}
		}
	}
	return count
}

// stopped is the poller's word that the channel starts no more work, and that no later
// write can overtake those of its writes that are still in a store.
func (t *Target) stopped(c *connection, how ending) {
	if c.state < connEnding {
		t.tallyLive(c, -1)
	}
	t.enter(c, connStopped, logoutWait)
	if c.accepted {
		level := logrus.WarnLevel
		if routine(how.cause) {
			level = logrus.InfoLevel
		}
		t.logAbout(c, level, "channel ended", logrus.Fields{"reason": how.cause.Error()})
		t.pathEnded(c, how)
		if !c.nexus.has(func(other *connection) bool { return other.accepted && other.state < connStopped }) {
			c.nexus.scsi.Lost()
		}
	} else {
		t.reject(c, refuse(CauseResources, wire.RejectUnspecified, "%v", how.cause))
	}
	c.nexus.unmapIfForgotten()
	c.overdue = !how.sendLogout // Without a logout there is nothing to wait for.
	t.advance(c)
	t.acceptWaiting(c.nexus)
}

// routine reports whether a channel ended because the host or the operator wanted it to.
func routine(cause error) bool {
	return slices.ContainsFunc([]error{errHostLeft, errLoggedOut, errReplaced, errShutdown, errOperator},
		func(wanted error) bool { return errors.Is(cause, wanted) })
}

// flushed is the poller's word that all the work of a stopped channel has completed.
func (t *Target) flushed(c *connection) {
	c.flushed = true
	t.advance(c)
}

// enter moves to a state that is left when its wait ends or times out.
func (t *Target) enter(c *connection, state connState, timeout time.Duration) {
	c.state, c.overdue = state, false
	t.after(timeout, func() {
		if c.state == state {
			c.overdue = true
			t.advance(c)
		}
	})
}

// advance takes the teardown as far as what has happened allows.
func (t *Target) advance(c *connection) {
	if c.state == connStopped && (c.flushed || c.overdue) {
		c.conn.Disconnect()
		t.enter(c, connDraining, drainWait)
	}
	if c.state == connDraining && (c.overdue || c.flushed && c.lastReceive) {
		c.state = connSweeping
		t.sweepAndDestroy(c)
	}
}

// receivesEnded is the word that no receive of a stopped channel is still to complete.
func (t *Target) receivesEnded(c *connection) {
	c.lastReceive = true
	t.advance(c)
}

// sweepAndDestroy has the poller empty the completion queue first. Destroying a queue pair
// discards its completions or, with qedr, leaves them pointing at freed memory.
func (t *Target) sweepAndDestroy(c *connection) {
	p, next := c.pollerRecord.poller, t.destroy
	p.mail.Post(func() {
		p.sweep(c.queues)
		if guard := c.queues.guard; guard != nil && guard.skipped {
			next = t.sweepAndDestroy
		}
		t.mail.Post(func() { next(c) })
	})
}

func (t *Target) destroy(c *connection) {
	c.state = connDestroyed
	c.queues.withoutPolling(c.conn.Close)
	delete(t.connections, c.conn)
	ch := c.channel
	ch.poller.mail.Post(func() { // This also wakes the poller for what it could not poll meanwhile.
		ch.abandon()
		if commands := ch.commands; commands > 0 {
			missing := ch.queues.missingNow()
			inPlace := ch.tags.hasImmediate()
			ch.poller.tell(func(t *Target) { t.linger(c, commands, missing, inPlace) })
		}
	})
}

// released is the poller's word that nothing of the channel remains. If it was
// the poller's last, final has the poller's counters.
func (t *Target) released(c *connection, missingBuffers int, final *counters) {
	c.nexus.connections = without(c.nexus.connections, c)
	c.pollerRecord.connections = without(c.pollerRecord.connections, c)
	c.queues.missing = missingBuffers
	if len(c.pollerRecord.connections) == 0 {
		t.addToHistory(final)
	}
	t.unreserve(c)
	t.admitHeld()
}

// newChannel makes the poller's half of a connection, which is the poller's once it is attached.
func newChannel(c *connection, qp QP, sends int) *channel {
	ch := &channel{
		owner: c, poller: c.pollerRecord.poller, queues: c.queues, qp: qp, number: qp.Number(), receiver: c.queues.receiver,
		sendQueue:  newSendQueue(c.serial, sends, c.depths.Outgoing, c.responseMemory),
		maxRequest: c.maxRequest, solicitLogout: c.login.SolicitLogout, credits: c.credits, active: true,
	}
	if c.immediate {
		ch.immediateOffset = int(c.login.ImmediateOffset)
	}
	if c.queues.srq == nil {
		ch.receiver = &receiver{queue: qp}
		ch.receiver.add(c.receiveMemory)
	}
	return ch
}
