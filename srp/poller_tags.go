package srp

import "github.com/srptd/srptd/srp/wire"

// tagSet holds a channel's requests that have not been answered, chained by hash.
type tagSet [64]*command

func (s *tagSet) chain(tag wire.Tag) **command {
	const golden = 0x9e3779b97f4a7c15
	// Hosts count in either byte order, so both halves must reach the top bits.
	return &s[uint64(tag^tag>>32)*golden>>58]
}

func (s *tagSet) has(tag wire.Tag) bool {
	for c := *s.chain(tag); c != nil; c = c.sameHash {
		if c.request.Tag == tag {
			return true
		}
	}
	return false
}

func (s *tagSet) add(c *command) {
	head := s.chain(c.request.Tag)
	c.sameHash, *head = *head, c
}

func (s *tagSet) remove(c *command) {
	link := s.chain(c.request.Tag)
	for *link != c {
		link = &(*link).sameHash
	}
	*link, c.sameHash = c.sameHash, nil
}
