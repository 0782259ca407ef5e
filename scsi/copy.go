package scsi

import (
	"slices"

	"github.com/srptd/srptd/backing"
)

// copyPiece is the most bytes that a store copies by itself in one request.
const copyPiece = 8 << 20

// listUsage is the LIST ID USAGE field.
type listUsage uint8

const (
	listHeld listUsage = iota
	listReserved
	listNotHeld
	listUnnamed
)

// copier is an EXTENDED COPY under way.
type copier struct {
	segments []segment // the first shrinks as it is copied
	done     int       // segments
	declined bool      // the store will not copy this segment by itself
	progress *copyProgress
}

// extendedCopy is SPC-4 6.4. It checks the whole list before it copies anything.
func extendedCopy(t *Task) {
	switch length := be.Uint32(t.CDB[copyLengthField:]); {
	case length == 0:
		t.succeed()
	case length < copyHeader || length > copyHeader+maxCopyList:
		t.fail(badListLength(copyLengthField))
	default:
		t.receiveWithScratch(int(length), maxScratch-pageSize, startCopy)
	}
}

func startCopy(t *Task) {
	id, usage, log := listID(t.buffer[0]), listUsage(t.buffer[1]>>3&0x03), &t.unit.copies
	c := &copier{progress: &copyProgress{}}
	switch {
	case usage == listReserved:
		t.fail(badParameter(1, 4))
		return
	case usage == listUnnamed && id != 0:
		t.fail(badParameter(0, wholeByte))
		return
	case usage != listUnnamed && !log.begin(id, c.progress):
		t.failWith(senseInProgress)
		return
	}
	// A list that is refused starts no copy, and so leaves no status.
	started := false
	t.finished = func(status Status) {
		if c.progress.end(status); !started || usage != listHeld {
			log.forget(id, c.progress)
		}
	}
	list, problem := parseCopyList(t.dataOut())
	if problem.isError() {
		t.fail(problem)
		return
	}
	if c.segments, started = list.plan(t); !started {
		return
	}
	for _, s := range c.segments {
		for _, u := range [...]*unit{s.from.unit, s.to.unit} {
			if !slices.Contains(t.copying, u) {
				t.copying = append(t.copying, u)
			}
		}
	}
	c.next(t)
}

func (c *copier) next(t *Task) {
	for len(c.segments) != 0 && c.segments[0].to.length == 0 {
		c.segments, c.declined = c.segments[1:], false
		c.done++
		c.progress.segments.Add(1)
	}
	if len(c.segments) == 0 {
		t.succeed()
		return
	}
	to, from := c.segments[0].to, c.segments[0].from
	overlaps := to.overlaps(from)
	size, work := int64(len(t.scratch())), c.read
	if !overlaps && !c.declined && to.state.info.Features.Has(backing.CanCopy) {
		size, work = copyPiece, c.offload
	}
	size = min(size, to.length)
	if c.segments[0].backwards() {
		to.offset, from.offset = to.offset+to.length-size, from.offset+from.length-size
	}
	to.length, from.length = size, size
	t.extents = [...]extent{to, from}
	t.enter(work)
}

// backwards reports whether copying from the start would overwrite what is still to be read.
func (s segment) backwards() bool { return s.to.overlaps(s.from) && s.to.offset > s.from.offset }

func (c *copier) offload(t *Task) {
	r := t.prepare(backing.OpCopy, nil)
	r.Source, r.SourceOffset = t.extents[1].state.Store, t.extents[1].offset
	r.Destination = t.extents[0].state.Store
	t.submit(func(t *Task) {
		if c.declined = t.unsupported(); c.declined {
			t.nextPiece(c.next)
		} else {
			c.written(t)
		}
	})
}

func (c *copier) read(t *Task) {
	data := t.scratch()[:t.extents[1].length]
	t.prepareOn(&t.extents[1], backing.OpRead, data)
	t.submit(func(t *Task) {
		if !c.failed(t) {
			t.prepare(backing.OpWrite, data)
			t.submit(c.written)
		}
	})
}

func (c *copier) written(t *Task) {
	if c.failed(t) {
		return
	}
	s, size := &c.segments[0], t.extents[0].length
	if !s.backwards() {
		s.to.offset, s.from.offset = s.to.offset+size, s.from.offset+size
	}
	s.to.length, s.from.length = s.to.length-size, s.from.length-size
	c.progress.bytes.Add(uint32(size))
	t.partCopied = true
	t.nextPiece(c.next)
}

// failed is storeFailed for a copy. An error of the medium aborts the copy, so
// that the host does not blame the disk that it addressed.
func (c *copier) failed(t *Task) bool {
	if !t.requestFailed() {
		return false
	}
	switch _, code := storeFailure(t.request.Op, t.request.Err, t.target.state.info.Shared); code {
	case senseReadError:
		t.fail(sense{code: senseCopyReadError, segment: uint16(c.done)})
	case senseTargetFailure:
		t.fail(sense{code: senseCopyWriteError, segment: uint16(c.done)})
	default:
		t.failAsStore()
	}
	return true
}
