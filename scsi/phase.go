package scsi

// phase says what a task is doing or waiting for. Only setPhase changes it.
//
//	       Submit            finish              End
//	idle ─────────► running ─────────► answered ─────► idle
//	                 │   ▲
//	                 │   ├──────────────────────────────┐
//	                 ├─► store ──────── done ───────────┤
//	                 ├─► transfer ───── Resume ─────────┤
//	                 ├─► draining ───── drained ────────┤
//	                 ├─► throttled ──── its turn ───────┤
//	                 ├─► device ─────── woken ──────────┤
//	                 ├─► held ───────── lifted ───┐     │
//	                 ├─► overQuota ──── room ─────┤     │
//	                 └─────────────── yield ──────┴► ready
//
// An abort moves a task from any wait to ready, except from store, and from a
// transfer that the transport cannot withdraw. It ends when it next runs.
type phase uint8

const (
	phaseIdle      phase = iota
	phaseRunning         // in one of its stages
	phaseReady           // in lane.ready, to run at the lane's next Step
	phaseHeld            // in a stand, for another's barrier to be lifted
	phaseDraining        // for the tasks that its own barrier awaits
	phaseThrottled       // for its turn at a throttle
	phaseOverQuota       // in its flow's queue, for buffer memory
	phaseTransfer        // for the transport's buffer or data
	phaseStore           // for the store or the reservation store, whose work cannot be called back
	phaseDevice          // for its turn at a pass-through device, or for that to answer
	phaseAnswered        // for the transport to call End
	phases
)

// enteredFrom is the diagram as a table: for each phase, a bit for every phase that may come before it.
var enteredFrom = [phases]uint16{
	phaseIdle:    1 << phaseAnswered,
	phaseRunning: 1<<phaseIdle | 1<<phaseReady | 1<<phaseDraining | 1<<phaseThrottled | 1<<phaseTransfer | 1<<phaseStore | 1<<phaseDevice,
	phaseReady: 1<<phaseRunning | 1<<phaseHeld | 1<<phaseDraining | 1<<phaseThrottled | 1<<phaseOverQuota |
		1<<phaseTransfer | 1<<phaseDevice,
	phaseHeld:      1 << phaseRunning,
	phaseDraining:  1 << phaseRunning,
	phaseThrottled: 1 << phaseRunning,
	phaseOverQuota: 1 << phaseRunning,
	phaseTransfer:  1 << phaseRunning,
	phaseStore:     1 << phaseRunning,
	phaseDevice:    1 << phaseRunning,
	phaseAnswered:  1 << phaseRunning,
}

func (t *Task) setPhase(to phase) {
	if uint32(enteredFrom[to])>>(t.phase&31)&1 == 0 { // The mask spares the compiler a check of the shift.
		panic("scsi: a task was submitted, resumed or ended out of turn")
	}
	t.phase = to
}

// stage is a part of a command. It runs without blocking, and its last act is to
// finish the task or to start exactly one wait that names the next stage.
type stage func(*Task)

// wait starts a wait, after which the task goes on with next.
func (t *Task) wait(in phase, next stage) {
	t.setPhase(in)
	t.next = next
}

// run continues a task after any wait.
func (t *Task) run() {
	t.setPhase(phaseRunning)
	if t.aborted != notAborted && !t.committed {
		t.finish(StatusTaskAborted)
		return
	}
	t.next(t)
}

// yield runs next at the lane's next Step. Long commands yield between pieces.
func (t *Task) yield(next stage) {
	t.wait(phaseReady, next)
	t.lane.ready.Push(t, &t.link)
}

// abortKind says how an aborted task ends. A greater value overrides a lesser.
type abortKind uint8

const (
	notAborted abortKind = iota
	abortWithStatus
	abortSilently
)

// abort makes the task end as soon as nothing else is using it, but never within this call.
func (t *Task) abort(kind abortKind) {
	t.aborted = max(t.aborted, kind)
	if !t.committed && t.cancelWait() {
		t.yield(nil) // run sees the abort before it would call the stage.
	}
}

// cancelWait takes the task out of whatever it waits for, and reports whether it could.
func (t *Task) cancelWait() bool {
	switch t.phase {
	case phaseHeld:
		t.lane.stands[t.heldBy.place()].held.Remove(&t.link)
	case phaseDraining: // The barrier is released when the task finishes.
	case phaseThrottled:
		t.leaveThrottle()
	case phaseOverQuota:
		t.leaveQuotaQueue()
	case phaseTransfer:
		return t.Transport.Withdraw()
	case phaseDevice:
		return t.call.waiting.Swap(false)
	case phaseIdle, phaseRunning, phaseReady, phaseStore, phaseAnswered, phases:
		return false
	}
	return true
}
