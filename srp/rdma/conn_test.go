//go:build guest

package rdma_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/tests/lab"
)

func TestHandshake(t *testing.T) {
	everyWay(t, func(t *testing.T, s *server, w way) {
		p := call(t, w)
		p.answer(t, s, true)
		r := p.conn.Request()
		if r.Device.Info().Name != w.device || r.Port != 1 || r.Link != w.link || r.Source != w.source ||
			r.Native != (w.name == "native") || r.Native != p.link.Native() || !bytes.HasPrefix(r.Private, login) {
			t.Errorf("request on %s: %+v", r.Device.Info().Name, r)
		}
		if want := (srp.Depths{Incoming: asked.Outgoing, Outgoing: asked.Incoming}); r.Asked != want {
			t.Errorf("asked %+v, want %+v", r.Asked, want)
		}
		var gid srp.GID
		if r.Native {
			gid = p.link.GID()
		} else if w.link == srp.RoCE {
			gid = w.source.As16()
		}
		if r.SourceGID != gid {
			t.Errorf("source GID %x, want %x", r.SourceGID, gid)
		}
		event := p.accept(t, s, []byte("welcome"))
		want := srp.Depths{Incoming: granted.Outgoing, Outgoing: granted.Incoming}
		if w.link == srp.IWARP {
			want.Outgoing = asked.Outgoing // siw raises the incoming depth of an accept to what was asked
		}
		if !bytes.HasPrefix(event.Private, []byte("welcome")) || event.Depths != want {
			t.Errorf("reply %q with depths %+v, want %+v", event.Private, event.Depths, want)
		}
		p.ping(t)
	})
}

func TestRejectCarriesPrivateData(t *testing.T) {
	everyWay(t, func(t *testing.T, s *server, w way) {
		for _, prepared := range []bool{false, true} {
			p := call(t, w)
			p.answer(t, s, true)
			if prepared {
				lab.Must(t, p.target.prepare(p.conn.Prepare, granted))
			}
			lab.Must(t, p.conn.Reject([]byte("go away")))
			p.conn.Close()
			event := p.await(t, srp.EventRejected, srp.EventEstablished)
			if event.Err == nil || !bytes.HasPrefix(event.Private, []byte("go away")) {
				t.Errorf("prepared %v: got %+v", prepared, event)
			}
		}
	})
}

func TestDialFailures(t *testing.T) {
	open(t)
	lab.Contains(t, call(t, rxe).await(t, srp.EventRejected).Err.Error(), "nothing listens")

	lab.AddLink(t, secondLink, secondIP+"/24")
	_, err := rdma.DialIP(context.Background(), at(secondIP, rdma.DefaultPort), func(srp.Event) {})
	if err == nil {
		t.Fatal("dialled through an interface without RDMA")
	}
	lab.Contains(t, err.Error(), secondIP, "no RDMA port reaches")
}

func fillRandom(b []byte) { _, _ = rand.NewChaCha8([32]byte{byte(len(b))}).Read(b) }

// The batch is longer than any that goes to the device at once, and has messages
// on both sides of the inline limit.
func TestMessagesArriveWholeAndInOrder(t *testing.T) {
	const slot = 128
	everyWay(t, func(t *testing.T, s *server, w way) {
		for _, shared := range []bool{true, false} {
			p := connect(t, s, w, shared)
			fillRandom(p.host.region.Bytes())
			var receives []srp.Receive
			var sends []srp.Work
			for i := range queueSize {
				receives = append(receives, srp.Receive{ID: srp.WorkID(i), Buffer: p.target.span(i*slot, slot)})
				sends = append(sends, srp.Work{
					ID: srp.WorkID(i), Op: srp.OpSend, Local: p.host.span(i*slot, 1+i%slot),
					Signaled: i == queueSize-1, Solicited: i%2 == 0,
				})
			}
			lab.Must(t, p.target.receives.PostReceives(receives))
			lab.Must(t, p.host.qp.Post(sends))
			if c := p.host.reap(1)[0]; c.ID != queueSize-1 || c.Status != srp.WorkOK {
				t.Fatalf("the only signalled send gave %+v", c)
			}
			for i, c := range p.target.reap(queueSize) {
				from, to := i*slot, i*slot+1+i%slot
				want := srp.Completion{ID: srp.WorkID(i), QP: p.target.qp.Number(), Length: uint32(to - from)}
				if c != want || !bytes.Equal(p.target.region.Bytes()[from:to], p.host.region.Bytes()[from:to]) {
					t.Fatalf("shared %v: got %+v, want %+v and equal bytes", shared, c, want)
				}
			}
		}
	})
}

// copyThrough reads the first half of the host's memory and writes it to the second.
func (p *pair) copyThrough(t testing.TB) {
	t.Helper()
	const half, pieces = regionSize / 2, 8 // more READs than the depth
	p.ping(t)                              // on iWARP the connecting side sends first
	memory := p.host.region.Bytes()
	fillRandom(memory[:half])
	for _, step := range []struct {
		op   srp.Opcode
		base uint64
	}{{srp.OpRead, 0}, {srp.OpWrite, half}} {
		var batch []srp.Work
		for offset := 0; offset < half; offset += half / pieces {
			batch = append(batch, srp.Work{
				Op: step.op, Local: p.target.span(offset, half/pieces), Signaled: true,
				RemoteAddr: p.host.region.Addr() + step.base + uint64(offset), RemoteKey: p.host.region.RemoteKey(),
			})
		}
		lab.Must(t, p.target.qp.Post(batch))
		for _, c := range p.target.reap(pieces) {
			if c.Status != srp.WorkOK {
				t.Fatalf("opcode %d: %+v", step.op, c)
			}
		}
	}
	// Only a later message proves that WRITEs have landed.
	lab.Must(t, p.host.qp.PostReceives([]srp.Receive{{Buffer: p.host.span(0, 1)}}))
	lab.Must(t, p.target.qp.Post([]srp.Work{{Op: srp.OpSend, Local: p.target.span(0, 1)}}))
	p.host.reap(1)
	if !bytes.Equal(memory[:half], memory[half:]) {
		t.Fatal("the data changed on its way")
	}
}

func TestReadAndWrite(t *testing.T) {
	everyWay(t, func(t *testing.T, s *server, w way) {
		p := connect(t, s, w, true)
		lab.Must(t, exec.Command("true").Run()) // registered memory outlives a fork
		p.copyThrough(t)
	})
}

func TestDisconnectFlushes(t *testing.T) {
	everyWay(t, func(t *testing.T, s *server, w way) {
		for _, hostLeaves := range []bool{true, false} {
			p := connect(t, s, w, false)
			p.ping(t)
			for _, end := range []*side{p.host, p.target} {
				lab.Must(t, end.qp.PostReceives([]srp.Receive{{ID: 7, Buffer: end.span(0, 8)}}))
			}
			if hostLeaves {
				p.link.Disconnect()
				for event := s.await(t, srp.EventDisconnected); event.Conn != p.conn; {
					event = s.await(t, srp.EventDisconnected)
				}
				p.conn.Disconnect()
			} else {
				p.conn.Disconnect()
				p.await(t, srp.EventDisconnected)
				p.link.Disconnect()
			}
			for _, end := range []*side{p.host, p.target} {
				if c := end.reap(1)[0]; c.ID != 7 || c.Status != srp.WorkFlushed || c.QP != end.qp.Number() {
					t.Errorf("got %+v", c)
				}
			}
		}
	})
}

func TestBadRemoteKeyFailsTheWork(t *testing.T) {
	p := connect(t, serve(t, rdma.ListenConfig{}), rxe, true)
	lab.Must(t, p.target.qp.Post([]srp.Work{{
		ID: 3, Op: srp.OpWrite, Local: p.target.span(0, 8),
		RemoteAddr: p.host.region.Addr(), RemoteKey: p.host.region.RemoteKey() + 1,
	}}))
	if c := p.target.reap(1)[0]; c.ID != 3 || c.Status != srp.WorkRemoteAccess {
		t.Errorf("got %+v", c)
	}
}

func TestHostThatPostsNoReceiveIsGivenUp(t *testing.T) {
	p := connect(t, serve(t, rdma.ListenConfig{}), rxe, true)
	lab.Must(t, p.target.qp.Post([]srp.Work{{Op: srp.OpSend, Local: p.target.span(0, 8), Signaled: true}}))
	if c := p.target.reap(1)[0]; c.Status != srp.WorkReceiverAbsent {
		t.Errorf("got %+v", c)
	}
}

func TestOverrunQueueIsReported(t *testing.T) {
	s := serve(t, rdma.ListenConfig{})
	p := call(t, rxe)
	p.answer(t, s, false)
	p.target.cq.Close()
	p.target.cq = get(p.target.waiter.NewCQ(1))(t)
	p.accept(t, s, nil)
	batch := make([]srp.Work, 16)
	for i := range batch {
		batch[i] = srp.Work{Op: srp.OpWrite, Signaled: true}
	}
	lab.Must(t, p.target.qp.Post(batch))
	if event := s.await(t, srp.EventQueueFailed); event.CQ != p.target.cq || event.Err == nil {
		t.Errorf("got %+v", event)
	}
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	p := connect(t, serve(t, rdma.ListenConfig{}), rxe, true)
	receives := []srp.Receive{{Buffer: p.target.span(0, 64)}}
	sends := []srp.Work{{Op: srp.OpSend, Local: p.host.span(0, 64), Signaled: true}}
	allocations := allocs.Steady(200, func() {
		p.target.waiter.Wake()
		p.target.cq.Arm()
		if p.target.srq.PostReceives(receives) != nil || p.host.qp.Post(sends) != nil {
			t.Fatal("post failed")
		}
		p.target.waiter.Wait(-1, -1)
		p.target.waiter.Wait(-1, -1)
		p.host.reap(1)
		p.target.reap(1)
	})
	if allocations != 0 {
		t.Errorf("%v allocations for each message", allocations)
	}
}

func TestSmallAdapterRefusesUnclampedDepths(t *testing.T) {
	lab.LoadModule(t, "afib")
	if !rerun(t, "LD_PRELOAD="+lab.Rig(t, "small-hca.so")) {
		return
	}
	s := serve(t, rdma.ListenConfig{Native: rdma.NativeOn})
	p := call(t, native)
	p.answer(t, s, true)
	r := p.conn.Request()
	if got := r.Device.Info().Depths; got != granted {
		t.Fatalf("the device allows %+v, want %+v", got, granted)
	}
	if err := p.target.prepare(p.conn.Prepare, r.Asked); !errors.Is(err, unix.EINVAL) {
		t.Fatalf("depths %+v gave %v", r.Asked, err)
	}
	p.accept(t, s, nil)
	p.copyThrough(t)
}

func TestLockLimitIsNamed(t *testing.T) {
	if !rerun(t, "prlimit", "--memlock=65536:1048576", "setpriv", "--bounding-set=-ipc_lock") {
		return
	}
	device := open(t).await(t, srp.EventDeviceAdded).Device
	get(device.Register(512<<10, srp.AccessData))(t).Close() // above the soft limit
	_, err := device.Register(2<<20, srp.AccessData)
	if err == nil {
		t.Fatal("registered more than the limit")
	}
	lab.Contains(t, err.Error(), "RLIMIT_MEMLOCK", "1024 KiB", "ulimit -l")
}
