package backing

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// A RAM store changes up to inlineChange bytes, and maps up to inlineExtent,
	// on the poller. Either takes about as long as one large transfer.
	inlineChange = 1 << 20
	inlineExtent = 8 << 30
	// maxRAM keeps the arithmetic on sizes from overflowing.
	maxRAM = 1 << 56
)

// ram keeps its bytes outside the Go heap, where untouched pages cost nothing.
type ram struct {
	info      Info
	pageShift int
	memory    []byte   // the mapping: data, then mapped
	data      []byte   // a page whose bit in mapped is clear reads as zeros
	mapped    []uint64 // one bit per page, accessed atomically
	workers   *workers
}

// NewRAM returns a thin store in memory of size bytes, rounded down to 512. It
// completes requests inline, except for discards, zeroing and copies of more than
// 1 MiB and extent queries of more than 8 GiB.
func NewRAM(size int64) (Store, error) {
	if size < sector || size > maxRAM {
		return nil, fmt.Errorf("a RAM disk cannot hold %d bytes; give a size from 512 bytes to 64 PiB", size)
	}
	size = roundDown(size, sector)
	page := os.Getpagesize()
	dataSize := roundUp(size, page)
	memory, err := unix.Mmap(-1, 0, int(dataSize+roundUp(dataSize/int64(page), 64)/8),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map a RAM disk of %d bytes: %w; give a smaller size", size, err)
	}
	// The advice only keeps hosts' data out of core dumps, so a refusal is harmless.
	_ = unix.Madvise(memory, unix.MADV_DONTDUMP)
	m := &ram{
		info: Info{
			Size:          size,
			LogicalBlock:  sector,
			PhysicalBlock: sector,
			DiscardUnit:   page,
			Features:      CanDiscard | DiscardZeroes | CanZero | CanCopy | CanMapExtents,
		},
		pageShift: bits.TrailingZeros(uint(page)),
		memory:    memory,
		data:      memory[:dataSize],
		mapped:    words(memory[dataSize:]),
	}
	m.workers = newWorkers(rangeWorkers, func(r *Request) {
		r.Err = m.doRange(r)
		r.queue.Complete(r)
	})
	return m, nil
}

func (m *ram) Info() Info             { return m.info }
func (m *ram) Refresh() (Info, error) { return m.info, nil }

func (m *ram) Close() error {
	if m.memory == nil {
		return os.ErrClosed
	}
	m.workers.close()
	memory := m.memory
	m.memory, m.data, m.mapped = nil, nil, nil
	return unix.Munmap(memory)
}

func (m *ram) Submit(q *Queue, r *Request) bool {
	if r.Err = m.info.check(m, r); r.Err != nil || r.Op == OpFlush || r.span() == 0 {
		return true
	}
	switch {
	case r.Op == OpRead:
		copy(r.Data, m.data[r.Offset:])
	case r.Op == OpWrite:
		m.write(r.Offset, r.Data)
	case r.Length <= inlineChange, r.Op == OpExtent && r.Length <= inlineExtent:
		r.Err = m.doRange(r)
	default:
		r.queue = q
		m.workers.submit(r)
		return false
	}
	return true
}

func (m *ram) doRange(r *Request) error {
	end := r.Offset + r.Length
	switch r.Op {
	case OpDiscard:
		m.discard(r.Offset, end)
	case OpZero:
		clear(m.data[r.Offset:end])
		m.mark(r.Offset, end, true)
	case OpExtent:
		r.Mapped, end = m.run(r.Offset, end)
		r.Length = end - r.Offset
	default:
		source, ok := CopyOrigin(r.Source).(memorySource)
		if !ok {
			return errors.ErrUnsupported
		}
		m.copyFrom(source.copyMemory(), r.SourceOffset, r.Offset, r.Length)
	}
	return nil
}

// write marks pages after it fills them, and discard unmarks them before it
// drops them, so a race between the two leaves no data in an unmarked page.
func (m *ram) write(offset int64, data []byte) {
	copy(m.data[offset:], data)
	m.mark(offset, offset+int64(len(data)), true)
}

func (m *ram) discard(start, end int64) {
	if end == m.info.Size {
		end = int64(len(m.data))
	}
	first := min(roundUp(start, m.info.DiscardUnit), end)
	last := max(roundDown(end, m.info.DiscardUnit), first)
	m.clearWithinPage(start, first)
	m.clearWithinPage(last, end)
	if first == last {
		return
	}
	m.mark(first, last, false)
	if unix.Madvise(m.data[first:last], unix.MADV_DONTNEED) != nil {
		clear(m.data[first:last]) // locked pages cannot be dropped
	}
}

func (m *ram) clearWithinPage(start, end int64) {
	if start == end {
		return
	}
	if mapped, _ := m.run(start, end); mapped {
		clear(m.data[start:end])
	}
}

// memorySource is a store that a RAM store can copy from.
type memorySource interface{ copyMemory() *ram }

func (m *ram) copyMemory() *ram { return m }

// copyFrom copies holes as holes.
func (m *ram) copyFrom(source *ram, from, to, length int64) {
	for end := from + length; from < end; {
		mapped, next := source.run(from, end)
		if mapped {
			m.write(to, source.data[from:next])
		} else {
			m.discard(to, to+next-from)
		}
		from, to = next, to+next-from
	}
}

// mark sets the state of every page that the range touches. It writes only the
// words that change, so that pollers do not fight over their cache lines.
func (m *ram) mark(start, end int64, mapped bool) {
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

// run returns the state of the byte at start, and where before end that state stops.
func (m *ram) run(start, end int64) (mapped bool, stop int64) {
	page := start >> m.pageShift
	word := atomic.LoadUint64(&m.mapped[page/64])
	same := -(word >> (page % 64) & 1) // all ones if mapped
	for {
		if other := (word ^ same) >> (page % 64); other != 0 {
			page += int64(bits.TrailingZeros64(other))
			break
		}
		if page = (page | 63) + 1; page<<m.pageShift >= end {
			break
		}
		word = atomic.LoadUint64(&m.mapped[page/64])
	}
	return same != 0, min(page<<m.pageShift, end)
}
