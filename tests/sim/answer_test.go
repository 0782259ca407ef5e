package sim

import (
	"bytes"
	"slices"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/scsi"
)

// This file judges what the hosts see.

// sent works out which writes a request must stop: those that are known to have
// reached the target before it was sent. The initiator does so for its own channel.
func (w *world) sent(cmd *command) {
	d := cmd.disk
	if len(cmd.changes) > 0 {
		cmd.expect()
		return
	}
	var covered func(*channel) bool
	switch {
	case cmd.kind == reset && !cmd.channel.host.options.Profile.LocalReset:
		covered = func(*channel) bool { return true }
	case cmd.kind == abortSet, cmd.kind == clearSet:
		covered = func(c *channel) bool { return c.nexus == cmd.channel.nexus }
	case cmd.kind == preemptAbort:
		covered = func(c *channel) bool { return c.nexus == cmd.victim }
	default:
		return
	}
	d.writes = slices.DeleteFunc(d.writes, func(old *command) bool {
		return old.landed != 0 || old.sealedBy != "" && !slices.ContainsFunc(old.changes, func(c *change) bool { return c.spared })
	})
	for _, old := range d.writes {
		arrived := old.inStore || old.id < old.channel.answered
		if old.disk != d { // A copy is in no task set of its other disks, and they are unknown until its list has come.
			arrived = old.inStore && cmd.kind != abortSet && cmd.kind != clearSet
		}
		if covered(old.channel) && arrived {
			cmd.covers = append(cmd.covers, old)
		}
	}
	if slices.ContainsFunc(cmd.covers, func(old *command) bool { return old.inStore }) {
		w.note(evOverStore, cmd.id, cmd)
	}
}

// expect tells the model of the command's changes.
func (cmd *command) expect() {
	uses := func(d *disk) {
		if n := len(d.writes); n == 0 || d.writes[n-1] != cmd {
			d.writes = append(d.writes, cmd)
		}
	}
	uses(cmd.disk)
	for _, c := range cmd.changes {
		switch cmd.kind {
		case unmap:
			c.disk.unmaps[c.extent] = c
		case extendedCopy:
			c.disk.copies[c.extent], c.source.sources[c.from] = c, append(c.source.sources[c.from], c)
			uses(c.disk)
			uses(c.source)
		}
	}
}

func (c *channel) forget(cmd *command) {
	c.pending = slices.DeleteFunc(c.pending, func(other *command) bool { return other == cmd })
}

// lost is the end of a command of which the host will never know the outcome.
func (w *world) lost(cmd *command) {
	cmd.channel.forget(cmd)
	w.note(evLost, cmd.id, cmd)
	if h := cmd.channel.host; cmd.kind == write && len(h.retries) < 4 {
		h.retries = append(h.retries, cmd)
	}
}

func (w *world) ended(cmd *command, task *initiator.Task) {
	c, result := cmd.channel, &task.Result
	if c.bad || result.Outcome == initiator.Lost || result.Outcome == initiator.Forgotten {
		w.lost(cmd) // The target may still use the task's memory.
		return
	}
	c.forget(cmd)
	c.idle = append(c.idle, task)
	if cmd.kind == extendedCopy {
		w.countCopy(cmd, result)
	}
	if result.Outcome == initiator.Aborted {
		cmd.seal("its abort")
		cmd.aborted = w.step
		w.note(evAborted, cmd.id, cmd)
		return
	}
	cmd.seal("its answer")
	cmd.answered, cmd.good = w.step, result.Err() == nil
	if cmd.kind != reset { // Windows answers its own.
		c.answered = max(c.answered, cmd.id)
	}
	if task.Request.Direction == initiator.DataIn {
		w.checkUntouched(cmd, task)
	}
	switch {
	case cmd.good:
		w.succeeded(cmd, task)
	case result.HasCode:
		w.note(evRefused, int(result.Code), cmd)
	default:
		w.refused(cmd, result)
	}
}

// checkUntouched looks at the part of the host's buffer that the answer does not claim.
func (w *world) checkUntouched(cmd *command, task *initiator.Task) {
	moved := task.Result.Moved
	if firstPiece := cmd.kind == read && moved == pieceSectors*sectorSize && cmd.sectors > pieceSectors; !cmd.good && firstPiece {
		piece := *cmd
		piece.sectors = pieceSectors
		w.checkRead(&piece, task.Data()[:moved])
	} else if !cmd.good && moved > 0 {
		w.fail(checkIsolation, "%s failed, yet returned %d bytes", cmd, moved)
	}
	if rest := task.Data()[moved:task.Request.Length]; !bytes.Equal(rest, untouched[:len(rest)]) {
		w.fail(checkIsolation, "%s changed the host's buffer beyond the %d bytes that it returned", cmd, moved)
	}
}

func (w *world) succeeded(cmd *command, task *initiator.Task) {
	if task.Request.Function != 0 {
		w.note(evManaged, cmd.id, cmd)
	} else {
		w.note(evGood, cmd.id, cmd)
	}
	for _, old := range cmd.covers {
		old.spare(cmd)
		old.sealedBy = "the answer to a " + string(cmd.kind)
	}
	for _, c := range cmd.changes {
		if c.landed == 0 {
			w.fail(checkModel, "%s was answered GOOD, and has not landed", c)
		}
		if cmd.fua || inForce(c.disk.writesThrough, cmd.sent) {
			w.promise(c)
		}
	}
	if actions[cmd.kind] != 0 {
		w.checkSaved(cmd)
	}
	switch data := task.Data()[:task.Result.Moved]; {
	case cmd.kind == read:
		w.checkRead(cmd, data)
	case cmd.kind == inquiry && len(data) != int(data[4])+5:
		w.fail(checkIsolation, "%s returned %d bytes of a page of %d", cmd, len(data), int(data[4])+5)
	case cmd.kind == capacity:
		w.checkCapacity(cmd, data)
	case cmd.kind == flush:
		cmd.disk.promiseFlush(cmd.sent)
	case cmd.kind == preempt, cmd.kind == preemptAbort:
		w.checkPreempted(cmd)
	case cmd.kind == ballast:
		w.fail(checkModel, "%s found data where there are only zeros", cmd)
	}
}

// inForce reports whether something that has held since a time already held at another.
func inForce(since, at tick) bool { return since != 0 && since < at }

func (w *world) checkRead(cmd *command, data []byte) {
	if inForce(cmd.channel.host.rights[cmd.disk.index].noReads.since, cmd.sent) {
		w.fail(checkIsolation, "%s read a disk that the host does not have", cmd)
	}
	if len(data) != cmd.sectors*sectorSize {
		w.fail(checkModel, "%s returned %d bytes", cmd, len(data))
	}
	for i := range cmd.sectors {
		got := contentIn(data[i*sectorSize:])
		if cmd.disk.held(cmd.first+i, cmd.sent, got) {
			continue
		}
		if author := w.author(got); author != nil && author.disk != cmd.disk {
			w.fail(checkIsolation, "%s returned the data of %s", cmd, author)
		}
		w.fail(checkModel, "%s returned %v for sector %d, which did not hold that while it ran", cmd, got, cmd.first+i)
	}
	if cmd.disk.geometry == largeBlocks {
		w.note(evLargeRead, cmd.id, cmd)
	}
}

// checkPreempted requires that the victim's key is gone, unless it may have registered again.
func (w *world) checkPreempted(cmd *command) {
	w.note(evPreempted, cmd.id, cmd)
	again := func(other *command) bool {
		return other.kind == register && other.victim == cmd.victim && !inForce(other.answered, cmd.sent)
	}
	registered := func(r scsi.Registration) bool { return r.Key == cmd.victim.key() }
	if cmd.victim != cmd.channel.nexus && !slices.ContainsFunc(w.commands, again) &&
		slices.ContainsFunc(cmd.disk.Reservations().Registrations, registered) {
		w.fail(checkFence, "%s succeeded, and key %#x is still registered", cmd, cmd.victim.key())
	}
}

// refused requires a status that something in this seed explains.
func (w *world) refused(cmd *command, result *initiator.Result) {
	const outOfRange, noSuchLUN, invalidParameter, invalidRelease = 0x2100, 0x2500, 0x2600, 0x2604
	d, sense := cmd.disk, result.Sense
	switch {
	case result.Status == initiator.TaskAborted:
		w.note(evTaskAborted, cmd.id, cmd)
	case d.lastFault >= cmd.sent && (sense.Key == initiator.MediumError && cmd.kind.readsStore() || sense.Key == initiator.HardwareError):
		w.note(evRefused, int(sense.Code), cmd)
	case cmd.kind == extendedCopy && w.copyRefused(cmd, sense):
		w.note(evCopyFailed, int(sense.Code), cmd)
	case actions[cmd.kind] != 0 && sense.Key == initiator.HardwareError && d.file != nil && d.file.lastFault >= cmd.sent:
		w.note(evNotSaved, cmd.id, cmd)
	case cmd.landed != 0:
		w.fail(checkModel, "%s landed, and was refused with %v", cmd, result.Err())
	case result.Status == initiator.ReservationConflict:
		w.note(evConflict, cmd.id, cmd)
	case sense.Key == initiator.Miscompare:
		w.note(evMiscompare, cmd.id, cmd)
		if cmd.kind != ballast && !cmd.mayMiscompare() {
			w.fail(checkAtomic, "%s miscompared, though the block held what it expected", cmd)
		}
	case sense.Is(initiator.IllegalRequest, outOfRange):
		w.note(evOutOfRange, cmd.id, cmd)
		if !d.lacked(cmd.extent, cmd.sent) {
			w.fail(checkSize, "%s was out of range, though the disk was large enough while it ran", cmd)
		}
	case sense.Key == initiator.UnitAttention:
		w.note(evRefused, int(sense.Code), cmd)
		cmd.attention = sense.Code
		if sense.Code == capacityChanged {
			w.checkCapacityAttention(cmd)
		}
	case sense.Key == initiator.NotReady, sense.Key == initiator.DataProtect,
		sense.Is(initiator.IllegalRequest, invalidParameter) && cmd.aptpl && d.file == nil,
		sense.Is(initiator.IllegalRequest, noSuchLUN), sense.Is(initiator.IllegalRequest, invalidRelease):
		w.note(evRefused, int(sense.Code), cmd)
	default:
		w.fail(checkModel, "%s was refused for no reason: %v", cmd, result.Err())
	}
}

// mayMiscompare reports whether a swap's block has held anything else since it was sent.
func (cmd *command) mayMiscompare() bool {
	for i, expected := range cmd.compare {
		if slices.ContainsFunc(cmd.disk.since(cmd.first+i, cmd.sent), func(v version) bool { return v.content != expected }) {
			return true
		}
	}
	return false
}
