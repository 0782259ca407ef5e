package scsi

import (
	"slices"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/copylist"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// copyPiece is the most bytes that a store copies by itself in one request.
const copyPiece = 8 << 20

// copier is an EXTENDED COPY under way. It is at the store of only one disk at a time, so that one
// which hangs holds up no barrier of the other, unless they share a volume. The task's own extent is the destination of the
// current piece, except while that is read from another disk.
type copier struct {
	id       copylist.ID
	progress copyProgress
	// keepStatus says that the status stays in the log after the copy has ended.
	keepStatus bool

	segments []segment // those left; the first shrinks as it is copied
	units    []*unit   // all that the segments name, whose barriers apply to the copy too
	source   extent    // of the current piece, unless that goes across
	declined bool      // the store will not copy this segment by itself
	written  bool      // some piece has been
}

// extendedCopy is SPC-4 6.4. It checks the whole list before it copies anything.
func extendedCopy(t *Task) {
	switch length := be.Uint32(t.CDB[copylist.LengthField:]); {
	case length == 0:
		t.succeed()
	case length < copylist.HeaderLength || length > copylist.MaxLength:
		t.fail(sense.BadListLength(copylist.LengthField))
	default:
		t.shape = forCopy
		t.receiveWithScratch(int(length), maxScratch-pageSize, startCopy)
	}
}

func startCopy(t *Task) {
	id, usage, problem := copylist.ParseName(t.dataOut())
	if problem.Failed() {
		t.fail(problem)
		return
	}
	c := &copier{id: id}
	if usage != copylist.Unnamed && !t.unit.copies.begin(id, &c.progress) {
		t.failWith(sense.InProgress)
		return
	}
	t.copy = c
	segments, ok := planCopy(t)
	if !ok {
		return
	}
	// A list that is refused starts no copy, and so leaves no status.
	c.segments, c.keepStatus = segments, usage == copylist.Held
	for _, s := range segments {
		for _, u := range [...]*unit{s.from.unit, s.to.unit} {
			if !slices.Contains(c.units, u) {
				c.units = append(c.units, u)
			}
		}
	}
	c.next(t)
}

// end is called however the task finishes, and returns the status to send.
func (c *copier) end(t *Task, status Status) Status {
	// After BUSY a host would send the copy again, and might copy from blocks that it has already overwritten.
	if status == StatusBusy && c.written {
		t.setSense(sense.Data{Code: sense.CopyAborted})
		status = StatusCheckCondition
	}
	c.progress.end(status)
	if !c.keepStatus {
		t.unit.copies.forget(c.id, &c.progress)
	}
	return status
}

// next starts the next piece.
func (c *copier) next(t *Task) {
	for len(c.segments) != 0 && c.segments[0].to.length == 0 {
		c.segments, c.declined = c.segments[1:], false
		c.progress.segments.Add(1)
	}
	if len(c.segments) == 0 {
		t.succeed()
		return
	}
	to, from := c.segments[0].to, c.segments[0].from
	overlaps, across := to.overlaps(from), to.unit.disk != from.unit.disk
	size, method := int64(len(t.scratch())), c.throughBuffer
	// A store that copied from another volume would hang with it.
	together := !across || to.state.info.Volume != 0 && to.state.info.Volume == from.state.info.Volume
	if !overlaps && !c.declined && together && to.state.info.Features.Has(backing.CanCopy) {
		size, method, across = copyPiece, c.offload, false
	}
	size = min(size, to.length)
	if c.segments[0].backwards() {
		to.offset, from.offset = to.offset+to.length-size, from.offset+from.length-size
	}
	to.length, from.length = size, size
	if across {
		c.across(t, to, from)
		return
	}
	t.extent, c.source = to, from
	t.enter(method)
}

// across copies a piece from one disk to another, and passes the checkpoint of each in turn.
func (c *copier) across(t *Task, to, from extent) {
	data := t.scratch()[:from.length]
	write := func(t *Task) {
		t.prepare(backing.OpWrite, data)
		t.submit(c.advance)
	}
	t.extent = from
	t.enter(func(t *Task) {
		t.prepare(backing.OpRead, data)
		t.submit(func(t *Task) {
			if !c.failed(t) {
				t.leave()
				t.extent = to
				t.enter(write)
			}
		})
	})
}

// offload asks the store to copy the piece by itself.
func (c *copier) offload(t *Task) {
	r := t.prepare(backing.OpCopy, nil)
	r.Source, r.SourceOffset = c.source.state.Store, c.source.offset
	r.Destination = t.extent.state.Store
	t.submit(func(t *Task) {
		c.declined = t.unsupported()
		if c.declined {
			t.nextPiece(c.next)
		} else {
			c.advance(t)
		}
	})
}

func (c *copier) throughBuffer(t *Task) {
	data := t.scratch()[:c.source.length]
	t.prepareOn(&c.source, backing.OpRead, data)
	t.submit(func(t *Task) {
		if !c.failed(t) {
			t.prepare(backing.OpWrite, data)
			t.submit(c.advance)
		}
	})
}

// advance follows the request that wrote a piece.
func (c *copier) advance(t *Task) {
	if c.failed(t) {
		return
	}
	s, size := &c.segments[0], t.extent.length
	if !s.backwards() {
		s.to.offset, s.from.offset = s.to.offset+size, s.from.offset+size
	}
	s.to.length, s.from.length = s.to.length-size, s.from.length-size
	c.progress.bytes.Add(uint32(size))
	c.written = true
	t.nextPiece(c.next)
}

// failed is storeFailed for a copy. A failed read or write becomes COPY ABORTED, so
// that the host does not blame the disk that it sent the command to, which may be neither side.
func (c *copier) failed(t *Task) bool {
	if !t.requestFailed() {
		return false
	}
	segment := uint16(c.progress.segments.Load())
	switch _, code := storeFailure(t.request.Op, t.request.Err, t.target.state.info.Shared); code {
	case sense.ReadError:
		t.fail(sense.Data{Code: sense.CopyReadError, Segment: segment})
	case sense.TargetFailure:
		t.fail(sense.Data{Code: sense.CopyWriteError, Segment: segment})
	default:
		t.failAsStore()
	}
	return true
}
