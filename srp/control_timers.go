package srp

import (
	"slices"
	"sort"
	"time"
)

// timers are calls due at times of the target's clock, soonest first. They
// cannot be cancelled: each checks whether it is still wanted.
type timers []timer

type timer struct {
	due time.Duration
	f   func()
}

func (ts *timers) add(due time.Duration, f func()) {
	at := sort.Search(len(*ts), func(i int) bool { return (*ts)[i].due > due })
	*ts = slices.Insert(*ts, at, timer{due, f})
}

func (ts *timers) next() (due time.Duration, ok bool) {
	if len(*ts) == 0 {
		return 0, false
	}
	return (*ts)[0].due, true
}

// fire makes the calls that are due and reports whether there were any.
func (ts *timers) fire(now time.Duration) (fired bool) {
	for len(*ts) > 0 && (*ts)[0].due <= now {
		f := (*ts)[0].f
		(*ts)[0].f = nil
		*ts = (*ts)[1:]
		f()
		fired = true
	}
	return fired
}
