package memfabric_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
)

func TestDataMoves(t *testing.T) {
	for _, model := range memfabric.Models() {
		p := connect(t, model)
		here, there := p.target.region.Bytes(), p.host.region.Bytes()
		copy(there, "aaaaaa")
		p.post(p.rdma(1, srp.OpRead, 6))
		copy(here, "bbbb")
		p.post(p.rdma(2, srp.OpWrite, 3))
		p.target.expect(t, srp.WorkOK, srp.WorkOK)
		copy(there, "cc")
		p.target.receive(7, 64)
		check(p.host.send(1, 1, true))
		got := p.target.poll()
		if len(got) != 1 || got[0].ID != 7 || got[0].Length != 1 || string(here[:6]) != "cbbbaa" || string(there[:6]) != "ccbaaa" {
			t.Errorf("%s: %+v, %q, %q", model.Name, got, here[:6], there[:6])
		}
		p.finish(t)
	}
}

func TestRemoteAccessIsChecked(t *testing.T) {
	window := func(p *pair) srp.Key { return p.host.region.(initiator.Exposer).Expose(8, 8) }
	for name, spoil := range map[string]func(*pair, *srp.Work){
		"local key":       func(p *pair, w *srp.Work) { w.RemoteKey = p.host.region.LocalKey() },
		"unknown key":     func(_ *pair, w *srp.Work) { w.RemoteKey = 1 << 31 },
		"past the end":    func(_ *pair, w *srp.Work) { w.RemoteAddr += regionSize - 7 },
		"before a window": func(p *pair, w *srp.Work) { w.RemoteKey = window(p); w.RemoteAddr += 7 },
		"after a window":  func(p *pair, w *srp.Work) { w.RemoteKey = window(p); w.RemoteAddr += 9 },
		"revoked": func(p *pair, w *srp.Work) {
			w.RemoteKey, w.RemoteAddr = window(p), w.RemoteAddr+8
			p.host.region.(initiator.Exposer).Revoke(w.RemoteKey)
			window(p)
		},
		"no right": func(p *pair, w *srp.Work) {
			p.host.region.Close()
			p.host.region = must(p.host.device.Register(8, srp.AccessData))
			*w = p.rdma(1, srp.OpWrite, 8)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := connect(t, memfabric.Generous())
			bad, later := p.rdma(1, srp.OpWrite, 8), p.rdma(2, srp.OpWrite, 8)
			spoil(p, &bad)
			bad.Signaled, later.Signaled = false, false
			p.post(bad, later)
			p.target.expect(t, srp.WorkRemoteAccess, srp.WorkFlushed)
			wantError(t, p.host.got(srp.EventDisconnected)[0].Err, "does not open")
			p.finish(t)
		})
	}
}

func TestSendSlotsAreFreedOnlyByPolling(t *testing.T) {
	p := connect(t, memfabric.Generous())
	quiet := p.rdma(9, srp.OpWrite, 1)
	quiet.Signaled = false
	p.post(quiet, quiet, quiet, p.rdma(1, srp.OpWrite, 1))
	p.target.expect(t, srp.WorkOK)
	p.post(quiet, quiet, quiet, p.rdma(1, srp.OpWrite, 1))
	wantError(t, p.target.qp.Post([]srp.Work{quiet}), "overflowed")
}

func TestReceiverNotReady(t *testing.T) {
	p := connect(t, memfabric.Generous())
	check(p.host.send(1, 8, true))
	p.host.expect(t)
	p.target.receive(1, 8)
	p.host.expect(t, srp.WorkOK)
	if got := p.Stats().NotReady; got != 1 {
		t.Errorf("counted %d", got)
	}
	p = connectOn(t, memfabric.New(), memfabric.Generous(), memfabric.HostConfig{Impatient: true})
	check(p.host.send(1, 8, true))
	p.host.expect(t, srp.WorkReceiverAbsent)
	p = connect(t, memfabric.IWARP())
	check(p.host.send(1, 8, true))
	p.host.expect(t, srp.WorkRemoteOperation)
}

func TestLongMessageFailsBothEnds(t *testing.T) {
	p := connect(t, memfabric.NoSRQ())
	p.target.receive(1, 8)
	p.target.receive(2, 64)
	check(p.host.send(1, 9, false))
	p.target.expect(t, srp.WorkLocalLength, srp.WorkFlushed)
	p.host.expect(t, srp.WorkRemoteInvalid)
	p.finish(t)
}

func TestHalfFilledBuffer(t *testing.T) {
	for model, want := range map[memfabric.Model][]srp.WorkStatus{memfabric.SoftRoCE(): nil, memfabric.IWARP(): {srp.WorkFlushed}} {
		p := connect(t, model)
		p.target.receive(1, 8)
		p.machine.CutNextMessage()
		check(p.host.send(1, 8, true))
		p.target.expect(t, want...)
		if p.adapter.Usage().Receives != 0 || p.Stats().LostReceives != 1-len(want) || len(p.target.got(srp.EventLastReceive)) != model.LastReceives {
			t.Errorf("%s: %+v, %+v, %+v", model.Name, p.adapter.Usage(), p.Stats(), p.target.events)
		}
		p.finish(t)
	}
}

func TestDestroyDiscardsCompletions(t *testing.T) {
	p := connect(t, memfabric.Generous())
	p.target.receive(1, 8)
	check(p.host.send(1, 8, true))
	p.conn.Close()
	p.target.expect(t)
	p.host.expect(t, srp.WorkOK)
}

func TestWaiter(t *testing.T) {
	read, write, err := os.Pipe()
	check(err)
	defer read.Close()
	defer write.Close()
	p := connect(t, memfabric.Generous())
	w := p.target.waiter
	for _, fd := range []int{-1, int(read.Fd())} {
		w.Wait(fd, time.Millisecond)
		w.Wake()
		w.Wait(fd, -1)
		for range 100 {
			p.target.cq.Arm()
			go p.post(p.rdma(1, srp.OpWrite, 1))
			for len(p.target.poll()) == 0 {
				w.Wait(fd, -1)
			}
		}
		w.Wait(fd, 0)
	}
	must(write.WriteString("x"))
	w.Wait(int(read.Fd()), -1)
	p.finish(t)
	w.Wake()
}

func TestSteppedTouchesMemoryOnlyInStep(t *testing.T) {
	p := connectOn(t, memfabric.NewStepped(1), memfabric.Generous(), memfabric.HostConfig{})
	p.post(p.rdma(1, srp.OpWrite, 1))
	p.target.region.Bytes()[0] = 7
	p.target.waiter.Wait(-1, -1)
	if p.host.region.Bytes()[0] != 0 || !p.Step() || p.host.region.Bytes()[0] != 7 {
		t.Fatal("the write did not happen in the step")
	}
	p.target.expect(t)
	p.settle()
	p.target.expect(t, srp.WorkOK)
	p.finish(t)
}

func TestSeedDecidesEverything(t *testing.T) {
	history := func(seed uint64) (log string) {
		f := memfabric.NewStepped(seed)
		pairs := []*pair{connectOn(t, f, memfabric.Generous(), memfabric.HostConfig{}), connectOn(t, f, memfabric.NoSRQ(), memfabric.HostConfig{})}
		f.SetFaults(memfabric.Faults{Stall: 0.2, Fail: 0.2})
		for _, p := range pairs {
			p.post(p.rdma(1, srp.OpWrite, 8), p.rdma(2, srp.OpRead, 8), p.rdma(3, srp.OpWrite, 8))
		}
		completed := 0
		for step := 0; f.Step(); step++ {
			for i, p := range pairs {
				for _, c := range p.target.poll() {
					log += fmt.Sprintln(step, i, c)
					completed++
				}
			}
		}
		if err := f.Violations(); err != nil || completed != 6 {
			t.Fatalf("seed %d: %v\n%s", seed, err, log)
		}
		return log
	}
	distinct := map[string]bool{}
	for seed := range uint64(50) {
		log := history(seed)
		distinct[log] = true
		if log != history(seed) {
			t.Fatalf("seed %d does not repeat", seed)
		}
	}
	if len(distinct) < 40 {
		t.Errorf("50 seeds gave only %d histories", len(distinct))
	}
}

func TestWorkDoesNotAllocate(t *testing.T) {
	for _, f := range []*memfabric.Fabric{memfabric.New(), memfabric.NewStepped(1)} {
		p := connectOn(t, f, memfabric.Generous(), memfabric.HostConfig{})
		work := []srp.Work{p.rdma(1, srp.OpRead, 64), p.rdma(2, srp.OpSend, 64)}
		receives, into := []srp.Receive{{Buffer: p.host.span(0, 64)}}, make([]srp.Completion, 4)
		if n := allocs.Steady(100, func() {
			check(p.host.qp.PostReceives(receives))
			check(p.target.qp.Post(work))
			p.settle()
			if p.target.cq.Poll(into)+p.host.cq.Poll(into) != 3 {
				t.Fatal("completions are missing")
			}
		}); n != 0 {
			t.Errorf("%v allocations", n)
		}
	}
}
