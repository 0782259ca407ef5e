package memfabric_test

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
)

var four = srp.Depths{Incoming: 4, Outgoing: 4}

func TestPrivateDataIsPaddedAndLimited(t *testing.T) {
	for name, c := range map[string]struct {
		model                   memfabric.Model
		native                  bool
		request, accept, reject int
	}{
		"RDMA/CM": {memfabric.SoftRoCE(), false, 56, 196, 148},
		"native":  {memfabric.Generous(), true, 92, 196, 148},
		"iWARP":   {memfabric.IWARP(), false, len("login"), len("welcome"), len("no")},
	} {
		t.Run(name, func(t *testing.T) {
			host := memfabric.HostConfig{Native: c.native}
			p := connectOn(t, memfabric.New(), c.model, host)
			r := p.conn.Request()
			if len(r.Private) != c.request || !bytes.HasPrefix(r.Private, []byte("login")) || r.Native != c.native ||
				r.Source.IsValid() == c.native || (r.SourceGID == srp.GID{}) != (c.model.Link == srp.IWARP) {
				t.Errorf("request %+v", r)
			}
			if got := p.host.got(srp.EventEstablished)[0].Private; len(got) != c.accept {
				t.Errorf("the accept has %d bytes", len(got))
			}
			p.finish(t)

			p = request(t, memfabric.New(), c.model, host, four)
			wantError(t, p.conn.Reject(make([]byte, 256)), "exceed the room")
			check(p.conn.Reject([]byte("no")))
			if got := p.host.got(srp.EventRejected)[0].Private; len(got) != c.reject {
				t.Errorf("the reject has %d bytes", len(got))
			}
			p.finish(t)
		})
	}
}

func TestMthcaRefusesWhatWindowsAsks(t *testing.T) {
	p := request(t, memfabric.New(), memfabric.Mthca(), memfabric.HostConfig{}, srp.Depths{Incoming: 16, Outgoing: 15})
	p.config.Depths = p.conn.Request().Asked
	if _, err := p.conn.Prepare(p.config); !errors.Is(err, syscall.EINVAL) || p.config.Depths != (srp.Depths{Incoming: 15, Outgoing: 16}) {
		t.Fatalf("depths %+v gave %v", p.config.Depths, err)
	}
	p.config.Depths = srp.Depths{Incoming: 3, Outgoing: 4}
	must(p.conn.Prepare(p.config))
	check(p.conn.Accept(nil))
	if got := p.host.got(srp.EventEstablished)[0].Depths; got != (srp.Depths{Incoming: 4, Outgoing: 3}) {
		t.Errorf("the host was granted %+v", got)
	}
	if _, err := p.adapter.NewSRQ(p.adapter.Info().MaxSRQ / 2); err == nil {
		t.Error("a large SRQ was created")
	}
	p.finish(t)
}

func TestAcceptFailsOnceTheHostHasLeft(t *testing.T) {
	p := request(t, memfabric.New(), memfabric.Generous(), memfabric.HostConfig{}, four)
	must(p.conn.Prepare(p.config))
	p.link.Disconnect()
	if p.conn.Accept(nil) == nil || p.target.got(srp.EventDisconnected)[0].Err == nil {
		t.Error("the target did not learn of it")
	}
	p.finish(t)
}

func TestMisuseIsRecorded(t *testing.T) {
	for want, misuse := range map[string]func(*pair){
		"region was closed while 1":      func(p *pair) { p.target.receive(1, 8); p.target.region.Close() },
		"completion queue was closed":    func(p *pair) { p.target.cq.Close() },
		"receive queue was closed while": func(p *pair) { p.target.srq.Close() },
		"waiter was closed while":        func(p *pair) { p.target.waiter.Close() },
		"closed while it holds":          func(p *pair) { p.adapter.Close() },
		"connection was closed twice":    func(p *pair) { p.conn.Close(); p.conn.Close() },
		"not yet connected, or closed":   func(p *pair) { p.conn.Close(); _ = p.target.send(1, 0, true) },
		"queue was used after Close":     func(p *pair) { p.conn.Close(); p.target.cq.Close(); p.target.poll() },
		"does not cover":                 func(p *pair) { p.post(p.rdma(1, srp.OpWrite, regionSize+1)) },
		"wrong state":                    func(p *pair) { _ = p.conn.Reject(nil) },
		"has an SRQ":                     func(p *pair) { _ = p.target.qp.PostReceives(nil) },
		"5 receives were posted":         func(p *pair) { _ = p.target.srq.PostReceives(make([]srp.Receive, queueSize+1)) },
		"AccessMessages": func(p *pair) {
			p.target.region = must(p.adapter.Register(8, srp.AccessMessages))
			p.post(p.rdma(1, srp.OpRead, 8))
		},
		"overran": func(p *pair) {
			p = request(t, p.Fabric, memfabric.Generous(), memfabric.HostConfig{}, four)
			p.config.CQ = must(p.target.waiter.NewCQ(1))
			p.target.qp = must(p.conn.Prepare(p.config))
			check(p.conn.Accept(nil))
			p.post(p.rdma(1, srp.OpWrite, 0), p.rdma(2, srp.OpWrite, 0))
		},
		"above the": func(p *pair) {
			p = request(t, p.Fabric, memfabric.Generous(), memfabric.HostConfig{}, srp.Depths{Incoming: 4})
			must(p.conn.Prepare(p.config))
			_ = p.conn.Accept(nil)
		},
	} {
		t.Run(want, func(t *testing.T) {
			model := memfabric.IWARP()
			model.MaxSRQ = queueSize
			p := connect(t, model)
			check(p.Violations())
			misuse(p)
			wantError(t, p.Violations(), want)
		})
	}
}

func TestCheckFindsLeaks(t *testing.T) {
	wantError(t, connect(t, memfabric.Generous()).Check(), "not closed; it holds {Conns:1 Pairs:1 CQs:1 SRQs:1 Waiters:1 Regions:1")
}

func TestRegistrationLimit(t *testing.T) {
	p := connect(t, memfabric.Generous())
	p.adapter.LimitMemory(regionSize + 10)
	if _, err := p.adapter.Register(11, srp.AccessData); !errors.Is(err, syscall.ENOMEM) {
		t.Errorf("got %v", err)
	}
	must(p.adapter.Register(10, srp.AccessData)).Close()
	p.finish(t)
}

func TestOutages(t *testing.T) {
	for name, c := range map[string]struct {
		cause func(*pair)
		event srp.EventKind
		want  []srp.WorkStatus
	}{
		"port down":   {func(p *pair) { p.adapter.SetPort(1, false) }, srp.EventPortDown, []srp.WorkStatus{srp.WorkRetriesExceeded}},
		"host gone":   {func(p *pair) { p.machine.Vanish() }, srp.EventLastReceive, []srp.WorkStatus{srp.WorkRetriesExceeded}},
		"host leaves": {func(p *pair) { p.link.Disconnect() }, srp.EventDisconnected, []srp.WorkStatus{srp.WorkRetriesExceeded}},
		"SRQ fails":   {func(p *pair) { p.adapter.FailSRQ(0) }, srp.EventQueueFailed, []srp.WorkStatus{srp.WorkFlushed}},
		"CQ fails":    {func(p *pair) { p.adapter.FailCQ(0) }, srp.EventQueueFailed, nil},
		"device lost": {func(p *pair) { p.adapter.Lose() }, srp.EventDeviceLost, nil},
		"host speaks": {func(p *pair) { p.machine.SetSilent(false) }, srp.EventEstablished, []srp.WorkStatus{srp.WorkOK}},
	} {
		t.Run(name, func(t *testing.T) {
			p := connect(t, memfabric.Generous())
			p.machine.SetSilent(true)
			p.post(p.rdma(1, srp.OpWrite, 8))
			p.target.expect(t)
			c.cause(p)
			p.target.expect(t, c.want...)
			told := len(p.target.got(srp.EventDisconnected)) > 0
			if len(p.target.got(c.event)) != 1 || told != (c.event == srp.EventDisconnected) {
				t.Errorf("events %+v", p.target.events)
			}
			p.finish(t)
		})
	}
}
