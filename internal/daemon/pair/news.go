package pair

import (
	"context"
	"errors"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
)

// peer is what is known of the other machine.
type peer struct {
	// last is its latest news, without the update.
	last news
	// failure is why the latest question got no answer, or nil.
	failure error
	// heard counts its answers.
	heard uint64
}

func (p *peer) role() admin.Role {
	if p.failure != nil {
		return admin.RoleUnreachable
	}
	return p.last.Role
}

var errNotAsked = errors.New("it has not answered yet")

// answer gives the other machine news, once there is any or after a pause.
func (m *Machine) answer(ctx context.Context, q *question) message {
	m.acknowledge(q)
	if q.Heard != (moment{}) {
		ctx, cancel := context.WithTimeout(ctx, newsPause)
		defer cancel()
		m.await(ctx, func() bool { return m.now != q.Heard || m.owesUpdateLocked(q) })
	}

	m.mu.Lock()
	record := m.memory.record()
	n := &news{At: m.now, Role: m.role, Side: m.side, Ports: m.server.Ports(), Config: m.digest, PairID: record.ID, Promotions: record.Promotions}
	owed, pictured, t := m.owesUpdateLocked(q), m.pictured, m.term
	m.mu.Unlock()
	if !owed {
		return n
	}
	// What changes from here on is sent again, since its moment is after n.At.
	since := *q.Mirrored
	var picture *Picture
	if !since.covers(pictured) {
		picture, since = m.ownPicture(), moment{}
		if picture == nil {
			return n
		}
	}
	n.Update = &update{Picture: picture, Reservations: m.revisionsSince(t, since)}
	return n
}

func (m *Machine) owesUpdateLocked(q *question) bool {
	return m.role == admin.RoleActive && q.Mirrored != nil && *q.Mirrored != m.now
}

func (m *Machine) acknowledge(q *question) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if q.Heard.Run == m.now.Run && !m.owesUpdateLocked(q) {
		m.acknowledged = q.Heard
		m.stirLocked()
	}
}

// announce gives the other machine a moment to hear of a change. Hosts believe what either
// machine says of the other's ports, so one that is behind would send them the wrong way.
func (m *Machine) announce() {
	const patience = time.Second
	ctx, cancel := context.WithTimeout(m.open, patience)
	defer cancel()
	m.mu.Lock()
	now := m.advanceLocked()
	m.mu.Unlock()
	m.await(ctx, func() bool { return m.peer.failure != nil || m.acknowledged.covers(now) })
}

// follow asks the other machine for news, one question after another, until Close.
func (m *Machine) follow() {
	const (
		retryPause = 250 * time.Millisecond
		// leastPause keeps a machine with much to tell from taking this one's time.
		leastPause = 5 * time.Millisecond
	)
	for m.open.Err() == nil {
		if err := m.followOnce(); err != nil && m.open.Err() == nil {
			m.lose(err)
			m.sleep(retryPause)
		}
		m.sleep(leastPause)
	}
}

func (m *Machine) followOnce() error {
	var q question
	m.mu.Lock()
	if m.peer.failure == nil {
		q.Heard = m.peer.last.At
	}
	if m.role == admin.RoleStandby {
		q.Mirrored = new(m.mirrored)
	}
	m.mu.Unlock()
	n, err := m.ask(m.open, m.follower, &q, transferWait)
	if err != nil {
		return err
	}
	if n.Update != nil && q.Mirrored != nil && n.Side != m.side {
		if err := m.applyUpdate(*q.Mirrored, n); err != nil {
			return err
		}
	}
	m.hear(n)
	m.rememberPeer(n)
	if n.Update != nil && n.Side == m.side { // It would be sent again at once.
		m.sleep(newsPause)
	}
	return nil
}

func (m *Machine) ask(ctx context.Context, by caller, q *question, patience time.Duration) (*news, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var n news
	if err := by.call(ctx, routeNews, q, &n); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.At.Run == m.now.Run {
		return nil, errors.New("its address leads back to this machine")
	}
	return &n, nil
}

// hear notes news, unless later news has overtaken it.
func (m *Machine) hear(n *news) {
	m.mu.Lock()
	defer m.mu.Unlock()
	was := m.peer.role()
	m.peer.failure = nil
	m.peer.heard++
	m.stirLocked()
	if n.At.Run != m.peer.last.At.Run || n.At.covers(m.peer.last.At) {
		m.peer.last = *n
		m.peer.last.Update = nil
	}
	m.showPeerPortsLocked()
	if now := m.peer.role(); now != was {
		m.log.WithField("peer", now).Info("the other machine's role")
	}
	m.compareLocked()
}

// lose notes that the other machine has not answered.
func (m *Machine) lose(cause error) {
	m.proposer.transport.CloseIdleConnections()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peer.failure == nil || errors.Is(m.peer.failure, errNotAsked) || errors.Is(cause, errOtherKey) != errors.Is(m.peer.failure, errOtherKey) {
		m.log.WithField("reason", cause.Error()).Warn("the other machine is unreachable")
	}
	m.peer.failure = cause
	m.showPeerPortsLocked()
	m.compareLocked()
	m.stirLocked()
}

// showPeerPortsLocked tells hosts nothing of the state of ports that cannot be asked.
func (m *Machine) showPeerPortsLocked() {
	var ports []scsi.Port
	if m.peer.failure == nil && m.peer.last.Side != m.side {
		ports = m.peer.last.Ports
	} else if m.memory.Side == m.side {
		for _, id := range m.memory.PeerPorts {
			ports = append(ports, scsi.Port{ID: id, State: scsi.AccessUnknown})
		}
	}
	m.server.SetPeerPorts(ports)
}

// rememberPeer also has a standby give way, at its next start, to an active machine of the same side.
func (m *Machine) rememberPeer(n *news) {
	yields := n.Role == admin.RoleActive && m.Role() == admin.RoleStandby
	if n.Side == m.side && !yields {
		return
	}
	m.remember(func(k *memory) {
		k.Side, k.PeerPorts = 1-n.Side, nil
		for _, port := range n.Ports {
			k.PeerPorts = append(k.PeerPorts, port.ID)
		}
	})
}
