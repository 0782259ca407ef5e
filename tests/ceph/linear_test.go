//go:build rbd

package ceph

import (
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/srptd/srptd/internal/testing/scsitest"
)

const clients = 4

// race has hosts, half of them on each gateway, perform steps at once, and checks their history.
func race[State comparable, Op any](t *testing.T, a, b *gateway, step func(h host, random *rand.Rand) Op, legal func(*State, Op) bool) (ops []Op) {
	t.Helper()
	steps := 150
	if testing.Short() {
		steps = 30
	}
	var (
		mu      sync.Mutex
		history []porcupine.Operation
		running sync.WaitGroup
	)
	start := time.Now()
	for n := range byte(clients) {
		h, random := []*gateway{a, b}[n%2].host(n+1), rand.New(rand.NewPCG(1, uint64(n)))
		h.expect(good, scsitest.TestUnitReady())
		running.Go(func() {
			for range steps {
				call := time.Since(start)
				op := step(h, random)
				end := time.Since(start)
				mu.Lock()
				history, ops = append(history, porcupine.Operation{Input: op, Call: int64(call), Return: int64(end)}), append(ops, op)
				mu.Unlock()
			}
		})
	}
	running.Wait()
	model := porcupine.Model{
		Init: func() any { return *new(State) },
		Step: func(state, op, _ any) (bool, any) {
			next := state.(State)
			ok := legal(&next, op.(Op))
			return ok, next
		},
	}
	if !porcupine.CheckOperations(model, history) {
		t.Fatalf("not linearizable: %+v", history)
	}
	return ops
}

func TestCompareAndWriteIsLinearizable(t *testing.T) {
	t.Parallel()
	type op struct {
		value   uint64 // that was read, or compared with
		swap    bool
		outcome string
	}
	block := func(value uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 504), value) }
	read := func(h host) op {
		answer := h.do(sector.Read(9, 1))
		return op{value: binary.BigEndian.Uint64(append(answer.Data, make([]byte, 512)...)[504:]), outcome: answer.Outcome}
	}
	a, b := pair(t, setup{}, setup{})
	var next [clients + 1]op
	ops := race(t, a, b, func(h host, _ *rand.Rand) op {
		o := next[h.path.Host]
		if o.swap {
			o.outcome = h.do(sector.CompareAndWrite(9, block(o.value), block(o.value+1))).Outcome
		} else {
			o = read(h)
		}
		next[h.path.Host] = op{value: o.value, swap: !o.swap}
		return o
	}, func(counter *uint64, o op) bool {
		if o.value != *counter {
			return o.swap && o.outcome == miscompare
		}
		if o.swap {
			*counter++
		}
		return o.outcome == good
	})
	outcomes := map[string]uint64{}
	for _, o := range ops {
		if o.swap {
			outcomes[o.outcome]++
		}
	}
	t.Logf("%d operations; COMPARE AND WRITE: %v", len(ops), outcomes)
	if counter := read(a.host(1)).value; counter != outcomes[good] || counter == 0 || outcomes[miscompare] == 0 {
		t.Errorf("the counter is %d after %v", counter, outcomes)
	}
}

// holding is the reservations of a disk whose hosts each use their number as their key.
type holding struct {
	registered [clients + 1]bool
	holder     byte
}

const writeBlock, readHolder scsitest.ReserveAction = 0xfe, 0xff

type reservationOp struct {
	action      scsitest.ReserveAction
	host, other byte // other is preempted, or was read
	outcome     string
}

// allows applies o by SPC-4 5.13, and reports whether it should succeed.
func (s *holding) allows(o reservationOp) bool {
	free := s.holder == 0 || s.holder == o.host
	switch {
	case o.action == readHolder:
		return o.other == s.holder
	case o.action == writeBlock:
		return free
	case o.action == scsitest.RegisterAndIgnore:
		s.registered[o.host] = true
	case !s.registered[o.host], o.action == scsitest.Reserve && !free, o.action == scsitest.Preempt && !s.registered[o.other]:
		return false
	case o.action == scsitest.Reserve:
		s.holder = o.host
	case o.action == scsitest.Release && free:
		s.holder = 0
	case o.action == scsitest.Preempt:
		s.registered[o.other] = false
		if s.holder == o.other {
			s.holder = o.host
		}
	}
	return true
}

func TestReservationsAreLinearizable(t *testing.T) {
	t.Parallel()
	checkReservations(t, setup{})
}

func TestReservationsAreLinearizableThroughAWrapper(t *testing.T) {
	t.Parallel()
	checkReservations(t, setup{wrapped: true})
}

func checkReservations(t *testing.T, s setup) {
	t.Helper()
	actions := []scsitest.ReserveAction{scsitest.RegisterAndIgnore, scsitest.Reserve, scsitest.Release, scsitest.Preempt, writeBlock, readHolder}
	a, b := pair(t, s, s)
	ops := race(t, a, b, func(h host, random *rand.Rand) reservationOp {
		o := reservationOp{action: actions[random.IntN(len(actions))], host: h.path.Host, other: h.path.Host}
		if o.action == scsitest.Preempt {
			o.other = (o.host+byte(random.IntN(clients-1)))%clients + 1
		}
		switch o.action {
		case writeBlock:
			o.outcome = h.do(fill(0, o.host)).Outcome
		case readHolder:
			answer := h.do(scsitest.ReserveIn(1))
			o.outcome, o.other = answer.Outcome, append(answer.Data, make([]byte, 16)...)[15]
		default:
			o.outcome = h.reserve(o.action, o.other)
		}
		return o
	}, func(s *holding, o reservationOp) bool {
		if s.allows(o) {
			return o.outcome == good
		}
		return o.outcome == conflict && o.action != readHolder
	})
	outcomes := map[string]int{}
	for _, o := range ops {
		outcomes[o.outcome]++
	}
	t.Logf("%d operations: %v", len(ops), outcomes)
	if outcomes[conflict] == 0 {
		t.Error("no command met a conflict, so the test shows nothing")
	}
}
