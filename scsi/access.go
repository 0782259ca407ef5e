package scsi

import (
	"errors"
	"math"
	"slices"

	"github.com/srptd/srptd/backing"
)

// extent is a range of a disk's bytes on which a task works.
type extent struct {
	unit           *unit      // nil if the extent is unused
	state          *diskState // under which needs were last checked
	needs          need
	offset, length int64
}

func (e extent) overlaps(other extent) bool {
	return e.unit != nil && other.unit != nil && e.unit.disk == other.unit.disk &&
		max(e.offset, other.offset) < min(e.offset+e.length, other.offset+other.length)
}

// aim sets the blocks, of the task's own disk, that enter and lock are about.
func (t *Task) aim(lba, blocks uint64) {
	e := &t.extents[0]
	e.unit, e.state, e.needs = t.unit, t.state, t.command.needs
	e.offset, e.length = int64(lba<<t.state.shift), int64(blocks<<t.state.shift)
}

// aimAtDisk is aim for the whole disk, however it may grow.
func (t *Task) aimAtDisk() {
	t.aim(0, 0)
	t.extents[0].length = math.MaxInt64
}

// uses reports whether the task is addressed to such a unit, or is a copy from or to one.
func (t *Task) uses(such func(*unit) bool) bool {
	return t.unit != nil && such(t.unit) || slices.ContainsFunc(t.copying, such)
}

// overlapping matches the tasks that work on any byte of e.
func overlapping(e extent) func(*Task) bool {
	return func(t *Task) bool { return e.overlaps(t.extents[0]) || e.overlaps(t.extents[1]) }
}

// enter takes the task through the store gate with its extents and runs next.
// Until it leaves or finishes it may submit requests, and must wait for nothing else.
func (t *Task) enter(next step) {
	t.stamp[gateStore], t.entered = t.lane.seen, next
	t.pass(gateStore, (*Task).recheck)
}

// lock is enter, with every other task on any lane kept off the first extent.
func (t *Task) lock(next step) {
	t.entered = next
	t.raise(&barrier{matches: overlapping(t.extents[0]), gate: gateStore, awaits: awaitStore}, (*Task).recheck)
}

// recheck repeats the checks of admission if a disk has changed since, so that
// nothing reaches a store under rules that a barrier has already replaced.
func (t *Task) recheck() {
	for i := range t.extents {
		e := &t.extents[i]
		if e.unit == nil {
			break
		}
		now := e.unit.disk.state.Load()
		if e.unit.isRevoked() || now != e.state && !now.continues(e.state) {
			t.finish(StatusTaskAborted)
			return
		}
		if now != e.state && t.refused(e.unit, now, e.needs) {
			return
		}
		if e.state = now; t.tooOld(e) {
			t.finish(StatusBusy)
			return
		}
	}
	t.charge(SpentWaiting)
	t.inside = true
	t.entered(t)
}

// continues reports whether a range that was valid under old means the same under s.
func (s *diskState) continues(old *diskState) bool {
	return s.Store == old.Store && s.shift == old.shift && s.blocks >= old.blocks
}

// leave undoes enter or lock, if the task did either.
func (t *Task) leave() {
	t.stamp[gateStore], t.inside = notArrived, false
	t.extents[0].unit, t.extents[1].unit = nil, nil
	if len(t.owned) != 0 {
		t.releaseOwned(gateStore)
	}
	t.reach(leftStore)
}

// prepare returns the task's request, set to do op on the first extent. A change
// is durable unless the disk caches writes and the host knows it.
func (t *Task) prepare(op backing.Op, data []byte) *backing.Request {
	return t.prepareOn(&t.extents[0], op, data)
}

func (t *Task) prepareOn(e *extent, op backing.Op, data []byte) *backing.Request {
	r := &t.request
	t.target = e
	r.Op, r.Offset, r.Length, r.Data = op, e.offset, e.length, data
	r.Durable = e.needs&needWrite != 0 && op != backing.OpRead && (!e.state.caches() || !e.unit.cache.known())
	r.Source, r.Destination, r.Err = nil, nil, nil
	return r
}

// submit sends the prepared request to its extent's store, and runs next
// whatever the outcome.
func (t *Task) submit(next step) {
	if t.target.state.MaxAge != 0 && !onlyReads(t.request.Op) && t.tooOld(t.target) { // an earlier request took long
		t.finish(StatusBusy)
		return
	}
	t.phase, t.next = phaseStore, next
	if t.target.state.Store.Submit(t.lane.stores, &t.request) {
		t.lane.noteInline(len(t.request.Data))
		t.stored()
	}
}

func (t *Task) stored() {
	t.charge(SpentInStore)
	t.run()
}

// unsupported reports whether the store declined an optional request, which then changed nothing.
func (t *Task) unsupported() bool { return errors.Is(t.request.Err, errors.ErrUnsupported) }

// nextPiece lets barriers and other commands in between the pieces of a long command.
func (t *Task) nextPiece(next step) {
	t.leave()
	t.yield(next)
}

// conclude is the last step of a command whose result is that of its request.
func (t *Task) conclude() {
	if !t.storeFailed() {
		t.succeed()
	}
}
