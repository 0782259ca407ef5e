package faultstore

import (
	"slices"

	"github.com/srptd/srptd/backing"
)

// Match picks requests. It is called once for each request that no older rule took.
type Match func(*backing.Request) bool

// Any matches every request.
func Any(*backing.Request) bool { return true }

// Changes matches writes, discards, zeroing and copies.
func Changes(r *backing.Request) bool {
	return r.Op == backing.OpWrite || r.Op == backing.OpDiscard || r.Op == backing.OpZero || r.Op == backing.OpCopy
}

// Ops matches the given operations.
func Ops(ops ...backing.Op) Match {
	return func(r *backing.Request) bool { return slices.Contains(ops, r.Op) }
}

// Touching matches what m matches within length bytes at offset. A flush touches nothing.
func Touching(offset, length int64, m Match) Match {
	return func(r *backing.Request) bool {
		return r.Op != backing.OpFlush && max(r.Offset, offset) < min(r.Offset+span(r), offset+length) && m(r)
	}
}

// Nth matches only the nth request, from 1, that m matches.
func Nth(n int, m Match) Match {
	return func(r *backing.Request) bool {
		if !m(r) {
			return false
		}
		n--
		return n == 0
	}
}

// Chance matches a share, from 0 to 1, of what m matches, chosen by the seed.
// It is only for rules of s.
func (s *Store) Chance(share float64, m Match) Match {
	return func(r *backing.Request) bool { return m(r) && s.random.Float64() < share }
}

// Rule is a standing order to fail or hold requests.
type Rule struct {
	store *Store
	match Match
	err   error // nil holds
	hits  int
}

// Fail makes matching requests fail inline with err, and have no effect. Unlike
// a file's, a failed flush has no bearing on the next.
func (s *Store) Fail(m Match, err error) *Rule {
	if err == nil {
		panic("faultstore: Fail needs an error")
	}
	return s.add(&Rule{store: s, match: m, err: err})
}

// Hold keeps matching requests until they are released.
func (s *Store) Hold(m Match) *Rule { return s.add(&Rule{store: s, match: m}) }

func (s *Store) add(rule *Rule) *Rule {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, rule)
	return rule
}

// Remove ends the rule. What it has held stays held.
func (r *Rule) Remove() {
	s := r.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = slices.DeleteFunc(s.rules, func(other *Rule) bool { return other == r })
}

// Hits returns the number of requests that the rule has failed or held.
func (r *Rule) Hits() int {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	return r.hits
}

// Heal removes every rule and releases every held request.
func (s *Store) Heal() {
	s.mu.Lock()
	s.rules = nil
	s.mu.Unlock()
	s.ReleaseAll()
}

func (s *Store) matchLocked(r *backing.Request) *Rule {
	for _, rule := range s.rules {
		if rule.match(r) {
			rule.hits++
			return rule
		}
	}
	return nil
}
