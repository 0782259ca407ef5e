package srp_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// editLogin changes a Linux host's RDMA/CM login.
func editLogin(edit func(*wire.LoginRequest)) options {
	return options{EditLogin: func(private []byte) []byte {
		var request wire.LoginRequest
		if err := request.Decode(private, wire.LayoutRDMACM); err != nil {
			panic(err)
		}
		edit(&request)
		return request.Append(nil, wire.LayoutRDMACM)
	}}
}

func linuxWith(edit func(*initiator.Profile)) options {
	profile := initiator.Linux()
	profile.LoginTag = 0x1234
	edit(&profile)
	return options{Profile: profile}
}

func TestEveryProfileSeesItsDisks(t *testing.T) {
	srptest.Each(t, config{Disks: 2}, func(r *rig) {
		for _, profile := range initiator.Profiles() {
			native := r.Device.Model().Link == srp.InfiniBand
			for _, host := range []memfabric.HostConfig{{}, {IP: netip.MustParseAddr("2001:db8::7")}, {Native: native}} {
				c := r.Login(r.Fabric.NewHost(host), options{Profile: profile})
				luns, err1 := c.ReportLUNs(r.Ctx())
				identity, err2 := c.Inquiry(r.Ctx(), initiator.LUN(1))
				serial, err3 := c.Serial(r.Ctx(), initiator.LUN(1))
				capacity, err4 := c.Capacity(r.Ctx(), 0)
				r.Must(errors.Join(err1, err2, err3, err4, c.Flush(r.Ctx(), 0)))
				if len(luns) != 2 || identity.Vendor != "srptd" || serial != "disk1" || capacity.Blocks*block != srptest.DiskSize ||
					c.Grant().Immediate != profile.Immediate {
					r.Errorf("%s: %v, %+v, %q, %+v, %+v", profile.Name, luns, identity, serial, capacity, c.Grant())
				}
				wantWorking(r, c)
				r.Must(c.Logout(r.Ctx()))
			}
		}
		wantEmpty(r)
	})
}

func TestRejectReasons(t *testing.T) {
	for name, c := range map[string]struct {
		opts   options
		reason wire.RejectReason
		cause  srp.Cause
	}{
		"wrong target": {options{Target: wire.NewPortID(1, 2)}, wire.RejectNexus, srp.CauseWrongTarget},
		"long IUs":     {linuxWith(func(p *initiator.Profile) { p.Immediate, p.MaxRequest = false, srp.MaxRequest+1 }), wire.RejectIUTooLarge, srp.CauseProtocol},
		"tiny IUs":     {linuxWith(func(p *initiator.Profile) { p.MaxRequest = 63 }), wire.RejectUnspecified, srp.CauseProtocol},
		"format":       {linuxWith(func(p *initiator.Profile) { p.Formats |= 0x100 }), wire.RejectFormat, srp.CauseProtocol},
		"no READ":      {linuxWith(func(p *initiator.Profile) { p.Depths.Incoming = 0 }), wire.RejectUnspecified, srp.CauseNoRead},
		"action":       {editLogin(func(l *wire.LoginRequest) { l.Action = 2 }), wire.RejectNoMultichannel, srp.CauseProtocol},
		"not a login":  {options{EditLogin: func([]byte) []byte { return []byte("GET / HTTP/1.1") }}, wire.RejectUnspecified, srp.CauseProtocol},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(r *rig) {
				host := r.NewHost()
				older := r.Login(host, options{})
				wantReject(r, host, c.opts, c.reason)
				if status := r.Status(); status.Refused[c.cause] != 1 || status.Refusals[0].Reason != c.reason {
					r.Errorf("refusals %+v", status.Refusals)
				}
				wantWorking(r, older)
				wantChannels(r, 1)
			})
		})
	}
}

func TestLimitsOnHostsAndChannels(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{MaxNexuses: 2, MaxChannels: 3}}, func(r *rig) {
		host := r.NewHost()
		r.Login(host, options{})
		other := login(r)
		wantReject(r, r.NewHost(), options{}, wire.RejectNoResources)
		r.Login(host, keep)
		wantReject(r, host, keep, wire.RejectChannelLimit)
		wantWorking(r, r.Login(host, options{})) // A host may replace itself at the limit.
		other.Close()
		wantWorking(r, login(r))
	})
}

func TestLoginFloodHitsItsHostAlone(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{LoginRate: 3}}, func(r *rig) {
		host := r.NewHost()
		for range 3 {
			r.Login(host, keep)
		}
		wantReject(r, host, keep, wire.RejectNoResources)
		login(r)
		r.Settle()
		r.Login(host, keep)
	})
}

func TestReadDepthsAreClamped(t *testing.T) {
	each(t, func(r *rig) {
		host := r.Fabric.NewHost(memfabric.HostConfig{Native: r.Device.Model().Link == srp.InfiniBand})
		c := r.Login(host, windows)
		most := r.Device.Model().Depth
		want := srp.Depths{Incoming: min(16, most), Outgoing: min(15, most)}
		if r.Device.Model().Link == srp.IWARP {
			want = srp.Depths{Incoming: 4, Outgoing: 1} // No driver there is trusted for more than Linux asks.
		}
		if got := c.Grant().Depths; got != want {
			r.Errorf("the reply says %v, want %v", got, want)
		}
		wantWorking(r, c)
		if got := login(r).Grant().Depths; got != (srp.Depths{Incoming: 4}) {
			r.Errorf("Linux got %v", got)
		}
		if most == 4 {
			wantLogged(r, "asked_depth:15/16", "allowed_depth:4/4", "granted_depth:4/4")
		}
	})
}

func TestImmediateDataThatDoesNotFitIsDeclined(t *testing.T) {
	each(t, func(r *rig) {
		c := r.Login(r.NewHost(), linuxWith(func(p *initiator.Profile) { p.MaxRequest = 68 + 16384 }))
		if c.Grant().Immediate {
			r.Error("immediate data was granted")
		}
		wantWorking(r, c)
	})
}

func TestOldIOClassSwapsThePortIDs(t *testing.T) {
	srptest.Run(t, memfabric.Generous(), config{}, func(r *rig) {
		r.SetPolicy(srp.Policy{Hosts: []srp.Host{{Name: "old", Allow: []srp.Rule{{GUID: 0xabc}}, LUNs: r.LUNs}}})
		extension, guid := srptest.TargetID.Halves()
		wantWorking(r, r.Login(r.NewHost(), editLogin(func(l *wire.LoginRequest) {
			l.Initiator, l.Target = wire.NewPortID(0xabc, 7), wire.NewPortID(guid, extension)
		})))
	})
}

func TestAccessRules(t *testing.T) {
	const guid = 0x0002c90300d4e5f0
	ip := netip.MustParseAddr("192.0.2.7")
	prefix := func(s string) srp.Rule { return srp.Rule{Prefix: netip.MustParsePrefix(s)} }
	gid := wire.NewPortID(0xfe80<<48, guid+1)
	const refused = -1
	for name, c := range map[string]struct {
		host  memfabric.HostConfig
		opts  options
		rules []srp.Rule // One host entry for each.
		want  int
	}{
		"nobody by default":     {want: refused},
		"another address":       {rules: []srp.Rule{prefix("192.0.2.8/32"), {GUID: 5}}, want: refused},
		"longest prefix":        {rules: []srp.Rule{{Any: true}, prefix("192.0.2.0/24"), prefix("192.0.0.0/8")}, want: 1},
		"mapped IPv4":           {host: memfabric.HostConfig{IP: netip.MustParseAddr("::ffff:192.0.2.7")}, rules: []srp.Rule{prefix("192.0.2.7/32")}},
		"GUID, any extension":   {opts: options{Extension: 9}, rules: []srp.Rule{prefix("192.0.2.7/32"), {GUID: guid + 1}}, want: 1},
		"port ID over GID":      {opts: options{Extension: 9}, rules: []srp.Rule{{ID: gid}, {ID: wire.NewPortID(9, guid+1)}}, want: 1},
		"tie":                   {rules: []srp.Rule{prefix("192.0.2.0/24"), prefix("192.0.2.0/24")}, want: refused},
		"tie, then better":      {rules: []srp.Rule{{Any: true}, {Any: true}, {ID: gid}}, want: 2},
		"native has no IP":      {host: memfabric.HostConfig{Native: true}, rules: []srp.Rule{prefix("0.0.0.0/0"), prefix("::/0")}, want: refused},
		"Windows by node GUID":  {host: memfabric.HostConfig{Native: true}, opts: windows, rules: []srp.Rule{{GUID: guid}}},
		"Windows by port's GID": {host: memfabric.HostConfig{Native: true}, opts: windows, rules: []srp.Rule{{ID: gid}}},
	} {
		t.Run(name, func(t *testing.T) {
			srptest.Run(t, memfabric.Generous(), config{}, func(r *rig) {
				var policy srp.Policy
				for i, rule := range c.rules { // Entry i has only LUN 300 + i.
					policy.Hosts = append(policy.Hosts, srp.Host{
						Name: string(rune('a' + i)), Allow: []srp.Rule{rule}, LUNs: scsi.LUNMap{scsi.LUN(300 + i): r.LUNs[0]},
					})
				}
				r.SetPolicy(policy)
				c.host.GUID = guid
				if !c.host.IP.IsValid() {
					c.host.IP = ip
				}
				host := r.Fabric.NewHost(c.host)
				if c.want == refused {
					wantReject(r, host, c.opts, wire.RejectNexus)
					wantEmpty(r)
					return
				}
				channel, err := dial(r, host, c.opts)
				r.Must(err)
				luns, err := channel.ReportLUNs(r.Ctx())
				if err != nil || len(luns) == 0 || initiator.LUNNumber(luns[len(luns)-1]) != 300+c.want {
					r.Errorf("LUNs %x, %v; want host entry %d", luns, err, c.want)
				}
			})
		})
	}
}

func TestNewPolicyDropsOnlyThoseWhoLoseAccess(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		blocked, other := r.Login(host, options{}), login(r)
		hold(r, blocked, write(0, 0, 4096))
		done := make(chan struct{})
		r.Target.SetPolicy(srp.Policy{
			Hosts:   []srp.Host{{Name: "renamed", Allow: []srp.Rule{{Any: true}}, LUNs: r.LUNs}},
			Blocked: []srp.Rule{{Prefix: netip.PrefixFrom(host.IP(), 32)}},
		}, func() { close(done) })
		wantLogout(r, blocked, wire.LogoutUnspecified)
		wantOpen(r, done, "the policy is in force while a blocked host's write is in the store")
		r.Stores[0].ReleaseAll()
		r.Await(done)
		wantReject(r, host, options{}, wire.RejectNexus)
		wantWorking(r, other)
	})
}

func wantOpen(r *rig, done <-chan struct{}, complaint string) {
	r.Helper()
	r.Settle()
	select {
	case <-done:
		r.Fatal(complaint)
	default:
	}
}
