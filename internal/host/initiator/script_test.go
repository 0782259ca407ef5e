package initiator_test

import (
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const (
	messageSize = 9000
	inboxSize   = 8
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

// script is a target that says whatever a test tells it to. It answers logins
// as they arrive, so everything happens on the test's goroutine.
type script struct {
	dial   initiator.Dialer
	host   *memfabric.Host
	grant  wire.LoginResponse
	reject func(wire.LoginRequest) wire.RejectReason // 0 accepts.
	logins []wire.LoginRequest
	asked  srp.Depths

	conn   srp.Conn
	waiter srp.Waiter
	cq     srp.CQ
	qp     srp.QP
	region srp.Region // The inbox, then one buffer for sending.

	work      [1]srp.Work
	receives  [1]srp.Receive
	completed [1]srp.Completion
}

func newScript(t *testing.T) *script {
	t.Helper()
	f := memfabric.New()
	s := &script{
		host:  f.NewHost(memfabric.HostConfig{Native: true}),
		grant: wire.LoginResponse{Credits: 4, MaxRequest: 8276, MaxResponse: 256, Formats: wire.FormatsDirect | wire.FormatsIndirect},
	}
	device := f.AddDevice(memfabric.Generous(), s.handle)
	s.waiter = must(device.NewWaiter(0))
	s.cq = must(s.waiter.NewCQ(64))
	s.region = must(device.Register((inboxSize+1)*messageSize, srp.AccessData))
	s.dial = s.host.Dialer(device, 1)
	t.Cleanup(func() {
		if s.conn != nil {
			s.conn.Close()
		}
		s.cq.Close()
		s.waiter.Close()
		s.region.Close()
		device.Close()
		if err := f.Check(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func (s *script) handle(event srp.Event) {
	if event.Kind != srp.EventConnect {
		return
	}
	var login wire.LoginRequest
	check(login.Decode(event.Conn.Request().Private, wire.LayoutNative))
	s.logins, s.asked = append(s.logins, login), event.Conn.Request().Asked
	if s.reject != nil && s.reject(login) != 0 {
		check(event.Conn.Reject((&wire.LoginReject{Tag: login.Tag, Reason: s.reject(login)}).Append(nil)))
		event.Conn.Close()
		return
	}
	s.conn = event.Conn
	s.qp = must(s.conn.Prepare(srp.QPConfig{CQ: s.cq, Sends: 16, Receives: inboxSize, Depths: srp.Depths{Outgoing: 1}}))
	for id := range srp.WorkID(inboxSize) {
		s.postReceive(id)
	}
	grant := s.grant
	grant.Tag += login.Tag
	check(s.conn.Accept(grant.Append(nil)))
}

func (s *script) login(t *testing.T, opts initiator.Options) *initiator.Channel {
	t.Helper()
	c := must(initiator.Login(t.Context(), s.dial, opts))
	t.Cleanup(c.Close)
	return c
}

func (s *script) span(index srp.WorkID, length int) srp.Span {
	return srp.Span{Addr: s.region.Addr() + uint64(index)*messageSize, Length: uint32(length), Key: s.region.LocalKey()}
}

func (s *script) postReceive(id srp.WorkID) {
	s.receives[0] = srp.Receive{ID: id, Buffer: s.span(id, messageSize)}
	check(s.qp.PostReceives(s.receives[:]))
}

// next returns the next message, or nil.
func (s *script) next() []byte {
	for s.cq.Poll(s.completed[:]) > 0 {
		if c := s.completed[0]; c.ID < inboxSize && c.Status == srp.WorkOK {
			s.postReceive(c.ID)
			return s.region.Bytes()[c.ID*messageSize:][:c.Length]
		}
	}
	return nil
}

// await is next for a target on a goroutine of its own.
func (s *script) await() []byte {
	for {
		s.cq.Arm()
		if iu := s.next(); iu != nil {
			return iu
		}
		s.waiter.Wait(-1, -1)
	}
}

func (s *script) command() (c wire.Command) {
	check(c.Decode(s.next(), 68))
	return c
}

func (s *script) outbox() []byte { return s.region.Bytes()[inboxSize*messageSize:][:0] }

func (s *script) post(op srp.Opcode, data []byte, to wire.Descriptor) {
	copy(s.outbox()[:len(data)], data)
	s.work[0] = srp.Work{ID: inboxSize, Op: op, Local: s.span(inboxSize, len(data)), RemoteAddr: to.Addr, RemoteKey: srp.Key(to.Key), Signaled: true}
	check(s.qp.Post(s.work[:]))
}

func (s *script) send(iu []byte) { s.post(srp.OpSend, iu, wire.Descriptor{}) }

func (s *script) respond(r wire.Response) { s.send(r.Append(s.outbox())) }

// start submits a request, with a buffer of its length.
func start(c *initiator.Channel, r initiator.Request) *initiator.Task {
	task := must(c.NewTask(r.Length))
	task.Request = r
	check(c.Submit(task))
	return task
}

var read = initiator.Read16(0, 0, 1, 512)
