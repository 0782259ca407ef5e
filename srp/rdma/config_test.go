package rdma

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"pgregory.net/rapid"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

func addrPorts(list string) (addrs []netip.AddrPort) {
	for text := range strings.FieldsSeq(list) {
		addrs = append(addrs, netip.MustParseAddrPort(text))
	}
	return addrs
}

func TestNormalizedAddresses(t *testing.T) {
	for in, want := range map[string]string{
		"":                                     "0.0.0.0:5555 [::]:5555",
		"192.0.2.1:1 [::ffff:192.0.2.1]:1":     "192.0.2.1:1",
		"192.0.2.1:1 0.0.0.0:1 192.0.2.1:2":    "0.0.0.0:1 192.0.2.1:2",
		"[::]:1 192.0.2.1:1 [2001:db8::1]:1":   "[::]:1 192.0.2.1:1",
		"[fe80::1%ib0]:1 169.254.0.1:1 [::]:2": "[fe80::1%ib0]:1 169.254.0.1:1 [::]:2",
	} {
		got, err := ListenConfig{Addrs: addrPorts(in)}.normalized()
		if err != nil || !slices.Equal(got.Addrs, addrPorts(want)) || got.Native != NativeAuto {
			t.Errorf("%q: got %+v, %v; want %s", in, got, err, want)
		}
	}
}

func TestBadConfigurationsAreNamed(t *testing.T) {
	for want, cfg := range map[string]ListenConfig{
		"no host could":       {NativeOnly: true, Native: NativeOff},
		"port from 1":         {Addrs: addrPorts("192.0.2.1:0")},
		"an IP address":       {Addrs: []netip.AddrPort{{}}},
		"needs its interface": {Addrs: addrPorts("[fe80::1]:1")},
		`"yes" is not`:        {Native: "yes"},
	} {
		if _, err := cfg.normalized(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", cfg, err, want)
		}
	}
}

func TestNormalizingKeepsReachAndEndsOverlap(t *testing.T) {
	pool := addrPorts("0.0.0.0:1 0.0.0.0:2 [::]:1 192.0.2.1:1 192.0.2.1:2 192.0.2.2:1 [2001:db8::1]:1 [2001:db8::1]:2")
	takers := func(listeners []netip.AddrPort, to netip.AddrPort) (n int) {
		for _, l := range listeners {
			if l.Port() == to.Port() && covers(l.Addr(), to.Addr()) {
				n++
			}
		}
		return n
	}
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.SliceOfN(rapid.SampledFrom(pool), 1, 8).Draw(t, "addresses")
		out, err := ListenConfig{Addrs: in}.normalized()
		for _, to := range pool {
			if err != nil || takers(out.Addrs, to) != min(1, takers(in, to)) {
				t.Fatalf("%v became %v, %v: wrong for %v", in, out.Addrs, err, to)
			}
		}
	})
}

func TestEndpoints(t *testing.T) {
	ip := netip.MustParseAddr
	port := func(device string, number int, link srp.LinkKind, addrs ...netip.Addr) Port {
		return Port{Device: srp.DeviceInfo{Name: device, GUID: 1}, Number: number, Link: link, State: verbs.PortActive, Addrs: addrs}
	}
	ports := []Port{
		port("ib", 1, srp.InfiniBand, ip("10.0.0.1"), ip("10.0.1.1")),
		port("ib", 2, srp.InfiniBand, ip("10.0.2.1")),
		port("roce", 1, srp.RoCE, ip("10.0.3.1")),
		port("iw", 1, srp.IWARP, ip("2001:db8::1")),
	}
	ports[0].PKeys = []uint16{0x7fff, 0x0001, 0xffff}
	ports[2].GID[15] = 7
	ports[1].State = verbs.PortInit
	pkeys := map[netip.Addr]uint16{ip("10.0.0.1"): 0xffff, ip("10.0.1.1"): 0x8001}

	for want, cfg := range map[string]ListenConfig{
		"10.0.0.1:5555 10.0.1.1:5555 10.0.3.1:5555 [2001:db8::1]:5555 ib/ffff/13f15b3 ib/1/13f15b3": {},
		"10.0.1.1:5555 10.0.3.1:5555 [2001:db8::1]:5555 ib/1/13f15b3":                               {PKeys: []uint16{0x8001}},

		"10.0.3.1:5555":                     {Ports: []PortFilter{{Device: "roce"}, {Device: "ib", Port: 2}}},
		"[2001:db8::1]:1":                   {Addrs: addrPorts("[::]:1 10.9.9.9:1"), Native: NativeOff},
		"10.0.3.1:9":                        {Addrs: addrPorts("0.0.0.0:9"), Ports: []PortFilter{{GUID: 7}}},
		"ib/ffff/13f15b3 ib/1/13f15b3":      {NativeOnly: true},
		"127.0.0.1:1":                       {Addrs: addrPorts("127.0.0.1:1"), Native: NativeOff},
		"ib/ffff/13f0002 roce/ffff/13f0002": {Addrs: addrPorts("10.9.9.9:2"), Native: NativeOn, PKeys: []uint16{0xffff}},
	} {
		cfg, err := cfg.normalized()
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, listener := range cfg.listeners(ports) {
			for _, e := range cfg.endpoints(listener, ports, pkeys) {
				if e.Native() {
					got = append(got, fmt.Sprintf("%s/%x/%x", e.Device, e.Service.PKey, e.Service.ID))
				} else {
					got = append(got, e.Addr.String())
				}
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%+v:\n got %s\nwant %s", cfg, got, want)
		}
	}
}

func TestReaddressed(t *testing.T) {
	before := Port{Link: srp.InfiniBand, State: verbs.PortActive, LID: 4, SMLID: 1}
	for name, c := range map[string]struct {
		change func(before, now *Port)
		want   bool
	}{
		"new LID":            {func(_, now *Port) { now.LID++ }, true},
		"new prefix":         {func(_, now *Port) { now.GID[0]++ }, true},
		"new subnet manager": {func(_, now *Port) { now.SMLID++ }, false},
		"first LID":          {func(before, _ *Port) { before.State, before.LID = verbs.PortInit, 0 }, false},
		"GID 0 of RoCE":      {func(_, now *Port) { now.Link, now.GID[0] = srp.RoCE, 1 }, false},
	} {
		before, now := before, before
		c.change(&before, &now)
		if readdressed(before, now) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestPortThatReturnsWithAnotherLID(t *testing.T) {
	var events []srp.EventKind
	log, _ := logtest.NewNullLogger()
	f := &Fabric{log: log}
	a := &adapter{device: &device{deliver: func(e srp.Event) { events = append(events, e.Kind) }}, lastActive: map[int]Port{}}
	for i, c := range []struct {
		state verbs.PortState
		lid   uint16
		want  []srp.EventKind
	}{
		{verbs.PortActive, 4, nil}, {verbs.PortDown, 0, nil}, {verbs.PortInit, 0, nil}, {verbs.PortActive, 4, nil},
		{verbs.PortDown, 4, nil}, {verbs.PortActive, 5, []srp.EventKind{srp.EventPortReaddressed}}, {verbs.PortActive, 5, nil},
	} {
		ports := []Port{{Number: 1, Link: srp.InfiniBand, State: c.state, LID: c.lid}}
		events = nil
		f.comparePorts(a, ports)
		a.ports = ports
		if !slices.Equal(events, c.want) {
			t.Errorf("step %d: events %v, want %v", i, events, c.want)
		}
	}
}

// siw does not check the right that iWARP adapters need, so no guest test can.
func TestRegionRights(t *testing.T) {
	for _, c := range []struct {
		access srp.Access
		iwarp  bool
		want   verbs.Access
	}{
		{srp.AccessMessages, true, 0},
		{srp.AccessData, false, 0},
		{srp.AccessData, true, verbs.RemoteWrite},
		{srp.AccessRemote, false, verbs.RemoteRead | verbs.RemoteWrite},
	} {
		if got := rights(c.access, c.iwarp); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
