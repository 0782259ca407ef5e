package srp_test

import (
	"testing"
	"time"

	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
)

func TestChannelRidesOutALinkFlap(t *testing.T) {
	each(t, func(r *rig) {
		c := login(r)
		r.Settle()
		r.Device.SetPort(1, false)
		r.Settle()
		r.Device.SetPort(1, true)
		wantWorking(r, c)
	})
}

func TestIdleChannelEndsOnALinkThatStaysDown(t *testing.T) {
	each(t, func(r *rig) {
		login(r)
		r.Settle()
		r.Device.SetPort(1, false)
		time.Sleep(time.Minute)
		wantEmpty(r)
	})
}

func TestIWARPDriverThatHidesTheHostsDepths(t *testing.T) {
	srptest.Run(t, memfabric.QuirkyIWARP(), config{}, func(r *rig) {
		wantWorking(r, login(r))
		if c, want := r.Status().Channels[0], (srp.Depths{Incoming: 1, Outgoing: 4}); c.Asked != want || c.Granted != want {
			r.Errorf("asked %v and granted %v, want %v", c.Asked, c.Granted, want)
		}
	})
}

// leave has a host leave beside one that stays, on an adapter that does one thing for each step of the loops.
func (s *stepped) leave() {
	s.dial(1)
	c := s.dial(1)
	s.run()
	c.Close()
	for range 100 {
		s.fabric.Step()
		for _, step := range s.loops {
			step()
		}
	}
	if pairs := s.device.Usage().Pairs; pairs != 1 { // No time has passed, so no wait has timed out.
		s.Errorf("%d queue pairs are left", pairs)
	}
	s.must(s.fabric.Violations())
}

func TestQueuePairIsDestroyedAfterItsReceivesAreFlushed(t *testing.T) {
	newStepped(t, memfabric.QuirkyIWARP(), 32).leave()
}

func TestQueueIsNotPolledWhileItsQueuePairIsDestroyed(t *testing.T) {
	s, steps := newStepped(t, memfabric.QuirkyIWARP(), 4), 0
	s.device.DuringDestroy(func() {
		s.loops[1]() // This would hang if the poller had to wait.
		steps++
	})
	s.leave()
	if steps != 1 {
		t.Errorf("the poller took %d steps meanwhile", steps)
	}
}
