package srp

import (
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// Linux asks for up to a channel for each CPU, and Policy.PathChannels says how many it gets. At a
// first login it goes on with those. A reconnect looks the same, but fails unless it gets as many
// as it had, so a nexus is allowed its old number for as long as its host may come back for it.

// settleTime is longer than a host takes to open its channels, or to come back after it has closed them to reconnect.
const settleTime = time.Minute

// ChannelBook keeps, across restarts of the target, how many channels an initiator may need to
// reconnect. The control loop calls it, so it must not block.
type ChannelBook interface {
	// Channels returns 0 for a stranger, and any large number if it may need all that it asks for.
	Channels(Peer) int
	SetChannels(Peer, int)
}

// round is the logins of a nexus from one that ends all its other channels, as Linux's first does.
type round struct {
	began  time.Time
	capped bool // a login was turned away
	served bool // a channel that has stopped had been sent a request
}

// pathState is what a nexus knows of the host's path to it.
type pathState struct {
	round, previous *round // either may be nil
	allowance       int    // the channels that a round may open
	changed         time.Time
	settling        bool
	// lost is the failure that ended a channel, until the host is back.
	lost *LostPath
}

// LostPath describes a nexus whose channels have failed, and whose host has not come back.
type LostPath struct {
	Host   string
	Peer   Peer
	Nexus  scsi.NexusID
	Device string
	Port   int
	Since  time.Time
	Reason string
}

// capped reports whether a further login of n, which has so many channels, is one more than it gets.
func (t *Target) capped(c *connection, n *nexus, channels int) bool {
	if n == nil || n.round == nil || c.login.Action == wire.EndChannels || channels < n.allowance ||
		channels >= maxNexusChannels || t.now().Sub(n.round.began) >= settleTime {
		return false
	}
	// After a first login a host scans for disks. One that sent nothing and is back was reconnecting.
	if n.previous != nil && n.previous.capped && !n.previous.served {
		t.logAbout(c, logrus.WarnLevel, "the host cannot reconnect with fewer channels than it had, so it gets more than channels_per_path", logrus.Fields{})
		t.allow(n, maxNexusChannels)
		return false
	}
	n.round.capped = true
	return true
}

// turnAway answers a login that is one more than its nexus gets. That is routine, and is not counted as a refusal.
func (t *Target) turnAway(c *connection, channels int) {
	reply := wire.LoginReject{Tag: c.login.Tag, Reason: wire.RejectChannelLimit, Formats: supportedFormats}
	_ = c.conn.Reject(reply.Append(nil)) // Should this fail, closing refuses too.
	t.logAbout(c, logrus.InfoLevel, "the host goes on with fewer channels than it asked for; see channels_per_path", logrus.Fields{"channels": channels})
	c.conn.Close()
}

// joinRound puts a login that has joined its nexus into a round.
func (t *Target) joinRound(c *connection) {
	n := c.nexus
	if c.login.Action == wire.EndChannels {
		n.previous, n.round = n.round, &round{began: t.now()}
		if book := t.opts.ChannelBook; book != nil {
			n.allowance = min(book.Channels(n.peer), maxNexusChannels)
		}
		t.allow(n, max(n.allowance, t.policy.PathChannels))
	}
	c.round = n.round
	t.pathChanged(n)
}

func (t *Target) allow(n *nexus, channels int) {
	n.allowance = channels
	if book := t.opts.ChannelBook; book != nil {
		book.SetChannels(n.peer, channels)
	}
}

// pathChanged has an allowance above the policy's looked at again once the nexus has been quiet.
func (t *Target) pathChanged(n *nexus) {
	n.changed = t.now()
	if n.allowance > t.policy.PathChannels && !n.settling {
		n.settling = true
		t.after(settleTime, func() { t.settle(n) })
	}
}

// settle lowers an allowance to what the host has, which is nothing if it has logged out.
func (t *Target) settle(n *nexus) {
	if wait := settleTime - t.now().Sub(n.changed); wait > 0 {
		t.after(wait, func() { t.settle(n) })
		return
	}
	n.settling = false
	if n.lost == nil && t.onShutdown == nil && t.nexuses.find(n.id, n.host) == n {
		t.allow(n, max(min(len(n.live()), n.allowance), t.policy.PathChannels))
	}
}

// pathEnded notes how an accepted channel has stopped.
func (t *Target) pathEnded(c *connection, how ending) {
	n := c.nexus
	if c.round != nil && how.served {
		c.round.served = true
	}
	t.pathChanged(n)
	// On iWARP a host's logout can show as a flush, before the event that says so.
	left := slices.Contains([]error{errHostLeft, errLoggedOut, errClosed}, how.cause)
	switch {
	case left && c.round != nil && t.nexuses.lost > 0:
		t.after(settleTime, func() { t.forgetIfHostLeft(n) })
	case left, routine(how.cause), errors.Is(how.cause, errAccessLost):
	case c.round != nil && c.round == n.round && n.lost == nil && t.nexuses.find(n.id, n.host) == n: // Tools such as a probe begin no round.
		n.lost = &LostPath{
			Peer: n.peer, Nexus: n.id, Device: c.pollerRecord.device.info.Name, Port: c.request.Port, Since: t.now(), Reason: how.cause.Error(),
		}
		t.nexuses.lost++
	}
}

// pathFound forgets that a nexus was lost.
func (s *nexusSet) pathFound(n *nexus) {
	if n.lost != nil {
		n.lost = nil
		s.lost--
	}
}

// forgetIfHostLeft drops a host's lost paths if it has logged out of n, and has no other path left.
func (t *Target) forgetIfHostLeft(n *nexus) {
	connected := func(other *nexus) bool { return other.host == n.host && len(other.connections) > 0 }
	if n.lost == nil && !slices.ContainsFunc(t.nexuses.all, connected) {
		t.forgetLostPaths(func(host string, _ Peer) bool { return host == n.host })
	}
}

func (t *Target) forgetLostPaths(match func(host string, peer Peer) bool) {
	for _, n := range t.nexuses.all {
		if n.lost != nil && match(n.host, n.peer) {
			t.nexuses.pathFound(n)
			t.pathChanged(n)
		}
	}
}

func (t *Target) lostPaths() (paths []LostPath) {
	for _, n := range t.nexuses.all {
		if n.lost != nil && !n.has(func(c *connection) bool { return c.state == connOpen }) {
			paths = append(paths, *n.lost)
			paths[len(paths)-1].Host = n.host
		}
	}
	slices.SortStableFunc(paths, func(a, b LostPath) int { return a.Since.Compare(b.Since) })
	return paths
}
