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
	e := &t.extent
	e.unit, e.state, e.needs = t.unit, t.state, t.spec.needs
	e.offset, e.length = int64(lba<<t.state.shift), int64(blocks<<t.state.shift)
}

// aimAtDisk is aim for the whole disk, however it may grow.
func (t *Task) aimAtDisk() {
	t.aim(0, 0)
	t.extent.length = math.MaxInt64
}

// uses reports whether the task is addressed to such a unit, or is a copy from or to one.
func (t *Task) uses(such func(*unit) bool) bool {
	return t.unit != nil && such(t.unit) || t.copy != nil && slices.ContainsFunc(t.copy.units, such)
}

// overlapping matches the tasks that work on any byte of e.
func overlapping(e extent) func(*Task) bool {
	return func(t *Task) bool { return e.overlaps(t.extent) || t.copy != nil && e.overlaps(t.copy.source) }
}

// enter takes the task through the checkpoint before the store, and runs next. Until
// it leaves or finishes it may submit requests on its extent, and must wait for nothing else.
func (t *Task) enter(next stage) {
	t.stamp[beforeStore], t.onAccess = t.lane.seen, next
	t.pass(beforeStore, (*Task).recheck)
}

// lock is enter, with every other task on any lane kept off the extent.
func (t *Task) lock(next stage) {
	t.onAccess = next
	t.raise(&barrier{matches: overlapping(t.extent), disk: t.extent.unit.disk, holdsAt: beforeStore, awaits: awaitStore}, (*Task).recheck)
}

// recheck is the last stage before a task may touch the store.
func (t *Task) recheck() {
	if t.lapsed(&t.extent) || t.copy != nil && t.copy.source.unit != nil && t.lapsed(&t.copy.source) {
		return
	}
	t.charge(SpentWaiting)
	t.accessing = true
	t.onAccess(t)
}

// lapsed ends the task, and returns true, if it may no longer work on e. If the disk has
// changed it repeats the checks of admission, so that nothing reaches a store under rules
// that a barrier has already replaced.
func (t *Task) lapsed(e *extent) bool {
	if t.barred(e.needs) {
		return true
	}
	now := e.unit.disk.state.Load()
	if e.unit.isRevoked() || now != e.state && !now.continues(e.state) {
		t.finish(StatusTaskAborted)
		return true
	}
	if now != e.state && t.refused(e.unit, now, e.needs) {
		return true
	}
	e.state = now
	if t.tooOld(e) {
		t.finish(StatusBusy)
		return true
	}
	return false
}

// continues reports whether a range that was valid under old means the same under s.
func (s *diskState) continues(old *diskState) bool {
	return s.firstStore() == old.firstStore() && s.shift == old.shift && s.blocks >= old.blocks
}

// leave undoes enter or lock, if the task did either.
func (t *Task) leave() {
	t.stamp[beforeStore], t.accessing = notArrived, false
	t.extent.unit = nil
	if t.copy != nil {
		t.copy.source.unit = nil
	}
	if len(t.owned) != 0 {
		t.releaseOwned(beforeStore)
	}
	t.reach(leftStore)
}

// prepare returns the task's request, set to do op on its extent. A change
// is durable unless the disk caches writes and the host knows it.
func (t *Task) prepare(op backing.Op, data []byte) *backing.Request {
	return t.prepareOn(&t.extent, op, data)
}

func (t *Task) prepareOn(e *extent, op backing.Op, data []byte) *backing.Request {
	r := &t.request
	t.target = e
	r.Op, r.Offset, r.Length, r.Data = op, e.offset, e.length, data
	r.Durable = e.needs&needWrite != 0 && op != backing.OpRead && (!e.state.caches() || !e.unit.knowsCache.Load())
	r.Source, r.Destination, r.Err = nil, nil, nil
	return r
}

// submit sends the prepared request to its extent's store, and runs next
// whatever the outcome.
func (t *Task) submit(next stage) {
	// The age was checked on entering, but an earlier request of this task may have taken long.
	if t.target.state.MaxAge != 0 && !onlyReads(t.request.Op) && t.tooOld(t.target) {
		t.finish(StatusBusy)
		return
	}
	t.wait(phaseStore, next)
	if t.target.state.Store.Submit(t.lane.stores, &t.request) {
		t.lane.noteInline(len(t.request.Data))
		t.stored()
	}
}

// stored ends a wait in phaseStore.
func (t *Task) stored() {
	t.charge(SpentInStore)
	t.run()
}

// unsupported reports whether the store declined an optional request, which then changed nothing.
func (t *Task) unsupported() bool { return errors.Is(t.request.Err, errors.ErrUnsupported) }

// nextPiece lets barriers and other commands in between the pieces of a long command.
func (t *Task) nextPiece(next stage) {
	t.leave()
	t.yield(next)
}

// conclude is the last stage of a command whose result is that of its request.
func (t *Task) conclude() {
	if !t.storeFailed() {
		t.succeed()
	}
}

// tooOld reports whether the host may have retried, through another gateway, a command that changes e.
func (t *Task) tooOld(e *extent) bool {
	return e.state.MaxAge != 0 && e.needs&needWrite != 0 && t.lane.Now()-t.started > e.state.MaxAge
}
