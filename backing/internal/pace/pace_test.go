package pace

import (
	"testing"
	"time"
)

// call makes a long one in place.
func (p *Pace) call(took time.Duration, sleeps bool) (watched bool) {
	before := p.Begin()
	if before.watched {
		p.watched(Timing{Took: took, Slept: sleeps})
	} else {
		p.End(before, took)
	}
	return before.watched
}

func TestLongCallsThatOnlyComputeStayInPlaceAndAreSeldomWatched(t *testing.T) {
	var p Pace
	watched := 0
	for range 1700 {
		if p.call(500*time.Microsecond, false) {
			watched++
		}
	}
	if !p.Quick() || watched != 100 {
		t.Errorf("quick: %v, with %d calls watched; want true and 100", p.Quick(), watched)
	}
}

func TestSlowStoreComesBackOnlyAfterQuickCallsInARow(t *testing.T) {
	var p Pace
	for calls := 0; p.Quick(); calls++ {
		if calls == 4 {
			t.Fatal("four calls of 10 ms were not noticed")
		}
		p.call(10*time.Millisecond, true)
	}
	for i := range 1000 {
		p.Worked(Timing{Took: 10 * time.Millisecond, Slept: i%50 == 0})
		if p.Quick() {
			t.Fatalf("quick at call %d, though one in 50 takes 10 ms", i)
		}
	}
	for range 100 {
		p.Worked(Timing{Took: time.Millisecond, Computed: 600 * time.Microsecond, Slept: true})
	}
	if !p.Quick() {
		t.Error("still slow after 100 quick calls")
	}
	p.call(10*time.Millisecond, true)
	if p.Quick() {
		t.Error("a relapse was not noticed at once")
	}
}

func TestWaitsOfWorkersDoNotKeepABlindPathSlow(t *testing.T) {
	var p Pace
	p.Blind.Store(true)
	p.owe(time.Millisecond)
	for range 10 * blindFactor {
		if p.Quick() {
			t.Fatal("quick too soon")
		}
		p.Worked(Timing{Took: time.Second, Slept: true})
	}
	if !p.Quick() {
		t.Error("never tried again")
	}
}
