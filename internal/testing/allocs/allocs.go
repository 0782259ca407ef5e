// Package allocs counts the heap allocations of code that has warmed up, for tests.
package allocs

import "testing"

// Steady returns the whole number of allocations for each call of f, in the first
// of several rounds that has none, or else in the last.
//
// One round is not enough: it also counts worker goroutines and threads that are
// started on demand, and whatever the rest of the process does meanwhile. An
// allocation that f always makes is in every round.
func Steady(calls int, f func()) (each float64) {
	const rounds = 20
	for range rounds {
		if each = testing.AllocsPerRun(calls, f); each == 0 {
			break
		}
	}
	return each
}
