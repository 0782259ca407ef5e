package srp_test

import (
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// busy logs a host in, and leaves one command in the store and one half answered.
func busy(r *rig, host *memfabric.Host, device *memfabric.Device) *session {
	r.Helper()
	c := r.LoginVia(host.Dialer(device, 1), options{})
	hold(r, c, write(0, 0, 4096))
	hold(r, c, shaped(read(0, 8, 128<<10), initiator.Indirect, block, 0))
	host.SetSilent(true)
	held := r.Stores[0].Held()
	held[len(held)-1].Release()
	r.Settle()
	return c
}

func TestEveryEndingDrains(t *testing.T) {
	for name, end := range map[string]func(*rig, *memfabric.Host, *session){
		"disconnect": func(_ *rig, _ *memfabric.Host, c *session) { c.Close() },
		"power cut":  func(_ *rig, host *memfabric.Host, _ *session) { host.Vanish() },
		"logout": func(r *rig, host *memfabric.Host, c *session) {
			host.SetSilent(false)
			r.Must(c.Logout(r.Ctx()))
		},
		"operator": func(r *rig, _ *memfabric.Host, _ *session) {
			r.Target.Disconnect(func(string, srp.Peer) bool { return true }, func(int) {})
		},
		"port down":   func(r *rig, _ *memfabric.Host, _ *session) { r.Device.SetPort(1, false) },
		"new address": func(r *rig, _ *memfabric.Host, _ *session) { r.Device.Readdress(1) },
		"CQ error":    func(r *rig, _ *memfabric.Host, _ *session) { r.Device.FailCQ(0) },
		"SRQ error":   func(r *rig, _ *memfabric.Host, _ *session) { _ = r.Device.FailSRQ(0) || r.Device.FailCQ(0) },
		"device lost": func(r *rig, _ *memfabric.Host, _ *session) { r.Device.Lose() },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(r *rig) {
				host := r.NewHost()
				end(r, host, busy(r, host, r.Device))
				wantChannels(r, 0)
				if r.Device.Usage().Regions == 0 {
					r.Fatal("the buffers were freed while the store has one")
				}
				r.Stores[0].ReleaseAll()
				wantEmpty(r)
			})
		})
	}
}

func TestShutdownLogsOutAndWaitsForTheStores(t *testing.T) {
	each(t, func(r *rig) {
		c := login(r)
		busy(r, r.NewHost(), r.Device)
		done := r.StartShutdown()
		wantLogout(r, c, wire.LogoutUnspecified)
		wantReject(r, r.NewHost(), options{}, wire.RejectNoResources)
		wantOpen(r, done, "the target stopped with a write in the store")
		r.Stores[0].ReleaseAll()
		r.Await(done)
	})
}

func TestHostLeavesDuringItsLogin(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		for range 10 {
			c, err := initiator.Dial(r.Ctx(), host.Dialer(r.Device, 1), options{Target: srptest.TargetID})
			r.Must(err)
			c.Close()
		}
		wantEmpty(r)
		wantWorking(r, r.Login(host, options{}))
	})
}

func TestLostDeviceLeavesTheOthersAndReturns(t *testing.T) {
	each(t, func(r *rig) {
		doomed, host := r.Fabric.AddDevice(r.Device.Model(), r.Target.Deliver), r.NewHost()
		other, c := login(r), busy(r, host, doomed)
		doomed.Lose()
		wantBroken(r, c)
		wantWorking(r, other)
		r.Stores[0].ReleaseAll()
		if devices := r.Status().Devices; len(devices) != 1 {
			r.Errorf("devices %+v", devices)
		}
		host.SetSilent(false)
		wantWorking(r, r.LoginVia(host.Dialer(r.Fabric.AddDevice(doomed.Model(), r.Target.Deliver), 1), options{}))
	})
}

func TestReaddressedPortLeavesTheOtherPort(t *testing.T) {
	srptest.Run(t, memfabric.Mthca(), onePoller, func(r *rig) {
		host := r.NewHost()
		first, second := r.Login(host, options{}), r.LoginVia(host.Dialer(r.Device, 2), options{})
		r.Device.Readdress(1)
		wantChannels(r, 1)
		wantBroken(r, first)
		wantWorking(r, second)
		wantWorking(r, r.Login(host, options{}))
	})
}

func TestFailedQueueLeavesTheOtherPoller(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		first, second := r.Login(host, options{}), login(r)
		hold(r, first, write(0, 0, block)) // The broken queue lingers while the host returns.
		r.Device.FailCQ(0)
		wantChannels(r, 1)
		wantBroken(r, first)
		wantWorking(r, second)
		wantWorking(r, r.Login(host, options{}))
	})
}
