package srp_test

import (
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
)

func TestHostThatLosesAccessSeesNoMissingLUN(t *testing.T) {
	srptest.Run(t, memfabric.Generous(), config{}, func(r *rig) {
		c, turn := login(r), make(chan struct{})
		// Each read stops the poller, so that the policy changes in the middle of a batch.
		r.Stores[0].Hold(func(*backing.Request) bool { <-turn; return false })
		start(r, c, read(0, 0, block))
		r.Settle()
		start(r, c, read(0, 1, block))
		last := start(r, c, read(0, 2, block))
		turn <- struct{}{}
		r.Settle()
		done := make(chan struct{})
		r.Target.SetPolicy(srp.Policy{}, func() { close(done) })
		r.Settle()
		close(turn)
		r.Await(done)
		if result, _ := c.Await(r.Ctx(), last); result.Sense.Key == initiator.IllegalRequest {
			r.Errorf("the host's last read ended with %v", result.Err())
		}
	})
}

func TestRepeatedPolicyAwaitsTheWriteThatTheFirstRevoked(t *testing.T) {
	for name, hosts := range map[string][]srp.Host{
		"the disk is taken away": {{Name: "any", Allow: []srp.Rule{{Any: true}}}},
		"the host is dropped":    nil,
	} {
		t.Run(name, func(t *testing.T) {
			srptest.Run(t, memfabric.Generous(), config{}, func(r *rig) {
				hold(r, login(r), write(0, 0, block))
				first, second := make(chan struct{}), make(chan struct{})
				r.Target.SetPolicy(srp.Policy{Hosts: hosts}, func() { close(first) })
				r.Target.SetPolicy(srp.Policy{Hosts: hosts}, func() { close(second) })
				r.Settle()
				select {
				case <-first:
					r.Error("the first policy is done while its revoked write is in the store")
				case <-second:
					r.Error("the second policy is done while a write that it forbids is in the store")
				default:
				}
				r.Stores[0].ReleaseAll()
				r.Await(first)
				r.Await(second)
			})
		})
	}
}
