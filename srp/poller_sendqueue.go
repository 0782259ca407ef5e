package srp

import (
	"fmt"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

const (
	responseSlots    = 64
	responseSlotSize = max(128, wire.ResponseSize+scsi.MaxSense) // 128 holds the 92 bytes of a pass-through device's sense

	// readsPerDepth is how many READs are queued for each that may be on the wire:
	// enough to keep the adapter busy, yet few enough not to hold up responses.
	readsPerDepth = 8

	// A long batch asks for a completion after each progressBytes, so that a slow host does not look dead.
	progressBytes = 1 << 20
)

// tally counts what a channel has posted, modulo 2^16. Each work request carries
// the tally up to itself, so one completion accounts for all that came before.
type tally struct{ work, reads, responses uint16 }

// sendQueue shares a queue pair's send slots, READ depth and response buffers
// among its commands, in order.
type sendQueue struct {
	generation   WorkID // tells its completions from those of an earlier queue pair of the same number
	limit        tally
	posted, done tally
	responses    window
	// An empty queue puts its next response in homeSlot; slotShift leads from posted.responses to
	// the slot. Channels have different homes, or all would compete for one set of the CPU's cache.
	homeSlot, slotShift uint16

	toFetch, toRespond commandQueue // with work yet to post
	inFlight           commandQueue // all posted, oldest first
	unsignalled        unsignalledResponses
	dirty              bool // in poller.dirty
}

// The ID of a work request is its tally in the low 48 bits, then the generation, then a clear receiveFlag.
const generationMask WorkID = 0x7fff << 48

func newSendQueue(serial uint64, sends, readDepth int, responses memory) sendQueue {
	return sendQueue{
		generation: WorkID(serial) << 48 & generationMask,
		limit:      tally{work: uint16(sends), reads: uint16(min(readDepth*readsPerDepth, sends/2)), responses: responseSlots},
		responses:  responses.window,
		homeSlot:   uint16(serial),
	}
}

func (q *sendQueue) hasSlot() bool { return q.posted.work-q.done.work < q.limit.work }
func (q *sendQueue) canRead() bool {
	return q.hasSlot() && q.posted.reads-q.done.reads < q.limit.reads
}

func (q *sendQueue) canSend() bool {
	return q.hasSlot() && q.posted.responses-q.done.responses < q.limit.responses
}

// responseSlot returns the empty buffer of the next SEND, and its place in q.responses.
// An empty queue starts again at its home slot, which is likely to be in the CPU's cache.
func (q *sendQueue) responseSlot() (slot []byte, offset int) {
	if q.posted.responses == q.done.responses {
		q.slotShift = q.homeSlot - q.posted.responses
	}
	offset = int((q.posted.responses+q.slotShift)%responseSlots) * responseSlotSize
	return q.responses.bytes[offset : offset : offset+responseSlotSize], offset
}

// transfer is the progress of a copy between a command's buffer and a list of the host's.
type transfer struct {
	list    wire.Descriptors
	index   int    // of the current descriptor
	used    uint32 // of its bytes
	at, end int    // in the buffer
	started bool   // some of its work is in the batch, or posted
}

func (x *transfer) begin(list wire.Descriptors, at, end int) {
	x.list, x.index, x.used, x.at, x.end, x.started = list, 0, 0, at, end, false
}

// batchPiece adds the next piece of the command's transfer, which the list is known to cover.
func (ch *channel) batchPiece(c *command, op Opcode) *Work {
	x := &c.transfer
	d := x.list.At(x.index)
	for x.used == d.Length {
		x.index++
		d, x.used = x.list.At(x.index), 0
	}
	length := min(int(d.Length-x.used), x.end-x.at)
	work := ch.batchUp(op)
	work.Local, work.RemoteAddr, work.RemoteKey = c.buffer.span(x.at, length), d.Addr+uint64(x.used), Key(d.Key)
	x.at, x.used, x.started = x.at+length, x.used+uint32(length), true
	return work
}

func (ch *channel) enqueue(queue *commandQueue, c *command) {
	queue.Push(c, &c.link)
	ch.markDirty()
}

func (ch *channel) markDirty() {
	if !ch.dirty {
		ch.dirty = true
		ch.poller.dirty = append(ch.poller.dirty, ch)
	}
}

// batchUp adds work to the poller's batch, for the caller to fill in. Building it
// elsewhere and copying it would stall the CPU on its own recent stores.
func (ch *channel) batchUp(op Opcode) *Work {
	p, posted := ch.poller, &ch.posted
	posted.work++
	switch op {
	case OpRead:
		posted.reads++
	case OpSend:
		posted.responses++
	case OpWrite:
	}
	p.batch = append(p.batch, Work{})
	work := &p.batch[len(p.batch)-1]
	work.Op, work.ID = op, ch.generation|WorkID(posted.responses)<<32|WorkID(posted.reads)<<16|WorkID(posted.work)
	return work
}

// batchSend adds the SEND of an IU that has been built in the next response slot.
func (ch *channel) batchSend(iu []byte, offset int, solicited bool) {
	work := ch.batchUp(OpSend)
	work.Local, work.Solicited = ch.responses.span(offset, len(iu)), solicited
}

// post gives the adapter as much waiting work as fits, in one call.
func (ch *channel) post() {
	ch.dirty = false
	if ch.stopped {
		return
	}
	for !ch.toRespond.Empty() && ch.batchResponse(ch.toRespond.Front()) {
		c := ch.toRespond.Pop()
		before := ch.unsignalled.bytes
		ch.unsignalled.add(c, ch.poller.lane.Now())
		if ch.unsignalled.bytes/progressBytes != before/progressBytes {
			ch.poller.batch[len(ch.poller.batch)-1].Signaled = true
		}
		ch.await(c)
	}
	for !ch.toFetch.Empty() && ch.batchFetch(ch.toFetch.Front()) {
		ch.await(ch.toFetch.Pop())
	}
	stalls := &ch.poller.counters.stalls
	if !ch.toRespond.Empty() {
		stalls.SendQueue++
	} else if !ch.toFetch.Empty() {
		stalls.ReadDepth++
	}
	// Repost the receive buffers first: the responses return the credits for them.
	if !ch.poller.repost(ch.queues, ch.receiver) {
		ch.poller.batch = ch.poller.batch[:0]
		ch.stop(ending{cause: errNoReceives})
		return
	}
	if batch := ch.poller.batch; len(batch) > 0 {
		ch.postBatch(batch[len(batch)-1].Op != OpSend || !ch.needsNoSignal())
	}
}

// await keeps a command until the work posted so far has completed.
func (ch *channel) await(c *command) {
	c.lastWork = ch.posted.work
	ch.inFlight.Push(c, &c.link)
}

// batchResponse reports whether all of the command's data and its response are in the batch.
func (ch *channel) batchResponse(c *command) bool {
	for c.transfer.at < c.transfer.end {
		if !ch.hasSlot() {
			return false
		}
		ch.batchPiece(c, OpWrite)
	}
	if !ch.canSend() {
		return false
	}
	var response wire.Response
	c.describe(&response)
	c.releaseIU()
	response.Credits = int32(ch.owed)
	ch.credits, ch.owed = ch.credits+ch.owed, 0
	slot, offset := ch.responseSlot()
	ch.batchSend(response.Append(slot), offset, response.Solicited)
	return true
}

// batchFetch reports whether all of the command's READs, or the WRITEs of its piece, are in the batch.
func (ch *channel) batchFetch(c *command) bool {
	op := OpRead
	if c.state == sendingPiece {
		op = OpWrite
	}
	for c.transfer.at < c.transfer.end {
		if !ch.canRead() {
			return false
		}
		work := ch.batchPiece(c, op)
		work.Signaled = c.transfer.at == c.transfer.end
	}
	return true
}

// postBatch reports whether the adapter took the batch. With signal the last request asks for
// a completion, which then covers all that came before it.
func (ch *channel) postBatch(signal bool) bool {
	batch := ch.poller.batch
	ch.poller.batch = batch[:0]
	if signal {
		batch[len(batch)-1].Signaled = true
		ch.unsignalled.cover(ch.poller.lane.Now())
	}
	err := ch.qp.Post(batch)
	if err != nil {
		ch.stop(ending{cause: fmt.Errorf("cannot post to the send queue: %w", err)})
	}
	return err == nil
}

// postEmpty posts an RDMA WRITE of nothing, for the sake of its completion.
func (ch *channel) postEmpty() {
	ch.batchUp(OpWrite)
	ch.postBatch(true)
}

// postLogout reports whether there was room for a logout.
func (ch *channel) postLogout(reason wire.LogoutReason) bool {
	if !ch.canSend() {
		return false
	}
	iu := wire.TargetLogout{Reason: reason, Solicited: ch.solicitLogout}
	slot, offset := ch.responseSlot()
	ch.batchSend(iu.Append(slot), offset, iu.Solicited)
	return ch.postBatch(true)
}

// sent handles the completion of send-queue work.
func (ch *channel) sent(done *Completion) {
	upTo := tally{work: uint16(done.ID), reads: uint16(done.ID >> 16), responses: uint16(done.ID >> 32)}
	if done.ID&generationMask != ch.generation || upTo.work-ch.done.work > ch.posted.work-ch.done.work {
		return
	}
	ch.active = true
	if done.Status != WorkOK {
		ch.stop(workFailed(done.Status))
	}
	ch.retire(upTo)
	if !ch.toRespond.Empty() || !ch.toFetch.Empty() {
		ch.markDirty()
	}
	ch.reportFlushed()
}

// retire moves on the commands whose work lies at or before upTo.
func (ch *channel) retire(upTo tally) {
	before := ch.done.work
	ch.done = upTo
	for c := ch.inFlight.Front(); c != nil && c.lastWork-before <= upTo.work-before; c = ch.inFlight.Front() {
		ch.unsignalled.drop(c)
		ch.inFlight.Pop()
		if c.state == responding {
			c.dispose()
		} else {
			c.fetched()
		}
	}
}

// cancelUnposted empties the wait queues of a stopped channel. A response with nothing
// posted is dropped. The other commands go on once the adapter is done with the channel's work.
func (ch *channel) cancelUnposted() {
	for _, queue := range [...]*commandQueue{&ch.toRespond, &ch.toFetch} {
		for !queue.Empty() {
			c := queue.Pop()
			if c.transfer.started || c.state != responding {
				ch.await(c)
			} else {
				ch.poller.dropped.Push(c, &c.link)
			}
		}
	}
}
