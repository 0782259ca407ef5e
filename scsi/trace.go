package scsi

import (
	"encoding/hex"
	"time"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/scsi/internal/reserve"
)

// Activity returns the way to the server's traces and events. It is for srptd's own daemon.
func (s *Server) Activity() *activity.Feed { return &s.feed }

// Failures returns the disk's last failed commands, the newest first. It is for srptd's own daemon.
func (d *Disk) Failures() []activity.Failure { return d.failures.List() }

// sourceOf names a nexus as status does.
func sourceOf(n reserve.Nexus, host string) *activity.Source {
	const transportIDHeader = 8
	initiator := "0x" + hex.EncodeToString([]byte(n.Initiator[min(transportIDHeader, len(n.Initiator)):]))
	if n.Origin != "" {
		initiator += "@" + n.Origin
	}
	return &activity.Source{Host: host, Initiator: initiator, Port: n.Port}
}

// passedType returns the type of a device that is passed through.
func (s *diskState) passedType() activity.Device {
	if device := s.device(); device != nil {
		return activity.Device(device.Description().Type)
	}
	return activity.Unknown
}

// describe fills in a zero record with the task as it is at that time.
func (t *Task) describe(c *activity.Command, now time.Duration) {
	result := &t.Result
	c.From, c.Ended, c.Took = t.session.nexus.source.Load(), now, now-t.started
	c.Tag, c.LUN, c.CDB = uint64(t.Tag), uint16(t.LUN), t.CDB
	c.Status, c.Silent = activity.Status(result.Status), result.Silent
	if t.unit != nil {
		d := t.unit.disk
		c.Disk = &d.name
		if state := d.state.Load(); d.device != nil {
			c.Device = state.passedType()
		} else if state.Drive == Optical {
			c.Device = activity.Optical
		}
	}
	if len(result.Sense) != 0 {
		c.Sense = activity.SenseOf(result.Sense)
	}
	// A tape drive moves data with CHECK CONDITION too.
	if result.Status == StatusGood || t.unit != nil && t.unit.disk.device != nil {
		c.Bytes = uint32(t.pieces.done + len(result.Data) + result.Received)
	}
}

// trace records a task that is ending, with the latency that count has booked.
func (t *Task) trace(ago time.Duration) {
	var c activity.Command
	t.describe(&c, max(t.marked, t.lane.Now()-ago))
	t.lane.tap.Record(&c)
}

// noteFailure shows the disk's owner a task that is about to be answered with anything but GOOD.
func (t *Task) noteFailure() {
	if t.unit != nil {
		var c activity.Command
		t.describe(&c, t.lane.Now())
		t.unit.disk.failures.Note(&c)
	}
}

// traced returns done, which then also records the function. The unit may be nil.
func (s *Session) traced(function Function, lun LUN, u *unit, tag Tag, done func(Response)) func(Response) {
	l := s.lane
	c := activity.Command{From: s.nexus.source.Load(), LUN: uint16(lun), Function: activity.OtherFunction}
	if function >= AbortTask && function <= LogicalUnitReset {
		c.Function = activity.Function(function)
	}
	if function == AbortTask {
		c.Tag = uint64(tag)
	}
	if u != nil {
		c.Disk = &u.disk.name
	}
	started := l.Now()
	return func(r Response) {
		c.Ended, c.Took, c.Status = l.Now(), l.Now()-started, activity.Status(r)
		l.tap.Record(&c)
		done(r)
	}
}
