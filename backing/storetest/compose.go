package storetest

import (
	"bytes"
	"errors"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// testGrow accepts a refusal only if it is plain, and the subject has not promised to grow.
func (f *fixture) testGrow(t *testing.T) {
	const unit = 64 << 10
	old, added := storeio.Pattern(13, unit), storeio.Pattern(14, unit)
	f.must(t, &backing.Request{Op: backing.OpWrite, Offset: storeSize - unit, Data: old})
	if info, err := backing.Grow(f.store, storeSize/2); err != nil || info.Size != storeSize {
		t.Fatalf("growing to a smaller size gave %d bytes, %v", info.Size, err)
	}
	info, err := backing.Grow(f.store, 2*storeSize)
	switch size := f.store.Info().Size; {
	case err == nil && info.Size >= 2*storeSize && size == info.Size:
		f.expect(t, storeSize, make([]byte, unit))
		f.must(t, &backing.Request{Op: backing.OpWrite, Offset: 2*storeSize - unit, Data: added})
		f.expect(t, 2*storeSize-unit, added)
	case f.Grows || !errors.Is(err, errors.ErrUnsupported) || size != storeSize:
		t.Fatalf("growing to %d bytes left %d: %v", 2*storeSize, size, err)
	}
	f.expect(t, storeSize-unit, old)
}

// testCopyBetween copies to and from other stores. A store may refuse, but must then change nothing.
func (f *fixture) testCopyBetween(t *testing.T) {
	const length = 64 << 10
	inMemory, err := backing.NewRAM(storeSize)
	if err != nil {
		t.Fatal(err)
	}
	for _, store := range []backing.Store{inMemory, f.Open(t, storeSize)} {
		other := &fixture{Driver: f.Driver, store: store}
		other.Forgets = f.Forgets && store != inMemory
		for _, pair := range [][2]*fixture{{f, other}, {other, f}} {
			from, to := pair[0], pair[1]
			data, want := storeio.Pattern(15, length), storeio.Pattern(16, length)
			from.must(t, &backing.Request{Op: backing.OpWrite, Data: data})
			to.must(t, &backing.Request{Op: backing.OpWrite, Offset: length, Data: want})
			err := f.Do(to.store, &backing.Request{Op: backing.OpCopy, Offset: length, Length: length, Source: from.store, Destination: to.store})
			if err == nil {
				want = from.kept(data)
			} else if !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("a copy from %T to %T: %v", from.store, to.store, err)
			}
			to.expect(t, length, want)
		}
		if err := store.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	}
}

// testCopyOrigin holds a wrapper to its promise that the store inside has the same bytes.
func (f *fixture) testCopyOrigin(t *testing.T) {
	data, got := storeio.Pattern(17, 1<<20), make([]byte, 1<<20)
	f.must(t, &backing.Request{Op: backing.OpWrite, Data: data})
	origin := backing.CopyOrigin(f.store)
	if err := f.Do(origin, &backing.Request{Op: backing.OpRead, Data: got}); err != nil || !bytes.Equal(got, f.kept(data)) {
		t.Fatalf("copies are taken from %T, which lacks what was written (%v); a wrapper that changes, moves or holds back data is not Verbatim", origin, err)
	}
}
