package srp_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
)

func TestPollerRunsNearItsAdapter(t *testing.T) {
	var allowed, want unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	want.Set(cpu)
	near := func(o *srp.Options) { o.Pollers, o.CPUsNear = 1, func(string) []int { return []int{cpu} } }
	srptest.Run(t, memfabric.Models()[0], config{Options: near}, func(r *rig) {
		var got unix.CPUSet
		r.Stores[0].Hold(func(*backing.Request) bool { return unix.SchedGetaffinity(0, &got) != nil })
		wantWorking(r, login(r))
		if got != want {
			r.Errorf("the poller runs on %d CPUs, not just on CPU %d", got.Count(), cpu)
		}
	})
}
