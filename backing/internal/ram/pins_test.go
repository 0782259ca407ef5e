package ram

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

// Seeded pins, which may overlap, and discards: a discard must zero its range, and free just the unpinned pages.
func TestDiscardKeepsPinnedPages(t *testing.T) {
	const pages = 24
	page := int64(os.Getpagesize())
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		some := func() span {
			first := rng.Int64N(pages)
			return span{first * page, (first + 1 + rng.Int64N(min(pages-first, 12))) * page}
		}
		m, err := New(pages * page)
		if err != nil {
			t.Fatal(err)
		}
		want := bytes.Repeat([]byte{7}, int(m.size))
		m.Write(0, want)
		pinned := []span{some(), some(), some()}
		for _, s := range pinned {
			if m.Pin(s.start, s.end-s.start) == nil {
				t.Fatalf("seed %d: written pages %v cannot be pinned", seed, s)
			}
		}
		m.Unpin(pinned[0].start, pinned[0].end-pinned[0].start)
		pinned = pinned[1:]
		wantResident := func(gone span) {
			t.Helper()
			for i, resident := range residentPages(t, m) {
				has := func(s span) bool { return s.start <= int64(i)*page && int64(i)*page < s.end }
				if resident != (!has(gone) || slices.ContainsFunc(pinned, has)) {
					t.Fatalf("seed %d: with %v pinned and %v gone, page %d is resident: %t", seed, pinned, gone, i, resident)
				}
			}
		}
		gone := some()
		m.Discard(gone.start, gone.end)
		wantResident(gone)
		clear(want[gone.start:gone.end])
		if !bytes.Equal(m.data, want) || m.Pin(gone.start, page) != nil {
			t.Fatalf("seed %d: discarding %v left the wrong bytes, or a hole can be pinned", seed, gone)
		}
		if err := m.Free(); err != nil {
			t.Fatal(err)
		}
		wantResident(span{0, m.size})
		for _, s := range pinned {
			if m.Pin(s.start, page) != nil || !bytes.Equal(m.data[s.start:s.end], want[s.start:s.end]) {
				t.Fatalf("seed %d: after Free, %v can be pinned or has changed", seed, s)
			}
			m.Unpin(s.start, s.end-s.start)
		}
		if m.mapping != nil {
			t.Fatalf("seed %d: the last Unpin left the mapping", seed)
		}
	}
}

func TestNothingIsPinnedWhilePagesAreDropped(t *testing.T) {
	m, err := New(1 << 16)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = m.Free() }()
	m.Zero(0, m.size)
	m.pins.dropping++
	if m.Pin(0, m.size) != nil {
		t.Error("pages were pinned that a discard may be about to drop")
	}
	m.endDropping()
}
