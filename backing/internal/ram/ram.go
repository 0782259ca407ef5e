// Package ram is the engine for disks in memory.
package ram

import (
	"fmt"
	"math/bits"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// Memory is a thin array of bytes. It lies in a file in memory, where untouched pages
// cost nothing, and which another process can map. Its layout is therefore fixed.
// Any goroutine may use it; ranges must be within it, and not empty.
type Memory struct {
	fd        int
	size      int64
	pageShift int
	mapping   []byte   // data, then mapped
	data      []byte   // a page whose bit in mapped is clear holds zeros
	mapped    []uint64 // one bit per page, accessed atomically
	pins      pins
}

// layout returns the lengths of the data and of the whole file, for size bytes.
func layout(size int64) (data, whole int64) {
	page := os.Getpagesize()
	data = sys.RoundUp(size, page)
	return data, data + sys.RoundUp(data/int64(page), 64)/8
}

// New returns size bytes that read as zeros.
func New(size int64) (*Memory, error) {
	fd, err := unix.MemfdCreate("srptd-ram", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_, whole := layout(size)
	if err := unix.Ftruncate(fd, whole); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return Map(fd, size)
}

// Map returns the memory on the Descriptor of one of that size. It closes the descriptor if it fails.
func Map(fd int, size int64) (*Memory, error) {
	dataSize, whole := layout(size)
	mapping, err := mapWhole(fd, whole)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	// The advice only keeps hosts' data out of core dumps, so a refusal is harmless.
	_ = unix.Madvise(mapping, unix.MADV_DONTDUMP)
	return &Memory{
		fd:        fd,
		size:      size,
		pageShift: bits.TrailingZeros(uint(os.Getpagesize())),
		mapping:   mapping,
		data:      mapping[:dataSize],
		mapped:    sys.Words(mapping[dataSize:]),
	}, nil
}

func mapWhole(fd int, length int64) ([]byte, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	if st.Size != length {
		return nil, fmt.Errorf("its memory has %d bytes in place of %d", st.Size, length)
	}
	return unix.Mmap(fd, 0, int(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
}

// Descriptor is valid until Free.
func (m *Memory) Descriptor() int { return m.fd }

// Read fills data from offset. It does not look at holes, which would give them pages.
func (m *Memory) Read(offset int64, data []byte) {
	for end := offset + int64(len(data)); offset < end; {
		mapped, next := m.Extent(offset, end)
		if mapped {
			copy(data, m.data[offset:next])
		} else {
			clear(data[:next-offset])
		}
		offset, data = next, data[next-offset:]
	}
}

// Zero fills a range with zeros, and keeps its pages.
func (m *Memory) Zero(start, end int64) {
	clear(m.data[start:end])
	m.mark(start, end, true)
}

// Write stores data at offset. It marks pages after it fills them, and Discard
// unmarks them before it drops them, so a race between the two leaves
// no data in an unmarked page.
func (m *Memory) Write(offset int64, data []byte) {
	copy(m.data[offset:], data)
	m.mark(offset, offset+int64(len(data)), true)
}

// Discard zeroes a range, and frees the pages that it covers whole, unless they are pinned.
func (m *Memory) Discard(start, end int64) {
	if end == m.size {
		end = int64(len(m.data))
	}
	first := min(sys.RoundUp(start, 1<<m.pageShift), end)
	last := max(sys.RoundDown(end, 1<<m.pageShift), first)
	m.clearWithinPage(start, first)
	m.clearWithinPage(last, end)
	if first == last {
		return
	}
	m.mark(first, last, false)
	m.drop(span{first, last})
}

func (m *Memory) clearWithinPage(start, end int64) {
	if start == end {
		return
	}
	if mapped, _ := m.Extent(start, end); mapped {
		clear(m.data[start:end])
	}
}

// CopyFrom copies holes as holes.
func (m *Memory) CopyFrom(source *Memory, from, to, length int64) {
	for end := from + length; from < end; {
		mapped, next := source.Extent(from, end)
		if mapped {
			m.Write(to, source.data[from:next])
		} else {
			m.Discard(to, to+next-from)
		}
		from, to = next, to+next-from
	}
}

// mark sets the state of every page that the range touches. It writes only the
// words that change, so that pollers do not fight over their cache lines.
func (m *Memory) mark(start, end int64, mapped bool) {
	last := uint64(end-1) >> m.pageShift
	for page := uint64(start) >> m.pageShift; page <= last; page = (page | 63) + 1 {
		mask := ^uint64(0) << (page % 64)
		if page/64 == last/64 {
			mask &= ^uint64(0) >> (63 - last%64)
		}
		word := &m.mapped[page/64]
		switch set := atomic.LoadUint64(word) & mask; {
		case mapped && set != mask:
			atomic.OrUint64(word, mask)
		case !mapped && set != 0:
			atomic.AndUint64(word, ^mask)
		}
	}
}

// Extent returns the state of the byte at start, and where before end that state stops.
func (m *Memory) Extent(start, end int64) (mapped bool, stop int64) {
	page := start >> m.pageShift
	word := atomic.LoadUint64(&m.mapped[page/64])
	same := -(word >> (page % 64) & 1) // all ones if mapped
	for {
		if other := (word ^ same) >> (page % 64); other != 0 {
			page += int64(bits.TrailingZeros64(other))
			break
		}
		page = (page | 63) + 1
		if page<<m.pageShift >= end {
			break
		}
		word = atomic.LoadUint64(&m.mapped[page/64])
	}
	return same != 0, min(page<<m.pageShift, end)
}
