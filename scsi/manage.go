package scsi

import "sync/atomic"

// Function is a task management function (SAM-5 7).
type Function uint8

// The functions that the server performs.
const (
	AbortTask Function = iota + 1
	AbortTaskSet
	ClearTaskSet
	LogicalUnitReset
)

// Response is the outcome of a task management function.
type Response uint8

// The outcomes of task management.
const (
	FunctionComplete Response = iota
	FunctionRejected
	IncorrectLUN
)

// Manage performs a function; tag is for AbortTask. The lane's thread calls done,
// never within this call, once no affected command can touch the disk's store and
// those of this nexus have ended. The command named by AbortTask ends silently if it
// is this session's, and all others with TASK ABORTED.
func (s *Session) Manage(function Function, lun LUN, tag Tag, done func(Response)) {
	l := s.lane
	l.mail.Run()
	u := s.nexus.units.Load().find(lun)
	s.tellManagement(function, lun, u, tag)
	done = s.traced(function, lun, u, tag, done)
	answer := func(r Response) { l.Post(func() { done(r) }) }
	b := &barrier{abort: true, awaits: awaitAborted(s.nexus), drained: func() { answer(FunctionComplete) }}
	switch {
	case function < AbortTask || function > LogicalUnitReset:
		answer(FunctionRejected)
		return
	case function == AbortTask:
		b.matches = s.abortTag(lun, tag)
	case u == nil:
		answer(IncorrectLUN)
		return
	case function == LogicalUnitReset:
		s.resetDisk(u.disk, answer)
		return
	default: // With a task set for each nexus, clearing it is aborting it.
		b.matches = func(t *Task) bool { return t.addresses(u.attachment) || s.nexus.sent(t, lun) }
	}
	l.server.raise(b)
}

// sent reports whether the nexus sent t to lun. It goes by names, because a task from before the
// LUN or the host was taken away and given back has another attachment, or another Nexus.
func (n *Nexus) sent(t *Task, lun LUN) bool { return t.LUN == lun && t.session.nexus.id == n.id }

// resetDisk holds the disk only until its store is rid of the aborted commands. The answer also waits for
// the requester's own to end, which may take as long as the host, or the other disk of a copy, takes.
func (s *Session) resetDisk(d *Disk, answer func(Response)) {
	server, response := s.lane.server, FunctionComplete
	var arrivals atomic.Int32
	arrive := func() {
		if arrivals.Add(1) == 2 {
			answer(response)
		}
	}
	hold := &barrier{matches: d.usedBy, abort: true, awaits: d.awaitStore, disk: d, holdsAt: beforeAdmit}
	hold.drained = func() {
		d.reset(s.nexus, func(err error) {
			server.release(hold)
			if err != nil {
				response = FunctionRejected
				d.tellResetFailed(s.nexus, err)
			}
			arrive()
		})
	}
	own := func(t *Task) bool { return t.session.nexus == s.nexus && d.usedBy(t) }
	server.raise(hold, &barrier{matches: own, awaits: awaitAborted(s.nexus), drained: arrive})
}

// abortTag silences the session's task with the tag, and returns a match for it.
// Failing that it matches on the nexus's other sessions, whose tags may be unrelated
// to this one's and so are never silenced.
func (s *Session) abortTag(lun LUN, tag Tag) func(*Task) bool {
	found := false
	for _, t := range s.lane.tasks {
		if t.session == s && t.Tag == tag {
			t.abort(abortSilently)
			found = true
		}
	}
	return func(t *Task) bool {
		if found {
			return t.session == s && t.Tag == tag
		}
		return t.Tag == tag && s.nexus.sent(t, lun)
	}
}
