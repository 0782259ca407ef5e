package srp

import (
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func threadCPUs(t *testing.T) (cpus []int) {
	t.Helper()
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		t.Fatal(err)
	}
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

func moveThread(t *testing.T, cpus ...int) {
	t.Helper()
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		t.Fatal(err)
	}
}

func TestThreadStaysNearItsAdapter(t *testing.T) {
	runtime.LockOSThread() // The thread ends with the test, wherever it is left.
	all := threadCPUs(t)
	first, last := all[:1], all[len(all)-1:]
	for name, c := range map[string]struct {
		near          nearby
		allowed, want []int
	}{
		"near":              {nearby{append([]int{5000}, last...), 1}, all, last},
		"no node":           {nearby{nil, 1}, all, all},
		"too few CPUs":      {nearby{last, 2}, all, all},
		"allowed elsewhere": {nearby{last, 1}, first, first},
		"allowed fewer":     {nearby{all, 1}, first, first},
	} {
		moveThread(t, c.allowed...)
		leave := c.near.enter()
		during := threadCPUs(t)
		leave()
		if after := threadCPUs(t); !slices.Equal(during, c.want) || !slices.Equal(after, c.allowed) {
			t.Errorf("%s: on %v and then %v, want %v and then %v", name, during, after, c.want, c.allowed)
		}
	}
	moveThread(t, all...)
	leave := nearby{last, 1}.enter()
	moveThread(t, first...)
	leave()
	if got := threadCPUs(t); !slices.Equal(got, first) {
		t.Errorf("the operator moved the thread to %v, and it is on %v", first, got)
	}
}
