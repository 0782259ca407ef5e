package scsi

import (
	"slices"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/scsi/internal/relay"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// sharedDevice is what the server keeps of a real device to which a disk passes commands. To the device all
// hosts are one, so this is where they are kept apart, and where each learns what the others did.
type sharedDevice struct {
	mu sync.Mutex
	// line has the commands in the order of their arrival. Only the first may fetch data or use the device.
	line []*call
	// running is in the device. If it has been aborted, it has left the line.
	running *call
	// buffer has the data of running, so that its task can end while the device hangs.
	buffer []byte

	// The rest is for tapes.
	device passthru.Device // that position is about
	// holder has the tape to itself, and mover is the last that had. Either may be nil.
	holder, mover *attachment
	position      position
	// unloads counts the tapes that hosts have unloaded; see attachment.strayUntil.
	unloads uint64
}

// position says whether a host can know where the tape is. Reads and writes are refused unless it
// can: a unit attention is not enough, since tape drivers swallow those when a program opens the drive.
type position uint8

const (
	// positionUnasked is that of a tape that was in the drive when it was opened.
	positionUnasked position = iota
	// positionBeginning is where every host takes a tape to be that it has not seen before.
	positionBeginning
	// positionOfMover is known only to the host that moved the tape there.
	positionOfMover
	// positionLost lasts until a host sends the tape to a place that it names.
	positionLost
)

// DeviceUse says what hosts are doing with the device of a pass-through disk.
type DeviceUse struct {
	// Holder names the host that has the tape, if one does.
	Holder string
	// MidTape says that a host has moved the tape from its beginning, and relies on it staying there.
	MidTape bool
	// PositionLost says that reads and writes are refused until a host positions the tape.
	PositionLost bool
	// Command names what the device has been doing since Since, if anything. Abandoned says that no host waits for it.
	Command   string
	Since     time.Time
	Abandoned bool
}

// DeviceUse returns the zero value for a disk that is not Passthrough.
func (d *Disk) DeviceUse() (use DeviceUse) {
	sd := d.device
	if sd == nil {
		return use
	}
	sd.mu.Lock()
	defer sd.mu.Unlock()
	use.MidTape, use.PositionLost = sd.position == positionOfMover, sd.position == positionLost
	if holder := sd.holderUnder(d.state.Load()); holder != nil {
		use.Holder = holder.nexus.host.Load().name
	}
	if c := sd.running; c != nil {
		use.Command, use.Since, use.Abandoned = c.rule.Name, c.sentAt, c.abandoned
	}
	return use
}

// holderUnder returns the holder, unless a reservation has shut it out. The caller has mu.
func (sd *sharedDevice) holderUnder(state *diskState) *attachment {
	if sd.holder != nil && sd.holder.conflictsUnder(state.shared)&classWrite != 0 {
		sd.holder = nil
	}
	return sd.holder
}

// heldAgainst reports whether another nexus has the tape.
func (sd *sharedDevice) heldAgainst(at *attachment, state *diskState) bool {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	holder := sd.holderUnder(state)
	return holder != nil && holder != at
}

// release lets others have the tape, if at holds it or is nil. Until one does, its position stays good.
func (sd *sharedDevice) release(at *attachment) {
	if sd == nil {
		return
	}
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if at == nil || sd.holder == at {
		sd.holder = nil
	}
}

// forget is for a nexus that was reset or has lost a connection, and so perhaps an answer.
func (sd *sharedDevice) forget(at *attachment) {
	if sd == nil {
		return
	}
	sd.release(at)
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if sd.mover == at && sd.disturb() && !at.pending.has(attentionReset) {
		at.pending.raise(attentionNexusLoss)
	}
}

// disturb takes from the mover what it knew of the position, and reports whether that was anything. The caller has mu.
func (sd *sharedDevice) disturb() bool {
	if sd.position != positionOfMover {
		return false
	}
	sd.loseFor(sd.mover)
	return true
}

// join puts c at the end of the line, and reports whether that is also the front.
func (sd *sharedDevice) join(c *call) bool {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.line = append(sd.line, c)
	return len(sd.line) == 1
}

// leave takes c out of the line. If its host will not learn the outcome, the position is no longer known.
func (sd *sharedDevice) leave(c *call, aborted bool) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	switch {
	case aborted && !c.sentAt.IsZero():
		c.abandoned = true
		sd.lose(c)
	case aborted && c.rule.Effect != relay.Observes && sd.mover == c.from && sd.disturb(): // Later writes would leave a gap.
		c.from.pending.raise(attentionReset)
	}
	at := slices.Index(sd.line, c)
	sd.line = slices.Delete(sd.line, at, at+1)
	if at == 0 && len(sd.line) > 0 {
		sd.line[0].wake()
	}
}

// lose is for a command that the device may have done, wholly or in part. The caller has mu.
func (sd *sharedDevice) lose(c *call) {
	sd.disturb()
	if c.onTape() && c.rule.Effect != relay.Observes {
		sd.loseFor(c.from)
	}
	c.from.pending.raise(attentionReset)
}

// begin gives c the device, or says why it cannot have it. newMover says that the tape has changed hands.
func (sd *sharedDevice) begin(c *call) (refusal sense.Code, newMover bool) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if sd.running != nil {
		return sense.OperationInProgress, false
	}
	if c.onTape() {
		sd.meet(c.device)
	}
	if effect := c.rule.Effect; c.onTape() && effect != relay.Observes {
		newMover = sd.mover != c.from
		unknown := sd.position == positionLost || sd.position == positionOfMover && newMover
		if unknown && (c.needsPosition() || effect == relay.Spaces) {
			sd.stray(c.from)
		}
		if c.needsPosition() && sd.strayed(c.from) {
			return sense.SequenceError, false
		}
		if newMover {
			sd.disturb()
		}
		sd.holder, sd.mover = c.from, c.from
		c.asksPosition = sd.position == positionUnasked && (c.needsPosition() || effect == relay.Spaces)
		if sd.position == positionBeginning && effect != relay.Sets {
			sd.position = positionOfMover
		}
	}
	sd.running, c.sentAt = c, time.Now()
	return sense.None, newMover
}

// meet starts afresh if the device has been opened anew. The caller has mu.
func (sd *sharedDevice) meet(device passthru.Device) {
	if device == sd.device {
		return
	}
	sd.device = device
	sd.disturb()
	switch {
	case sd.position == positionLost: // A drive that has been switched on may be empty only until it has reloaded its tape.
	case device.Description().Empty:
		sd.position = positionBeginning
	case sd.position == positionBeginning:
		sd.position = positionUnasked
	}
}

// learn takes the drive's word on a position that was unasked, before c moves the tape. It reports whether c may be sent.
func (sd *sharedDevice) learn(c *call, atBeginning bool) bool {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	if atBeginning && !c.abandoned {
		sd.position = positionOfMover
		return true
	}
	sd.loseFor(c.from)
	return !c.abandoned && !c.needsPosition()
}

// end notes the outcome of the running command, in which the device has said that.
func (sd *sharedDevice) end(c *call, said passthru.Sense) (abandoned bool) {
	sd.mu.Lock()
	defer sd.mu.Unlock()
	sd.running = nil
	done := c.refusal == sense.None && c.reply.Status == passthru.Good && !c.abandoned
	switch effect := c.rule.Effect; {
	case c.err != nil:
		sd.lose(c)
	case !c.onTape():
	case said.Reset():
		sd.disturb()
	case said.Deferred && c.from != sd.mover: // The drive tells only once that a buffered write has failed.
		if sd.disturb() {
			sd.mover.pending.raise(attentionReset)
		}
	// A drive that was reset reloads its tape, and so looks as if it had been given another.
	case (said.NewMedium() || said.NoMedium()) && sd.position != positionLost:
		sd.position = positionBeginning
	case done && effect == relay.Locates:
		sd.position, c.from.strayUntil = positionOfMover, 0
	case done && effect == relay.Rewinds:
		sd.position, c.from.strayUntil = positionBeginning, 0
	case done && effect == relay.Unloads:
		sd.position = positionBeginning
		sd.unloads++
	}
	if said.NoMedium() || done && c.rule.Effect == relay.Unloads {
		sd.holder = nil
	}
	return c.abandoned
}

// tellOthers raises an attention for every nexus but one, which may be nil.
func (d *Disk) tellOthers(but *attachment, which attention) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, at := range d.attached {
		if at != but {
			at.pending.raise(which)
		}
	}
}

// spread repeats a device's unit attention, which it reports only once, for the nexuses that did not get it.
func (d *Disk) spread(said passthru.Sense, told *attachment) {
	const mediumChanged, parametersChanged = 0x28, 0x2a
	switch {
	case !said.Attention():
	case said.Reset():
		d.tellOthers(told, attentionPowerOn)
	case said.Code == mediumChanged:
		d.tellOthers(told, attentionBecameReady)
	case said.Code == parametersChanged:
		d.tellOthers(told, attentionModes)
	}
}

// tellOfDevice is tellHosts for a pass-through disk.
func (d *Disk) tellOfDevice(old, now *diskState) {
	if now.Store != nil && now.Store != old.Store {
		d.tellOthers(nil, attentionPowerOn)
		d.tellOthers(nil, attentionLUNs) // A host that scanned without the device found nothing here.
	}
	if now.ReadOnly != old.ReadOnly {
		d.tellOthers(nil, attentionModes)
	}
}
