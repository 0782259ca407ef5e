package scsi

import "github.com/srptd/srptd/scsi/internal/sense"

// Session is one connection of a nexus, on one lane.
type Session struct {
	lane    *Lane
	nexus   *Nexus
	flow    *flow // of its last task, which is likely that of its next
	closed  bool
	devices *usedDevice // not a slice, since a Session is comparable
}

// Open starts a session.
func (l *Lane) Open(nexus *Nexus) *Session { return &Session{lane: l, nexus: nexus} }

// Submit starts a task. The transport's methods, for this task and others, may
// be called before it returns.
func (s *Session) Submit(t *Task) {
	l := s.lane
	// A command must meet every barrier that was raised before it arrived.
	l.mail.Run()
	if t.request.Done == nil {
		t.request.Done = t.stored
	}
	t.setPhase(phaseRunning)
	t.Result = Result{}
	t.lane, t.session, t.spec = l, s, nil
	t.aborted, t.committed = notAborted, false
	t.stamp = [checkpoints]barrierSeq{beforeAdmit: notArrived, beforeStore: notArrived}
	t.started = l.Now()
	t.marked = t.started
	l.add(t)
	t.unit = s.nexus.units.Load().find(t.LUN)
	if t.unit != nil {
		t.flow = s.flowOf(t.unit.attachment)
		t.flow.tasks++
	}
	if s.closed {
		t.aborted = abortSilently
		t.finish(StatusTaskAborted)
		return
	}
	t.order()
}

// order applies the task attribute (SAM-5 8.6). Each nexus has its own task set.
func (t *Task) order() {
	switch {
	case t.Attribute > Ordered:
		t.failWith(sense.InvalidMessage)
	case t.unit != nil && t.unit.disk.device != nil:
		t.arrive()
	case t.Attribute == Simple || t.unit == nil:
		t.stamp[beforeAdmit] = t.lane.seen
		t.pass(beforeAdmit, (*Task).admit)
	default:
		at := t.unit.attachment
		b := &barrier{disk: at.disk, holdsAt: beforeAdmit, ordering: true, matches: func(other *Task) bool { return other.addresses(at) }}
		if t.Attribute == Ordered {
			b.awaits = awaitEarlier
		}
		t.raise(b, (*Task).admit)
	}
}

func (t *Task) addresses(at *attachment) bool { return t.unit != nil && t.unit.attachment == at }

// Close aborts the session's tasks, silently. They still end through their
// transport. Writes that are already in a store hold back overlapping commands
// from every nexus, so that a host's retry cannot be overtaken by its first try.
func (s *Session) Close() {
	s.closed = true
	for _, t := range s.lane.tasks {
		if t.session != s {
			continue
		}
		if t.phase == phaseStore && t.accessing {
			t.orphan()
		}
		t.abort(abortSilently)
	}
	for used := s.devices; used != nil; used = used.next {
		used.at.disk.device.forget(used.at)
	}
}

// maxOrphans is how many requests of its dead channels a nexus may have in a store, and still send
// it more. Each keeps a receive buffer, and Linux answers a hung disk by logging in again and again.
const maxOrphans = 4

// orphan raises the barrier of a task whose channel has ended while it is in a store.
func (t *Task) orphan() {
	e := t.extent
	at, overlaps := e.unit.attachment, overlapping(e)
	writes, tooMany := e.needs&needWrite != 0, at.orphans.Add(1) > maxOrphans
	t.lane.server.raise(t.own(&barrier{disk: at.disk, holdsAt: beforeStore, orphanOf: at, matches: func(other *Task) bool {
		return writes && overlaps(other) || tooMany && other.accessesAs(at)
	}}))
}

func (t *Task) accessesAs(at *attachment) bool { return t.extent.unit.attachment == at }
