package follow

import (
	"context"
	"path/filepath"
	"reflect"

	"github.com/srptd/srptd/internal/host/addtarget"
)

// A record is what sysfs does not say of a login. It lasts as long as the login.
type record struct {
	Instance instance `json:"instance"`
	// Srptd says that the login has shown a disk of srptd, though it may have none now.
	Srptd bool `json:"srptd,omitempty"`
	// FailoverWait is the longest that any of its disks has asked for.
	FailoverWait Timeout `json:"failover_wait,omitempty"`
	// Replaced lists the devices that were taken offline, to be removed, because their LUN leads to another disk.
	Replaced []instance `json:"replaced,omitempty"`

	// The rest is set only for a login that connect made.
	Line    string `json:"line,omitempty"`
	Watched string `json:"watched,omitempty"` // the file that has the line
	Asked   Timers `json:"asked,omitzero"`
	Initial Timers `json:"initial,omitzero"` // as ib_srp's parameters set them
	Applied Timers `json:"applied,omitzero"`
	// CommandTimeout is the least that its devices were last given.
	CommandTimeout Timeout `json:"command_timeout,omitempty"`
}

func (m *Machine) recordPath(l login) string { return filepath.Join(m.runDir, l.String()+".json") }

// recordOf returns an empty record if there is none that can be used.
func (m *Machine) recordOf(l login) record {
	current := instanceOf(m.hostDir(l))
	r, err := load[record](m.recordPath(l))
	if err != nil || r.Instance != current {
		return record{Instance: current}
	}
	return r
}

// update saves the record if change has altered it, also if change then failed.
func (m *Machine) update(ctx context.Context, l login, change func(*record) error) error {
	unlock, err := m.lock(ctx, recordsLock)
	if err != nil {
		return err
	}
	defer unlock()
	return m.updateLocked(l, change)
}

func (m *Machine) updateLocked(l login, change func(*record) error) error {
	before, r := m.recordOf(l), m.recordOf(l)
	failure := change(&r)
	if !reflect.DeepEqual(before, r) {
		if err := save(m.recordPath(l), r); err != nil {
			return err
		}
	}
	return failure
}

// sameLogin ignores the options, which have no part in what a login is.
func sameLogin(recorded string, line addtarget.Line) bool {
	other, err := addtarget.Parse(recorded)
	other.Options = line.Options
	return err == nil && other == line
}

// A Connection is a login that connect has made or found.
type Connection struct {
	Line addtarget.Line
	// SCSIHosts names its SCSI host or, if it Existed, each that it may be.
	SCSIHosts []string
	Existed   bool
	// Watched is the file that a watcher took the line from, if any.
	Watched string
	Timers  Timers
}

// Adopt records a login and sets its timers, and those of the other paths to its disks.
// A login that connect did not make is left as it is.
func (m *Machine) Adopt(ctx context.Context, c Connection) (report Report, err error) {
	for _, name := range c.SCSIHosts {
		l, err := m.loginNamed(name)
		if err != nil {
			return report, err
		}
		// A new login has no line yet. One that has was made meanwhile by another connect.
		if recorded := m.recordOf(l).Line; (c.Existed || recorded != "") && !sameLogin(recorded, c.Line) {
			continue
		}
		err = m.update(ctx, l, func(r *record) error {
			if !c.Existed {
				r.Initial = m.timersOf(l)
			}
			if c.Watched != "" {
				r.Watched = c.Watched
			}
			r.Line, r.Asked = c.Line.String(), c.Timers
			return nil
		})
		if err != nil {
			return report, err
		}
		return report, m.learn(ctx, l, m.devices(l), &report)
	}
	report.warn("%s: this login keeps its own timers, which by default fail I/O 15 s into an outage, "+
		"since this srptd connect did not make it; log out and connect again", c.Line.Path())
	return report, nil
}
