package srp

import "github.com/srptd/srptd/srp/wire"

// tagSet holds a channel's requests that have not been answered. One has a place of its
// own, so that a channel with a single request touches no chain. The rest are chained by hash.
type tagSet struct {
	single  *command
	chained int
	chains  [64]*command
}

func (s *tagSet) chain(tag wire.Tag) **command {
	const golden = 0x9e3779b97f4a7c15
	// Hosts count in either byte order, so both halves must reach the top bits.
	return &s.chains[uint64(tag^tag>>32)*golden>>58]
}

func (s *tagSet) has(tag wire.Tag) bool {
	if s.single != nil && s.single.request.Tag == tag {
		return true
	}
	if s.chained == 0 {
		return false
	}
	for c := *s.chain(tag); c != nil; c = c.sameHash {
		if c.request.Tag == tag {
			return true
		}
	}
	return false
}

func (s *tagSet) add(c *command) {
	if s.single == nil {
		s.single = c
		return
	}
	s.chained++
	head := s.chain(c.request.Tag)
	c.sameHash, *head = *head, c
}

func (s *tagSet) remove(c *command) {
	if s.single == c {
		s.single = nil
		return
	}
	s.chained--
	link := s.chain(c.request.Tag)
	for *link != c {
		link = &(*link).sameHash
	}
	*link, c.sameHash = c.sameHash, nil
}

// hasImmediate reports whether any of the commands has immediate data.
func (s *tagSet) hasImmediate() bool {
	if s.single != nil && s.single.hasImmediate() {
		return true
	}
	for _, c := range s.chains {
		for ; c != nil; c = c.sameHash {
			if c.hasImmediate() {
				return true
			}
		}
	}
	return false
}

func (c *command) hasImmediate() bool { return !c.management && len(c.task.Immediate) > 0 }
