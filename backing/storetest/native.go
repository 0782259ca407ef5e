package storetest

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

func (f *fixture) testWriteSame(t *testing.T) {
	if !f.can(backing.OpWriteSame) {
		return // testBadRequests sees that it is refused.
	}
	const start, length = 1<<20 - 8192, 3 << 20
	want := storeio.Pattern(7, storeSize)
	f.must(t, &backing.Request{Op: backing.OpWrite, Data: want})
	for _, block := range [][]byte{storeio.Pattern(8, f.info.LogicalBlock), make([]byte, 4096), storeio.Pattern(9, 4096)} {
		f.must(t, &backing.Request{Op: backing.OpWriteSame, Offset: start, Length: length, Data: block})
		copy(want[start:], bytes.Repeat(block, length/len(block)))
		f.expect(t, 0, want)
	}
	for _, block := range [][]byte{nil, storeio.Pattern(8, 64), storeio.Pattern(8, 3*4096)} {
		if f.Do(f.store, &backing.Request{Op: backing.OpWriteSame, Length: 4 * 4096, Data: block}) == nil {
			t.Errorf("a pattern of %d bytes was taken", len(block))
		}
	}
}

func (f *fixture) testCompareAndWrite(t *testing.T) {
	if !f.can(backing.OpCompareAndWrite) {
		return
	}
	size := f.info.MaxCompare
	swap := func(offset int64, old, data []byte) error {
		return f.Do(f.store, &backing.Request{Op: backing.OpCompareAndWrite, Offset: offset, Length: int64(len(data)), Data: slices.Concat(old, data)})
	}
	for _, offset := range []int64{0, 5<<20 + 3*int64(size), storeSize - int64(size)} {
		data := storeio.Pattern(10, size)
		if err := swap(offset, make([]byte, size), data); err != nil {
			t.Fatalf("at %d, on blocks never written: %v", offset, err)
		}
		for _, at := range []int{0, 77, size - 1} {
			wrong := slices.Clone(data)
			wrong[at]++
			if err := swap(offset, wrong, storeio.Pattern(11, size)); !errors.Is(err, backing.MiscompareError(at)) {
				t.Errorf("at %d, a difference in byte %d gave %v", offset, at, err)
			}
		}
		f.expect(t, offset, data)
	}
	long := size + f.info.LogicalBlock
	if swap(1<<20, make([]byte, long), storeio.Pattern(12, long)) == nil {
		t.Errorf("%d bytes were taken, beyond the limit of %d", long, size)
	}
}

// testWriteAtomic cannot cut the power, so it checks only the data and the limits.
func (f *fixture) testWriteAtomic(t *testing.T) {
	if !f.can(backing.OpWriteAtomic) {
		return
	}
	least, most := f.info.AtomicMin, f.info.AtomicMax
	if least < f.info.LogicalBlock || least > most {
		t.Fatalf("the limits are %d and %d", least, most)
	}
	for size := least; size <= min(most, storeSize/4); size *= 2 {
		data := storeio.Pattern(13, size+1)[1:] // misaligned
		f.must(t, &backing.Request{Op: backing.OpWriteAtomic, Offset: int64(size), Data: data, Durable: size == least})
		for _, bad := range [][2]int{{size / 2, size}, {0, 3 * size}} {
			if f.Do(f.store, &backing.Request{Op: backing.OpWriteAtomic, Offset: int64(bad[0]), Data: make([]byte, bad[1])}) == nil {
				t.Errorf("%d bytes at %d were taken", bad[1], bad[0])
			}
		}
		f.expect(t, int64(size), data)
	}
}
