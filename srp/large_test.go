package srp_test

import (
	"errors"
	"testing"

	settings "github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// largePath is a path of a Linux host with 63 interrupt vectors.
type largePath struct {
	host     *memfabric.Host
	device   *memfabric.Device
	profile  initiator.Profile
	channels []*session
}

// connect logs in or, if it has had channels, reconnects. It returns the queue depth that Linux would be left with.
func (p *largePath) connect(r *rig) (depth int) {
	r.Helper()
	had := len(p.channels)
	p.channels, depth = nil, 62
	for i := 0; i < had || had == 0 && i < 63; i++ {
		c, err := r.Dial(p.host.Dialer(p.device, 1), options{Profile: p.profile, KeepChannels: i > 0, Depth: 1})
		if reject, ok := errors.AsType[*initiator.RejectError](err); ok && had == 0 && i > 0 && reject.Reason == wire.RejectChannelLimit {
			break
		}
		r.Must(err)
		p.channels, depth = append(p.channels, c), min(depth, c.Credits()-1)
	}
	return depth
}

// The settings are the daemon's defaults on a large machine with two adapters, whose data buffers are at their limit.
func TestSixtyFourPathsOfLargeHosts(t *testing.T) {
	defaults, err := settings.Parse("defaults", []byte("[target]\n"))
	if err != nil {
		t.Fatal(err)
	}
	target := defaults.Target
	cfg := config{
		Options: func(o *srp.Options) { o.Pollers, o.MemoryLimit = 8, int(target.MemoryLimit) },
		Policy:  srp.Policy{Credits: target.Credits, PathChannels: target.ChannelsPerPath, MaxChannels: target.MaxChannels, LoginRate: target.LoginRate},
	}
	lines := []struct {
		immediate bool
		request   int
	}{{true, 8260}, {false, 276}, {true, 1024}, {false, 4164}, {true, 4196}, {true, 68 + 64<<10}}
	for _, model := range []memfabric.Model{memfabric.Generous(), memfabric.IWARP()} {
		srptest.Run(t, model, cfg, func(r *rig) {
			devices := []*memfabric.Device{r.Device, r.Fabric.AddDevice(model, r.Target.Deliver)}
			paths := make([]*largePath, 64)
			for i := range paths {
				p, line := &largePath{host: r.NewHost(), device: devices[i%2], profile: initiator.Linux()}, lines[i%len(lines)]
				p.profile.Immediate, p.profile.MaxRequest, p.profile.MaxTransfer = line.immediate, line.request, 4096
				paths[i] = p
			}
			connect := func(i int) {
				if depth := paths[i].connect(r); depth != 62 || len(paths[i].channels) != 8 {
					r.Fatalf("path %d has a depth of %d on %d channels", i, depth, len(paths[i].channels))
				}
			}
			report := func(when string) {
				status := r.Status()
				r.Logf("%s, %s: %d channels in %d of %d MiB", model.Name, when, len(status.Channels), status.Memory>>20, status.MemoryLimit>>20)
			}
			connect(0)
			release := r.Target.FillPools(r.Device)
			for i := 1; i < len(paths); i++ {
				connect(i)
			}
			report("logged in, with full pools")
			// No logout arrives, so each old channel takes as long to die as it can.
			for _, p := range paths {
				p.host.SetSilent(true)
			}
			for i := range paths {
				connect(len(paths) - 1 - i)
			}
			report("reconnected")
			release()
			report("with idle pools")
			for _, p := range paths {
				p.host.SetSilent(false)
				r.Must(p.channels[7].Ready(r.Ctx(), 0))
			}
			if posted := devices[0].Usage().Receives + devices[1].Usage().Receives; posted < 64*8*65 {
				r.Errorf("only %d receive buffers are posted", posted)
			}
		})
	}
}
