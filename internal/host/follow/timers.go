package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A Timeout is one of a login's timers, in seconds. Zero leaves the choice to srptd.
type Timeout int

const (
	off Timeout = -1
	// maxBlocked is the longest that the kernel lets I/O wait (SCSI_DEVICE_BLOCK_MAX_TIMEOUT).
	maxBlocked Timeout = 600
	// maxTimeout is a day, which no kernel's jiffies overflow on.
	maxTimeout      Timeout = 86400
	defaultFailover Timeout = 15
)

// String spells the timeout as the kernel does.
func (t Timeout) String() string {
	switch t {
	case 0:
		return ""
	case off:
		return "off"
	}
	return strconv.Itoa(int(t))
}

// Set implements [flag.Value].
func (t *Timeout) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "off" {
		*t = off
		return nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d%time.Second != 0 || d < time.Second || d > time.Duration(maxTimeout)*time.Second {
		return errors.New("want whole seconds from 1 to 86400, such as 30, 30s or 5m, or off")
	}
	*t = Timeout(d / time.Second)
	return nil
}

// Type names the kind of value for a command's help.
func (*Timeout) Type() string { return "SECONDS" }

// Timers say what a login does in an outage.
type Timers struct {
	// ReconnectDelay is the time between attempts to log in again.
	ReconnectDelay Timeout `json:"reconnect_delay"`
	// FastIOFail is the time after which I/O fails.
	FastIOFail Timeout `json:"fast_io_fail_tmo"`
	// DevLoss is the time after which the login and its devices are removed.
	DevLoss Timeout `json:"dev_loss_tmo"`
}

// Validate refuses what the kernel would, and what would not do as it seems to say.
func (t Timers) Validate() error {
	switch {
	case t.ReconnectDelay == off:
		return errors.New("with --reconnect-delay off the host would never reconnect")
	case t.FastIOFail > maxBlocked:
		return fmt.Errorf("--fast-io-fail-tmo is at most %d, the longest that Linux lets I/O wait", maxBlocked)
	case t.FastIOFail == off && t.DevLoss == off:
		return fmt.Errorf("with both timers off, Linux fails I/O at its first failed attempt to reconnect; "+
			"for the longest wait, give --fast-io-fail-tmo %d", maxBlocked)
	case t.FastIOFail == off && t.DevLoss > maxBlocked:
		return fmt.Errorf("with --fast-io-fail-tmo off, Linux takes a --dev-loss-tmo of at most %d", maxBlocked)
	case t.DevLoss > 0 && t.FastIOFail >= t.DevLoss:
		return errors.New("--fast-io-fail-tmo must be less than --dev-loss-tmo")
	}
	return nil
}

// ioWait is how long I/O waits in an outage before it fails.
func (t Timers) ioWait() Timeout {
	if t.FastIOFail != off {
		return t.FastIOFail
	}
	return max(t.DevLoss, 0)
}

// choose fills in the timers that the user has not asked for, starting from those that the
// kernel gave the login. Whatever was asked, I/O waits for at least floor.
func choose(asked, initial Timers, multipath bool, floor Timeout) Timers {
	t := Timers{cmp.Or(asked.ReconnectDelay, 1), asked.FastIOFail, cmp.Or(asked.DevLoss, initial.DevLoss, maxBlocked)}
	if t.DevLoss != off {
		t.DevLoss = max(t.DevLoss, floor)
	}
	switch {
	case t.FastIOFail != 0:
	case !multipath:
		t.FastIOFail = off
	case initial.FastIOFail > 0:
		t.FastIOFail = initial.FastIOFail
	default:
		t.FastIOFail = defaultFailover
	}
	if t.FastIOFail != off {
		t.FastIOFail = max(t.FastIOFail, floor)
	}

	// Where the kernel would refuse the pair, a timer that the user has not set gives way.
	unbounded := t.FastIOFail == off && (t.DevLoss == off || t.DevLoss > maxBlocked)
	crossed := t.DevLoss != off && t.FastIOFail >= t.DevLoss
	switch chosen := asked.FastIOFail != 0; {
	case unbounded && chosen:
		t.DevLoss = maxBlocked
	case unbounded:
		t.FastIOFail = maxBlocked
	case crossed && chosen:
		t.DevLoss = t.FastIOFail + 1
	case crossed:
		t.FastIOFail = off
	}
	return t
}

func (m *Machine) timersOf(l login) (t Timers) {
	// A value that Set refuses, such as 0, counts as not chosen.
	_ = t.ReconnectDelay.Set(read(m.portDir(l), "reconnect_delay"))
	_ = t.FastIOFail.Set(read(m.portDir(l), "fast_io_fail_tmo"))
	_ = t.DevLoss.Set(read(m.portDir(l), "dev_loss_tmo"))
	return t
}

// setTimers takes a way on which every step is valid, since the kernel checks each write
// against the other timers, and on which the two are never both off.
func (m *Machine) setTimers(l login, t Timers) error {
	type step struct {
		file  string
		value Timeout
	}
	const fast, loss = "fast_io_fail_tmo", "dev_loss_tmo"
	steps := []step{{"reconnect_delay", t.ReconnectDelay}}
	if m.timersOf(l).FastIOFail == off {
		steps = append(steps, step{loss, maxBlocked}, step{fast, maxBlocked - 1})
	}
	steps = append(steps, step{loss, off})
	if t.FastIOFail == off {
		steps = append(steps, step{fast, maxBlocked - 1}, step{loss, maxBlocked})
	}
	for _, s := range append(steps, step{fast, t.FastIOFail}, step{loss, t.DevLoss}) {
		if err := m.write(filepath.Join(m.portDir(l), s.file), s.value.String()); err != nil {
			return err
		}
	}
	return nil
}

// surroundings returns whether a login is one of several paths, and the longest wait that any
// target of its disks asks for. pathsTo has the logins that reach each WWID.
func (m *Machine) surroundings(l login, pathsTo map[string][]login) (multipath bool, floor Timeout) {
	peers := map[login]bool{l: true}
	for _, d := range m.devices(l) {
		multipath = multipath || m.mapOf(d) != ""
		for _, peer := range pathsTo[m.wwid(d)] {
			peers[peer] = true
		}
	}
	for peer := range peers {
		floor = max(floor, m.recordOf(peer).FailoverWait)
	}
	// Where ib_srp was told never to fail fast, only a map, which could not fail over, overrides that.
	return multipath || len(peers) > 1 && m.recordOf(l).Initial.FastIOFail != off, floor
}

// tune sets the timers of every login that connect made, as a change to one login can make
// another a path among several, or the only one. It writes only when its choice has
// changed, so a value that someone has set by hand stays until then.
func (m *Machine) tune(ctx context.Context, report *Report) error {
	// The choice is made under the lock, so that the last to write has seen the most.
	unlock, err := m.lock(ctx, recordsLock)
	if err != nil {
		return err
	}
	defer unlock()
	var errs []error
	pathsTo := m.pathsByWWID()
	for _, l := range m.logins() {
		multipath, floor := m.surroundings(l, pathsTo)
		err := m.updateLocked(l, func(r *record) error { return m.tuneLogin(l, r, multipath, floor, report) })
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: set the timers: %w", l, err))
		}
	}
	return errors.Join(errs...)
}

func (m *Machine) tuneLogin(l login, r *record, multipath bool, floor Timeout, report *Report) error {
	if r.Line == "" {
		if wait := m.timersOf(l).ioWait(); wait < floor {
			report.warn("%s fails over after %d s, but its disks need %d s; log it out, and in with srptd connect", l, wait, floor)
		}
		return nil
	}
	t := choose(r.Asked, r.Initial, multipath, floor)
	if t != r.Applied {
		if err := m.setTimers(l, t); err != nil {
			return err
		}
		r.Applied = t
		report.changed("%s: in an outage I/O waits %d s", l, t.ioWait())
		if short := func(asked Timeout) bool { return asked > 0 && asked < floor }; short(r.Asked.FastIOFail) || short(r.Asked.DevLoss) {
			report.warn("%s: its timers are longer than was asked, since its disks are on Ceph and need %d s", l, floor)
		}
	}
	return m.setCommandTimeouts(l, r, floor)
}

// setCommandTimeouts keeps each disk's own timeout from cutting the login's wait short. A
// command that outlasts it on a silent target makes the kernel give up the path. One that was
// under way when an outage began is not retried once it is older than all its tries together.
func (m *Machine) setCommandTimeouts(l login, r *record, floor Timeout) error {
	const tries = 6
	need, before := max(floor, r.Applied.ioWait()/tries+1), r.CommandTimeout
	r.CommandTimeout = need
	var errs []error
	for _, d := range m.devices(l) {
		errs = append(errs, m.noteLocked(d))
		// On InfiniBand the first is the time that the adapter may take, so it is never undercut.
		now, first := m.commandTimeout(d), m.noteOf(d).CommandTimeout
		// A value that srptd did not set is someone's own choice, which stays unless it is too short.
		if want := max(need, first); now != 0 && now != want && (now < need || now == max(before, first)) {
			errs = append(errs, m.write(filepath.Join(m.deviceDir(d), "timeout"), want.String()))
		}
	}
	return errors.Join(errs...)
}

func (m *Machine) pathsByWWID() map[string][]login {
	paths := map[string][]login{}
	for _, d := range m.devices(m.logins()...) {
		if wwid := m.wwid(d); wwid != "" {
			paths[wwid] = append(paths[wwid], d.login)
		}
	}
	return paths
}
