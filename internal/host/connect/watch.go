package connect

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/host/addtarget"
)

const (
	tick = 2 * time.Second

	// Every write to add_target leaves lines in the kernel's log, so repeats
	// slow down: after a failure, and when checking on a login that we did not
	// make and therefore cannot tell from others with the same IDs.
	maxRetry   = 30 * time.Second
	maxRecheck = time.Hour

	// Units that mount the disks wait for the first round of logins, but a dead
	// target must not hold up the boot.
	maxStartup = 30 * time.Second
)

// ReadFile returns a file's lines; see [addtarget.Read].
func ReadFile(path string) ([]addtarget.Line, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	lines, err := addtarget.Read(f)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return lines, err
}

// A watcher keeps the lines of one file logged in.
type watcher struct {
	host   *Host
	path   string
	log    logrus.FieldLogger
	notify func(state string)

	lastRead  []addtarget.Line
	fileError string // the one logged last
	status    string // the one sent last
	entries   []*entry
}

type entry struct {
	line    addtarget.Line
	session Session // zero while logged out
	failure string  // the one logged last
	delay   time.Duration
	due     time.Time
}

// Watch keeps the lines of a file logged in until ctx ends, and follows changes
// to the file. It never logs out, since the disks may be in use. It reports to
// notify in the words of sd_notify, and fails only if the file has no usable
// line because it is missing or bad at the start.
func (h *Host) Watch(ctx context.Context, path string, log logrus.FieldLogger, notify func(state string)) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so it cannot be watched", path)
	}
	lines, err := ReadFile(path)
	if err != nil && len(lines) == 0 {
		return err
	}
	w := watcher{host: h, path: path, log: log, notify: notify, lastRead: lines}
	ready := sync.OnceFunc(func() { notify("READY=1") })
	defer time.AfterFunc(maxStartup, ready).Stop()
	for {
		w.reread()
		for _, e := range w.entries {
			w.tend(ctx, e)
		}
		w.report()
		ready()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(tick):
		}
	}
}

// reread acts on the file only after two reads in a row agree, since a line that is
// half written may well be valid. A file that yields nothing but an error leaves
// the lines as they were.
func (w *watcher) reread() {
	lines, err := ReadFile(w.path)
	if !slices.Equal(lines, w.lastRead) {
		w.lastRead = lines
		return
	}
	if err == nil {
		w.fileError = ""
	} else if err.Error() != w.fileError {
		w.fileError = err.Error()
		w.log.WithError(err).Error("the file cannot be used in full")
	}
	if err != nil && len(lines) == 0 {
		return
	}
	known := map[addtarget.Line]*entry{}
	for _, e := range w.entries {
		known[e.line] = e
	}
	w.entries = nil
	for _, line := range lines {
		e := known[line]
		if e == nil {
			e = &entry{line: line}
		}
		delete(known, line)
		w.entries = append(w.entries, e)
	}
	for line := range known {
		w.log.WithField("target", line.String()).Info("no longer in the file; any login stays but is not renewed")
	}
}

func (e *entry) loggedIn() bool { return e.session.Port != "" }

func (e *entry) postpone(limit time.Duration) {
	e.delay = min(max(2*e.delay, tick), limit)
	e.due = time.Now().Add(e.delay)
}

func (w *watcher) tend(ctx context.Context, e *entry) {
	log := w.log.WithField("target", e.line.String())
	if e.loggedIn() && !w.host.holds(e.session) {
		if !e.session.Existed || len(e.session.SCSIHosts) == 1 {
			log.Warn("the kernel has dropped the login")
		}
		*e = entry{line: e.line}
	}
	if ours := e.loggedIn() && !e.session.Existed; ours || time.Now().Before(e.due) || ctx.Err() != nil {
		return
	}
	session, err := w.host.Login(ctx, e.line)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		if err.Error() != e.failure {
			log.WithError(err).Warn("cannot log in; still trying")
		}
		e.session, e.failure = Session{}, err.Error()
		e.postpone(maxRetry)
	default:
		if !e.loggedIn() || !session.Existed {
			if w.host.OnLogin != nil {
				w.host.OnLogin(e.line, session)
			}
			log.WithField("port", session.Port).Info("logged in")
			e.delay = 0
		}
		e.session, e.failure = session, ""
		e.postpone(maxRecheck)
	}
}

func (w *watcher) report() {
	up := 0
	for _, e := range w.entries {
		if e.loggedIn() {
			up++
		}
	}
	if status := fmt.Sprintf("STATUS=%d of %d logged in", up, len(w.entries)); status != w.status {
		w.status = status
		w.notify(status)
	}
}
