package scsitest

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/srptd/srptd/scsi"
)

// Request describes a command and how the transport treats it.
type Request struct {
	CDB       []byte
	LUN       scsi.LUN
	Attribute scsi.Attribute
	// Tag is made up if it is 0.
	Tag scsi.Tag
	// In is the size of the data-in buffer.
	In  int
	Out []byte
	// Immediate sends Out with the command.
	Immediate bool
	// HoldData keeps the buffer and data-out back until Command.Deliver.
	HoldData bool
	// Committed makes held data impossible to withdraw, as a posted RDMA READ is.
	Committed bool
	// HoldEnd keeps the answer on its way until Command.End.
	HoldEnd bool
	// OnAnswer, if set, is called on the lane's thread. It must not call the server.
	OnAnswer func(Result)
}

// On returns r addressed to lun.
func (r Request) On(lun scsi.LUN) Request {
	r.LUN = lun
	return r
}

// As returns r with a task attribute.
func (r Request) As(attribute scsi.Attribute) Request {
	r.Attribute = attribute
	return r
}

// Command is a request in progress. Apart from Tag and the channels, its fields
// belong to the lane's thread.
type Command struct {
	Tag scsi.Tag

	conn    *Conn
	request Request
	task    scsi.Task
	result  Result

	size, out int // as Acquire asked
	buffer    []byte
	acquiring bool // Resume is owed
	ending    bool // End is owed

	asked, answered chan struct{}
}

// Start submits a command.
func (c *Conn) Start(r Request) *Command {
	if r.Tag == 0 {
		r.Tag = freshTag()
	}
	cmd := &Command{Tag: r.Tag, conn: c, request: r, asked: make(chan struct{}), answered: make(chan struct{})}
	t := &cmd.task
	t.Transport, t.Tag, t.LUN, t.Attribute = (*transport)(cmd), r.Tag, r.LUN, r.Attribute
	t.InLength, t.OutLength = r.In, len(r.Out)
	copy(t.CDB[:], r.CDB)
	if r.Immediate {
		t.Immediate = bytes.Clone(r.Out)
	}
	c.lane.Call(func() {
		c.lane.commands = append(c.lane.commands, cmd)
		c.session.Submit(t)
	})
	return cmd
}

// Asked reports whether the server has asked for the command's buffer.
func (c *Command) Asked() bool { return Closed(c.asked) }

// Answered reports whether the command's result is final.
func (c *Command) Answered() bool { return Closed(c.answered) }

// Await returns the result.
func (c *Command) Await() Result {
	target := c.conn.Host.target
	target.tb.Helper()
	target.Await(c.answered, fmt.Sprintf("the answer to CDB % x", c.request.CDB))
	return c.result
}

// Deliver undoes HoldData.
func (c *Command) Deliver() {
	c.conn.lane.Call(func() {
		c.request.HoldData = false
		c.resumeIfReady()
	})
}

// End undoes HoldEnd.
func (c *Command) End() {
	c.conn.lane.Call(func() {
		c.request.HoldEnd = false
		c.endIfReady()
	})
}

func (c *Command) filled() []byte {
	copy(c.buffer, c.request.Out[:c.out])
	return c.buffer
}

func (c *Command) resumeIfReady() {
	switch {
	case !c.acquiring || c.buffer == nil:
	case c.conn.closed:
		c.acquiring = false
		c.task.Resume(nil)
	case !c.request.HoldData:
		c.acquiring = false
		c.task.Resume(c.filled())
	}
}

func (c *Command) endIfReady() {
	if !c.ending || c.request.HoldEnd && !c.conn.closed {
		return
	}
	c.ending = false
	c.task.End()
	l := c.conn.lane
	if c.buffer != nil {
		poison(c.buffer)
		l.free += poolCost(c.size)
		l.feedStarved()
	}
	l.commands = slices.DeleteFunc(l.commands, func(other *Command) bool { return other == c })
	l.checkEmpty()
}

// transport is a Command as the server sees it.
type transport Command

func (t *transport) Acquire(size, out int) []byte {
	c, l := (*Command)(t), t.conn.lane
	if c.Asked() || size <= 0 || size > scsi.MaxBuffer || out > size || out > len(c.request.Out) {
		panic(fmt.Sprintf("scsitest: CDB % x asks twice or wrongly: Acquire(%d, %d)", c.request.CDB, size, out))
	}
	close(c.asked)
	c.size, c.out = size, out
	if len(l.starved) > 0 || !l.reserve(c) {
		l.starved = append(l.starved, c)
	} else if !c.request.HoldData || c.conn.closed {
		return c.filled()
	}
	c.acquiring = true
	return nil
}

func (t *transport) Withdraw() bool {
	c, l := (*Command)(t), t.conn.lane
	if !c.acquiring {
		panic("scsitest: Withdraw with no Acquire waiting")
	}
	if c.buffer != nil && c.request.Committed {
		return false
	}
	c.acquiring = false
	l.starved = slices.DeleteFunc(l.starved, func(other *Command) bool { return other == c })
	l.feedStarved()
	return true
}

func (t *transport) Respond() {
	c := (*Command)(t)
	if c.Answered() || c.acquiring || len(c.task.Result.Data) > c.request.In {
		panic(fmt.Sprintf("scsitest: CDB % x is answered twice, during a transfer or with too much data", c.request.CDB))
	}
	c.result = Result(c.task.Result)
	c.result.Data, c.result.Sense = bytes.Clone(c.result.Data), bytes.Clone(c.result.Sense)
	poison(c.task.Immediate)
	c.ending = true
	c.conn.lane.later(c.endIfReady)
	if c.request.OnAnswer != nil {
		c.request.OnAnswer(c.result)
	}
	close(c.answered)
}
