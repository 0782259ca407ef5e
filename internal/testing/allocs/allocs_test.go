package allocs

import (
	"runtime"
	"testing"
)

var (
	kept     *[64]byte
	keptTiny *byte
)

// allocating returns a function that allocates in the calls, from 1, that when accepts.
func allocating(when func(call int) bool) func() {
	call := 0
	return func() {
		call++
		if when(call) {
			kept = new([64]byte)
		}
	}
}

func TestSteadyCountsWhatRecurs(t *testing.T) {
	for name, c := range map[string]struct {
		when func(call int) bool
		want float64
	}{
		"in every call":            {func(int) bool { return true }, 1},
		"once in a thousand calls": {func(call int) bool { return call%1000 == 0 }, 0.001},
		"never":                    {func(int) bool { return false }, 0},
		"while warming up":         {func(call int) bool { return call < 50 }, 0},
		"once, late":               {func(call int) bool { return call == 1500 }, 0},
	} {
		if got := Steady(100, allocating(c.when)); got != c.want {
			t.Errorf("an allocation %s counts as %v, want %v", name, got, c.want)
		}
	}
}

// The runtime packs such objects together, and profiles only the first of each pack.
func TestSteadyCountsARareTinyObject(t *testing.T) {
	call := 0
	if Steady(100, func() {
		call++
		if call%1000 == 0 {
			keptTiny = new(byte)
		}
	}) == 0 {
		t.Error("a byte in every thousandth call went unnoticed")
	}
}

func TestSteadyCountsAnotherGoroutineOnlyIfItKeepsPace(t *testing.T) {
	for period, want := range map[int]float64{1: 1, 10: 0} {
		work, done := make(chan struct{}), make(chan struct{})
		go func() {
			allocate := allocating(func(call int) bool { return call%period == 0 })
			for range work {
				allocate()
				done <- struct{}{}
			}
		}()
		if got := Steady(10, func() { work <- struct{}{}; <-done }); got != want {
			t.Errorf("an allocation for every %d calls counts as %v, want %v", period, got, want)
		}
		close(work)
	}
	runtime.KeepAlive(kept)
	runtime.KeepAlive(keptTiny)
}
