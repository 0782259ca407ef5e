package srp_test

import (
	"io"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/scsi"
)

func (d *driver) startTrace(server *scsi.Server, shape layout) {
	trace, err := server.Activity().Trace(activity.Filter{})
	if err != nil {
		d.tb.Fatal(err)
	}
	if shape.recorded {
		d.trace = trace
		return
	}
	go func() { _ = trace.Stream(d.tb.Context(), io.Discard) }() // Such a write cannot fail.
}

// exchange is the feeder's, with pauses in which a trace that must lose nothing is emptied.
func (d *driver) exchange(f *feeder, n int) error {
	if d.trace == nil {
		return f.exchange(n)
	}
	for part := activity.RingSize / 2; n > 0; n -= part {
		if err := f.exchange(min(n, part)); err != nil {
			return err
		}
		if commands, lost := d.trace.Take(); len(commands) == 0 || lost != 0 {
			d.tb.Errorf("the trace has %d commands, and has lost %d", len(commands), lost)
		}
	}
	return nil
}
