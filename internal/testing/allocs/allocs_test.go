package allocs

import "testing"

var kept *[64]byte

func TestSteadyOverlooksOnlyWarmingUp(t *testing.T) {
	if n := Steady(10, func() { kept = new([64]byte) }); n != 1 {
		t.Errorf("an allocation in every call counts as %v", n)
	}
	calls := 0
	if n := Steady(10, func() {
		if calls++; calls < 50 {
			kept = new([64]byte)
		}
	}); n != 0 || kept == nil {
		t.Errorf("allocations that stop count as %v", n)
	}
}
