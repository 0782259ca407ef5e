package srp_test

import (
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// The clock stands still while anything can run, so any time that passes is spent on a timer.
func TestUnsignalledResponsesDelayNothingAndCountNoWait(t *testing.T) {
	srptest.Each(t, srptest.Config{}, func(r *srptest.Rig) {
		c, data := r.Login(r.NewHost(), initiator.Options{}), make([]byte, block)
		read := initiator.Read16(initiator.LUN(0), 0, 1, block)
		ordered := read
		ordered.Attribute = wire.Ordered
		start := time.Now()
		for _, request := range []initiator.Request{read, ordered, read, read} {
			result, err := c.Do(r.Ctx(), request, data)
			r.Must(err)
			r.Must(result.Err())
		}
		r.Must(c.Manage(r.Ctx(), wire.AbortTaskSet, initiator.LUN(0), 0))
		r.Must(c.Read(r.Ctx(), initiator.LUN(0), 0, block, data))
		if took := time.Since(start); took != 0 {
			r.Errorf("ORDERED and task management waited %s", took)
		}
		var total scsi.Stats
		for _, stats := range r.Status().Stats {
			total.Add(stats)
		}
		if reads := total.Traffic[scsi.KindRead]; reads.Commands != 5 || reads.Time != 0 {
			r.Errorf("counted %d reads that took %s, want 5 that took no time", reads.Commands, reads.Time)
		}
	})
}
