package scsi

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/scsi/internal/relay"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// A pass-through disk relays commands to a real device, one at a time and in the order of their
// arrival, whatever their attributes are:
//
//	arrive → wait in line → admit → take a buffer → checkpoint → wait for the device → answer
//
// Both waits are in phaseDevice. Linux cannot call a command back from a device, so an abort leaves it
// there and ends only its task. No barrier waits for a device, and so neither does a reset or a stop.

// maxDeviceSense is the most sense data that is passed on. It exceeds MaxSense, which only
// package srp has to bear, since no other transport can be given a device.
const maxDeviceSense = 92

const modeSelect6, modeSelect10 = 0x15, 0x55

// call is a task's dealings with a device. It may outlast the task.
type call struct {
	task *Task // only its lane may look at it
	lane *Lane
	from *attachment
	// waiting is cleared by whichever ends a wait in phaseDevice: wake, or an abort.
	waiting atomic.Bool

	spec    spec
	rule    relay.Rule
	device  passthru.Device
	command passthru.Command

	// These are guarded by sharedDevice.mu.
	sentAt       time.Time
	asksPosition bool
	abandoned    bool

	// The outcome is a reply, unless there is a refusal. err is the cause of that, if the device failed.
	reply   passthru.Reply
	refusal sense.Code
	err     error
}

func (c *call) onTape() bool { return c.device.Description().Type == passthru.Tape }

func (c *call) needsPosition() bool {
	return c.rule.Effect == relay.Reads || c.rule.Effect == relay.Writes
}

// wake has the task go on, unless it has been aborted. Any goroutine may call it.
func (c *call) wake() {
	if c.waiting.Swap(false) {
		c.lane.Post(c.task.run)
	}
}

// device returns nil while a pass-through disk has none.
func (s *diskState) device() passthru.Device {
	device, _ := backing.As[passthru.Device](s.Store)
	return device
}

// arrive takes the place of order for a pass-through disk.
func (t *Task) arrive() {
	t.stamp[beforeAdmit] = t.lane.seen
	t.state = t.unit.disk.state.Load()
	sd := t.unit.disk.device
	held := sd.heldAgainst(t.unit.attachment, t.state)
	if own := t.ownAnswer(held); own != nil {
		t.pass(beforeAdmit, own)
		return
	}
	c := &call{task: t, lane: t.lane, from: t.unit.attachment}
	t.describeCall(c)
	if held { // It does not wait for the holder's commands, which may take hours.
		t.finish(StatusReservationConflict)
		return
	}
	t.call = c
	c.waiting.Store(true)
	admit := func(t *Task) { t.pass(beforeAdmit, (*Task).admitCall) }
	if sd.join(c) {
		admit(t)
	} else {
		t.wait(phaseDevice, admit)
	}
}

// describeCall makes the row that the command would have in the command table.
func (t *Task) describeCall(c *call) {
	var kind passthru.Type
	c.device = t.state.device()
	if c.device != nil {
		kind = c.device.Description().Type
	}
	c.rule = relay.RuleFor(kind, &t.CDB)
	c.spec = spec{name: c.rule.Name, needs: needsRead, start: fetchForDevice}
	switch effect := c.rule.Effect; {
	case t.CDB[0] == relay.TestUnitReady:
		c.spec.needs = needsReady | classProbe
	case t.CDB[0] == relay.RequestSense:
		c.spec.needs = needMedium
	case effect == relay.Reads:
		c.spec.kind = KindRead
	case effect == relay.Writes:
		c.spec.needs, c.spec.kind = needsWrite, KindWrite
	case effect.Alters():
		c.spec.needs = needsWrite
	case effect != relay.Observes:
		c.spec.needs = needsReady | classWrite
	}
	t.spec = &c.spec
}

// admitCall is admit for the first command of the line.
func (t *Task) admitCall() {
	c, u := t.call, t.unit
	t.state = u.disk.state.Load()
	t.describeCall(c)
	if u.disk.device.heldAgainst(u.attachment, t.state) {
		t.finish(StatusReservationConflict)
		return
	}
	if t.spec.needs&needNoAttention != 0 {
		if code := u.takeAttention(anyAttention); code != sense.None {
			t.fail(attentionData(code))
			return
		}
	}
	if t.refused(u, t.state, t.spec.needs) {
		return
	}
	if problem := t.checkCall(); problem.Failed() {
		t.fail(problem)
		return
	}
	t.pace()
}

// checkCall refuses what the device could not be given whole, before that moves a tape.
func (t *Task) checkCall() sense.Data {
	const naca, nacaBit = 0x04, 2
	c := t.call
	if c.device == nil { // A wrapper hides it.
		return sense.Data{Code: sense.InterventionNeeded}
	}
	about, size := c.device.Description(), max(t.InLength, t.OutLength)
	length, standard := relay.Length(&t.CDB)
	in, out := relay.BlockLength(about.Type, &t.CDB)
	switch {
	case length == 0:
		return sense.BadOpcode()
	case standard && t.CDB[length-1]&naca != 0: // Nobody could clear the condition that it asks for.
		return sense.BadField(length-1, nacaBit)
	case size > MaxTransfer, size > about.MaxTransfer && !relay.Divisible(about.Type, t.CDB[:], t.InLength):
		return sense.Data{Code: sense.InvalidFieldInCDB}
	case t.InLength != 0 && t.OutLength != 0:
		return sense.Data{Code: sense.InvalidFieldInIU}
	case in > t.InLength || out > t.OutLength:
		t.Result.InOverflow, t.Result.OutOverflow = max(in-t.InLength, 0), max(out-t.OutLength, 0)
		return sense.Data{Code: sense.InvalidFieldInIU}
	}
	c.command = passthru.Command{CDB: slices.Clone(t.CDB[:length]), Out: t.OutLength != 0, Timeout: c.rule.Timeout}
	return sense.Data{}
}

func fetchForDevice(t *Task) {
	t.receive(t.OutLength, max(t.InLength, t.OutLength), func(t *Task) {
		t.aimAtDisk()
		t.enter(sendToDevice)
	})
}

func sendToDevice(t *Task) {
	c, d := t.call, t.unit.disk
	if t.unit.protected(t.state) && relay.SelectsPages(&t.CDB, t.dataOut()) {
		t.failWith(sense.WriteProtected)
		return
	}
	refusal, newMover := d.device.begin(c)
	if refusal != sense.None {
		t.Result.Received = 0
		t.failWith(refusal)
		return
	}
	if newMover {
		d.tellOthers(c.from, attentionReset)
	}
	t.session.noteDevice(c.from)
	size := max(t.InLength, t.OutLength)
	if len(d.device.buffer) < size {
		d.device.buffer = make([]byte, costOf(size))
	}
	c.command.Data = d.device.buffer[:size]
	copy(c.command.Data, t.dataOut())
	t.leave()
	c.waiting.Store(true)
	t.wait(phaseDevice, answerCall)
	go c.perform()
}

// usedDevice is a list of the pass-through disks to whose devices a session has sent commands.
type usedDevice struct {
	at   *attachment
	next *usedDevice
}

func (s *Session) noteDevice(at *attachment) {
	for used := s.devices; used != nil; used = used.next {
		if used.at == at {
			return
		}
	}
	s.devices = &usedDevice{at, s.devices}
}

// perform has the device do the command, on a goroutine of its own.
func (c *call) perform() {
	d := c.from.disk
	if !c.asksPosition || c.askPosition() {
		c.reply, c.err = relay.Send(c.device, c.command)
	}
	said := passthru.ParseSense(c.reply.Sense)
	if c.command.CDB[0] == relay.RequestSense && c.reply.Status == passthru.Good && !c.command.Out {
		said = passthru.ParseSense(c.command.Data[:c.reply.Moved])
	}
	if c.err != nil {
		c.refusal = sense.DeviceLost
		d.failed(attempt{kind: requestWrite}, c.err)
	} else if d.health.failing() {
		d.succeeded(attempt{kind: requestWrite})
	}
	told := c.from
	if d.device.end(c, said) {
		told = nil
	}
	d.spread(said, told)
	c.wake()
}

// askPosition reports whether the command may be sent. If not, it has set the outcome.
func (c *call) askPosition() bool {
	const illegalRequest = 0x05
	ask := relay.AskPosition()
	reply, err := c.device.Do(ask)
	if err != nil || reply.Status != passthru.Good && passthru.ParseSense(reply.Sense).Key != illegalRequest {
		// The command would have met the same, and a unit attention is not said twice.
		c.reply, c.err = passthru.Reply{Status: reply.Status, Sense: reply.Sense}, err
		return false
	}
	known := reply.Status == passthru.Good && relay.AtBeginning(ask.Data[:reply.Moved])
	if !c.from.disk.device.learn(c, known) {
		c.refusal = sense.SequenceError
	}
	return c.refusal == sense.None
}

// answerCall ends the task with the device's own status, sense and data.
func answerCall(t *Task) {
	c := t.call
	t.charge(SpentInStore)
	if c.refusal != sense.None {
		t.Result.Received = 0
		t.failWith(c.refusal)
		return
	}
	if c.command.Out {
		t.Result.Received = c.reply.Moved
	} else {
		t.Result.Data = t.buffer[:copy(t.buffer, c.command.Data[:c.reply.Moved])]
	}
	if c.onTape() {
		relay.AmendTape(&t.CDB, t.Result.Data, min(c.device.Description().MaxTransfer, MaxTransfer), t.unit.protected(t.state))
	}
	t.Result.Sense = relay.CutSense(c.reply.Sense, maxDeviceSense)
	if c.reply.Status == passthru.Good {
		if op := t.CDB[0]; op == modeSelect6 || op == modeSelect10 {
			t.tellMode(fields{})
		}
		t.endCall(StatusGood)
	}
	t.finish(Status(c.reply.Status))
}

// endCall gives the next command its turn. finish calls it for every status but GOOD.
func (t *Task) endCall(status Status) {
	c := t.call
	t.call = nil
	t.unit.disk.device.leave(c, status == StatusTaskAborted)
}
