package srp_test

import (
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

func TestChannelsAreKeptOrReplaced(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		channels, err := initiator.LoginChannels(r.Ctx(), host.Dialer(r.Device, 1), options{Target: srptest.TargetID}, 4)
		r.Must(err)
		r.Must(channels[3].Ready(r.Ctx(), 0)) // Unit attentions are the nexus's.
		for i, c := range channels {
			defer c.Close()
			if got := c.Grant().Result; got != wire.ChannelsKept*wire.ChannelResult(min(i, 1)) {
				r.Errorf("channel %d has result %d", i, got)
			}
			wantWorking(r, c)
		}
		perPoller := map[int]int{}
		for _, c := range r.Status().Channels {
			perPoller[c.Poller]++
		}
		if perPoller[0] != 2 || perPoller[1] != 2 {
			r.Errorf("channels per poller: %v", perPoller)
		}

		fresh := r.Login(host, options{})
		if got := fresh.Grant().Result; got != wire.ChannelsEnded {
			r.Errorf("the replacement has result %d", got)
		}
		for _, c := range channels {
			wantLogout(r, c, wire.LogoutReplaced)
		}
		wantWorking(r, fresh)
		wantChannels(r, 1)
	})
}

// On iWARP every host's port ID is zero, so this also shows that such hosts do
// not end each other's channels.
func TestLoginsLeaveOtherNexusesAlone(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		channels := []*session{r.Login(host, options{}), r.Login(host, options{Extension: 1}), login(r)}
		if same := channels[0].Grant().Initiator == channels[2].Grant().Initiator; same != (r.Device.Model() == memfabric.IWARP()) {
			r.Errorf("two hosts have the same port ID: %t", same)
		}
		if r.Device.Model().Ports > 1 {
			channels = append(channels, r.LoginVia(host.Dialer(r.Device, 2), options{}))
		}
		channels = append(channels, r.LoginVia(host.Dialer(r.Fabric.AddDevice(r.Device.Model(), r.Target.Deliver), 1), options{}))
		nexuses := map[scsi.NexusID]bool{}
		for _, c := range r.Status().Channels {
			nexuses[c.Nexus] = true
		}
		if len(nexuses) != len(channels) {
			r.Errorf("%d nexuses for %d logins", len(nexuses), len(channels))
		}
		for _, c := range channels {
			wantWorking(r, c)
		}
	})
}

func TestRetryIsNotOvertakenByTheDeadChannelsWrite(t *testing.T) {
	for _, failover := range []bool{false, true} {
		each(t, func(r *rig) {
			host := r.NewHost()
			old := r.Login(host, options{})
			hold(r, old, write(0, 0, 4096))
			if failover {
				old.Close()
				host = r.NewHost()
			}
			c := r.Login(host, options{})
			wantWorking(r, c) // Other blocks are not held back.
			retried := noise(4096, 2)
			retry, err := c.Start(r.Ctx(), write(0, 0, 4096), retried)
			r.Must(err)
			wantQuiet(r, c)
			r.Stores[0].ReleaseAll()
			r.Must(await(r, c, retry).Err())
			wantData(r, c, read(0, 0, 4096), retried)
		})
	}
}

func TestReturningHostLearnsOfItsLostNexus(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		first := r.Login(host, options{})
		r.Login(host, keep).Close()
		r.Settle()
		wantWorking(r, first) // The nexus lives while it has a channel.
		first.Close()
		c, err := dial(r, host, options{})
		r.Must(err)
		wantSense(r, do(r, c, request{}, nil), initiator.UnitAttention, 0x2907)
	})
}
