package faultstore

import (
	"maps"
	"slices"

	"github.com/srptd/srptd/backing"
)

const (
	// maxVersions bounds what is kept of a block that is written again and again.
	maxVersions = 4
	readStep    = 1 << 20
)

// changeCount numbers the unflushed changes in the order in which they landed.
type changeCount uint64

// version is what a block held until a change.
type version struct {
	offset int64
	data   []byte
	until  changeCount
}

// cache stands for a volatile write cache. The inner store always holds the
// newest data; this holds what a power cut may bring back.
type cache struct {
	changes changeCount
	blocks  map[int64][]version // by offset, oldest first; the first is on stable media
}

func (c *cache) record(before []version) {
	c.changes++
	for _, v := range before {
		v.until = c.changes
		versions := append(c.blocks[v.offset], v)
		if len(versions) > maxVersions {
			versions = slices.Delete(versions, 1, 2)
		}
		c.blocks[v.offset] = versions
	}
}

// flush makes the changes up to last durable.
func (c *cache) flush(last changeCount) {
	for offset, versions := range c.blocks {
		versions = slices.DeleteFunc(versions, func(v version) bool { return v.until <= last })
		c.blocks[offset] = versions
		if len(versions) == 0 {
			delete(c.blocks, offset)
		}
	}
}

// settle makes one range durable.
func (c *cache) settle(start, length int64) {
	maps.DeleteFunc(c.blocks, func(offset int64, _ []version) bool { return offset >= start && offset-start < length })
}

// overwrittenLocked reads the blocks that r is about to change without making
// the change durable. It skips holes that stay zeros, so a huge discard is cheap.
func (s *Store) overwrittenLocked(r *backing.Request) ([]version, error) {
	info := s.Info()
	if !Changes(r) || r.Durable || r.Offset < 0 || span(r) > info.Size-r.Offset {
		return nil, nil
	}
	skipHoles := (r.Op == backing.OpDiscard || r.Op == backing.OpZero) && info.Features.Has(backing.CanMapExtents)
	var before []version
	for offset, end := r.Offset, r.Offset+span(r); offset < end; {
		run := backing.Request{Op: backing.OpExtent, Offset: offset, Length: end - offset, Mapped: true}
		if skipHoles {
			if err := s.doLocked(&run); err != nil {
				return nil, err
			}
		}
		if !run.Mapped {
			offset += run.Length
			continue
		}
		data := make([]byte, min(run.Length, readStep))
		if err := s.doLocked(&backing.Request{Op: backing.OpRead, Offset: offset, Data: data}); err != nil {
			return nil, err
		}
		for block := range slices.Chunk(data, info.LogicalBlock) {
			before = append(before, version{offset: offset, data: block})
			offset += int64(len(block))
		}
	}
	return before, nil
}

// Unflushed returns the number of logical blocks that a power cut could change.
func (s *Store) Unflushed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.cache.blocks)
}

// PowerCut fails the held requests with ErrPowerCut, and loses a share, from 0 to
// 1, of the changes that are not durable. The seed decides for each logical block,
// so a longer write may be torn. The store then works on, with its rules, as
// after a restart. The error is the inner store's.
func (s *Store) PowerCut(share float64) error {
	for _, h := range s.Held() {
		h.Fail(ErrPowerCut)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.cache.blocks)
	for _, offset := range slices.Sorted(maps.Keys(s.cache.blocks)) {
		versions := s.cache.blocks[offset]
		kept := len(versions)
		for kept > 0 && s.random.Float64() < share {
			kept--
		}
		if kept == len(versions) {
			continue
		}
		if err := s.doLocked(&backing.Request{Op: backing.OpWrite, Offset: offset, Data: versions[kept].data}); err != nil {
			return err
		}
	}
	return nil
}
