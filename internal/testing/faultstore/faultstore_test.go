package faultstore_test

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/backing/storetest"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/self"
	"github.com/srptd/srptd/internal/testing/storeio"
)

const block, blocks = 512, 64

type tb interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// rig is a faulty RAM store, each of whose blocks is filled with one value.
type rig struct {
	*faultstore.Store
	t      tb
	driver *storeio.Driver
}

func newRig(t tb, seed uint64) *rig {
	ram, err := backing.NewRAM(blocks * block)
	if err != nil {
		t.Fatalf("%v", err)
	}
	g := &rig{faultstore.New(ram, seed), t, storeio.NewDriver(1, true)}
	t.Cleanup(func() {
		g.Heal()
		g.driver.Wait()
		g.driver.Close()
		g.must(g.Close())
	})
	return g
}

func (g *rig) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatalf("%v", err)
	}
}

func write(at, n int, value byte) *backing.Request {
	return &backing.Request{Op: backing.OpWrite, Offset: int64(at * block), Data: bytes.Repeat([]byte{value}, n*block)}
}

func (g *rig) do(r *backing.Request) error { return g.driver.Do(g.Store, r) }

func (g *rig) start(r *backing.Request) *backing.Request {
	g.driver.Start(g.Store, 0, r)
	return r
}

func (g *rig) contents() []byte {
	r := backing.Request{Op: backing.OpRead, Data: make([]byte, blocks*block)}
	g.must(g.do(&r))
	var values []byte
	for b := range slices.Chunk(r.Data, block) {
		values = append(values, b[0])
	}
	return values
}

func (g *rig) expect(want ...byte) {
	g.t.Helper()
	if got := g.contents()[:len(want)]; !bytes.Equal(got, want) {
		g.t.Fatalf("blocks hold %v, want %v", got, want)
	}
}

func TestSuite(t *testing.T) {
	storetest.Run(t, storetest.Subject{Huge: !self.Emulated(), Features: backing.CanCopy, Open: func(t *testing.T, size int64) backing.Store {
		ram, err := backing.NewRAM(size)
		if err != nil {
			t.Fatal(err)
		}
		return faultstore.New(ram, 1)
	}})
}

func TestFail(t *testing.T) {
	g := newRig(t, 1)
	second := g.Fail(faultstore.Nth(2, faultstore.Ops(backing.OpWrite)), syscall.ENOSPC)
	bad := g.Fail(faultstore.Touching(3*block, block, faultstore.Changes), syscall.EIO)
	for i, want := range []error{nil, syscall.ENOSPC, nil, syscall.EIO, nil} {
		if err := g.do(write(i, 1, 1)); !errors.Is(err, want) {
			t.Fatalf("write %d gave %v, want %v", i, err, want)
		}
	}
	g.expect(1, 0, 1, 0, 1)
	bad.Remove()
	g.must(g.do(write(3, 1, 2)))
	if second.Hits() != 1 || bad.Hits() != 1 {
		t.Errorf("rules hit %d and %d times, want once each", second.Hits(), bad.Hits())
	}
}

func TestHeldRequestsTakeEffectAtRelease(t *testing.T) {
	g := newRig(t, 1)
	var landed []byte
	g.Observe(func(r *backing.Request) { landed = append(landed, r.Data[0]) })
	g.Hold(faultstore.Changes)
	requests := []*backing.Request{g.start(write(0, 1, 1)), g.start(write(0, 2, 2)), g.start(write(2, 1, 3)), g.start(write(3, 1, 4))}
	g.expect(0, 0, 0, 0)
	if g.Close() == nil {
		t.Fatal("closed with requests held")
	}
	held := g.Held()
	held[1].Release()
	held[0].Release()
	held[1].Release() // no longer held
	held[2].Fail(syscall.EIO)
	held[3].ReleaseFailed(syscall.ETIMEDOUT)
	g.driver.Wait()
	g.expect(1, 2, 0, 4)
	for i, want := range []error{nil, nil, syscall.EIO, syscall.ETIMEDOUT} {
		if !errors.Is(requests[i].Err, want) {
			t.Errorf("write %d gave %v, want %v", i, requests[i].Err, want)
		}
	}
	if !bytes.Equal(landed, []byte{2, 1, 4}) {
		t.Errorf("saw %v land", landed)
	}
}

func TestFlushCoversOnlyEarlierChanges(t *testing.T) {
	g := newRig(t, 1)
	g.Hold(faultstore.Ops(backing.OpFlush))
	g.must(g.do(write(0, 2, 1)))
	g.start(&backing.Request{Op: backing.OpFlush})
	g.must(g.do(write(1, 2, 2)))
	g.ReleaseAll()
	late := g.start(&backing.Request{Op: backing.OpFlush})
	if n := g.Unflushed(); n != 2 {
		t.Errorf("%d blocks are unflushed, want 2", n)
	}
	g.must(g.PowerCut(1))
	g.driver.Wait()
	g.expect(1, 1, 0)
	if !errors.Is(late.Err, faultstore.ErrPowerCut) {
		t.Errorf("the held flush gave %v", late.Err)
	}
}

func TestSeedDecides(t *testing.T) {
	run := func(seed uint64) []byte {
		g := newRig(t, seed)
		g.Fail(g.Chance(0.2, faultstore.Changes), syscall.EIO)
		g.Hold(faultstore.Changes)
		for i := range blocks - 3 {
			g.start(write(i, 4, byte(i+1)))
		}
		for g.ReleaseRandom() {
			g.driver.Poll()
		}
		g.must(g.PowerCut(0.5))
		return g.contents()
	}
	if first := run(1); !bytes.Equal(first, run(1)) || bytes.Equal(first, run(2)) {
		t.Error("the result does not follow from the seed")
	}
}

func TestPowerCutKeepsWhatWasPromised(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newRig(t, rapid.Uint64().Draw(t, "seed"))
		history := make([][]byte, blocks) // for each block, its durable value and the later ones
		for i := range history {
			history[i] = []byte{0}
		}
		settle := func(some [][]byte) {
			for i, values := range some {
				some[i] = values[len(values)-1:]
			}
		}
		for step := range rapid.IntRange(1, 40).Draw(t, "steps") {
			at, n, value := rapid.IntRange(0, 15).Draw(t, "at"), rapid.IntRange(1, 16).Draw(t, "n"), byte(step+1)
			r := write(at, n, value)
			r.Op = rapid.SampledFrom([]backing.Op{backing.OpWrite, backing.OpDiscard, backing.OpZero, backing.OpFlush}).Draw(t, "op")
			r.Length, r.Durable = int64(n*block), rapid.IntRange(0, 5).Draw(t, "durable") == 3
			g.must(g.do(r))
			if r.Op == backing.OpFlush {
				settle(history)
				continue
			}
			if r.Op != backing.OpWrite {
				value = 0
			}
			for i := at; i < at+n; i++ {
				history[i] = append(history[i], value)
			}
			if r.Durable {
				settle(history[at : at+n])
			}
		}
		share := rapid.SampledFrom([]float64{0, 0.5, 1}).Draw(t, "share")
		g.must(g.PowerCut(share))
		for i, got := range g.contents() {
			values := history[i]
			if !slices.Contains(values, got) || share == 1 && got != values[0] || share == 0 && got != values[len(values)-1] {
				t.Fatalf("block %d holds %d after the values %v", i, got, values)
			}
		}
	})
}
