package srp

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/internal/fifo"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/internal/pages"
	"github.com/srptd/srptd/srp/wire"
)

// MaxDescriptors is the longest indirect table: enough for the largest transfer in 512-byte pieces.
const MaxDescriptors = scsi.MaxTransfer / 512

const maxTable = MaxDescriptors * wire.DescriptorSize

// command is a request of a host, SCSI command or task management. It is the
// scsi.Transport of its task.
type command struct {
	channel *channel
	request wire.Command
	iu      int // the receive buffer, held until the response is posted; noIU after
	state   commandState

	management bool
	code       wire.ResponseCode

	size, out int // of the buffer, and of the data-out in it, as Acquire was asked
	tableSize int // of an indirect table to fetch, which passes through the buffer before the data
	run       pages.Run
	buffer    window // has no bytes while it lies in a loan
	loan      *loan
	recalls   int // 0, or 1 more than the checks since its loan was recalled

	transfer transfer
	table    [wire.DescriptorSize]byte // room for a list of one descriptor: that of the indirect table
	lastWork uint16                    // tally.work of its last work request; it is done when that completes

	postedAt time.Duration // of its response
	early    time.Duration // how long before its completion an unsignalled response is thought to have arrived

	link     fifo.Link[command] // in the one queue where it waits
	sameHash *command           // the next in its chain of the tagSet
	task     scsi.Task
}

type commandQueue = fifo.Queue[command]

const noIU = -1

// commandState says what the transport is doing for a command. It may skip any.
//
//	inServer → awaitingBuffer → fetchingTable → fetchingData → inServer → responding
type commandState uint8

const (
	inServer       commandState = iota // nothing: the device server has it
	awaitingBuffer                     // waiting for the pool
	fetchingTable                      // reading the indirect table
	fetchingData                       // reading data-out
	sendingPiece                       // writing a piece of data-in that is not the last
	responding                         // writing data-in and sending the response
)

var attributes = [8]scsi.Attribute{
	wire.Simple: scsi.Simple, wire.HeadOfQueue: scsi.HeadOfQueue, wire.Ordered: scsi.Ordered,
	3: unsupportedAttribute, wire.ACA: unsupportedAttribute, 5: unsupportedAttribute, 6: unsupportedAttribute, 7: unsupportedAttribute,
}

const unsupportedAttribute = scsi.Ordered + 1

func (p *poller) newCommand() *command {
	if n := len(p.spare); n > 0 {
		c := p.spare[n-1]
		p.spare = p.spare[:n-1]
		return c
	}
	c := &command{}
	c.task.Transport = c
	return c
}

// adopt makes a decoded request one of the channel's commands, which uses up a credit.
func (ch *channel) adopt(c *command, index int, management bool) {
	c.channel, c.iu, c.state, c.management = ch, index, inServer, management
	c.size, c.early = 0, 0
	ch.credits--
	ch.commands++
	ch.tags.add(c)
}

func (ch *channel) startCommand(index int, iu []byte) *ending {
	c := ch.poller.newCommand()
	r := &c.request
	if err := r.Decode(iu, ch.immediateOffset); err != nil {
		return violation(wire.LogoutUnspecified, err)
	}
	if r.Out.Table.Length > maxTable {
		return c.tableTooLong(&r.Out)
	}
	if r.In.Table.Length > maxTable {
		return c.tableTooLong(&r.In)
	}
	ch.adopt(c, index, false)
	t := &c.task
	t.Tag, t.LUN, t.Attribute = scsi.Tag(r.Tag), scsi.ParseLUN(uint64(r.LUN)), attributes[r.Attribute]
	t.CDB = [16]byte(r.CDB)
	t.InLength, t.OutLength, t.Immediate = int(r.In.Length), int(r.Out.Length), r.Out.Data
	ch.session.Submit(t)
	return nil
}

func (c *command) tableTooLong(b *wire.Buffer) *ending {
	return violation(c.countFault(b), fmt.Errorf("an indirect table of %d descriptors exceeds the limit of %d",
		b.Table.Length/wire.DescriptorSize, MaxDescriptors))
}

// countFault returns the logout reason for a bad descriptor count in one of the buffers.
func (c *command) countFault(b *wire.Buffer) wire.LogoutReason {
	if b == &c.request.Out {
		return wire.LogoutBadOutCount
	}
	return wire.LogoutBadInCount
}

// remote is the host's buffer that the command uses. No command uses both.
func (c *command) remote() *wire.Buffer {
	if c.out > 0 {
		return &c.request.Out
	}
	return &c.request.In
}

// Acquire implements scsi.Transport.
func (c *command) Acquire(size, out int) []byte {
	c.size, c.out, c.tableSize = size, out, 0
	if b := c.remote(); b.Partial() {
		c.tableSize = int(b.Table.Length)
	}
	p := c.channel.poller
	if !p.takeBuffer(c) {
		c.state = awaitingBuffer
		p.pool.waiting.Push(c, &c.link)
		return nil
	}
	return c.fill()
}

// fill returns the buffer once the table and the data-out are in it. Until then
// it starts the next RDMA READ and returns nil.
func (c *command) fill() []byte {
	switch {
	case c.state < fetchingTable && c.tableSize > 0:
		c.fetch(fetchingTable, wire.Descriptors(c.table[:0]).Append(c.remote().Table), c.tableSize)
		return nil
	case c.state == fetchingData || c.out == 0:
	case c.request.Out.Format == wire.FormatImmediate:
		copy(c.buffer.bytes[:c.out], c.request.Out.Data)
	default:
		c.fetch(fetchingData, c.request.Out.List, c.out)
		return nil
	}
	c.state = inServer
	return c.buffer.bytes[:c.size:c.size]
}

func (c *command) fetch(state commandState, list wire.Descriptors, length int) {
	c.task.Fetching()
	c.state = state
	c.transfer.begin(list, 0, length)
	c.channel.enqueue(&c.channel.toFetch, c)
}

// fetched continues once the command's RDMA READs have completed, failed or been flushed.
func (c *command) fetched() {
	ch := c.channel
	if b := c.remote(); c.state == fetchingTable && !ch.stopped {
		// On iWARP a host can write to data buffers, so only a copy stays as it was checked.
		b.List = append(wire.Descriptors(nil), c.buffer.bytes[:c.tableSize]...)
		if c.tableSize > c.size { // A hung store must not hold more than the lane has counted.
			c.tableSize = 0
			ch.poller.freeBuffer(c)
			ch.poller.pool.give(c) // It fits in what was just freed.
		}
		if b.List.Total() < uint64(b.Length) {
			ch.stop(*violation(c.countFault(b), fmt.Errorf("an indirect table covers %d of its %d bytes", b.List.Total(), b.Length)))
		}
	}
	if c.state == sendingPiece && !ch.stopped {
		cutFront(&c.request.In, c.transfer.end)
	}
	if ch.stopped {
		c.state = inServer
		c.task.Resume(nil)
	} else if buffer := c.fill(); buffer != nil {
		c.task.Resume(buffer)
	}
}

// Withdraw implements scsi.Transport.
func (c *command) Withdraw() bool {
	ch := c.channel
	if c.state == awaitingBuffer {
		return c.leave(&ch.poller.pool.waiting)
	}
	return !c.transfer.started && c.leave(&ch.toFetch)
}

// leave takes the command out of a queue, and reports whether it was there.
func (c *command) leave(queue *commandQueue) bool {
	found := queue.Contains(&c.link)
	if found {
		queue.Remove(&c.link)
	}
	return found
}

// Respond implements scsi.Transport.
func (c *command) Respond() {
	ch, result := c.channel, &c.task.Result
	c.state = responding
	if ch.stopped || result.Silent {
		ch.poller.dropped.Push(c, &c.link)
		return
	}
	c.transfer.begin(c.request.In.List, 0, len(result.Data))
	ch.enqueue(&ch.toRespond, c)
}

// describe fills in an empty response, all but its credits.
func (c *command) describe(r *wire.Response) {
	request, result := &c.request, &c.task.Result
	r.Tag = request.Tag
	if c.management {
		r.HasCode, r.Code, r.Solicited = true, c.code, request.Notify.Solicits(c.code == wire.FunctionComplete)
		return
	}
	r.Status, r.Sense, r.Solicited = uint8(result.Status), result.Sense, request.Notify.Solicits(result.Status == scsi.StatusGood)
	r.Out = residual(request.Out.Length, result.Received, result.OutOverflow)
	r.In = residual(request.In.Length, len(result.Data), result.InOverflow)
}

func residual(offered uint32, moved, overflow int) wire.Residual {
	if overflow > 0 {
		return wire.Residual(-overflow)
	}
	return wire.Residual(offered) - wire.Residual(moved)
}

// releaseIU frees the command's tag and receive buffer, so that its credit can go back to the host.
func (c *command) releaseIU() {
	ch := c.channel
	ch.tags.remove(c)
	ch.recycle(c.iu)
	ch.owed++
	c.iu = noIU
}

// dispose ends a command with which the store and the adapter are both done.
func (c *command) dispose() {
	ch := c.channel
	if c.iu != noIU {
		c.releaseIU()
	}
	if !c.management {
		c.task.EndSince(c.early)
	}
	p := ch.poller
	if c.loan != nil {
		p.endLoan(c)
	}
	p.freeBuffer(c)
	c.channel = nil
	p.spare = append(p.spare, c)
	ch.commands--
	ch.releaseIfIdle()
}
