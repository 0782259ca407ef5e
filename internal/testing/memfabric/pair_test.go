package memfabric_test

import (
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
)

const (
	queueSize  = 4
	regionSize = 4096
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// side is one end of a connection, driven by hand.
type side struct {
	events []srp.Event
	device srp.Device
	waiter srp.Waiter
	cq     srp.CQ
	srq    srp.SRQ
	qp     srp.QP
	region srp.Region
}

func (s *side) deliver(e srp.Event) { s.events = append(s.events, e) }

func (s *side) open(device srp.Device, access srp.Access) srp.QPConfig {
	s.device = device
	s.waiter = must(device.NewWaiter(0))
	s.cq = must(s.waiter.NewCQ(2 * queueSize))
	s.region = must(device.Register(regionSize, access))
	return srp.QPConfig{CQ: s.cq, Sends: queueSize, Receives: queueSize, Depths: srp.Depths{Incoming: 4, Outgoing: 4}}
}

func (s *side) close() {
	if s.srq != nil {
		s.srq.Close()
	}
	s.cq.Close()
	s.waiter.Close()
	s.region.Close()
	s.device.Close()
}

func (s *side) span(offset, length int) srp.Span {
	return srp.Span{Addr: s.region.Addr() + uint64(offset), Length: uint32(length), Key: s.region.LocalKey()}
}

func (s *side) receive(id srp.WorkID, length int) {
	queue := srp.ReceiveQueue(s.qp)
	if s.srq != nil {
		queue = s.srq
	}
	check(queue.PostReceives([]srp.Receive{{ID: id, Buffer: s.span(0, length)}}))
}

func (s *side) send(id srp.WorkID, length int, signaled bool) error {
	return s.qp.Post([]srp.Work{{ID: id, Op: srp.OpSend, Local: s.span(0, length), Signaled: signaled}})
}

func (s *side) poll() []srp.Completion {
	into := make([]srp.Completion, 16)
	return into[:s.cq.Poll(into)]
}

// expect polls completions with IDs from 1 and these statuses, and no others.
func (s *side) expect(t *testing.T, want ...srp.WorkStatus) {
	t.Helper()
	got := s.poll()
	ok := len(got) == len(want)
	for i := 0; ok && i < len(got); i++ {
		ok = got[i].ID == srp.WorkID(i+1) && got[i].Status == want[i] && got[i].QP == s.qp.Number()
	}
	if !ok {
		t.Fatalf("completions %+v, want statuses %v", got, want)
	}
}

func (s *side) got(kind srp.EventKind) (events []srp.Event) {
	for _, e := range s.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

type pair struct {
	*memfabric.Fabric
	adapter      *memfabric.Device
	machine      *memfabric.Host
	target, host side
	link         initiator.Link
	conn         srp.Conn
	config       srp.QPConfig // The target's.
}

// request gets as far as the target's EventConnect.
func request(t *testing.T, f *memfabric.Fabric, model memfabric.Model, host memfabric.HostConfig, asks srp.Depths) *pair {
	t.Helper()
	p := &pair{Fabric: f, machine: f.NewHost(host)}
	p.adapter = f.AddDevice(model, p.target.deliver)
	p.link = must(p.machine.Dialer(p.adapter, 1)(t.Context(), p.host.deliver))
	config := p.host.open(p.link.Device(), srp.AccessRemote)
	config.Depths = asks
	p.host.qp = must(p.link.Prepare(config))
	check(p.link.Connect([]byte("login")))
	p.settle()
	p.conn = p.target.got(srp.EventConnect)[0].Conn
	p.config = p.target.open(p.adapter, srp.AccessData)
	if model.MaxSRQ > 0 {
		p.target.srq = must(p.adapter.NewSRQ(queueSize))
		p.config.SRQ = p.target.srq
	}
	return p
}

func connectOn(t *testing.T, f *memfabric.Fabric, model memfabric.Model, host memfabric.HostConfig) *pair {
	t.Helper()
	p := request(t, f, model, host, srp.Depths{Incoming: 4, Outgoing: 4})
	p.target.qp = must(p.conn.Prepare(p.config))
	check(p.conn.Accept([]byte("welcome")))
	p.settle()
	return p
}

func connect(t *testing.T, model memfabric.Model) *pair {
	t.Helper()
	return connectOn(t, memfabric.New(), model, memfabric.HostConfig{})
}

func (p *pair) settle() {
	for p.Step() {
	}
}

// rdma is signalled work between the starts of the two regions.
func (p *pair) rdma(id srp.WorkID, op srp.Opcode, length int) srp.Work {
	remote := p.host.region
	return srp.Work{ID: id, Op: op, Local: p.target.span(0, length), RemoteAddr: remote.Addr(), RemoteKey: remote.RemoteKey(), Signaled: true}
}

func (p *pair) post(work ...srp.Work) { check(p.target.qp.Post(work)) }

// finish closes everything in the right order, and requires a clean record.
func (p *pair) finish(t *testing.T) {
	t.Helper()
	p.conn.Close()
	p.link.Close()
	p.target.close()
	p.host.close()
	if err := p.Check(); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}
