package dm

import (
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
)

var portA, portB = Port{"mlx5_0", 1}, Port{"mlx5_0", 2}

func startAgent(t *testing.T, m *fakeMachine, config Config) (*Agent, *logtest.Hook) {
	t.Helper()
	log, hook := logtest.NewNullLogger()
	a := start(m.machine(), nil, config, log)
	t.Cleanup(func() {
		a.Close()
		if len(m.agents) != 0 {
			t.Errorf("still open after Close: %v", m.agents)
		}
	})
	return a, hook
}

// askAgent returns the agent's reply, or nil.
func askAgent(c *fakeConn, from address, mad []byte) *packet {
	c.in <- &packet{mad: mad, from: from}
	synctest.Wait()
	if len(c.out) == 0 {
		return nil
	}
	return new(<-c.out)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func wantStatus(t *testing.T, a *Agent, want ...PortStatus) {
	t.Helper()
	if got := a.Status(); !slices.Equal(got, want) {
		t.Fatalf("status %+v, want %+v", got, want)
	}
}

func TestReplyGoesBackTheWayTheRequestCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine()
		m.addPort(portA, "InfiniBand", 0xffff, 0x8002)
		m.addPort(portB, "Ethernet", 0xffff)
		a, _ := startAgent(t, m, Config{Profile: profile})
		from := address{lid: 9, qp: 1, sl: 2, pathBits: 1, pkeyIndex: 1, global: true, gid: [16]byte{15: 9}, hopLimit: 64}
		if reply := askAgent(m.agent(portA), from, get(attrIOUnitInfo, 0)); reply == nil || reply.from != from {
			t.Errorf("reply %+v", reply)
		}
		wantStatus(t, a, PortStatus{Port: portA, Active: true, Answered: 1})
	})
}

func TestUpdateChangesProfilePortsAndPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine()
		m.addPort(portA, "InfiniBand", 0xffff)
		m.addPort(portB, "InfiniBand", 0xffff, 0x8002)
		a, _ := startAgent(t, m, Config{Profile: profile})
		wantStatus(t, a, PortStatus{Port: portA, Active: true}, PortStatus{Port: portB, Active: true})

		m.set(portB.file("gids/0"), "fe80:0000:0000:0000:0002:c903:0000:000b")
		onlyB := func(p Port, guid uint64) bool { return p == portB && guid == 0x0002c9030000000b }
		a.Update(Config{Profile: Profile{Name: "new"}, UsesPort: onlyB, PKeys: []uint16{0x0002}})
		synctest.Wait()
		wantStatus(t, a, PortStatus{Port: portB, Active: true})
		for _, index := range []uint16{0, 2} {
			if askAgent(m.agent(portB), address{pkeyIndex: index}, get(attrIOCProfile, 1)) != nil {
				t.Errorf("answered on P_Key index %d", index)
			}
		}
		c, _ := parseController(askAgent(m.agent(portB), address{pkeyIndex: 1}, get(attrIOCProfile, 1)).mad)
		if c.name != "new" {
			t.Errorf("name %q", c.name)
		}
	})
}

func TestPortsComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine()
		a, _ := startAgent(t, m, Config{Profile: profile})
		wantStatus(t, a)

		m.addPort(portA, "InfiniBand", 0xffff)
		m.set(portA.file("state"), "1: DOWN")
		pass(blindScan)
		wantStatus(t, a, PortStatus{Port: portA})

		m.agent(portA).fail <- io.EOF
		synctest.Wait()
		wantStatus(t, a, PortStatus{Port: portA, Err: io.EOF})
		pass(firstRetry)
		wantStatus(t, a, PortStatus{Port: portA})

		m.removePort(portA)
		pass(blindScan)
		wantStatus(t, a)
	})
}

func TestHeldClassIsReportedOnceAndTakenLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine()
		m.addPort(portA, "InfiniBand", 0xffff)
		m.addPort(portB, "InfiniBand", 0xffff)
		srpt, _ := m.open(portA, roleAgent)
		a, hook := startAgent(t, m, Config{Profile: profile})
		pass(time.Hour)
		wantStatus(t, a, PortStatus{Port: portA, Active: true, Err: ErrClassHeld}, PortStatus{Port: portB, Active: true})
		warnings := slices.DeleteFunc(hook.AllEntries(), func(e *logrus.Entry) bool { return e.Level != logrus.WarnLevel })
		if len(warnings) != 1 || !errors.Is(warnings[0].Data[logrus.ErrorKey].(error), ErrClassHeld) {
			t.Errorf("warnings: %v", warnings)
		}
		srpt.close()
		pass(lastRetry)
		wantStatus(t, a, PortStatus{Port: portA, Active: true}, PortStatus{Port: portB, Active: true})
	})
}

func TestIdleAgentSleepsUntilAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine()
		log, _ := logtest.NewNullLogger()
		events, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		a := start(m.machine(), events, Config{Profile: profile}, log)
		defer a.Close()
		before := m.listings()
		m.addPort(portA, "InfiniBand", 0xffff)
		pass(24 * time.Hour)
		if m.listings() != before {
			t.Error("an idle agent scanned the ports")
		}
		signal(a.changed)
		synctest.Wait()
		wantStatus(t, a, PortStatus{Port: portA, Active: true})
	})
}

func TestHotplugPicksOutItsEvents(t *testing.T) {
	for event, want := range map[string]int{
		"add@/devices/pci0000:00/0000:00:02.0/infiniband_mad/umad0\x00ACTION=add": 1,
		"remove@/module/ib_srpt\x00ACTION=remove":                                 1,
		"add@/devices/virtual/block/loop0\x00ACTION=add":                          0,
	} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		_, _ = w.WriteString(event)
		_ = w.Close()
		got := 0
		watchHotplug(r, func() { got++ })
		_ = r.Close()
		if got != want {
			t.Errorf("%q caused %d scans", event, got)
		}
	}
}
