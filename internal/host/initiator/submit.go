package initiator

import (
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// sendID is the ID of every send. Those of receives are their buffers' indexes.
const sendID srp.WorkID = 1 << 63

// Submit sends a task's request. It returns ErrBusy, the error that ended the
// channel, or one that says why this initiator cannot send such a request; the
// task is then still the caller's.
func (c *Channel) Submit(t *Task) error {
	r := &t.Request
	if c.state == Ended {
		return c.err
	}
	if t.Result.Outcome == Pending || t.queued {
		return errors.New("the task is already submitted")
	}
	if c.state == Connected && r.Function == wire.ResetLUN && c.opts.Profile.LocalReset {
		c.forget(t)
		return nil
	}
	if !c.hasRoom(r) {
		return ErrBusy
	}
	i := c.free[len(c.free)-1]
	s := &c.slots[i]
	c.serial++
	*s = slot{command: r.Function == 0, tag: wire.Tag(i), serial: c.serial, lun: r.LUN, task: t, exposer: t.exposer, keys: s.keys}
	if !c.opts.ReuseTags {
		s.tag |= wire.Tag(c.serial << slotBits)
	}
	size, err := c.encode(s)
	if err == nil {
		err = c.send(span(t.region, len(t.data)+len(t.table), size))
	}
	if err != nil {
		s.revoke()
		return err
	}
	s.busy, c.free = true, c.free[:len(c.free)-1]
	if s.command {
		c.commands++
	}
	c.credits--
	t.tag, t.Result = s.tag, Result{Outcome: Pending}
	return nil
}

func (c *Channel) hasRoom(r *Request) bool {
	switch {
	case c.state != Connected || len(c.free) == 0 || c.sendRoom == 0:
		return false
	case r.Overspend:
		return true
	case r.Function != 0:
		return c.credits > 0
	}
	return c.credits > c.opts.Profile.Reserve && c.commands < c.grant.Depth
}

// forget is a LUN reset that the target never hears of.
func (c *Channel) forget(reset *Task) {
	for i := range c.slots {
		if s := &c.slots[i]; s.busy && s.command && s.task != nil && s.lun == reset.Request.LUN {
			c.handBack(s.task, Forgotten)
			s.task = nil
			c.forgotten++
		}
	}
	reset.Result = Result{HasCode: true}
	c.handBack(reset, Answered)
}

// encode builds the IU of a slot's task, and returns its length.
func (c *Channel) encode(s *slot) (int, error) {
	t, p := s.task, &c.opts.Profile
	r := &t.Request
	var iu []byte
	switch {
	case p.Miniport && r.LUN&^(0xFF<<48) != 0:
		return 0, fmt.Errorf("%s addresses only LUNs 0 to 255", p.Name)
	case s.command:
		c.cdb = append(append(c.cdb[:0], r.CDB[:]...), r.ExtraCDB...)
		command := wire.Command{Tag: s.tag, LUN: r.LUN, Notify: r.Notify, Attribute: r.Attribute, CDB: c.cdb}
		if err := c.attach(s, &command); err != nil {
			return 0, err
		}
		iu = command.Append(t.iu[:0], indirectBase)
	case slices.Contains(p.Functions, r.Function):
		request := wire.TaskManagement{Tag: s.tag, LUN: r.LUN, Notify: r.Notify, Function: r.Function, Task: r.Victim}
		iu = request.Append(t.iu[:0])
	default:
		return 0, fmt.Errorf("%s cannot send %v", p.Name, r.Function)
	}
	limit := c.maxIU
	if r.Edit != nil {
		iu, limit = r.Edit(iu), len(t.iu)
		copy(t.iu, iu)
	}
	if len(iu) > limit {
		return 0, fmt.Errorf("the request needs an IU of %d bytes, and the limit is %d", len(iu), limit)
	}
	return len(iu), nil
}

// attach describes the request's data in the command.
func (c *Channel) attach(s *slot, command *wire.Command) error {
	t := s.task
	r := &t.Request
	if r.Direction == NoData {
		return nil
	}
	if most := min(len(t.data), c.grant.MaxTransfer); r.Length < 0 || r.Length > most {
		return fmt.Errorf("a transfer of %d bytes is above the limit of %d", r.Length, most)
	}
	buffer := &command.In
	if r.Direction == DataOut {
		buffer = &command.Out
	}
	form := c.form(r)
	switch form {
	case Auto, Direct:
		*buffer = wire.Buffer{Format: wire.FormatDirect, List: wire.Descriptors(t.table[:0]).Append(s.describe(0, r.Length))}
	case Immediate:
		if !c.grant.Immediate || r.Direction != DataOut || len(r.ExtraCDB) > 0 {
			return errors.New("immediate data needs the target's grant, and a write with a CDB of up to 16 bytes")
		}
		*buffer = wire.Buffer{Format: wire.FormatImmediate, Data: t.data[:r.Length]}
	case Indirect, Partial:
		if err := c.attachTable(s, buffer); err != nil {
			return err
		}
		if form == Partial {
			buffer.List = buffer.List[:min(len(buffer.List), r.Listed*wire.DescriptorSize)]
		}
	}
	return nil
}

func (c *Channel) form(r *Request) Form {
	switch {
	case r.Form != Auto:
		return r.Form
	case c.alwaysIndirect():
		return Indirect
	case c.grant.Immediate && r.Direction == DataOut && len(r.ExtraCDB) == 0 && r.Length <= c.maxIU-indirectBase:
		return Immediate
	}
	return Direct
}

func (c *Channel) attachTable(s *slot, buffer *wire.Buffer) error {
	t := s.task
	length, piece := t.Request.Length, t.Request.PieceSize
	if piece <= 0 {
		piece = max(c.opts.Profile.PieceSize, pageSize)
	}
	if pieces, most := (length+piece-1)/piece, len(t.table)/wire.DescriptorSize; pieces > most {
		return fmt.Errorf("a table of %d pieces is above the task's limit of %d", pieces, most)
	}
	list := wire.Descriptors(t.table[:0])
	for at := 0; at < length; at += piece {
		list = list.Append(s.describe(at, min(piece, length-at)))
	}
	*buffer = wire.Buffer{Format: wire.FormatIndirect, Length: uint32(length), List: list, Table: s.describe(len(t.data), len(list))}
	return nil
}

func (c *Channel) send(message srp.Span) error {
	c.work[0] = srp.Work{ID: sendID, Op: srp.OpSend, Local: message, Signaled: true}
	if err := c.qp.Post(c.work[:]); err != nil {
		c.end(fmt.Errorf("%w: %w", ErrDisconnected, err))
		return c.err
	}
	c.sendRoom--
	return nil
}

// SendRaw sends any bytes as a message. It spends no credit and expects no
// response; for a request that is to be answered, use Request.Edit. Its memory
// stays registered until Close.
func (c *Channel) SendRaw(iu []byte) error {
	if c.state == Ended {
		return c.err
	}
	if c.state != Connected || c.sendRoom == 0 {
		return ErrBusy
	}
	region, err := c.register(max(1, len(iu)), srp.AccessMessages)
	if err != nil {
		return fmt.Errorf("register a message: %w", err)
	}
	copy(region.Bytes(), iu)
	return c.send(span(region, 0, len(iu)))
}
