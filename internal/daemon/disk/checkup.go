package disk

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// findings are what is wrong with a disk that may well be online. A value is replaced, never changed.
type findings struct {
	where Whereabouts
	// damage is what is wrong with the store itself, such as having been cut short.
	damage error
	// outdated is why the store could not be opened as the entry says, and is open as before.
	outdated error
	// unsaved is why the disk's record is not up to date.
	unsaved error
}

// problems says each finding, with what to do about it.
func (f *findings) problems() (problems []string) {
	if f.where.Problem != "" {
		problems = append(problems, f.where.Problem)
	}
	if f.damage != nil {
		problems = append(problems, f.damage.Error())
	}
	if f.outdated != nil {
		problems = append(problems, fmt.Sprintf("it is served as before, since its store did not open under the new keys: %v; then reload", f.outdated))
	}
	if f.unsaved != nil {
		problems = append(problems, fmt.Sprintf("its record is not up to date, which is tried again: %v", f.unsaved))
	}
	return problems
}

// note changes the findings, and logs those that are new.
func (d *Disk) note(change func(*findings)) {
	old := d.findings.Load()
	next := *old
	change(&next)
	d.findings.Store(&next)
	known := map[string]bool{}
	for _, problem := range old.problems() {
		known[problem] = true
	}
	for _, problem := range next.problems() {
		if !known[problem] {
			d.log.WithField("reason", problem).Error("disk degraded")
		}
	}
}

func (d *Disk) noteUnsaved(err error) { d.note(func(f *findings) { f.unsaved = err }) }

// checkup looks at an online disk's store. It takes from the hosts only one that has vanished:
// with any other fault, some of what they ask for can still be served. Growth waits for a reload.
func (d *Disk) checkup() error {
	if d.state != admin.DiskOnline {
		return nil
	}
	info, err := d.store.Refresh()
	if errors.Is(err, backing.ErrMissing) {
		return d.withdraw(admin.DiskMissing, err)
	}
	served := d.view.Load()
	switch {
	case d.optical() && errors.Is(err, backing.ErrTruncated):
		err = d.explain(admin.DiskShrunk, errors.New("its image was cut short"))
	case err != nil:
	case info.Size < served.size:
		err = d.explain(admin.DiskShrunk, fmt.Errorf("%w from %d to %d bytes", state.ErrShrunk, served.size, info.Size))
	case served.readOnly != (served.unit.ReadOnly || info.ReadOnly):
		err = d.serve() // Hosts learn that the device has become write-protected, or has ceased to be.
	}
	d.note(func(f *findings) { f.damage = err })
	d.watchAndSave()
	d.setTimer()
	return nil
}

// watch asks the provider whether the path still leads to the open store.
func (d *Disk) watch() {
	watcher, watches := d.provider.(Watcher)
	if !watches {
		return
	}
	where := watcher.Watch(d.wanted())
	d.origin.Standing = state.InPlace
	if where.Displaced {
		d.origin.Standing = state.Displaced
	}
	d.note(func(f *findings) { f.where = where })
}

// watchAndSave also brings the record up to date, so that a restart does not take another
// store at the path for this one.
func (d *Disk) watchAndSave() {
	before := d.origin.Standing
	d.watch()
	if d.origin.Standing != before || d.findings.Load().unsaved != nil || d.record.AlwaysWriteback && !d.showsCache() {
		d.saveStanding()
	}
}

// saveStanding records the store at the size that hosts know.
func (d *Disk) saveStanding() {
	store := d.describeStore()
	store.Size = max(d.view.Load().size, d.record.Store.Size)
	_ = d.save(store) // It is among the findings.
}
