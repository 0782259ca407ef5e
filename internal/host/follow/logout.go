package follow

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/host/addtarget"
)

// SCSIHosts names the host's SRP logins.
func (m *Machine) SCSIHosts() (names []string) {
	for _, l := range m.logins() {
		names = append(names, l.String())
	}
	return names
}

// Find returns the SCSI hosts that are logged in as the line says. candidates are those that
// fit it in all that sysfs shows, which is neither dest nor initiator_ext.
func (m *Machine) Find(line addtarget.Line, candidates []string) ([]string, error) {
	var sure, unknown []string
	for _, l := range m.logins() {
		switch recorded := m.recordOf(l).Line; {
		case !slices.Contains(candidates, l.String()):
		case recorded == "":
			unknown = append(unknown, l.String())
		case sameLogin(recorded, line):
			sure = append(sure, l.String())
		}
	}
	switch {
	case len(sure) > 0:
		return sure, nil
	case len(unknown) == 1:
		return unknown, nil
	case len(unknown) > 1:
		return nil, fmt.Errorf("%s may be any of %s, which srptd connect did not make; name one, as in `srptd logout %s`",
			line, strings.Join(unknown, ", "), unknown[0])
	}
	var logins []string
	for _, l := range m.logins() {
		logins = append(logins, l.String()+" ("+m.lineOf(l)+")")
	}
	if len(logins) == 0 {
		logins = []string{"none"}
	}
	return nil, fmt.Errorf("%s is not logged in; this host's logins are: %s", line, strings.Join(logins, ", "))
}

// lineOf returns as much of a login's line as is known.
func (m *Machine) lineOf(l login) string {
	if line := m.recordOf(l).Line; line != "" {
		return line
	}
	return m.targetOf(l)
}

// Logout ends the logins with those SCSI hosts, or none of them if a disk in use would go.
// A path of a multipath map may go as long as another works.
func (m *Machine) Logout(ctx context.Context, scsiHosts []string) (report Report, err error) {
	unlock, err := m.lock(ctx, removalLock)
	if err != nil {
		return report, err
	}
	defer unlock()
	var logins []login
	for _, name := range scsiHosts {
		l, err := m.loginNamed(name)
		if err != nil {
			return report, err
		}
		if !slices.Contains(logins, l) {
			logins = append(logins, l)
		}
	}
	u, err := m.survey()
	if err != nil {
		return report, err
	}
	devices, wwids := m.devices(logins...), map[string]bool{}
	for _, d := range devices {
		wwids[m.wwid(d)] = true
	}
	err = m.remove(ctx, u, devices, &report, func() error {
		var errs []error
		for _, l := range logins {
			errs = append(errs, m.endLogin(ctx, l, &report))
		}
		return errors.Join(errs...)
	})
	if _, inUse := errors.AsType[inUseError](err); inUse {
		return report, fmt.Errorf("nothing was logged out, since %w", err)
	}
	return report, errors.Join(err, m.releaseNames(ctx, func(c nameClaim) bool { return wwids[c.WWID] }), m.tune(ctx, &report))
}

func (m *Machine) endLogin(ctx context.Context, l login, report *Report) error {
	r, line := m.recordOf(l), m.lineOf(l)
	if err := m.write(filepath.Join(m.portDir(l), "delete"), "1"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 3*time.Minute, fmt.Errorf("the kernel is still removing %s; see dmesg", l))
	defer cancel()
	for instanceOf(m.hostDir(l)) == r.Instance && r.Instance != 0 {
		if err := pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	report.changed("%s: logged out of %s", l, line)
	watched, _ := addtarget.Read(strings.NewReader(string(contents(r.Watched))))
	if slices.ContainsFunc(watched, func(other addtarget.Line) bool { return sameLogin(r.Line, other) }) {
		report.warn("%s still has the line of %s, so `srptd connect --watch` logs it in again", r.Watched, l)
	}
	return nil
}
