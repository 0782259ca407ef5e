package daemon

import (
	"fmt"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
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

// openDirs returns the state directory or, in a pair, the machine's own and, while it is active, the shared one.
func (d *Daemon) openDirs() []*state.Dir {
	if d.pair != nil {
		if shared := d.pair.Dir(); shared != nil {
			return []*state.Dir{shared, d.state}
		}
	}
	return []*state.Dir{d.state}
}

// missingState returns the first open directory that has lost files, and their names.
func (d *Daemon) missingState() (*state.Dir, []string) {
	for _, dir := range d.openDirs() {
		// A volume may be unmounted just after a demotion.
		if missing := dir.Missing(); len(missing) > 0 && slices.Contains(d.openDirs(), dir) {
			return dir, missing
		}
	}
	return nil, nil
}

func (d *Daemon) checkState() error {
	dir, missing := d.missingState()
	if len(missing) == 0 {
		d.stateProblem.Store(nil)
		return nil
	}
	err := fmt.Errorf("the state directory %s has lost %d of its files, such as %s, so after a restart hosts may find other disks and no reservations; "+
		"make sure that its volume is mounted, and run `srptd reload` to write them again", dir.Path(), len(missing), missing[0])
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
	for _, dir := range d.openDirs() {
		if err := dir.Restore(); err != nil {
			return admin.Report{Warnings: []string{err.Error()}}
		}
	}
	d.stateProblem.Store(nil)
	return admin.Report{Changes: []string{"the files that were removed from the state directory are written again"}}
}
