package srp

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/lend"
	"github.com/srptd/srptd/srp/wire"
)

const (
	sectorSize = 512

	// askAgainWait is how long a poller asks for no chunk after one was refused.
	askAgainWait = time.Second

	// While others wait for a chunk that a channel is sending from, the channel is checked at
	// recallInterval. It is ended if no work completes in stalledChecks in a row, or if one
	// command outlasts slowChecks.
	recallInterval = 250 * time.Millisecond
	stalledChecks  = 4
	slowChecks     = 40
)

var errHoldsDisk = errors.New("the host did not take the data of a READ, for which others were waiting")

// loans are the chunks of RAM disks that a poller may send from; see control_loans.go.
type loans struct {
	disks    []*diskLoans // few, so a search is quicker than a map
	asking   bool         // it asks for one chunk at a time
	askAfter time.Duration
}

type diskLoans struct {
	memory   lend.Memory
	byOffset map[int64]*loan
}

type loan struct {
	window
	chunk    chunk
	commands int  // that send from it
	wanted   bool // it was read since the last patrol
	due      bool // it goes back with its last command
}

// recallWatch follows a channel whose commands have been recalled.
type recallWatch struct {
	running bool
	done    uint16 // tally.work at the last check
	stalled int    // checks since that moved
}

func (l *loans) of(memory lend.Memory) map[int64]*loan {
	for _, d := range l.disks {
		if d.memory == memory {
			return d.byOffset
		}
	}
	return nil
}

// Borrow implements lend.Transport.
func (c *command) Borrow(from lend.Memory, offset int64, length int) []byte {
	p, within := c.channel.poller, int(offset%chunkSize)
	if within+length > chunkSize || !inWholeSectors(&c.request.In) {
		return nil
	}
	start := offset - int64(within)
	l := p.loans.of(from)[start]
	if l == nil {
		p.askFor(chunk{from, start})
		return nil
	}
	l.commands++
	l.wanted = true
	c.loan, c.recalls, c.size = l, 0, length
	c.buffer.addr, c.buffer.key = l.addr+uint64(within), l.key
	return l.bytes[within : within+length : within+length]
}

// inWholeSectors reports whether all of the host's descriptors are at hand, and none ends inside
// a sector. The two parts of such a sector could be sent before and after a write.
func inWholeSectors(b *wire.Buffer) bool {
	for i := range b.List.Len() {
		if b.List.At(i).Length%sectorSize != 0 {
			return false
		}
	}
	return !b.Partial()
}

func (p *poller) askFor(c chunk) {
	if !p.loans.asking && p.lane.Now() >= p.loans.askAfter && c.memory.Written(c.offset, c.length()) {
		p.loans.asking = true
		p.tell(func(t *Target) { t.lendChunk(p, c) })
	}
}

// granted is the control loop's answer to askFor.
func (p *poller) granted(c chunk, lent window) {
	p.loans.asking = false
	if lent.bytes == nil {
		p.loans.askAfter = p.target.opts.Clock() + askAgainWait
		return
	}
	if p.loans.of(c.memory) == nil {
		p.loans.disks = append(p.loans.disks, &diskLoans{c.memory, map[int64]*loan{}})
	}
	p.loans.of(c.memory)[c.offset] = &loan{window: lent, chunk: c, wanted: true}
}

// endLoan is called when the adapter has finished with a command that borrowed.
func (p *poller) endLoan(c *command) {
	l := c.loan
	c.loan = nil
	l.commands--
	p.returnIfDue(l)
}

func (p *poller) returnIfDue(l *loan) {
	if l.due && l.commands == 0 {
		p.tell(func(t *Target) { t.takeBack(p.home, p, l.chunk) })
	}
}

// returnLoans gives back the chunks that keep refuses, each once no command sends from it.
func (p *poller) returnLoans(keep func(*loan) bool) {
	p.loans.disks = slices.DeleteFunc(p.loans.disks, func(d *diskLoans) bool {
		var going []*loan
		for offset, l := range d.byOffset {
			if !keep(l) {
				delete(d.byOffset, offset)
				going = append(going, l)
			}
		}
		// A fixed order keeps a simulation repeatable.
		slices.SortFunc(going, func(a, b *loan) int { return cmp.Compare(a.chunk.offset, b.chunk.offset) })
		for _, l := range going {
			l.due = true
			p.returnIfDue(l)
		}
		return len(d.byOffset) == 0
	})
}

// returnIdleLoans makes room for other chunks, and frees those of a disk that has been closed.
func (p *poller) returnIdleLoans() {
	p.returnLoans(func(l *loan) bool {
		wanted := l.wanted
		l.wanted = false
		return wanted
	})
}

// returnAllLoans does not wait long for any host.
func (p *poller) returnAllLoans() {
	p.returnLoans(func(*loan) bool { return false })
	for _, ch := range p.channels {
		for c := range ch.borrowers {
			c.Recall()
		}
	}
}

// borrowers yields the channel's commands that send from a chunk.
func (ch *channel) borrowers(yield func(*command) bool) {
	for _, queue := range [...]*commandQueue{&ch.inFlight, &ch.toRespond} {
		for c := queue.Front(); c != nil; c = c.link.Next() {
			if c.loan != nil && !yield(c) {
				return
			}
		}
	}
}

// Recall implements lend.Transport.
func (c *command) Recall() {
	c.recalls = max(c.recalls, 1)
	if ch := c.channel; !ch.recall.running {
		ch.recall = recallWatch{running: true, done: ch.done.work}
		ch.checkRecallsLater()
	}
}

func (ch *channel) checkRecallsLater() {
	p := ch.poller
	p.tell(func(t *Target) { t.after(recallInterval, func() { p.mail.Post(ch.checkRecalls) }) })
}

// checkRecalls ends a channel that keeps others waiting. Nothing else takes posted work back
// from an adapter. It counts checks rather than time, so that a pause of the target ends none.
func (ch *channel) checkRecalls() {
	longest, w := 0, &ch.recall
	for c := range ch.borrowers {
		if c.recalls > 0 {
			longest = max(longest, c.recalls)
			c.recalls++
		}
	}
	w.stalled++
	if ch.done.work != w.done {
		w.done, w.stalled = ch.done.work, 0
	}
	switch {
	case longest == 0 || ch.stopped:
		w.running = false
	case min(w.stalled, longest) >= stalledChecks || longest >= slowChecks:
		ch.stop(ending{cause: errHoldsDisk})
	default:
		ch.checkRecallsLater()
	}
}
