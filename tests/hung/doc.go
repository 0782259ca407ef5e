// Package hung checks that no hung store holds up a host that does not use it.
//
// Its tests build with the tag "guest", and need a guest whose clock counts
// instructions, so that the host's load cannot move what they time. TestCases has
// the ways in which a store is known to reach past its own disk, and TestMatrix
// tries every operation on every kind of store under every way to hang.
package hung
