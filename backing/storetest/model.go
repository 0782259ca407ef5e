package storetest

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

const (
	// The model's store is cut into zones. Requests in flight together are in
	// different ones, so that their order does not matter.
	zones     = 4
	zoneSize  = 96 << 10
	modelSize = zones * zoneSize
	maxSteps  = 8
)

// model is what a store must hold.
type model struct {
	*fixture
	data []byte
	// unknown marks the bytes that a discard without DiscardZeroes left undefined.
	unknown []bool
	buffers []byte // for each zone, twice its size of aligned memory
}

func (f *fixture) testModel(t *testing.T) {
	m := &model{fixture: f, data: make([]byte, modelSize), unknown: make([]bool, modelSize), buffers: storeio.Aligned(t, 2*modelSize)}
	start := storeio.Pattern(6, modelSize)
	rapid.Check(t, func(t *rapid.T) {
		m.reset(t, start)
		for range rapid.IntRange(1, maxSteps).Draw(t, "steps") {
			m.step(t)
		}
		all := backing.Request{Op: backing.OpRead, Data: m.buffers[:modelSize]}
		m.must(t, &all)
		m.apply(t, &all)
	})
}

// reset gives each run the same start, so that a failure replays.
func (m *model) reset(t *rapid.T, start []byte) {
	m.must(t, &backing.Request{Op: backing.OpWrite, Data: start})
	copy(m.data, m.kept(start))
	clear(m.unknown)
	if m.can(backing.OpDiscard) && rapid.Bool().Draw(t, "empty") {
		r := backing.Request{Op: backing.OpDiscard, Length: modelSize}
		m.must(t, &r)
		m.apply(t, &r)
	}
}

// step runs one request in each zone at once.
func (m *model) step(t *rapid.T) {
	var (
		requests [zones]backing.Request
		asked    [zones]int64
		via      [zones]int
	)
	for zone := range zones {
		requests[zone], via[zone] = m.draw(t, zone), rapid.IntRange(0, queues-1).Draw(t, "queue")
		asked[zone] = requests[zone].Length
	}
	for zone := range zones {
		m.Start(m.store, via[zone], &requests[zone])
	}
	m.Wait()
	for zone := range zones {
		r := &requests[zone]
		if r.Err != nil {
			t.Fatalf("op %d on %d bytes at %d: %v", r.Op, asked[zone], r.Offset, r.Err)
		}
		if r.Length <= 0 || r.Length > asked[zone] || r.Length%int64(m.info.LogicalBlock) != 0 {
			t.Fatalf("op %d changed its length from %d to %d", r.Op, asked[zone], r.Length)
		}
		m.apply(t, r)
	}
}

func (m *model) draw(t *rapid.T, zone int) backing.Request {
	var ops []backing.Op
	for op := backing.OpRead; op <= backing.OpPrefetch; op++ {
		if m.can(op) {
			ops = append(ops, op)
		}
	}
	block := int64(m.info.LogicalBlock)
	blocks, base := zoneSize/block, int64(zone)*zoneSize
	n := rapid.Int64Range(1, blocks/2).Draw(t, "blocks")
	r := backing.Request{
		Op:      rapid.SampledFrom(ops).Draw(t, "op"),
		Durable: rapid.IntRange(0, 7).Draw(t, "durable") == 5,
		Length:  n * block,
	}
	if r.Op == backing.OpCopy {
		low := rapid.Int64Range(0, blocks-2*n).Draw(t, "low")
		high := rapid.Int64Range(low+n, blocks-n).Draw(t, "high")
		if rapid.Bool().Draw(t, "downwards") {
			low, high = high, low
		}
		r.Source, r.SourceOffset, r.Offset = m.store, base+low*block, base+high*block
		return r
	}
	r.Offset = base + rapid.Int64Range(0, blocks-n).Draw(t, "block")*block
	if r.Op == backing.OpRead || r.Op == backing.OpWrite {
		skew := rapid.SampledFrom([]int64{0, 1, 68, 512}).Draw(t, "skew")
		r.Data = m.buffers[2*base+skew:][:r.Length]
		storeio.Fill(r.Data, rapid.Uint64().Draw(t, "seed"))
	}
	return r
}

// apply checks a completed request against the model, and updates the model.
func (m *model) apply(t *rapid.T, r *backing.Request) {
	length := max(r.Length, int64(len(r.Data)))
	data, unknown := m.data[r.Offset:][:length], m.unknown[r.Offset:][:length]
	switch r.Op {
	case backing.OpRead:
		compare(t, r, r.Data, data, unknown)
	case backing.OpExtent:
		if !r.Mapped {
			compare(t, r, make([]byte, length), data, unknown)
		}
	case backing.OpWrite:
		copy(data, m.kept(r.Data))
		clear(unknown)
	case backing.OpCopy:
		copy(data, m.data[r.SourceOffset:])
		copy(unknown, m.unknown[r.SourceOffset:])
	case backing.OpZero, backing.OpDiscard:
		clear(data)
		clear(unknown)
		if r.Op == backing.OpDiscard && !m.info.Features.Has(backing.DiscardZeroes) {
			for i := range unknown {
				unknown[i] = true
			}
		}
	case backing.OpFlush, backing.OpPrefetch:
	}
}

func compare(t *rapid.T, r *backing.Request, got, want []byte, unknown []bool) {
	if bytes.Equal(got, want) {
		return
	}
	for i := range want {
		if got[i] != want[i] && !unknown[i] {
			t.Fatalf("op %d says that byte %d is %#x, want %#x", r.Op, r.Offset+int64(i), got[i], want[i])
		}
	}
}
