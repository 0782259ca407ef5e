package disk

import (
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/daemon/turn"
)

// A disk is in one of the states of admin.DiskState, or retired. Hosts get data in
// online, and NOT READY in all others.
//
//	           New        reopen, adopt, or a reload that needs the store opened anew
//	            │      ┌──────────────────────────────────────────────┐
//	            ▼      ▼                                              │
//	         ┌───────────┐        the store opens, and is         ┌───┴────┐
//	         │  opening  ├───────── the one on record ───────────▶│ online │
//	         └─────┬─────┘                                        └─┬────▲─┘
//	               │ it does not                it vanishes, a      │    │
//	               ▼                            reload finds it     │    │
//	┌───────────────────────────────────────┐   shrunk, or offline  │    │
//	│ missing   busy   failed               │◀──────────────────────┘    │
//	│     retried by a timer                ├──────── it opens ──────────┤
//	├───────────────────────────────────────┤                            │
//	│ shrunk  different  bad-state  offline ├── reopen, adopt, online ───┘
//	│     wait for the operator             │       or a reload
//	└───────────────────────────────────────┘
//
// Any state in the box may follow any other. Retire leads from every state to retired,
// which nothing leaves.
const retired admin.DiskState = "retired"

const (
	firstRetry, slowestRetry = 100 * time.Millisecond, 2 * time.Second
	// checkupPause is the time between two looks at an open store.
	checkupPause = 4 * time.Second
)

// changeState is the only function that changes a disk's state. It tells the hosts, status
// and the log, waits for the commands that still see the disk as it was, and sets the timer.
// It is also how an online disk shows hosts a new size or configuration.
func (d *Disk) changeState(to admin.DiskState, cause error) error {
	from := d.state
	if from == retired || to == admin.DiskOnline && d.store == nil {
		panic(fmt.Sprintf("disk %s cannot go from %s to %s", d.name, from, to))
	}
	if to != admin.DiskOnline {
		d.abandonMove(to)
	}
	d.state = to
	next, drained := d.newView(cause), make(chan struct{})
	if err := d.unit.Configure(next.unit, func() { close(drained) }); err != nil {
		d.state = from
		return err
	}
	d.logChange(d.view.Swap(next), next)
	if d.env.Pair != nil && (to != from || !to.Retried()) {
		d.env.Pair.Changed()
	}
	<-drained

	if to == admin.DiskOnline {
		d.everOnline.Store(true)
	}
	if !to.Retried() {
		d.backoff = 0
		d.provider.Cancel()
	}
	d.setTimer()
	return nil
}

// setTimer arranges for what the state does by itself.
func (d *Disk) setTimer() {
	if d.timer != nil {
		d.timer.Stop()
	}
	// Whatever these find is logged and shown by status.
	switch {
	case d.state.Retried():
		d.backoff = min(max(2*d.backoff, firstRetry), slowestRetry)
		d.timer = time.AfterFunc(d.backoff, func() { d.recheck(func() bool { return d.state.Retried() }) })
	case d.state == admin.DiskOnline && !d.provider.Traits().Volatile:
		d.timer = time.AfterFunc(checkupPause, func() { _ = turn.Do(func() error { return d.do(d.checkup) }) })
	}
}

var errOffline = errors.New("the operator took it offline")

// stateAfter returns the state in which a failure to bring it online leaves a disk.
func stateAfter(err error) admin.DiskState {
	_, badReservations := errors.AsType[badReservationsError](err)
	switch {
	case errors.Is(err, errOffline):
		return admin.DiskOffline
	case errors.Is(err, ErrPending):
		return admin.DiskOpening
	case errors.Is(err, backing.ErrMissing):
		return admin.DiskMissing
	case errors.Is(err, backing.ErrBusy), errors.Is(err, backing.ErrLocked):
		return admin.DiskBusy
	case errors.Is(err, state.ErrShrunk), errors.Is(err, backing.ErrTruncated):
		return admin.DiskShrunk
	case errors.Is(err, state.ErrDifferentStore):
		return admin.DiskDifferent
	case errors.Is(err, state.ErrDamaged), errors.Is(err, state.ErrNewer), badReservations:
		return admin.DiskBadState
	default:
		return admin.DiskFailed
	}
}

// explain adds what the operator can do about a state.
func (d *Disk) explain(now admin.DiskState, cause error) error {
	if d.wanted().Bare && !d.everOnline.Load() {
		return explainAtStart(now, cause)
	}
	var fix string
	switch now {
	case admin.DiskOffline:
		fix = "resume with `srptd disk online %[1]s`"
	case admin.DiskShrunk, admin.DiskDifferent:
		fix = "put the right store back and run `srptd disk reopen %[1]s` or, if this one holds the disk's data, accept it with `srptd disk adopt %[1]s`"
		if d.optical() {
			fix = "when the file is whole, insert it again with `srptd disk insert %[1]s`"
		}
	case admin.DiskBadState:
		fix = "then run `srptd disk reopen %[1]s`"
	default:
		return cause
	}
	return fmt.Errorf("%w; %s", cause, fmt.Sprintf(fix, d.name))
}

// explainAtStart is for a path from the command line, whose failure leaves no daemon to give a command to.
func explainAtStart(now admin.DiskState, cause error) error {
	switch now {
	case admin.DiskOffline:
		return fmt.Errorf("%w; to serve it again, add --adopt once", cause)
	case admin.DiskShrunk, admin.DiskDifferent:
		return fmt.Errorf("%w; put the right store back or, if this one holds the disk's data, add --adopt once", cause)
	default:
		return cause
	}
}

func (d *Disk) logChange(old, now *view) {
	entry := d.wanted()
	switch {
	case now.state == admin.DiskOnline && old.state != now.state && d.passesThrough():
		d.log.WithFields(logrus.Fields{"path": entry.Path, "type": entry.Type}).Info("disk online")
	case now.state == admin.DiskOnline && (old.state != now.state || old.size != now.size):
		d.log.WithFields(logrus.Fields{
			"path": entry.Path, "size": config.Size(now.size).String(), "block_size": now.unit.BlockSize, "cache": entry.Cache,
		}).Info("disk online")
	case now.cause == nil || old.cause != nil && old.cause.Error() == now.cause.Error():
	case entry.Bare && old.state == admin.DiskOpening: // The error ends the program.
	default:
		d.log.WithFields(logrus.Fields{"state": now.state, "reason": d.explain(now.state, now.cause).Error()}).Warn("disk not ready")
	}
}
