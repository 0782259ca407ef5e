package ram

import (
	"cmp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// span is the bytes from start up to end.
type span struct{ start, end int64 }

// pins are the ranges that an adapter may be reading. It knows their physical pages, so
// if one of those were dropped, it would go on sending what the page last held.
type pins struct {
	mu       sync.Mutex // is never held across a system call
	spans    []span     // sorted by start; replaced, never changed in place
	dropping int        // calls that are dropping pages, during which nothing can be pinned
	closed   bool
	disowned bool // another process goes on with the pages
}

// Size returns the length in bytes.
func (m *Memory) Size() int64 { return m.size }

// Written reports whether no page of the range is a hole.
func (m *Memory) Written(offset, length int64) bool {
	mapped, stop := m.Extent(offset, offset+length)
	return mapped && stop == offset+length
}

// Pin returns a written range that starts on a page, and keeps its pages until Unpin.
// It returns nil if the range has holes, or a discard is under way, or after Free.
func (m *Memory) Pin(offset, length int64) []byte {
	p := &m.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.dropping > 0 || !m.Written(offset, length) {
		return nil
	}
	at, _ := slices.BinarySearchFunc(p.spans, offset, func(s span, start int64) int { return cmp.Compare(s.start, start) })
	p.spans = slices.Insert(slices.Clone(p.spans), at, m.pagesOf(offset, length))
	return m.data[offset : offset+length : offset+length]
}

// Unpin undoes one Pin.
func (m *Memory) Unpin(offset, length int64) {
	p := &m.pins
	p.mu.Lock()
	at := slices.Index(p.spans, m.pagesOf(offset, length))
	p.spans = slices.Delete(slices.Clone(p.spans), at, at+1)
	last := p.closed && p.dropping == 0 && len(p.spans) == 0
	p.mu.Unlock()
	if last {
		_ = m.unmap() // It fails only for a range that is not a mapping.
	}
}

// Disown makes Free leave the pages as they are.
func (m *Memory) Disown() {
	m.pins.mu.Lock()
	defer m.pins.mu.Unlock()
	m.pins.disowned = true
}

// Free gives the memory back, and pinned pages once they are unpinned. Only Size, Pin
// and Unpin may be called from then on.
func (m *Memory) Free() error {
	p := &m.pins
	p.mu.Lock()
	p.closed = true
	p.dropping++
	pinned, disowned := p.spans, p.disowned
	p.mu.Unlock()
	if len(pinned) > 0 && !disowned {
		m.dropAround(pinned, span{0, int64(len(m.data))}, func(span) {})
	}
	_ = unix.Close(m.fd) // The mapping keeps the pages.
	if m.endDropping() {
		return m.unmap()
	}
	return nil
}

func (m *Memory) unmap() error {
	mapping := m.mapping
	m.mapping, m.data, m.mapped = nil, nil, nil
	return unix.Munmap(mapping)
}

func (m *Memory) pagesOf(offset, length int64) span {
	return span{offset, offset + (length-1)>>m.pageShift<<m.pageShift + 1<<m.pageShift}
}

// drop makes whole pages read as zeros, and frees those that are not pinned.
func (m *Memory) drop(pages span) {
	p := &m.pins
	p.mu.Lock()
	p.dropping++
	pinned := p.spans
	p.mu.Unlock()
	m.dropAround(pinned, pages, func(kept span) { clear(m.data[kept.start:kept.end]) })
	m.endDropping()
}

// endDropping reports whether nothing is pinned.
func (m *Memory) endDropping() (unpinned bool) {
	m.pins.mu.Lock()
	defer m.pins.mu.Unlock()
	m.pins.dropping--
	return len(m.pins.spans) == 0
}

// dropAround frees the pages that are not pinned, and calls kept for the others.
func (m *Memory) dropAround(pinned []span, pages span, kept func(span)) {
	free := func(s span) {
		// MADV_REMOVE would do the same, but QEMU's user mode reports success without doing it.
		if s.start < s.end && sys.Fallocate(m.fd, unix.FALLOC_FL_PUNCH_HOLE, s.start, s.end-s.start) != nil {
			kept(s)
		}
	}
	for _, pin := range pinned {
		if both := (span{max(pin.start, pages.start), min(pin.end, pages.end)}); both.start < both.end {
			free(span{pages.start, both.start})
			kept(both)
			pages.start = both.end
		}
	}
	free(pages)
}
