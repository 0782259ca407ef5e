// Package storetest checks that a backing.Store keeps the contract that srptd
// relies on. srptd's own stores pass it, and so should yours:
//
//	func TestMyStore(t *testing.T) {
//		storetest.Run(t, storetest.Subject{Open: func(t *testing.T, size int64) backing.Store {
//			return newMyStore(size)
//		}})
//	}
//
// It tries every operation that the store advertises against a model, with bad
// requests, deep queues and several goroutines. It cuts no power, so it cannot
// show that a flush reaches stable media.
package storetest

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"os"
	"sync"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// Subject is a kind of store.
type Subject struct {
	// Open returns a writable store of size bytes that reads as zeros. The suite closes it.
	Open func(t *testing.T, size int64) backing.Store
	// Features are those that the store must advertise. Any more are tested too.
	Features backing.Features
	// Grows says that backing.Grow must work. Otherwise it may also refuse.
	Grows bool
	// Forgets says that the store drops what is written.
	Forgets bool
	// Huge adds the test of a 3 TiB store, for one that is sparse. No other is opened above 8 MiB.
	Huge bool
	// LongestRun, unless 0, is the most bytes that one OpExtent looks at.
	LongestRun int64
}

// fixture is one open store.
type fixture struct {
	Subject
	*storeio.Driver
	store backing.Store
	info  backing.Info
	way   storeio.Way
}

const (
	queues    = 3
	storeSize = 8 << 20
	hugeSize  = 3 << 40
)

// Run tests a kind of store, through each kind of queue.
func Run(t *testing.T, s Subject) {
	tests := []struct {
		name string
		size int64
		run  func(*fixture, *testing.T)
	}{
		{"Info", storeSize, (*fixture).testInfo},
		{"BadRequests", storeSize, (*fixture).testBadRequests},
		{"Model", modelSize, (*fixture).testModel},
		{"Large", storeSize, (*fixture).testLarge},
		{"Thin", storeSize, (*fixture).testThin},
		{"WriteSame", storeSize, (*fixture).testWriteSame},
		{"CompareAndWrite", storeSize, (*fixture).testCompareAndWrite},
		{"WriteAtomic", storeSize, (*fixture).testWriteAtomic},
		{"Grow", storeSize, (*fixture).testGrow},
		{"CopyBetween", storeSize, (*fixture).testCopyBetween},
		{"CopyOrigin", storeSize, (*fixture).testCopyOrigin},
		{"Deep", storeSize, (*fixture).testDeep},
		{"Pollers", storeSize, (*fixture).testPollers},
		{"Huge", hugeSize, (*fixture).testHuge},
	}
	for _, way := range storeio.Ways() {
		for _, test := range tests {
			if test.size == hugeSize && !s.Huge {
				continue
			}
			t.Run(string(way)+"/"+test.name, func(t *testing.T) {
				f := &fixture{Subject: s, store: s.Open(t, test.size), way: way}
				f.Driver, f.info = way.Driver(queues), f.store.Info()
				defer f.close(t)
				if f.info.Size != test.size {
					t.Fatalf("size is %d, want %d", f.info.Size, test.size)
				}
				test.run(f, t)
			})
		}
	}
}

func (f *fixture) close(t *testing.T) {
	f.Wait()
	f.Close()
	if err := f.store.Close(); err != nil {
		t.Errorf("Close: %v", err)
	}
}

// reporter is what testing.T and rapid.T share.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

func (f *fixture) must(t reporter, r *backing.Request) {
	t.Helper()
	if err := f.Do(f.store, r); err != nil {
		t.Fatalf("op %d at %d: %v", r.Op, r.Offset, err)
	}
}

// kept returns what reading back data gives.
func (f *fixture) kept(data []byte) []byte {
	if f.Forgets {
		return make([]byte, len(data))
	}
	return data
}

func (f *fixture) expect(t reporter, offset int64, want []byte) {
	t.Helper()
	got := bytes.Repeat([]byte{0xEE}, len(want))
	f.must(t, &backing.Request{Op: backing.OpRead, Offset: offset, Data: got})
	if !bytes.Equal(got, f.kept(want)) {
		t.Fatalf("the %d bytes at %d are not what was stored", len(want), offset)
	}
}

func (f *fixture) testInfo(t *testing.T) {
	i := f.info
	if i.LogicalBlock < 512 || i.LogicalBlock&(i.LogicalBlock-1) != 0 || i.PhysicalBlock < i.LogicalBlock || i.PhysicalBlock%i.LogicalBlock != 0 {
		t.Errorf("bad block sizes: %+v", i)
	}
	if i.Features.Has(backing.CanDiscard) && (i.DiscardUnit <= 0 || i.DiscardUnit%i.LogicalBlock != 0) {
		t.Errorf("bad discard unit: %+v", i)
	}
	if !i.Features.Has(f.Features) || i.Features.Has(backing.DiscardZeroes) && !i.Features.Has(backing.CanDiscard) {
		t.Errorf("features are %06b, want at least %06b", i.Features, f.Features)
	}
	if again, err := f.store.Refresh(); err != nil || again != i {
		t.Errorf("Refresh gave %+v, %v; want %+v", again, err, i)
	}
}

// optional gives the feature that each optional operation needs.
var optional = map[backing.Op]backing.Features{
	backing.OpDiscard:  backing.CanDiscard,
	backing.OpZero:     backing.CanZero,
	backing.OpCopy:     backing.CanCopy,
	backing.OpExtent:   backing.CanMapExtents,
	backing.OpPrefetch: backing.CanPrefetch,

	backing.OpWriteSame:       backing.CanWriteSame,
	backing.OpCompareAndWrite: backing.CanCompareAndWrite,
	backing.OpWriteAtomic:     backing.CanWriteAtomic,
}

func (f *fixture) can(op backing.Op) bool { return f.info.Features.Has(optional[op]) }

func (f *fixture) testBadRequests(t *testing.T) {
	size, block := f.info.Size, int64(f.info.LogicalBlock)
	data := storeio.Pattern(1, int(size))
	f.must(t, &backing.Request{Op: backing.OpWrite, Data: data})
	refuse := func(r backing.Request) {
		t.Helper()
		if err := f.Do(f.store, &r); err == nil || !f.can(r.Op) && !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("op %d on %d bytes at %d from %d gave %v", r.Op, r.Length, r.Offset, r.SourceOffset, err)
		}
	}
	for op := backing.OpRead; op <= backing.OpWriteAtomic; op++ {
		if op == backing.OpFlush {
			continue
		}
		for _, bad := range [][2]int64{
			{size, block}, {size - block, 2 * block}, {-block, block}, {1, block}, {0, block - 1}, {math.MaxInt64 - block + 1, block},
		} {
			refuse(backing.Request{Op: op, Offset: bad[0], Length: bad[1], Data: make([]byte, bad[1]), Source: f.store, SourceOffset: size / 2})
		}
		if _, ok := optional[op]; ok {
			refuse(backing.Request{Op: op, Offset: block, Length: -block, Source: f.store})
		}
		if !f.can(op) {
			refuse(backing.Request{Op: op, Length: block, Source: f.store, SourceOffset: block})
		}
	}
	refuse(backing.Request{})
	refuse(backing.Request{Op: backing.OpCopy, Length: block})
	refuse(backing.Request{Op: backing.OpCopy, Length: block, Source: f.store, SourceOffset: size})
	refuse(backing.Request{Op: backing.OpCopy, Length: 2 * block, Source: f.store, SourceOffset: block})
	f.must(t, &backing.Request{Op: backing.OpWrite, Offset: size})
	f.expect(t, 0, data)
}

// testLarge uses lengths that stores split, or hand to an I/O thread.
func (f *fixture) testLarge(t *testing.T) {
	const part = 3 << 20
	data := storeio.Pattern(2, part+1)[1:] // misaligned
	f.must(t, &backing.Request{Op: backing.OpWrite, Data: data, Durable: true})
	f.expect(t, 0, data)
	if f.can(backing.OpCopy) {
		f.must(t, &backing.Request{Op: backing.OpCopy, Offset: part, Length: part, Source: f.store, Durable: true})
		f.expect(t, part, data)
	}
	if f.can(backing.OpZero) {
		f.must(t, &backing.Request{Op: backing.OpZero, Length: part, Durable: true})
		f.expect(t, 0, make([]byte, part))
	}
}

// testThin checks that the extent map follows writes and discards.
func (f *fixture) testThin(t *testing.T) {
	const start, length = 2 << 20, 4 << 20
	extent := func(offset int64, mapped bool, run int64) {
		t.Helper()
		if !f.can(backing.OpExtent) {
			return
		}
		r := backing.Request{Op: backing.OpExtent, Offset: offset, Length: f.info.Size - offset}
		f.must(t, &r)
		if r.Mapped != mapped || r.Length != run {
			t.Fatalf("at %d: mapped %t for %d bytes, want %t for %d", offset, r.Mapped, r.Length, mapped, run)
		}
	}
	extent(0, false, f.info.Size)
	f.must(t, &backing.Request{Op: backing.OpWrite, Offset: start, Data: storeio.Pattern(3, length), Durable: true})
	extent(0, false, start)
	extent(start, true, length)
	extent(start+length, false, f.info.Size-start-length)
	if !f.can(backing.OpDiscard) {
		return
	}
	f.must(t, &backing.Request{Op: backing.OpDiscard, Offset: start, Length: length / 2, Durable: true})
	extent(0, false, start+length/2)
	extent(start+length/2, true, length/2)
	f.expect(t, start+length/2, storeio.Pattern(3, length)[length/2:])
}

// testDeep has more requests in flight than a ring or the I/O threads take at once.
func (f *fixture) testDeep(t *testing.T) {
	const unit = 4096
	data, got := storeio.Aligned(t, storeSize), storeio.Aligned(t, storeSize)
	storeio.Fill(data, 4)
	requests := make([]backing.Request, storeSize/unit)
	for _, pass := range []backing.Request{{Op: backing.OpWrite, Data: data}, {Op: backing.OpRead, Data: got}} {
		for i := range requests {
			requests[i] = backing.Request{Op: pass.Op, Offset: int64(i * unit), Data: pass.Data[i*unit:][:unit], Durable: i%64 == 0}
			f.Start(f.store, 0, &requests[i])
		}
		f.Wait()
		for i := range requests {
			if err := requests[i].Err; err != nil {
				t.Fatalf("request %d: %v", i, err)
			}
		}
	}
	if !bytes.Equal(got, f.kept(data)) {
		t.Fatal("read other data than was written")
	}
}

// testPollers shares the store, and so its flushes, between goroutines.
func (f *fixture) testPollers(t *testing.T) {
	const pollers, rounds, depth, unit = 4, 8, 4, 4096
	data := storeio.Pattern(5, pollers*rounds*depth*unit)
	var wg sync.WaitGroup
	for p := range pollers {
		wg.Go(func() {
			d := f.way.Driver(1)
			defer d.Close()
			for round := range rounds {
				requests := [depth + 1]backing.Request{depth: {Op: backing.OpFlush}}
				for i := range depth {
					at := ((round*depth+i)*pollers + p) * unit
					requests[i] = backing.Request{Op: backing.OpWrite, Offset: int64(at), Data: data[at:][:unit], Durable: i > 0}
				}
				for i := range requests {
					d.Start(f.store, 0, &requests[i])
				}
				d.Wait()
				for i := range requests {
					if err := requests[i].Err; err != nil {
						t.Errorf("poller %d: %v", p, err)
					}
				}
			}
		})
	}
	wg.Wait()
	f.expect(t, 0, data)
}

// testHuge would show an offset that was cut to 32 bits of bytes or of sectors.
func (f *fixture) testHuge(t *testing.T) {
	unit := max(os.Getpagesize(), f.info.LogicalBlock)
	offsets := []int64{0, 1 << 32, 1 << 41, hugeSize - int64(unit)}
	for i, offset := range offsets {
		f.must(t, &backing.Request{Op: backing.OpWrite, Offset: offset, Data: storeio.Pattern(uint64(i), unit)})
	}
	for i, offset := range offsets {
		f.expect(t, offset, storeio.Pattern(uint64(i), unit))
	}
	if f.can(backing.OpExtent) {
		r := backing.Request{Op: backing.OpExtent, Offset: 1 << 40, Length: hugeSize - 1<<40}
		f.must(t, &r)
		if r.Mapped || r.Length != cmp.Or(f.LongestRun, 1<<40) {
			t.Errorf("mapped %t for %d bytes, want a hole of 1 TiB", r.Mapped, r.Length)
		}
	}
	if f.info.Features.Has(backing.DiscardZeroes) {
		f.must(t, &backing.Request{Op: backing.OpDiscard, Offset: 1<<41 - 1<<28, Length: 1 << 29})
		f.expect(t, 1<<41, make([]byte, unit))
		f.expect(t, 0, storeio.Pattern(0, unit))
	}
}
