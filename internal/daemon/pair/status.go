package pair

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/srptd/srptd/internal/admin"
)

// trouble is a kind of fault that lasts. The worst come first.
type trouble uint8

const (
	bothActive trouble = iota
	directoryTaken
	sameSide
	configDiffers
	memoryUnsaved
)

// note sets or, with nil, clears a trouble.
func (m *Machine) note(kind trouble, problem error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noteLocked(kind, problem)
}

func (m *Machine) noteLocked(kind trouble, problem error) {
	if problem == nil {
		delete(m.troubles, kind)
		return
	}
	if m.troubles[kind] == nil {
		log := m.log.WithField("reason", problem.Error())
		if kind == configDiffers { // It does for a moment at each reload.
			log.Warn("pair degraded")
		} else {
			log.Error("pair degraded")
		}
	}
	m.troubles[kind] = problem
}

var (
	errBothActive = errors.New("BOTH MACHINES ARE ACTIVE, and hosts may be writing to two copies or to one without order; demote one at once, and check the data")
	errSameSide   = errors.New("both machines have the same port numbers, as after local_dir was copied, so the standby is of no use; restart srptd on it while the other is active")
	errConfig     = errors.New("the two machines have different disks, hosts or target IDs configured, so a failover would change what hosts see; make the files the same, and reload both")
)

// compareLocked notes what is wrong between the two machines. What was last seen stands while the other is away, but for its role.
func (m *Machine) compareLocked() {
	noteIf := func(found bool, kind trouble, problem error) {
		if !found {
			problem = nil
		}
		m.noteLocked(kind, problem)
	}
	heard := m.peer.last.At != moment{}
	noteIf(m.role == admin.RoleActive && m.peer.role() == admin.RoleActive, bothActive, errBothActive)
	noteIf(heard && m.peer.last.Side == m.side, sameSide, errSameSide)
	noteIf(heard && m.peer.last.Config != m.digest, configDiffers, errConfig)
}

// Status also returns the pair's problems.
func (m *Machine) Status() (status *admin.Pair, problems []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	status = &admin.Pair{
		Role: m.role, Peer: m.peer.role(), Address: m.self.String(), PeerAddress: m.other.String(), Side: m.side,
		Informed: m.memory.Picture != nil, ConfigDiffers: m.troubles[configDiffers] != nil, Promotions: m.memory.record().Promotions,
	}
	if status.Peer == admin.RolePromoting || status.Peer == admin.RoleDemoting {
		status.Peer = admin.RoleActive
	}
	for _, kind := range slices.Sorted(maps.Keys(m.troubles)) {
		problems = append(problems, m.troubles[kind].Error())
	}
	switch {
	case m.role == admin.RolePromoting || m.role == admin.RoleDemoting:
		problems = append(problems, fmt.Sprintf("this machine is %s, and hosts wait; if that lasts, check the storage (dmesg)", m.role))
	case m.role == admin.RoleStandby && !status.Informed:
		problems = append(problems, "no host can log in, since this machine has never heard from an active one and does not know the disks; "+
			"run `srptd promote` on the machine that has the volume (for a new pair, with --init)")
	case m.role == admin.RoleStandby && status.Peer == admin.RoleStandby:
		problems = append(problems, "neither machine is active, so hosts wait; run `srptd promote` on the one that has the volume")
	}
	if m.peer.failure != nil {
		problems = append(problems, fmt.Sprintf("the other machine (%s) is unreachable: %v; check that srptd runs there, and the network between them", m.other, m.peer.failure))
	}
	return status, problems
}
