package srp

import (
	"golang.org/x/sys/cpu"

	"github.com/srptd/srptd/srp/internal/pages"
)

const (
	// immediateOffset is where Linux puts immediate data in an IU. Buffers are
	// placed so that it falls on a page boundary, which direct I/O needs.
	immediateOffset = 68
	receiveStride   = pages.Size + MaxRequest - immediateOffset

	// receiveFlag marks the work IDs of receives; the rest is the buffer's index.
	receiveFlag WorkID = 1 << 63
)

// receiver keeps a receive queue, shared or not, supplied with its buffers.
type receiver struct {
	_ cpu.CacheLinePad // its neighbours in memory may be another poller's

	queue   ReceiveQueue
	buffers []receiveBuffer
	batch   []Receive // to post

	// A queue pair that fails in mid-message may take a buffer from a shared queue
	// and never complete it. Buffers are taken in order, so the missing ones are
	// those that a later one has overtaken, and at most one for each queue pair
	// destroyed since. They are written off until the queue set closes.
	posts     uint64 // buffers posted so far
	taken     uint64 // the latest place, in that order, of one that has completed
	completed uint64 // how many have
	inDoubt   int    // queue pairs destroyed since taken last moved

	_ cpu.CacheLinePad
}

type receiveBuffer struct {
	window
	post uint64 // its place in the order of posting, from 1
}

// add queues the buffers of a slab for posting.
func (r *receiver) add(slab memory) {
	for offset := 0; offset < len(slab.bytes); offset += receiveStride {
		var buffer receiveBuffer
		buffer.set(&slab, offset+pages.Size-immediateOffset, MaxRequest)
		r.buffers = append(r.buffers, buffer)
		r.recycle(len(r.buffers) - 1)
	}
}

// complete records a buffer's completion, good or not.
func (r *receiver) complete(index int) {
	r.completed++
	if post := r.buffers[index].post; post > r.taken {
		r.taken, r.inDoubt = post, 0
	}
}

func (r *receiver) missing() int { return int(r.taken-r.completed) + r.inDoubt }

// recycle queues a buffer for the next repost.
func (r *receiver) recycle(index int) {
	buffer := &r.buffers[index]
	r.posts++
	buffer.post = r.posts
	r.batch = append(r.batch, Receive{})
	receive := &r.batch[len(r.batch)-1]
	receive.ID, receive.Buffer = receiveFlag|WorkID(index), buffer.span(0, MaxRequest)
}

func (r *receiver) repost() error {
	if len(r.batch) == 0 {
		return nil
	}
	batch := r.batch
	r.batch = batch[:0]
	return r.queue.PostReceives(batch)
}
