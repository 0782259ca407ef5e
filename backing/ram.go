package backing

import (
	"errors"
	"fmt"
	"os"

	"github.com/srptd/srptd/backing/internal/iothread"
	"github.com/srptd/srptd/backing/internal/ram"
	"github.com/srptd/srptd/backing/internal/sys"
	"github.com/srptd/srptd/internal/lend"
)

const (
	// A RAM store changes up to inlineChange bytes, and maps up to inlineExtent,
	// on the poller. Either takes about as long as one large transfer.
	inlineChange = 1 << 20
	inlineExtent = 8 << 30
	// maxRAM keeps the arithmetic on sizes from overflowing.
	maxRAM = 1 << 56
)

// ramStore is the store on a ram.Memory.
type ramStore struct {
	info    Info
	memory  *ram.Memory // nil once closed
	threads *iothread.Group[Request]
}

// NewRAM returns a thin store in memory of size bytes, rounded down to 512. It
// completes requests inline, except for discards, zeroing and copies of more than
// 1 MiB and extent queries of more than 8 GiB.
func NewRAM(size int64) (Store, error) {
	if size < sys.Sector || size > maxRAM {
		return nil, fmt.Errorf("a RAM disk cannot hold %d bytes; give a size from 512 bytes to 64 PiB", size)
	}
	size = sys.RoundDown(size, sys.Sector)
	memory, err := ram.New(size)
	if err != nil {
		return nil, fmt.Errorf("map a RAM disk of %d bytes: %w; give a smaller size", size, err)
	}
	return ramStoreOn(memory), nil
}

func ramStoreOn(memory *ram.Memory) *ramStore {
	s := &ramStore{memory: memory, info: Info{
		Size:          memory.Size(),
		LogicalBlock:  sys.Sector,
		PhysicalBlock: sys.Sector,
		DiscardUnit:   os.Getpagesize(),
		Features:      CanDiscard | DiscardZeroes | CanZero | CanCopy | CanMapExtents,
	}}
	s.threads = iothread.New(rangeThreads, func(r *Request) {
		r.Err = s.doRange(r)
		r.queue.Complete(r)
	})
	return s
}

func (s *ramStore) Info() Info             { return s.info }
func (s *ramStore) Refresh() (Info, error) { return s.info, nil }

// Lendable implements lend.Store.
func (s *ramStore) Lendable() lend.Memory { return s.memory }

func (s *ramStore) Close() error {
	memory := s.memory
	if memory == nil {
		return os.ErrClosed
	}
	s.threads.Close()
	s.memory = nil
	return memory.Free()
}

func (s *ramStore) Submit(q *Queue, r *Request) bool {
	r.Err = s.info.check(s, r)
	switch {
	case r.Err != nil, r.Op == OpFlush, r.span() == 0:
	case r.Op == OpRead:
		s.memory.Read(r.Offset, r.Data)
	case r.Op == OpWrite:
		s.memory.Write(r.Offset, r.Data)
	case r.Length <= inlineChange, r.Op == OpExtent && r.Length <= inlineExtent:
		r.Err = s.doRange(r)
	default:
		r.queue = q
		s.threads.Submit(r, &r.link)
		return false
	}
	return true
}

// memorySource is a store that a RAM store can copy from.
type memorySource interface{ copyMemory() *ram.Memory }

func (s *ramStore) copyMemory() *ram.Memory { return s.memory }

func (s *ramStore) doRange(r *Request) error {
	end := r.Offset + r.Length
	switch r.Op {
	case OpDiscard:
		s.memory.Discard(r.Offset, end)
	case OpZero:
		s.memory.Zero(r.Offset, end)
	case OpExtent:
		r.Mapped, end = s.memory.Extent(r.Offset, end)
		r.Length = end - r.Offset
	default:
		source, ok := CopyOrigin(r.Source).(memorySource)
		if !ok {
			return errors.ErrUnsupported
		}
		s.memory.CopyFrom(source.copyMemory(), r.SourceOffset, r.Offset, r.Length)
	}
	return nil
}
