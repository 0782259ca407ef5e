package srp

import (
	"fmt"
	"sync/atomic"

	"github.com/srptd/srptd/srp/internal/pages"
)

// memoryBudget holds all registered memory to one limit. Any goroutine may use it.
type memoryBudget struct {
	limit int64
	used  atomic.Int64 // by buffers
	lent  atomic.Int64 // by RAM disks, which give it back when it is needed
}

func (b *memoryBudget) free() int64 { return b.limit - b.used.Load() - b.lent.Load() }

// memory is a whole registered region.
type memory struct {
	window
	region Region
}

// window is registered memory, with its attributes at hand for the hot path.
type window struct {
	bytes []byte
	addr  uint64
	key   Key
}

func (b *memoryBudget) register(d Device, size int, access Access) (memory, error) {
	if b.used.Add(int64(size))+b.lent.Load() > b.limit {
		b.used.Add(-int64(size))
		return memory{}, fmt.Errorf("all %d MiB of buffer memory are in use; raise memory_limit", b.limit>>20)
	}
	region, err := d.Register(size, access)
	if err != nil {
		b.used.Add(-int64(size))
		return memory{}, err
	}
	return memoryOf(region, size), nil
}

func memoryOf(region Region, size int) memory {
	return memory{region: region, window: window{bytes: region.Bytes()[:size], addr: region.Addr(), key: region.LocalKey()}}
}

func (b *memoryBudget) release(all ...memory) {
	for _, m := range all {
		if m.region != nil {
			m.region.Close()
			b.used.Add(-int64(len(m.bytes)))
		}
	}
}

// set makes w a part of m.
func (w *window) set(m *memory, offset, length int) {
	w.bytes, w.addr, w.key = m.bytes[offset:offset+length:offset+length], m.addr+uint64(offset), m.key
}

func (w *window) span(offset, length int) Span {
	return Span{Addr: w.addr + uint64(offset), Length: uint32(length), Key: w.key}
}

// maxPool is the most memory for the data buffers of one poller.
const maxPool = 256 << 20

// poolLimit leaves half of the memory for receive buffers, so that busy hosts cannot keep others out.
func (t *Target) poolLimit() int {
	return max(min(maxPool, t.opts.MemoryLimit/2/t.opts.Pollers), pages.SlabSize)
}
