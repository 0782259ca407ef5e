package daemon_test

import (
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
)

// At 128 KiB a second the reads below would take four minutes, which is beyond
// the rig's patience. The first moves, and puts the host 4 s in debt.
func TestReloadSetsAndLiftsLimits(t *testing.T) {
	const limit, size, reads = "max_bandwidth = '128KiB/s'\n", 512 << 10, 60
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	for _, limited := range []string{oneDisk + limit, diskTable("a", small+"\n"+limit) + hostTable("h1", "192.0.2.11", "0 = 'a'")} {
		r.mustReload(limited)
		before := r.throttled()
		var tasks []*initiator.Task
		for range reads {
			task, err := h.Start(r.ctx, initiator.Read16(initiator.LUN(0), 0, size/512, 512), make([]byte, size))
			r.must(err)
			tasks = append(tasks, task)
		}
		for r.throttled() == before {
			time.Sleep(10 * time.Millisecond)
		}
		r.mustReload(oneDisk)
		for _, task := range tasks {
			result, err := h.Await(r.ctx, task)
			r.must(err)
			r.must(result.Err())
		}
	}
}

func (r *rig) throttled() (waits uint64) {
	for _, flow := range r.status().Counters.Flows {
		waits += flow.Throttled
	}
	return waits
}
