package srp_test

import (
	"errors"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/internal/pages"
	"github.com/srptd/srptd/srp/wire"
)

// linuxPath logs in as ib_srp does.
type linuxPath struct {
	*rig
	host     *memfabric.Host
	asks     int
	channels []*session
}

func newPath(r *rig, asks int) *linuxPath { return &linuxPath{rig: r, host: r.NewHost(), asks: asks} }

// open stops at the first channel that is turned away, and reports whether none was.
func (p *linuxPath) open() bool {
	p.Helper()
	p.channels = nil
	for i := range p.asks {
		c, err := dial(p.rig, p.host, options{KeepChannels: i > 0, Depth: 2})
		if reject, ok := errors.AsType[*initiator.RejectError](err); ok && reject.Reason == wire.RejectChannelLimit {
			return false
		}
		p.Must(err)
		p.channels = append(p.channels, c)
	}
	return true
}

// logIn goes on with the channels that it gets, and scans for disks.
func (p *linuxPath) logIn(want int) *linuxPath {
	p.Helper()
	p.open()
	if len(p.channels) != want {
		p.Fatalf("the path has %d channels, want %d", len(p.channels), want)
	}
	p.asks = want
	p.Must(p.channels[0].Ready(p.Ctx(), 0))
	return p
}

func (p *linuxPath) logOut() {
	for _, c := range p.channels {
		c.Close()
	}
}

func limitPaths(r *rig, channels int) {
	r.SetPolicy(srp.Policy{PathChannels: channels, Hosts: []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: r.LUNs}}})
}

func TestChannelsBeyondThePathsLimitAreNoRefusal(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{PathChannels: 2}}, func(r *rig) {
		p := newPath(r, 5).logIn(2)
		if status := r.Status(); len(status.Refusals) > 0 || status.Refused[srp.CauseLimit] > 0 {
			r.Errorf("refusals %+v", status.Refusals)
		}
		p.logOut()
		p.asks = 5
		p.logIn(2) // A second first login is no reconnect.
		time.Sleep(time.Minute)
		wantWorking(r, r.Login(p.host, keep)) // A probe may join it.
	})
}

func TestLowerLimitSparesAPathUntilItLogsOut(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{PathChannels: 4}}, func(r *rig) {
		p := newPath(r, 9).logIn(4)
		limitPaths(r, 2)
		newPath(r, 9).logIn(2)
		for _, outage := range []func(){p.logOut, func() { r.Device.Readdress(1); time.Sleep(time.Hour) }} {
			time.Sleep(5 * time.Minute)
			outage()
			if !p.open() {
				r.Fatalf("the reconnect got %d channels", len(p.channels))
			}
		}
		p.logOut()
		time.Sleep(2 * time.Minute)
		p.logIn(2)
	})
}

func TestStrangerThatHadMoreChannelsReconnectsAtItsSecondTry(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{PathChannels: 2}}, func(r *rig) {
		p := newPath(r, 5)
		if p.open() {
			r.Fatal("the limit does not hold")
		}
		time.Sleep(10 * time.Second)
		p.logOut()
		if !p.open() {
			r.Fatalf("the second try got %d channels", len(p.channels))
		}
	})
}

// There is room for the credits of one login only, and a write of its first channel hangs in the store.
func TestReconnectKeepsItsCreditsBesideAHungWrite(t *testing.T) {
	cfg := config{Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, pages.SlabSize+1<<20 }}
	srptest.Run(t, memfabric.Generous(), cfg, func(r *rig) {
		host := r.NewHost()
		c := r.Login(host, deep)
		hold(r, c, write(0, 0, block))
		for range 3 {
			var err error
			c, err = dial(r, host, deep)
			r.Must(err)
			if c.Credits() != 64 {
				r.Fatalf("%d credits", c.Credits())
			}
		}
		r.Stores[0].ReleaseAll()
		r.Must(c.Ready(r.Ctx(), 0))
		spendEveryCredit(r, c)
	})
}

func TestWaitingLoginEndsWithItsHostOrDevice(t *testing.T) {
	cfg := config{Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, pages.SlabSize+1<<20 }}
	for name, end := range map[string]func(*rig, *session){
		"host":   func(_ *rig, c *session) { c.Close() },
		"device": func(r *rig, _ *session) { r.Device.Lose() },
	} {
		t.Run(name, func(t *testing.T) {
			srptest.Run(t, memfabric.Generous(), cfg, func(r *rig) {
				host := r.NewHost()
				r.Login(host, options{})
				host.SetSilent(true) // The logout of its old channel cannot arrive.
				c, err := initiator.Dial(r.Ctx(), host.Dialer(r.Device, 1), options{Target: srptest.TargetID})
				r.Must(err)
				defer c.Close()
				time.Sleep(100 * time.Millisecond)
				end(r, c)
				wantEmpty(r)
				if logins := r.Status().Logins; logins != 1 {
					r.Errorf("%d logins", logins)
				}
			})
		})
	}
}

func TestPoolsOfAllAdaptersKeepToHalfOfTheMemory(t *testing.T) {
	const limit, adapters = 16 * pages.SlabSize, 3
	cfg := config{Disks: 4, Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 1, limit }}
	srptest.Run(t, memfabric.Generous(), cfg, func(r *rig) {
		var channels []*session
		for range adapters {
			device := r.Fabric.AddDevice(r.Device.Model(), r.Target.Deliver)
			for range r.Stores {
				channels = append(channels, r.LoginVia(r.NewHost().Dialer(device, 1), options{Depth: 8}))
			}
		}
		idle := r.Status().Memory - adapters*pages.SlabSize
		for _, store := range r.Stores {
			store.Hold(faultstore.Any)
		}
		for i, c := range channels {
			for range 8 {
				start(r, c, read(i%len(r.Stores), 0, 512<<10))
			}
		}
		if pools := r.Status().Memory - idle; pools != limit/2 {
			r.Errorf("the pools have %d MiB of %d", pools>>20, limit>>20)
		}
	})
}

func wantLost(r *rig, want int) {
	r.Helper()
	if lost := r.Status().LostPaths; len(lost) != want {
		r.Fatalf("lost paths %+v, want %d", lost, want)
	}
}

func TestLostPathIsListedUntilItIsBackOrGivenUp(t *testing.T) {
	for name, end := range map[string]func(r *rig, lost, other *linuxPath){
		"it is back": func(_ *rig, lost, _ *linuxPath) { lost.logIn(2) },
		"the operator gives it up": func(r *rig, lost, _ *linuxPath) {
			r.Target.Disconnect(func(_ string, peer srp.Peer) bool { return peer.Source == lost.host.IP() }, func(int) {})
		},
		"the host logs out": func(_ *rig, _, other *linuxPath) { other.logOut(); time.Sleep(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(r *rig) {
				lost, other, leaving := newPath(r, 2).logIn(2), newPath(r, 2).logIn(2), newPath(r, 2).logIn(2)
				probe := r.NewHost()
				r.Login(probe, keep)
				leaving.logOut()
				probe.SetSilent(true)
				lost.host.SetSilent(true)
				time.Sleep(90 * time.Second)
				lost.host.SetSilent(false)
				other.logOut() // A reconnect begins like a logout.
				other.logIn(2)
				time.Sleep(time.Hour)
				wantLost(r, 1)
				if path := r.Status().LostPaths[0]; path.Host != "any" || path.Peer.Source != lost.host.IP() || path.Reason != "the host stopped answering" {
					r.Errorf("got %+v", path)
				}
				end(r, lost, other)
				wantLost(r, 0)
			})
		})
	}
}
