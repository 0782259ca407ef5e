//go:build guest

//guest:rig siw
//guest:rig afib
//guest:rig small-hca

package rdma_test

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/tests/lab"
)

var _ initiator.Link = (*rdma.Link)(nil)

const (
	secondLink = "fabric1"
	secondIP   = "198.51.100.1"
	regionSize = 256 << 10
	queueSize  = 600 // more than two batches
)

func at(ip string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(ip), port)
}

// get unwraps a result that must be good: get(f())(t).
func get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		lab.Must(t, err)
		return value
	}
}

// inbox keeps events until a test takes them.
type inbox struct {
	mu     sync.Mutex
	events []srp.Event
}

func (in *inbox) deliver(event srp.Event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.events = append(in.events, event)
}

func (in *inbox) take(kinds ...srp.EventKind) (event srp.Event, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	i := slices.IndexFunc(in.events, func(e srp.Event) bool { return slices.Contains(kinds, e.Kind) })
	if i < 0 {
		return event, false
	}
	event = in.events[i]
	in.events = slices.Delete(in.events, i, i+1)
	return event, true
}

func (in *inbox) await(t testing.TB, kinds ...srp.EventKind) (event srp.Event) {
	t.Helper()
	lab.Eventually(t, "an event", func() (ok bool) {
		event, ok = in.take(kinds...)
		return ok
	})
	return event
}

// server is a fabric with its events.
type server struct {
	*rdma.Fabric
	inbox
}

// open makes a fabric. The test fails if RDMA descriptors outlive it.
func open(t testing.TB) *server {
	t.Helper()
	lab.Watch(t)
	s := &server{}
	get(cm.Devices())(t) // opens what lasts as long as the process
	before := ownDescriptors(t)
	s.Fabric = get(rdma.Open(rdma.Options{Deliver: s.deliver}))(t)
	t.Cleanup(func() {
		s.Close()
		if after := ownDescriptors(t); !slices.Equal(after, before) {
			t.Errorf("descriptors before:\n%q\nand after:\n%q", before, after)
		}
	})
	return s
}

// ownDescriptors lists the kinds of descriptor that a fabric opens, less the two
// that librdmacm keeps for each device.
func ownDescriptors(t testing.TB) []string {
	kept := map[string]bool{}
	var list []string
	for _, entry := range get(os.ReadDir("/proc/self/fd"))(t) {
		name, _ := os.Readlink(filepath.Join("/proc/self/fd", entry.Name()))
		switch {
		case strings.Contains(name, "uverbs") && !kept[name]:
			kept[name] = true
		case strings.Contains(name, "infiniband"), strings.Contains(name, "socket"), strings.Contains(name, "eventfd"):
			list = append(list, name)
		}
	}
	for range kept {
		if i := slices.Index(list, "anon_inode:[infinibandevent]"); i >= 0 {
			list = slices.Delete(list, i, i+1)
		}
	}
	slices.Sort(list)
	return list
}

func serve(t testing.TB, cfg rdma.ListenConfig) *server {
	t.Helper()
	s := open(t)
	lab.Must(t, s.Listen(cfg))
	return s
}

func (s *server) awaitEndpoint(t testing.TB, addr netip.AddrPort, present bool) {
	t.Helper()
	lab.Eventually(t, "a change of "+addr.String(), func() bool {
		return present == slices.ContainsFunc(s.Endpoints(), func(e rdma.Endpoint) bool { return e.Addr == addr })
	})
}

// way is one way to reach a listener.
type way struct {
	name   string
	device string
	link   srp.LinkKind
	source netip.Addr
	setUp  func(testing.TB)
	dial   func(testing.TB, func(srp.Event)) (*rdma.Link, error)
}

func byIP(name, device string, link srp.LinkKind, to netip.AddrPort, setUp func(testing.TB)) way {
	return way{name, device, link, to.Addr(), setUp, func(_ testing.TB, deliver func(srp.Event)) (*rdma.Link, error) {
		return rdma.DialIP(context.Background(), to, deliver)
	}}
}

func second(driver string) func(testing.TB) {
	return func(t testing.TB) {
		lab.AddLink(t, secondLink, secondIP+"/24")
		lab.AddRDMA(t, driver+"1", driver, secondLink)
	}
}

var (
	rxe       = byIP("rxe", lab.Device, srp.RoCE, at(lab.IPv4, rdma.DefaultPort), func(testing.TB) {})
	rxe6      = byIP("rxe-ipv6", lab.Device, srp.RoCE, at(lab.IPv6, rdma.DefaultPort), func(testing.TB) {})
	secondRXE = byIP("rxe", "rxe1", srp.RoCE, at(secondIP, rdma.DefaultPort), second("rxe"))
	siw       = byIP("siw", "siw1", srp.IWARP, at(secondIP, rdma.DefaultPort), second("siw"))
	native    = way{
		name: "native", device: lab.Device, link: srp.RoCE,
		setUp: func(t testing.TB) { lab.LoadModule(t, "afib") },
		dial: func(t testing.TB, deliver func(srp.Event)) (*rdma.Link, error) {
			return rdma.DialNative(context.Background(), rdma.Service{GID: firstGID(t), ID: 0x13F0000 + rdma.DefaultPort}, deliver)
		},
	}
)

func firstGID(t testing.TB) srp.GID {
	return netip.MustParseAddr(lab.Read(t, "/sys/class/infiniband/"+lab.Device+"/ports/1/gids/0")).As16()
}

// everyWay runs a test against a fabric that listens everywhere.
func everyWay(t *testing.T, test func(*testing.T, *server, way)) {
	for _, w := range []way{rxe, rxe6, siw, native} {
		t.Run(w.name, func(t *testing.T) {
			w.setUp(t)
			test(t, serve(t, rdma.ListenConfig{Native: rdma.NativeOn}), w)
		})
	}
}

// side is one end of a connection with its queues and memory.
type side struct {
	waiter   srp.Waiter
	cq       srp.CQ
	srq      srp.SRQ
	qp       srp.QP
	receives srp.ReceiveQueue
	region   srp.Region
	polled   [2 * queueSize]srp.Completion
}

func newSide(t testing.TB, device srp.Device, access srp.Access, shared bool) *side {
	t.Helper()
	s := &side{waiter: get(device.NewWaiter(0))(t), region: get(device.Register(regionSize, access))(t)}
	s.cq = get(s.waiter.NewCQ(2 * queueSize))(t)
	if shared {
		s.srq = get(device.NewSRQ(queueSize))(t)
	}
	return s
}

func (s *side) prepare(prepare func(srp.QPConfig) (srp.QP, error), depths srp.Depths) (err error) {
	s.qp, err = prepare(srp.QPConfig{CQ: s.cq, SRQ: s.srq, Receives: queueSize, Sends: queueSize, Depths: depths})
	s.receives = s.qp
	if s.srq != nil {
		s.receives = s.srq
	}
	return err
}

func (s *side) span(offset, length int) srp.Span {
	return srp.Span{Addr: s.region.Addr() + uint64(offset), Length: uint32(length), Key: s.region.LocalKey()}
}

// reap returns the next count completions. It sleeps without a timeout, so a lost wake-up hangs the test.
func (s *side) reap(count int) []srp.Completion {
	for n := s.cq.Poll(s.polled[:count]); n < count; n += s.cq.Poll(s.polled[n:count]) {
		s.cq.Arm()
		n += s.cq.Poll(s.polled[n:count])
		if n < count {
			s.waiter.Wait(-1, -time.Second)
		}
	}
	return s.polled[:count]
}

func (s *side) close() {
	if s == nil {
		return
	}
	if s.srq != nil {
		s.srq.Close()
	}
	s.cq.Close()
	s.waiter.Close()
	s.region.Close()
}

// pair is a connection from a host's link to a target's conn.
type pair struct {
	inbox        // of the link
	link         *rdma.Link
	conn         srp.Conn
	host, target *side
}

var (
	asked   = srp.Depths{Incoming: 16, Outgoing: 15}
	granted = srp.Depths{Incoming: 4, Outgoing: 2}
	login   = []byte("\x00\x00a login")
)

// call sends a connection request.
func call(t testing.TB, w way) *pair {
	t.Helper()
	p := &pair{}
	p.link = get(w.dial(t, p.deliver))(t)
	t.Cleanup(p.close)
	p.host = newSide(t, p.link.Device(), srp.AccessRemote, false)
	lab.Must(t, p.host.prepare(p.link.Prepare, asked))
	lab.Must(t, p.link.Connect(login))
	return p
}

// answer takes the request and makes the target's queues.
func (p *pair) answer(t testing.TB, s *server, shared bool) {
	t.Helper()
	lab.Eventually(t, "the request", func() bool {
		if event, refused := p.take(srp.EventRejected); refused {
			t.Fatal(event.Err)
		}
		event, ok := s.take(srp.EventConnect)
		p.conn = event.Conn
		return ok
	})
	p.target = newSide(t, p.conn.Request().Device, srp.AccessData, shared)
}

// accept returns the host's EventEstablished.
func (p *pair) accept(t testing.TB, s *server, private []byte) srp.Event {
	t.Helper()
	lab.Must(t, p.target.prepare(p.conn.Prepare, granted))
	lab.Must(t, p.conn.Accept(private))
	event := p.await(t, srp.EventEstablished, srp.EventRejected)
	lab.Must(t, event.Err)
	if got := s.await(t, srp.EventEstablished).Conn; got != p.conn {
		t.Fatal("another connection was established")
	}
	return event
}

func connect(t testing.TB, s *server, w way, shared bool) *pair {
	t.Helper()
	p := call(t, w)
	p.answer(t, s, shared)
	p.accept(t, s, nil)
	return p
}

// ping shows that the connection carries data.
func (p *pair) ping(t testing.TB) {
	t.Helper()
	p.host.region.Bytes()[0]++
	lab.Must(t, p.target.receives.PostReceives([]srp.Receive{{Buffer: p.target.span(0, 1)}}))
	lab.Must(t, p.host.qp.Post([]srp.Work{{Op: srp.OpSend, Local: p.host.span(0, 1), Signaled: true}}))
	sent, received := p.host.reap(1)[0], p.target.reap(1)[0]
	if sent.Status != srp.WorkOK || received.Status != srp.WorkOK || p.target.region.Bytes()[0] != p.host.region.Bytes()[0] {
		t.Fatalf("sent %+v, received %+v", sent, received)
	}
}

func (p *pair) close() {
	if p.conn != nil {
		p.conn.Close()
	}
	p.target.close()
	p.link.Close()
	p.host.close()
	p.link.Device().Close()
}

// rerun runs the calling test again in a child process, behind a wrapper command.
// It returns true in that child.
func rerun(t *testing.T, wrapper ...string) bool {
	t.Helper()
	if os.Getenv("RDMA_TEST_CHILD") != "" {
		return true
	}
	args := append([]string{"RDMA_TEST_CHILD=1"}, wrapper...)
	out := lab.Run(t, "env", append(args, get(os.Executable())(t), "-test.v", "-test.run=^"+t.Name()+"$")...)
	lab.Contains(t, out, "--- PASS: "+t.Name())
	return false
}
