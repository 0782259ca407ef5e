package dm

import (
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAgentDoesNotClaimAPortWhoseDriverDropsRequests(t *testing.T) {
	for file, text := range map[string]string{"iov/ports": "", "device/device": "0x1004"} {
		synctest.Test(t, func(t *testing.T) {
			m := newFakeMachine()
			m.addPort(portA, "InfiniBand", 0xffff)
			m.set(sysInfiniBand+"/"+portA.Device+"/device/vendor", "0x15b3")
			m.set(sysInfiniBand+"/"+portA.Device+"/"+file, text)
			a, log := startAgent(t, m, Config{Profile: profile})
			pass(time.Hour)
			wantStatus(t, a, PortStatus{Port: portA, Active: true, Err: ErrDropped})
			if len(log.Entries) != 1 || log.LastEntry().Message == "answering InfiniBand discovery" {
				t.Errorf("the log has %+v", log.Entries)
			}
		})
	}
}

func TestDiscoveryThroughAPortThatNeedsAGRH(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fakeSubnet{top: 3, units: map[lid]func([]byte) []byte{3: profile.respond}, lastSent: map[lid]address{}}
		m := newFakeMachine()
		m.addPort(portA, "InfiniBand", 0xffff)
		m.set(portA.file("gids/0"), "fe80:0000:0000:0007:0002:c903:0000:000b")
		m.subnet, m.needsGRH = s.handle, true
		got, err := discover(t.Context(), m.machine(), testLimits, nil)
		if err != nil || !slices.Equal(got, []Target{targetAt(3, 0xffff)}) {
			t.Errorf("got %+v, %v", got, err)
		}
		if sa := netip.AddrFrom16(s.lastSent[1].gid).String(); sa != "fe80::7:200:0:0:2" {
			t.Errorf("the SA was asked at %s", sa)
		}
	})
}

func TestPathWithAnyHopLimitGetsAGRH(t *testing.T) {
	for hops, want := range map[uint8]bool{0: false, 1: true, 64: true} {
		if got := (peer{path: path{hopLimit: hops}}).query(attrIOUnitInfo, 0).to.global; got != want {
			t.Errorf("a hop limit of %d: got %t", hops, got)
		}
	}
}
