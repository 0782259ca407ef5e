package daemon

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/internal/admin"
)

// watchState notices files that are removed from the state directory, until the daemon stops.
// It does not write them again by itself, since the directory's volume may be gone on purpose.
func (d *Daemon) watchState() {
	const pause = 4 * time.Second
	for {
		select {
		case <-time.After(pause):
			_ = d.checkState() // It is logged, and shown by status.
		case <-d.stopping:
			return
		}
	}
}

func (d *Daemon) checkState() error {
	missing := d.state.Missing()
	if len(missing) == 0 {
		d.stateProblem.Store(nil)
		return nil
	}
	err := fmt.Errorf("the state directory %s has lost %d of its files, such as %s, so after a restart hosts may find other disks and no reservations; "+
		"make sure that its volume is mounted, and run `srptd reload` to write them again", d.state.Path(), len(missing), missing[0])
	if d.stateProblem.Swap(&err) == nil {
		d.log.WithField("reason", err.Error()).Error("state not saved")
	}
	return err
}

// restoreState is the part of a reload that writes removed files again.
func (d *Daemon) restoreState() (report admin.Report) {
	if d.checkState() == nil {
		return report
	}
	if err := d.state.Restore(); err != nil {
		return admin.Report{Warnings: []string{err.Error()}}
	}
	d.stateProblem.Store(nil)
	return admin.Report{Changes: []string{"the files that were removed from the state directory are written again"}}
}
