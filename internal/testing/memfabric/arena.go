package memfabric

import "math/bits"

// The Go allocator aligns powers of two up to this size to their size, and
// anything larger to a page.
const smallObject = 32 << 10

// Arena keeps the memory of closed regions for later ones. It serves one fabric
// at a time. Unlike a device it does not zero what it hands out again, which
// makes a large region free and leaves stale bytes for a test to look for.
type Arena struct {
	all, free [bits.UintSize][][]byte // By the logarithm of their length.
}

// UseArena makes the fabric's regions come from a. Call it before any is registered.
// The arena takes back what the fabric before still had, which must not be used again.
func (f *Fabric) UseArena(a *Arena) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.arena = a
	for order, rooms := range a.all {
		a.free[order] = append(a.free[order][:0], rooms...)
	}
}

// take returns at least size bytes, page-aligned. The arena may be nil.
func (a *Arena) take(size int) []byte {
	if a == nil && size > smallObject {
		return make([]byte, size)
	}
	order := bits.Len(uint(max(size, pageSize) - 1))
	if a == nil {
		return make([]byte, 1<<order)
	}
	if len(a.free[order]) == 0 {
		room := make([]byte, 1<<order)
		a.all[order] = append(a.all[order], room)
		return room
	}
	last := len(a.free[order]) - 1
	room := a.free[order][last]
	a.free[order] = a.free[order][:last]
	return room
}

func (a *Arena) give(room []byte) {
	if a != nil {
		order := bits.Len(uint(len(room) - 1))
		a.free[order] = append(a.free[order], room)
	}
}
