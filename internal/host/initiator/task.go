package initiator

import (
	"fmt"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// Exposer is a region that can open parts of itself to the peer for a while, as
// fast registration does. Each piece of each command then has a key of its own,
// which is revoked when the command ends, so a target's stray RDMA fails.
type Exposer interface {
	Expose(offset, length int) srp.Key
	Revoke(key srp.Key)
}

// Direction is the way in which a command's data moves.
type Direction uint8

// The directions.
const (
	NoData Direction = iota
	DataIn
	DataOut
)

// Form is the way in which a command describes its buffer.
type Form uint8

// The forms.
const (
	// Auto is what the profile's initiator would use.
	Auto Form = iota
	Direct
	// Indirect has the whole list in the IU.
	Indirect
	// Partial has only Request.Listed descriptors in the IU.
	Partial
	Immediate
)

// Request is a command or, if Function is set, a task management request.
type Request struct {
	LUN wire.LUN
	CDB [16]byte
	// ExtraCDB is the part of a CDB beyond 16 bytes.
	ExtraCDB  []byte
	Attribute wire.Attribute
	Notify    wire.Notify

	Direction Direction
	// Length is the size of the buffer, which is the start of Task.Data.
	Length int
	Form   Form
	// PieceSize divides an indirect buffer. The default is a page.
	PieceSize int
	Listed    int

	Function wire.Function
	// Victim is the command that wire.AbortTask is aimed at.
	Victim wire.Tag

	// Overspend sends the request whatever the credits and the granted depth.
	Overspend bool
	// Edit, if set, may change, shorten or lengthen the encoded IU in place.
	Edit func(iu []byte) []byte
}

// Outcome is the way in which a task ended.
type Outcome uint8

// The outcomes.
const (
	// Idle tasks have never been submitted.
	Idle Outcome = iota
	Pending
	// Answered tasks got a response.
	Answered
	// Aborted commands had no response yet when the request to abort them was answered.
	Aborted
	// Forgotten commands were dropped by a LocalReset. The target may yet use
	// their memory.
	Forgotten
	// Lost tasks were outstanding when the channel ended.
	Lost
)

// Result is the end of a task. All but Outcome is set only if it was Answered.
type Result struct {
	Outcome Outcome
	Status  Status
	Sense   Sense
	HasCode bool
	Code    wire.ResponseCode
	// Residual is that of the request's direction, or of either if it had no data.
	Residual wire.Residual
	// Moved is the request's length less any underflow.
	Moved     int
	Solicited bool

	overrun bool
}

// Err is nil if the task was answered with success.
func (r Result) Err() error {
	switch {
	case r.Outcome == Aborted || r.Outcome == Forgotten:
		return ErrAborted
	case r.Outcome != Answered:
		return ErrDisconnected
	case r.HasCode && r.Code != wire.FunctionComplete:
		return &CodeError{r.Code}
	case r.Status != Good:
		return &StatusError{r.Status, r.Sense}
	case r.overrun:
		return ErrOverrun
	}
	return nil
}

// Task is registered memory that carries one request at a time on its channel.
// From Submit until Poll returns it, the caller must not touch it.
type Task struct {
	Request Request
	Result  Result
	// ID is the caller's.
	ID int

	tag     wire.Tag
	queued  bool // In Channel.done.
	region  srp.Region
	exposer Exposer
	// The region holds the data, the table and the IU, in that order.
	data, table, iu []byte
	copyBack        []byte // Where Await puts data that came in.
}

// NewTask registers memory for requests of up to capacity bytes. It lasts until
// the channel is closed.
func (c *Channel) NewTask(capacity int) (*Task, error) {
	if c.state == Ended {
		return nil, c.err
	}
	const leastPieces, leastPieceSize, editRoom = 256, 512, 512
	tableSize := max(leastPieces, capacity/leastPieceSize+1) * wire.DescriptorSize
	region, err := c.register(capacity+tableSize+c.opts.Profile.MaxRequest+editRoom, srp.AccessRemote)
	if err != nil {
		return nil, fmt.Errorf("register a buffer: %w", err)
	}
	b, iu := region.Bytes(), capacity+tableSize
	t := &Task{region: region, data: b[:capacity:capacity], table: b[capacity:iu:iu], iu: b[iu:]}
	if !c.opts.StaticKeys {
		t.exposer, _ = region.(Exposer)
	}
	return t, nil
}

// Data is the task's whole buffer.
func (t *Task) Data() []byte { return t.data }

// Tag is the tag of the latest submission.
func (t *Task) Tag() wire.Tag { return t.tag }

// slot is a tag in use. The tag's low bits are the slot's index.
type slot struct {
	busy    bool
	command bool
	tag     wire.Tag
	serial  uint64
	lun     wire.LUN
	task    *Task // Nil once Forgotten.
	exposer Exposer
	keys    []srp.Key
}

const (
	slotBits = 16
	slotMask = 1<<slotBits - 1
)

// describe lets the target reach a part of the task's region.
func (s *slot) describe(offset, length int) wire.Descriptor {
	r := s.task.region
	key := r.RemoteKey()
	if s.exposer != nil {
		key = s.exposer.Expose(offset, length)
		s.keys = append(s.keys, key)
	}
	return wire.Descriptor{Addr: r.Addr() + uint64(offset), Key: uint32(key), Length: uint32(length)}
}

func (s *slot) revoke() {
	for _, key := range s.keys {
		s.exposer.Revoke(key)
	}
	s.keys = s.keys[:0]
}

// finish frees a slot and queues its task for Poll.
func (c *Channel) finish(i int, outcome Outcome) {
	s := &c.slots[i]
	s.revoke()
	if s.command {
		c.commands--
	}
	if s.task == nil {
		c.forgotten--
	} else {
		c.handBack(s.task, outcome)
	}
	s.busy, s.task = false, nil
	c.free = append(c.free, i)
}

func (c *Channel) handBack(t *Task, outcome Outcome) {
	t.Result.Outcome, t.queued = outcome, true
	c.done = append(c.done, t)
}
