package follow

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"
)

// Rescan brings the devices of every login to srptd in line with its target.
func (m *Machine) Rescan(ctx context.Context) (report Report, err error) {
	logins := m.logins()
	if len(logins) == 0 {
		return report, errors.New("this host has no SRP login; see `srptd connect`")
	}
	var errs []error
	for _, l := range logins {
		// Nothing says whose target is behind a login without disks, and a scan of one only adds.
		if m.follows(l) || len(m.devices(l)) == 0 {
			errs = append(errs, m.rescan(ctx, l, func() {}, &report))
		} else {
			report.warn("%s is left alone, since its target is not srptd", l)
		}
	}
	for _, l := range logins {
		for _, d := range m.devices(l) {
			if b := m.mapOf(d); b != "" && m.isSrptd(d) && m.size(b) < m.size(m.blockOf(d)) {
				report.warn("%s has not grown, since not all its paths show the new size", m.shown(b))
			}
		}
	}
	slices.Sort(report.Warnings)
	report.Warnings = slices.Compact(report.Warnings)
	return report, errors.Join(errs...)
}

// follows reports whether a login is known to lead to srptd, or is connect's and has no disks.
func (m *Machine) follows(l login) bool {
	r, devices := m.recordOf(l), m.devices(l)
	if len(devices) == 0 {
		return r.Srptd || r.Line != ""
	}
	return slices.ContainsFunc(devices, m.isSrptd)
}

// Attend answers a unit attention of the SCSI device with that address. A restart of the
// target raises one for each disk, so it does nothing if a rescan is waiting to begin.
func (m *Machine) Attend(ctx context.Context, address string) (report Report, err error) {
	d, ok := parseAddress(address)
	if !ok || !slices.Contains(m.logins(), d.login) || !m.follows(d.login) {
		return report, nil
	}
	leaveQueue, err := m.tryLock(lockName(d.login.String() + ".queue"))
	if errors.Is(err, errLocked) {
		return report, nil
	}
	if err != nil {
		return report, err
	}
	defer leaveQueue()
	return report, m.rescan(ctx, d.login, leaveQueue, &report)
}

// rescan calls begin once it has the login to itself.
func (m *Machine) rescan(ctx context.Context, l login, begin func(), report *Report) error {
	unlock, err := m.lock(ctx, lockName(l.String()+".lock"))
	if err != nil {
		return err
	}
	defer unlock()
	begin()
	if !m.connected(l) {
		return fmt.Errorf("%s is not connected to its target, so nothing was changed there", l)
	}
	if err := m.update(ctx, l, func(r *record) error {
		r.Srptd = r.Srptd || slices.ContainsFunc(m.devices(l), m.isSrptd)
		return nil
	}); err != nil {
		return err
	}
	devices := m.devices(l)
	reported, err := m.reportLUNs(devices)
	if err != nil && slices.ContainsFunc(devices, func(d device) bool { return !m.wasReplaced(d) }) {
		return fmt.Errorf("%s: REPORT LUNS failed, so nothing was changed there: %w", l, err)
	}

	var errs []error
	stale := map[device]string{} // to the reason
	for _, d := range devices {
		reason, err := m.examine(ctx, d, reported, report)
		if reason != "" {
			stale[d] = reason
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", m.describe(d), err))
		}
	}
	errs = append(errs, m.removeStale(ctx, stale, report), m.addNew(ctx, l, reported, report))
	present := slices.DeleteFunc(m.devices(l), func(d device) bool { return stale[d] != "" && !reported[d.lun] || m.wasReplaced(d) })
	return errors.Join(append(errs, m.learn(ctx, l, present, report))...)
}

// examine returns why a device is stale, or else brings it up to date.
func (m *Machine) examine(ctx context.Context, d device, reported map[lun]bool, report *Report) (stale string, err error) {
	const gone, replaced = "the LUN is gone", "the LUN leads to another disk"
	if !m.answers(d) && m.wasReplaced(d) {
		return replaced, nil
	}
	if reported == nil {
		return "", errOutage
	}
	if !reported[d.lun] {
		return gone, nil
	}
	// A device that the target passes through need not answer what a disk is asked.
	if kind := read(m.deviceDir(d), "type"); !m.isSrptd(d) && kind != "0" && kind != "" {
		return "", nil
	}
	another, err := m.isAnotherDisk(d)
	if another {
		return replaced, m.setReplaced(ctx, d, true)
	}
	if err == nil {
		err = errors.Join(m.setReplaced(ctx, d, false), m.refresh(ctx, d, report))
	}
	if hasKey(err, notReady) {
		report.warn("%s is not ready; see `srptd status` on the target", m.describe(d))
		return "", nil
	}
	return "", err
}

func (m *Machine) wasReplaced(d device) bool {
	return slices.Contains(m.recordOf(d.login).Replaced, instanceOf(m.deviceDir(d)))
}

// setReplaced takes a device offline if its LUN leads to another disk, which its users
// would otherwise overwrite. That holds only until the login reconnects, so removeStale must follow.
func (m *Machine) setReplaced(ctx context.Context, d device, replaced bool) error {
	if !replaced && !m.wasReplaced(d) {
		return nil
	}
	return m.update(ctx, d.login, func(r *record) error {
		this := instanceOf(m.deviceDir(d))
		r.Replaced = slices.DeleteFunc(r.Replaced, func(other instance) bool { return other == this })
		if !replaced {
			return nil
		}
		r.Replaced = append(r.Replaced, this)
		return m.write(filepath.Join(m.deviceDir(d), "state"), "offline")
	})
}

func (m *Machine) removeStale(ctx context.Context, stale map[device]string, report *Report) error {
	if len(stale) == 0 {
		return nil
	}
	unlock, err := m.lock(ctx, removalLock)
	if err != nil {
		return err
	}
	defer unlock()
	u, surveyErr := m.survey()
	var errs []error
	for d, reason := range stale {
		name, wwid := m.describe(d), m.noteOf(d).WWID
		drop := func() error { return m.write(filepath.Join(m.deviceDir(d), "delete"), "1") }
		err := surveyErr
		if err == nil {
			err = m.remove(ctx, u, []device{d}, report, drop)
		}
		if err != nil && m.wasReplaced(d) {
			// Nothing less keeps its users from the other disk for good.
			report.warn("%s: %s, so the device is removed and its I/O fails, though %v", name, reason, err)
			err = drop()
		}
		switch users, inUse := errors.AsType[inUseError](err); {
		case inUse:
			report.warn("%s: %s, but the device stays while %s", name, reason, users)
		case err != nil:
			errs = append(errs, fmt.Errorf("%s: %s, but it could not be removed: %w", name, reason, err))
		default:
			report.changed("%s: removed, since %s", name, reason)
			errs = append(errs, m.releaseNames(ctx, func(c nameClaim) bool { return c.WWID == wwid }))
		}
	}
	return errors.Join(errs...)
}

// addNew scans if the target has a LUN that the kernel lacks, or no device was left to ask through.
func (m *Machine) addNew(ctx context.Context, l login, reported map[lun]bool, report *Report) error {
	before := m.devices(l)
	missing := func(devices []device) int {
		return len(reported) - len(slices.DeleteFunc(devices, func(d device) bool { return !reported[d.lun] }))
	}
	if reported != nil && missing(m.devices(l)) == 0 {
		return nil
	}
	if err := m.write(filepath.Join(m.hostDir(l), "scan"), "0 0 -"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, d := range m.devices(l) {
		if slices.Contains(before, d) {
			continue
		}
		// A disk's block device follows the scan by a moment, or by much more if it is not ready.
		for read(m.deviceDir(d), "type") == "0" && m.blockOf(d) == "" {
			if pause(ctx, 20*time.Millisecond) != nil {
				break
			}
		}
		report.changed("%s: added", m.describe(d))
	}
	if n := missing(m.devices(l)); n > 0 {
		return fmt.Errorf("%s: the kernel has not taken %d of the target's LUNs; see dmesg", l, n)
	}
	return nil
}

// learn reads the disks' labels, and sets the timers and names that follow from them.
func (m *Machine) learn(ctx context.Context, l login, devices []device, report *Report) error {
	var (
		errs   []error
		claims []nameClaim
		wait   Timeout
	)
	devices = slices.DeleteFunc(devices, func(d device) bool { return !m.isSrptd(d) })
	for _, d := range devices {
		errs = append(errs, m.note(ctx, d))
		label, err := m.labelOf(d)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: read its label: %w", m.describe(d), err))
			continue
		}
		wait = max(wait, label.failoverWait)
		claims = append(claims, m.claimOf(d, label.name))
	}
	errs = append(errs, m.update(ctx, l, func(r *record) error {
		r.Srptd, r.FailoverWait = r.Srptd || len(devices) > 0, max(r.FailoverWait, wait)
		return nil
	}), m.tune(ctx, report))
	names, err := m.claimNames(ctx, claims)
	for _, c := range claims {
		if owner, found := names.ownerOf(c.Name); found && c.WWID != "" && owner.WWID != c.WWID {
			report.warn("%s/%s stays with %s, so %s has no link: two disks have that name. Rename the second; if the first is gone for good, "+
				"run `srptd rescan --forget-names`", linkDir, c.Name, owner, c)
		}
	}
	return errors.Join(append(errs, err)...)
}
