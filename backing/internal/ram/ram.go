// Package ram is the engine for disks in memory.
package ram

import (
	"math/bits"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// Memory is a thin array of bytes. It lies outside the Go heap, where untouched
// pages cost nothing. Any goroutine may use it; ranges must be within it, and not empty.
type Memory struct {
	size      int64
	pageShift int
	mapping   []byte   // data, then mapped
	data      []byte   // a page whose bit in mapped is clear reads as zeros
	mapped    []uint64 // one bit per page, accessed atomically
	pins      pins
}

// New returns size bytes that read as zeros.
func New(size int64) (*Memory, error) {
	page := os.Getpagesize()
	dataSize := sys.RoundUp(size, page)
	mapping, err := unix.Mmap(-1, 0, int(dataSize+sys.RoundUp(dataSize/int64(page), 64)/8),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	// After a fork, copy-on-write could leave an adapter with the child's pages.
	if err := unix.Madvise(mapping, unix.MADV_DONTFORK); err != nil {
		_ = unix.Munmap(mapping)
		return nil, err
	}
	// The advice only keeps hosts' data out of core dumps, so a refusal is harmless.
	_ = unix.Madvise(mapping, unix.MADV_DONTDUMP)
	return &Memory{
		size:      size,
		pageShift: bits.TrailingZeros(uint(page)),
		mapping:   mapping,
		data:      mapping[:dataSize],
		mapped:    sys.Words(mapping[dataSize:]),
	}, nil
}

// Read fills data from offset.
func (m *Memory) Read(offset int64, data []byte) { copy(data, m.data[offset:]) }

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
