package scsi

// Where memory is scarce a task gets a smaller buffer than it asked for. Scratch space just
// shrinks. A command that moves blocks runs once for each piece of its range, and leaves the
// store in between, since it then waits for its host. Only the last piece is answered.

// PieceTransport is a Transport that can move a command's data through a buffer that is
// shorter than the data. Without it, large commands wait for memory that a hung store may hold.
type PieceTransport interface {
	Transport
	// Continue ends one piece of the data and begins the next. It sends the first in bytes of
	// the buffer, or replaces the buffer's data-out by the next out bytes. It returns as Acquire
	// does, and can be withdrawn like it. Task.Result describes only the last piece.
	Continue(in, out int) []byte
}

// shape says how a task uses its buffer, and so how that can shrink.
type shape uint8

const (
	withScratch shape = 1 << iota
	// divisible is for data that is the blocks of the task's extent, each of which stands alone.
	divisible
	forCopy
)

// pieces is the progress of a command that works in pieces, in bytes of its data.
type pieces struct{ done, left int }

func (t *Task) divides() bool {
	_, able := t.Transport.(PieceTransport)
	return able && t.shape&divisible != 0
}

// leastCost is that of the smallest buffer with which the task can work.
func (t *Task) leastCost() int {
	data := t.size
	switch {
	case t.divides():
		data = pageSize
	case t.shape&withScratch != 0:
		data = pageAligned(t.Result.Received)
	}
	if t.shape&withScratch != 0 {
		data += pageSize
	}
	return min(costOf(data), t.cost)
}

// shrink fits the task to a buffer of that cost, which is no less than leastCost.
func (t *Task) shrink(cost int) {
	if cost >= t.cost {
		return
	}
	t.size, t.cost = cost, cost
	piece := cost
	if t.shape&withScratch != 0 {
		piece /= 2
	}
	if e := &t.extent; t.divides() && int(e.length) > piece {
		t.pieces.left += int(e.length) - piece
		e.length, t.Result.Received = int64(piece), min(t.Result.Received, piece)
	}
}

// Halve is for a transport that has no memory in one run for an Acquire. If the task can
// work with half as much, it returns what takes the place of Acquire's arguments.
func (t *Task) Halve() (size, out int, ok bool) {
	ok = t.grant.party != nil && t.cost > t.leastCost()
	if ok {
		t.account(-t.cost / 2)
		t.shrink(t.cost / 2)
	}
	return t.size, t.Result.Received, ok
}

// nextBlocks follows a piece that has succeeded, and runs the command again on the next.
func (t *Task) nextBlocks() {
	t.leave()
	e, in := &t.extent, len(t.Result.Data)
	last := int(e.length)
	length := min(last, t.pieces.left)
	t.pieces = pieces{done: t.pieces.done + last, left: t.pieces.left - length}
	e.unit, e.offset, e.length = t.unit, e.offset+int64(last), int64(length)
	t.Result.Data, t.Result.Received = nil, min(t.Result.Received, length)
	t.wait(phaseTransfer, t.onBuffer)
	if buffer := t.Transport.(PieceTransport).Continue(in, t.Result.Received); buffer != nil {
		t.Resume(buffer)
	}
}
