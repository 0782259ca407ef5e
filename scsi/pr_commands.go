package scsi

import (
	"errors"
	"strings"
	"syscall"

	"github.com/srptd/srptd/scsi/internal/prdata"
	"github.com/srptd/srptd/scsi/internal/reserve"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// reserveIn starts a service action of PERSISTENT RESERVE IN (SPC-4 6.15). It asks
// the reservation store, since another gateway may have made a change.
func reserveIn(answer func(*prdata.Report) []byte) stage {
	return func(t *Task) {
		report := &prdata.Report{CanPersist: t.state.Reservations != nil}
		t.consult(func(c *reserve.Change) error {
			report.State = c.State
			if c.Reserver != nil {
				return reserve.ErrConflict
			}
			return nil
		}, func(t *Task, err error) {
			if err != nil {
				t.concludeChange(err)
				return
			}
			report.Persists = t.unit.disk.persists(&report.State)
			t.reply(answer(report), int(be.Uint16(t.CDB[7:])))
		})
	}
}

// reserveOut starts a service action of PERSISTENT RESERVE OUT (SPC-4 6.16).
func reserveOut(parse func(*prdata.Out) sense.Data, action func(*reserve.Change, reserve.Request) error) stage {
	perform := func(t *Task) {
		out := prdata.NewOut(&t.CDB, t.buffer, t.sender())
		if problem := parse(out); problem.Failed() {
			t.fail(problem)
			return
		}
		t.changeReservations(func(c *reserve.Change) error {
			c.Account.Key, c.Account.ActionKey = out.Key, out.ActionKey
			return action(c, out.Request)
		}, func(t *Task, err error) {
			if problem := out.Blame(err); problem.Failed() {
				t.fail(problem)
			} else {
				t.concludeChange(err)
			}
		})
	}
	return func(t *Task) {
		if length, problem := prdata.ListLength(&t.CDB); problem.Failed() {
			t.fail(problem)
		} else {
			t.receive(length, length, perform)
		}
	}
}

func (t *Task) sender() prdata.Sender {
	s := prdata.Sender{Nexus: t.session.nexus.id.key(), CanPersist: t.state.Reservations != nil}
	for _, port := range t.lane.server.ports.Load().all() {
		s.Ports = append(s.Ports, uint16(port.ID))
	}
	return s
}

// reserveUnit starts RESERVE or RELEASE (SPC-2 7.16 to 7.22).
func reserveUnit(action func(*reserve.Change, reserve.Nexus) error) stage {
	return func(t *Task) {
		from, losses := t.session.nexus.id.key(), t.unit.losses.Load()
		t.changeReservations(func(c *reserve.Change) error { return action(c, from) }, func(t *Task, err error) {
			// If the nexus was lost meanwhile, there was no RESERVE to release then. There may be now.
			if t.unit.losses.Load() != losses {
				t.unit.lose()
			}
			t.concludeChange(err)
		})
	}
}

// changeReservations applies edit with the disk's I/O held. Once it has begun, an abort does not stop it.
func (t *Task) changeReservations(edit func(*reserve.Change) error, next func(*Task, error)) {
	t.lockDisk(func(t *Task) {
		t.committed = true
		t.consult(edit, next)
	})
}

// lockDisk runs next with all other I/O to the disk drained and held, for a
// command that changes no block.
func (t *Task) lockDisk(next stage) {
	t.aimAtDisk()
	t.lock(func(t *Task) {
		t.accessing = false // Disk.adopt waits for such tasks, and this one is about to wait for adopt.
		next(t)
	})
}

// consult is Disk.change as a wait of the task. Edit runs on any goroutine. If it
// may change anything, the task must hold lockDisk and be committed.
func (t *Task) consult(edit func(*reserve.Change) error, next func(*Task, error)) {
	var result error
	t.wait(phaseStore, func(t *Task) { next(t, result) })
	lane := t.lane
	t.unit.disk.change(cause{nexus: t.session.nexus, action: strings.TrimPrefix(t.spec.name, "PERSISTENT RESERVE OUT: ")}, edit, func(err error) {
		result = err
		lane.Post(t.stored)
	})
}

// concludeChange ends a command with the outcome of consult.
func (t *Task) concludeChange(err error) {
	switch {
	case err == nil:
		t.succeed()
	case errors.Is(err, reserve.ErrConflict):
		t.finish(StatusReservationConflict)
	case errors.Is(err, syscall.EAGAIN):
		t.finish(StatusBusy)
	case errors.Is(err, syscall.ENOLINK):
		t.failWith(sense.BecomingReady)
	default:
		t.failWith(sense.TargetFailure)
	}
}
