// Package allocs counts the heap allocations of code that has warmed up, for tests.
package allocs

import (
	"fmt"
	"log"
	"maps"
	"runtime"
	"slices"
	"strings"
)

const (
	// A window is this many times the calls that warm the code up.
	windowFactor = 20
	windows      = 3
)

// stack is the place of an allocation, as the heap profile gives it.
type stack [32]uintptr

// Steady calls f that many times to warm it up, and then twenty times as often. It
// returns the mean number of allocations in one of those calls, and logs their stacks.
// A single allocation in all of them counts.
//
// A place that stops allocating does not, such as a list that grows to its largest
// size: Steady repeats the calls twice, and counts the places that allocate each time.
// Other goroutines may have nothing to do with f, so a place in one of them counts only
// if it allocates at least once for each call.
func Steady(calls int, f func()) (each float64) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	repeat(calls, f)
	calls *= windowFactor
	var found map[stack]int64
	for window := range windows {
		earlier := found
		found = measure(calls, f) // From one line, or the stacks of two windows would differ.
		maps.DeleteFunc(found, func(s stack, _ int64) bool { return window > 0 && earlier[s] == 0 })
		if len(found) == 0 {
			break
		}
	}
	for s, count := range found {
		log.Printf("%d allocations in %d calls, at\n\t%s", count, calls, strings.Join(s.frames(), "\n\t"))
		each += float64(count) / float64(calls)
	}
	return each
}

// measure returns the allocations that count in one window.
func measure(calls int, f func()) map[stack]int64 {
	before := profile()
	repeatProfiled(calls, f)
	found := profile()
	for s := range found {
		found[s] -= before[s]
	}
	maps.DeleteFunc(found, func(s stack, count int64) bool {
		// Each collection, ours too, empties the runtime's cache of records for blocked goroutines.
		if count == 0 || s.has("runtime.acquireSudog ") {
			return true
		}
		truncated := s[len(s)-1] != 0
		return !truncated && !s.has("/allocs.repeat ") && count < int64(calls)
	})
	return found
}

// repeatProfiled records every allocation meanwhile, and so none that reading the profile makes.
func repeatProfiled(calls int, f func()) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	repeat(calls, f)
}

// repeat is the frame by which the stacks of f are known.
func repeat(calls int, f func()) {
	for range calls {
		f()
	}
}

// profile returns the allocations so far. They enter the profile at a collection.
func profile() map[stack]int64 {
	runtime.GC()
	var records []runtime.MemProfileRecord
	n, complete := runtime.MemProfile(nil, true)
	for !complete {
		records = make([]runtime.MemProfileRecord, 2*n)
		n, complete = runtime.MemProfile(records, true)
	}
	counts := map[stack]int64{}
	for _, r := range records[:n] {
		counts[r.Stack0] += r.AllocObjects
	}
	return counts
}

// frames returns "function file:line" for each call, innermost first.
func (s stack) frames() (list []string) {
	record := runtime.MemProfileRecord{Stack0: s}
	frames := runtime.CallersFrames(record.Stack())
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		list = append(list, fmt.Sprintf("%s %s:%d", frame.Function, frame.File, frame.Line))
	}
	return list
}

func (s stack) has(text string) bool {
	return slices.ContainsFunc(s.frames(), func(frame string) bool { return strings.Contains(frame, text) })
}
