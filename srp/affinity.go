package srp

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// nearby are the CPUs on which an adapter's work is done best. It never changes.
type nearby struct {
	cpus    []int
	pollers int // that may run on them at once
}

// enter keeps the calling goroutine on those of the CPUs that its thread may use, until it calls
// leave. It does nothing if they are too few for the pollers, which would then wait for each other.
func (n nearby) enter() (leave func()) {
	if len(n.cpus) == 0 {
		return func() {}
	}
	runtime.LockOSThread()
	var before, near unix.CPUSet
	if unix.SchedGetaffinity(0, &before) != nil {
		return runtime.UnlockOSThread
	}
	for _, cpu := range n.cpus {
		if before.IsSet(cpu) {
			near.Set(cpu)
		}
	}
	if near.Count() < n.pollers || unix.SchedSetaffinity(0, &near) != nil {
		return runtime.UnlockOSThread
	}
	return func() {
		defer runtime.UnlockOSThread()
		// If an operator has moved the thread meanwhile, it stays where it is.
		var now unix.CPUSet
		if unix.SchedGetaffinity(0, &now) == nil && now == near {
			_ = unix.SchedSetaffinity(0, &before) // It fails only if a cpuset has taken all those CPUs away.
		}
	}
}
