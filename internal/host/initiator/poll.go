package initiator

import (
	"fmt"
	"slices"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// Poll handles what has arrived, and returns the next finished task or nil.
// Tasks come back in the order in which they ended.
func (c *Channel) Poll() *Task {
	if len(c.done) == 0 {
		c.progress()
	}
	if len(c.done) == 0 {
		return nil
	}
	return c.take(0)
}

func (c *Channel) take(i int) *Task {
	t := c.done[i]
	t.queued = false
	c.done = slices.Delete(c.done, i, i+1)
	return t
}

// progress reports whether there were any completions.
func (c *Channel) progress() bool {
	c.handleEvents()
	return c.drain()
}

func (c *Channel) drain() (progressed bool) {
	for n := pollBatch; n == pollBatch && c.state == Connected; {
		n = c.cq.Poll(c.completions[:])
		progressed = progressed || n > 0
		for i := 0; i < n && c.state == Connected; i++ {
			c.endIf(c.complete(&c.completions[i]))
		}
		if err := c.repost(); err != nil {
			c.end(fmt.Errorf("%w: %w", ErrDisconnected, err))
		}
	}
	return progressed
}

func (c *Channel) complete(done *srp.Completion) error {
	switch {
	case done.Status == srp.WorkFlushed: // The cause comes in another completion or an event.
		return nil
	case done.Status == srp.WorkLocalLength && done.ID != sendID:
		return misconduct("it sent an IU of more than %d bytes", receiveSize)
	case done.Status != srp.WorkOK:
		return fmt.Errorf("%w: a work request failed with verbs status %d", ErrDisconnected, done.Status)
	case done.ID == sendID:
		c.sendRoom++
		return nil
	case done.Length > c.grant.MaxResponse:
		return misconduct("it sent an IU of %d bytes, having promised at most %d", done.Length, c.grant.MaxResponse)
	}
	c.reposts = append(c.reposts, c.receive(done.ID))
	return c.message(c.inbox.Bytes()[done.ID*receiveSize:][:done.Length])
}

func (c *Channel) message(iu []byte) error {
	kind, tag, err := wire.Header(iu)
	switch {
	case err != nil:
		return misconduct("%v", err)
	case kind == wire.TypeResponse:
		return c.response(iu)
	case kind == wire.TypeTargetLogout:
		var logout wire.TargetLogout
		if err := logout.Decode(iu); err != nil {
			return misconduct("%v", err)
		}
		return &LogoutError{logout.Reason}
	case c.opts.Profile.Miniport:
		return misconduct("it sent %v, which %s takes for a response", kind, c.opts.Profile.Name)
	case kind == wire.TypeCreditRequest:
		return c.acknowledge(iu, wire.TypeCreditResponse, tag)
	case kind == wire.TypeEventRequest:
		return c.acknowledge(iu, wire.TypeEventResponse, tag)
	}
	return misconduct("it sent %v", kind)
}

func (c *Channel) acknowledge(iu []byte, reply wire.Type, tag wire.Tag) error {
	c.credits += int(wire.CreditDelta(iu))
	if err := c.checkCredits(); err != nil {
		return err
	}
	return c.SendRaw(wire.AppendHeader(nil, reply, tag))
}

// find returns the index of the slot that holds a tag, or -1.
func (c *Channel) find(tag wire.Tag) int {
	if i := int(tag & slotMask); i < len(c.slots) && c.slots[i].busy && c.slots[i].tag == tag {
		return i
	}
	return -1
}

func (c *Channel) response(iu []byte) error {
	var response wire.Response
	if err := response.Decode(iu); err != nil {
		return misconduct("%v", err)
	}
	i := c.find(response.Tag)
	if i < 0 {
		return misconduct("it answered tag %#x, which is unknown, aborted or already answered", response.Tag)
	}
	s := &c.slots[i]
	t := s.task
	c.credits += int(response.Credits)
	if t == nil {
		c.finish(i, Answered)
		if c.Outstanding() == c.forgotten {
			return fmt.Errorf("%w: a forgotten command was answered on an idle channel", ErrReconnect)
		}
		return c.checkCredits()
	}
	if err := c.record(t, &response); err != nil {
		return err
	}
	if !s.command {
		c.sweep(s, response.Code)
	}
	c.finish(i, Answered)
	if c.opts.Profile.Miniport && t.Result.Sense.Is(AbortedCommand, communicationFailure) {
		return fmt.Errorf("%w: the target reported a communication failure", ErrReconnect)
	}
	return c.checkCredits()
}

// record checks a response against its request, and fills in the result.
func (c *Channel) record(t *Task, response *wire.Response) error {
	r, miniport := &t.Request, c.opts.Profile.Miniport
	residual, other, length := response.In, response.Out, r.Length
	if r.Direction == DataOut || r.Direction == NoData && residual == 0 {
		residual, other = other, residual
	}
	if r.Direction == NoData {
		length = 0
	}
	sense := ParseSense(response.Sense)
	if r.Edit == nil { // Otherwise the request may not be what was sent.
		switch {
		case r.Function != 0 && !response.HasCode:
			return misconduct("its answer to %v has no response code", r.Function)
		case other > 0 || int64(residual) > int64(length):
			return misconduct("it reported an underflow larger than the buffer")
		case miniport && sense.Descriptor:
			return misconduct("it sent descriptor sense data, which %s misreads", c.opts.Profile.Name)
		}
	}
	t.Result = Result{
		Status: Status(response.Status), Sense: sense, HasCode: response.HasCode, Code: response.Code,
		Residual: residual, Moved: length - int(min(max(int64(residual), 0), int64(length))), Solicited: response.Solicited,
		overrun: miniport && (residual < 0 || other < 0),
	}
	return nil
}

// sweep ends the commands that an answered task management request covered.
// Their keys are revoked, and any response for them is a fault.
func (c *Channel) sweep(manager *slot, code wire.ResponseCode) {
	r := &manager.task.Request
	switch r.Function {
	case wire.AbortTask: // Any reply counts, as it does for Linux.
		if i := c.find(r.Victim); i >= 0 && c.slots[i].command && c.slots[i].serial < manager.serial {
			c.finish(i, Aborted)
		}
	case wire.AbortTaskSet, wire.ClearTaskSet, wire.ResetLUN:
		for i := range c.slots {
			s := &c.slots[i]
			if code == wire.FunctionComplete && s.busy && s.command && s.lun == r.LUN && s.serial < manager.serial {
				c.finish(i, Aborted)
			}
		}
	case wire.ClearACA:
	}
}

func (c *Channel) checkCredits() error {
	outstanding := c.Outstanding()
	switch {
	case c.opts.Tolerant:
	case outstanding > c.commands: // An aborted command's credit may come back before the reply that ends it.
	case c.credits+outstanding > int(c.grant.Credits):
		return misconduct("it granted %d credits, but there are now %d and %d requests outstanding", c.grant.Credits, c.credits, outstanding)
	case outstanding == 0 && c.credits <= c.opts.Profile.Reserve:
		return misconduct("it left an idle channel with %d credits, so no command can be sent", c.credits)
	}
	return nil
}
