package scsi

import (
	"sync"
	"sync/atomic"

	"github.com/srptd/srptd/scsi/internal/copylist"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// copyProgress is written by a copy's lane and read by any.
type copyProgress struct {
	outcome         atomic.Uint32 // a copylist.State
	segments, bytes atomic.Uint32 // that have been copied
}

func (p *copyProgress) state() copylist.State { return copylist.State(p.outcome.Load()) }

func (p *copyProgress) end(status Status) {
	state := copylist.Failed
	if status == StatusGood {
		state = copylist.Succeeded
	}
	p.outcome.Store(uint32(state))
}

// copyLog holds the named copies of one nexus on one disk.
type copyLog struct {
	mu     sync.Mutex
	copies map[copylist.ID]*copyProgress
}

// begin replaces what is known under id, unless that is still running.
func (l *copyLog) begin(id copylist.ID, p *copyProgress) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.copies[id]; old != nil && old.state() == copylist.Running {
		return false
	}
	if l.copies == nil {
		l.copies = map[copylist.ID]*copyProgress{}
	}
	l.copies[id] = p
	return true
}

func (l *copyLog) find(id copylist.ID) *copyProgress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.copies[id]
}

// forget drops p, unless a later copy has taken its id.
func (l *copyLog) forget(id copylist.ID, p *copyProgress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.copies[id] == p {
		delete(l.copies, id)
	}
}

func (l *copyLog) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.copies = nil
}

// copyStatus is RECEIVE COPY STATUS(LID1). The status of a copy that has ended is delivered once.
func copyStatus(t *Task) {
	id, allocation := copylist.ID(t.CDB[2]), int(be.Uint32(t.CDB[10:]))
	p := t.unit.copies.find(id)
	if p == nil {
		t.fail(sense.BadField(2, sense.WholeByte))
		return
	}
	state := p.state()
	data := copylist.Status(state, uint16(p.segments.Load()), p.bytes.Load())
	if state != copylist.Running && allocation >= len(data) {
		t.unit.copies.forget(id, p)
	}
	t.reply(data, allocation)
}

// copyParameters is RECEIVE COPY OPERATING PARAMETERS.
func copyParameters(t *Task) {
	t.reply(copylist.OperatingParameters(t.state.shift), int(be.Uint32(t.CDB[10:])))
}
