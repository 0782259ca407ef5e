package scsi

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/srptd/srptd/internal/fifo"
)

// A barrier is the one way in which lanes learn of each other's commands. Every
// lane applies every barrier, and all in the same order. On each lane a barrier
//
//   - awaits the matching tasks that were there before it, and
//   - holds, at its checkpoint and until it is released, those that come after it.
//
// When a task comes to a checkpoint it is stamped with the number of the last barrier
// that its lane has applied. That gives tasks and barriers one order. Everything waits
// only for what is earlier in it, so nothing deadlocks and nothing starves. A task that
// raises a barrier takes the place just ahead of it.
type barrier struct {
	// matches must be safe to call from every lane.
	matches func(*Task) bool
	// holdsAt is where later tasks are held. A barrier that has a checkpoint must be released.
	holdsAt checkpoint
	// disk is the one whose tasks it holds, if it has a checkpoint. A pause has none, and holds all.
	disk *Disk
	// ordering marks the barrier of a task attribute, which HEAD OF QUEUE overtakes.
	ordering bool
	// awaits says how far a matching task must get. If it is nil, none is awaited.
	awaits func(*Task, *barrier) milestone
	// unhurried says that a busy lane may look for those tasks later. Their stamps still tell them apart then.
	unhurried bool
	// abort makes the matching tasks end early.
	abort bool
	// visit, if set, runs on each lane.
	visit func(*Lane)
	// drained, if set, runs on whichever thread finishes the wait.
	drained func()

	// owner is the task that raised the barrier, if one did, and is neither awaited nor
	// aborted by it. Only home, the owner's lane, may look at owner and released.
	owner    *Task
	home     *Lane
	released bool
	// orphanOf is set if the owner's channel has ended; see Session.Close.
	orphanOf *attachment

	seq   barrierSeq
	lanes atomic.Int32 // those that still await tasks
}

type barrierSeq uint64

// notArrived is the stamp of a task that is not at or past a checkpoint.
const notArrived barrierSeq = math.MaxUint64

// checkpoint is a point in a task's life where barriers can hold it.
type checkpoint uint8

const (
	noCheckpoint checkpoint = iota
	// beforeAdmit comes before any check, and before the task has a buffer.
	beforeAdmit
	// beforeStore comes with buffer and data in hand, so a task past it needs only the store.
	beforeStore
	checkpoints
)

// place is a checkpoint of one disk. Barriers are kept by place, so that the many
// which may stand at a hung disk cost other disks' commands nothing.
type place struct {
	disk *Disk
	at   checkpoint
}

func (b *barrier) place() place { return place{b.disk, b.holdsAt} }

// stand is a place, on one lane, while barriers stand there.
type stand struct {
	barriers []*barrier // oldest first
	held     fifo.Queue[Task]
}

// milestone is a point in a task's life for which barriers can wait.
type milestone uint8

const (
	passed milestone = iota // nothing to wait for
	leftStore
	ended
	milestones
)

// awaitStore awaits the tasks that may still touch a store.
func awaitStore(t *Task, b *barrier) milestone {
	if t.stamp[beforeStore] < b.seq {
		return t.hurryFromStore()
	}
	return passed
}

// awaitStore is for the tasks that may still touch this disk's store. A copy that is at
// another's is not awaited, since that one may hang. It comes back through the checkpoint.
func (d *Disk) awaitStore(t *Task, b *barrier) milestone {
	if t.atOtherStore(d) {
		return passed
	}
	return awaitStore(t, b)
}

func (t *Task) atOtherStore(d *Disk) bool {
	return t.copy != nil && t.extent.unit != nil && t.extent.unit.disk != d && (t.copy.source.unit == nil || t.copy.source.unit.disk != d)
}

// awaitEarlier awaits the end of the tasks that arrived first.
func awaitEarlier(t *Task, b *barrier) milestone {
	if t.stamp[beforeAdmit] < b.seq {
		return ended
	}
	return passed
}

// awaitAborted is for aborts asked for by requester. Its own commands are awaited
// until their answers have arrived. Other hosts' are awaited only until they
// cannot touch the store, so that a dead host does not delay its own fencing; but see hurryFromStore.
func awaitAborted(requester *Nexus) func(*Task, *barrier) milestone {
	return func(t *Task, b *barrier) milestone {
		if t.session.nexus == requester && !t.session.closed {
			return ended
		}
		return awaitStore(t, b)
	}
}

// awaitAborted is for aborts that hold the disk meanwhile, and so await no copy that is at another's store.
func (d *Disk) awaitAborted(requester *Nexus) func(*Task, *barrier) milestone {
	await := awaitAborted(requester)
	return func(t *Task, b *barrier) milestone {
		if t.atOtherStore(d) {
			return passed
		}
		return await(t, b)
	}
}

// laneWait counts the tasks of one lane that a barrier awaits.
type laneWait struct {
	barrier *barrier
	tasks   int
}

func (w *laneWait) done() {
	w.tasks--
	if w.tasks == 0 {
		w.barrier.laneDone()
	}
}

func (b *barrier) laneDone() {
	if b.lanes.Add(-1) == 0 && b.drained != nil {
		b.drained()
	}
}

// raise sends barriers to every lane, where no task comes between them.
func (s *Server) raise(barriers ...*barrier) {
	s.mu.Lock()
	for _, b := range barriers {
		s.lastSeq++
		b.seq = s.lastSeq
		b.lanes.Store(int32(len(s.lanes)) + 1) // The 1 is this call, so that a server without lanes drains too.
		if b.holdsAt != noCheckpoint {
			s.standing[b] = true
		}
	}
	for _, l := range s.lanes {
		l.Post(func() {
			for _, b := range barriers {
				l.apply(b)
			}
		})
	}
	s.mu.Unlock()
	for _, b := range barriers {
		b.laneDone()
	}
}

// standingLocked returns the barriers that hold commands, oldest first.
func (s *Server) standingLocked() []*barrier {
	return slices.SortedFunc(maps.Keys(s.standing), func(a, b *barrier) int { return cmp.Compare(a.seq, b.seq) })
}

func (s *Server) release(b *barrier) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.standing, b)
	for _, l := range s.lanes {
		l.Post(func() { l.lift(b) })
	}
}

func without(list []*barrier, b *barrier) []*barrier {
	return slices.DeleteFunc(list, func(other *barrier) bool { return other == b })
}

// apply gives b its place among the lane's tasks.
func (l *Lane) apply(b *barrier) {
	if b.holdsAt != noCheckpoint {
		if owner := l.ownerOf(b); owner != nil && owner.stamp[b.holdsAt] == notArrived {
			owner.stamp[b.holdsAt] = l.seen
		}
		l.putUp(b)
	}
	l.seen = b.seq
	if b.awaits == nil && !b.abort && b.visit == nil {
		b.laneDone()
		return
	}
	if b.unhurried && len(l.tasks) > manyTasks {
		l.unsurveyed = append(l.unsurveyed, b)
		return
	}
	l.survey(b)
}

// manyTasks is the number above which a lane surveys for one unhurried barrier in each step. A survey
// looks at every task, hung disks pile tasks up, and a reload raises a barrier for each disk.
const manyTasks = 512

// surveyNext reports whether a survey had been put off.
func (l *Lane) surveyNext() bool {
	if len(l.unsurveyed) == 0 {
		return false
	}
	b := l.unsurveyed[0]
	l.unsurveyed = slices.Delete(l.unsurveyed, 0, 1)
	l.survey(b)
	return true
}

// ownerOf returns the task that raised b, if that is still one of this lane's.
func (l *Lane) ownerOf(b *barrier) *Task {
	if b.home != l || b.released {
		return nil
	}
	return b.owner
}

// survey awaits or aborts the lane's tasks that match b.
func (l *Lane) survey(b *barrier) {
	owner := l.ownerOf(b)
	wait := &laneWait{barrier: b, tasks: 1} // The 1 is this loop, so that the wait cannot end before it does.
	for _, t := range l.tasks {
		if t == owner || !b.matches(t) {
			continue
		}
		if b.awaits != nil {
			if until := b.awaits(t, b); until != passed {
				t.awaited[until] = append(t.awaited[until], wait)
				wait.tasks++
				if until == ended {
					l.awaitingEnds++
				}
			}
		}
		if b.abort {
			t.abort(abortWithStatus)
		}
	}
	if b.visit != nil {
		b.visit(l)
	}
	wait.done()
}

func (l *Lane) putUp(b *barrier) {
	s := l.stands[b.place()]
	if s == nil {
		s = &stand{}
		l.stands[b.place()] = s
	}
	s.barriers = append(s.barriers, b)
}

// lift lets go the tasks that only b was holding.
func (l *Lane) lift(b *barrier) {
	s := l.stands[b.place()]
	s.barriers = without(s.barriers, b)
	for t := s.held.Front(); t != nil; {
		next := t.link.Next()
		if t.heldBy == b && !s.blocks(t) {
			s.held.Remove(&t.link)
			t.yield(t.next)
		}
		t = next
	}
	if len(s.barriers) == 0 {
		delete(l.stands, b.place())
	}
}

// blocks reports whether a barrier that was there before t holds it, and notes the latest that does.
func (s *stand) blocks(t *Task) bool {
	t.heldBy = nil
	for _, b := range slices.Backward(s.barriers) {
		if overtakes := b.ordering && t.Attribute == HeadOfQueue; b.seq <= t.stamp[b.holdsAt] && !overtakes && b.matches(t) {
			t.heldBy = b
			return true
		}
	}
	return false
}

// pass takes a stamped task through a checkpoint, and then runs next.
func (t *Task) pass(at checkpoint, next stage) {
	if len(t.lane.stands) == 0 || !t.holdAt(at, next) {
		next(t)
	}
}

// holdAt reports whether the task has to wait at the checkpoint.
func (t *Task) holdAt(at checkpoint, next stage) bool {
	if t.holdPaused(at, next) {
		return true
	}
	u := t.unit
	if at == beforeStore {
		u = t.extent.unit
	}
	if at == beforeStore && t.copy != nil && t.copy.source.unit != nil {
		return t.holdCopy(next)
	}
	return u != nil && t.holdAtPlace(place{u.disk, at}, next)
}

// holdCopy is holdAt for a piece of a copy that is at the stores of both its disks.
func (t *Task) holdCopy(next stage) bool {
	again := func(t *Task) { t.pass(beforeStore, next) }
	return t.holdAtPlace(place{t.extent.unit.disk, beforeStore}, again) || t.holdAtPlace(place{t.copy.source.unit.disk, beforeStore}, again)
}

func (t *Task) holdAtPlace(at place, next stage) bool {
	s := t.lane.stands[at]
	if s == nil || !s.blocks(t) {
		return false
	}
	t.wait(phaseHeld, next)
	s.held.Push(t, &t.link)
	return true
}

// own makes b the task's: it is released when the task leaves the store, if it holds
// there, and otherwise when the task finishes.
func (t *Task) own(b *barrier) *barrier {
	b.owner, b.home = t, t.lane
	t.owned = append(t.owned, b)
	return b
}

// raise sends b to every lane, waits until it has drained, passes its checkpoint, and runs next.
func (t *Task) raise(b *barrier, next stage) {
	t.wait(phaseDraining, func(t *Task) { t.pass(b.holdsAt, next) })
	b.drained = func() {
		b.home.Post(func() {
			if !b.released && t.phase == phaseDraining { // Otherwise the task was aborted, and may have been reused.
				t.run()
			}
		})
	}
	t.lane.server.raise(t.own(b))
}

// releaseOwned releases the task's barriers at one checkpoint.
func (t *Task) releaseOwned(at checkpoint) {
	t.owned = slices.DeleteFunc(t.owned, func(b *barrier) bool {
		if b.holdsAt != at {
			return false
		}
		b.released = true
		if b.orphanOf != nil {
			b.orphanOf.orphans.Add(-1)
		}
		if at != noCheckpoint {
			t.lane.server.release(b)
		}
		return true
	})
}

// reach tells the barriers that await the task that it has come this far.
func (t *Task) reach(m milestone) {
	if len(t.awaited[m]) != 0 {
		t.tellWaits(m)
	}
}

func (t *Task) tellWaits(m milestone) {
	for _, wait := range t.awaited[m] {
		wait.done()
	}
	if m == ended {
		t.lane.awaitingEnds -= len(t.awaited[m])
	}
	t.awaited[m] = nil
}
