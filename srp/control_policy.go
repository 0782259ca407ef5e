package srp

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/srptd/srptd/srp/wire"
)

var (
	errAccessLost = errors.New("the host is no longer allowed")
	errOperator   = errors.New("the operator disconnected it, or a shared disk was lost")
)

func (t *Target) changePolicy(policy *Policy, done func()) {
	t.policy = policy
	change := &policyChange{done: done}
	t.changes = append(t.changes, change)
	change.waits.Store(int32(len(t.nexuses.all)) + 1)
	finish := func() {
		if change.waits.Add(-1) == 0 {
			t.mail.Post(t.reportChanges)
		}
	}
	for _, n := range slices.Clone(t.nexuses.all) {
		t.review(n, finish)
	}
	t.dropCounters()
	finish()
}

// policyChange is a call of SetPolicy that has not been reported done.
type policyChange struct {
	waits atomic.Int32 // nexuses whose revoked commands may still reach a disk
	done  func()
}

// reportChanges calls done for the changes that are in force, oldest first. A change that revokes
// nothing new must wait its turn, since it may forbid a write that an earlier one is waiting for.
func (t *Target) reportChanges() {
	for len(t.changes) > 0 && t.changes[0].waits.Load() == 0 {
		t.changes[0].done()
		t.changes = slices.Delete(t.changes, 0, 1)
	}
}

// review holds a nexus to the current policy. Its entry may have been renamed.
func (t *Target) review(n *nexus, done func()) {
	var host *Host
	allowed := func(p Peer) bool {
		found, _ := t.policy.hostFor(p)
		host = cmp.Or(host, found)
		return found != nil && found == host
	}
	for _, c := range n.connections {
		if c.state < connEnding && !allowed(c.peer) {
			t.end(c, logout(wire.LogoutUnspecified, errAccessLost))
		}
	}
	if host == nil && !allowed(n.peer) {
		t.forget(n, done)
		return
	}
	t.pathChanged(n)
	n.host = host.Name
	n.scsi.SetHost(host.Name)
	n.scsi.SetLUNs(t.policy.lunsOf(n.peer, host), done)
}
