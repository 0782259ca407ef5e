package sim

import (
	"reflect"
	"slices"
	"syscall"
	"testing/synctest"

	"github.com/srptd/srptd/scsi"
)

// This file keeps reservations across restarts (APTPL), and judges what survives.

// stateFile is where a disk saves its reservations. The target saves on a goroutine
// of its own. That waits here until the seed picks its result, and the seed then waits
// for all that follows from it, so the two never run side by side.
type stateFile struct {
	data   []byte
	asked  chan []byte
	result chan error

	changes     int // that the target has begun and not finished
	lastSave    tick
	lastFault   tick
	lastFailed  bool
	astray      bool // it holds a change that was refused, or never answered
	unreachable bool // the target has tried in vain to put that right
}

// countedStore lets the seed know when a save may be waiting.
type countedStore struct {
	scsi.ReservationStore
	file *stateFile
}

func (s countedStore) CompareAndSet(revision uint64, next *scsi.ReservationDocument, done func(scsi.ReservationDocument, error)) {
	s.file.changes++
	s.ReservationStore.CompareAndSet(revision, next, func(current scsi.ReservationDocument, err error) {
		s.file.changes--
		done(current, err)
	})
}

func (f *stateFile) open() (scsi.ReservationStore, error) {
	store, err := scsi.NewLocalReservations(
		func() ([]byte, error) { return f.data, nil },
		func(data []byte) error { f.asked <- data; return <-f.result })
	return countedStore{store, f}, err
}

func (f *stateFile) saving() bool { return f != nil && f.changes > 0 }

// finishSave ends the save that waits. Even one that fails may have replaced the file.
func (f *stateFile) finishSave(replaces bool, err error) {
	if data := <-f.asked; replaces {
		f.data, f.astray = data, err != nil
	}
	f.unreachable, f.lastFailed = err != nil && f.lastFailed, err != nil
	f.result <- err
	synctest.Wait()
}

// abandon ends the goroutines of a target that is gone.
func (f *stateFile) abandon() {
	for f.saving() {
		f.finishSave(false, syscall.ECANCELED)
	}
}

// stepSave reports whether a save was waiting.
func (w *world) stepSave(d *disk) bool {
	f := d.file
	if !f.saving() {
		return false
	}
	f.lastSave = w.step
	if w.rng.Float64() < w.saveFaults {
		w.note(evSaveFailed, d.index, nil)
		f.lastFault = w.step
		f.finishSave(w.oneIn(2), syscall.EIO)
	} else {
		w.note(evSaved, d.index, nil)
		f.finishSave(true, nil)
	}
	return true
}

func (w *world) clearReservations(d *disk) {
	d.clears++
	d.ClearReservations(func(error) { d.clears, d.lastClear = d.clears-1, w.step })
}

// survivors returns what a restart must leave of the disk's present reservations
// (SPC-4 5.13.5). There is no telling if the file is astray and the target is not to blame.
func (d *disk) survivors() (want scsi.Reservations, known bool) {
	if f := d.file; f != nil && f.astray && (f.saving() || f.unreachable) {
		return want, false
	}
	if held := d.Reservations(); held.Persistent {
		want = scsi.Reservations{Type: held.Type, Registrations: held.Registrations, Persistent: true}
	}
	return want, true
}

func (w *world) checkSurvivors(d *disk, got, want scsi.Reservations) {
	if !reflect.DeepEqual(got, want) {
		w.fail(checkPersist, "a restart leaves disk %d with the reservations %+v, not %+v", d.index, got, want)
	}
}

// checkSaved follows a change of reservations that has succeeded. It starts a second
// device server from the file, since the restarts of a seed are too few to catch a short lapse.
func (w *world) checkSaved(cmd *command) {
	d := cmd.disk
	if cmd.kind == register {
		w.checkAPTPL(cmd)
	}
	if d.file == nil {
		return
	}
	if d.file.lastSave < cmd.sent {
		d.file.unreachable = false // The target had a chance to try again.
	}
	if want, known := d.survivors(); known {
		store, err := d.file.open()
		w.must(err)
		restarted, err := scsi.NewServer().NewDisk("", scsi.DiskConfig{BlockSize: sectorSize, Reservations: store, KeepReservations: d.config.KeepReservations})
		w.must(err)
		w.checkSurvivors(d, restarted.Reservations(), want)
	}
}

// checkAPTPL requires that a registration's bit is in force, unless another may have followed.
func (w *world) checkAPTPL(cmd *command) {
	d := cmd.disk
	contradicts := func(other *command) bool {
		return other.kind == register && other.disk == d && other.aptpl != cmd.aptpl && !inForce(other.answered, cmd.sent)
	}
	cleared := d.clears > 0 || d.lastClear >= cmd.sent
	if d.Reservations().Persistent != (cmd.aptpl || d.config.KeepReservations) && !cleared && !slices.ContainsFunc(w.commands, contradicts) {
		w.fail(checkPersist, "%s succeeded with APTPL %t, which is not in force", cmd, cmd.aptpl)
	}
}
