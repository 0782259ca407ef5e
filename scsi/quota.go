package scsi

import (
	"math"
	"math/bits"

	"github.com/srptd/srptd/internal/fifo"
)

// A buffer that is in a hung store, or waits for a silent host, does not come back, and
// nothing tells beforehand which will. So a lane's pool has two halves.
//
// The common half goes to whoever asks, but the more a flow, its disk and the lane hold
// already, the less. One flow alone gets a sixth of the pool, and equally busy ones get equal parts.
//
// The other half is kept in rations, which are small enough to go round if some 200 disks
// and the copies of as many hosts hang. A flow that holds nothing gets a ration, and a
// command that is larger than that works in pieces; see pieces.go.
const (
	// One disk, and the copies of one host, may hold these parts of the pool in rations. One flow may hold half of that.
	diskPart, copiesPart = 512, 2048
	// oversizePart is for all the commands that can work in no ration, such as a long COMPARE AND WRITE.
	oversizePart = 16
)

// budget is a lane's account of its pool.
type budget struct {
	held int
	// backed is how much may be held before the transport has to register more.
	backed   int
	oversize quota
	disks    map[*Disk]*party
	copiers  map[*Nexus]*party
}

// party is a disk on one lane, or the copies of a nexus. Those may hang on any of the
// nexus's disks, and so are not charged to the one that they were sent to.
type party struct {
	common  int
	rations quota
	_       [16]byte // pads to 64 bytes, so that two lanes' parties never lie in one cache line
}

// quota caps what is held from the rationed half. Flows wait for it in order.
type quota struct {
	part    int // the cap is the pool divided by this
	held    int
	waiting fifo.Queue[flow]
}

// grant is what a task holds of the pool.
type grant struct {
	party              *party // nil if it holds nothing
	rationed, oversize bool
}

// flow is the traffic of one nexus to one disk on one lane. It holds what each of
// those tasks would otherwise have to look up: their parties and their counters.
type flow struct {
	at           *attachment // nil once the lane has dropped the flow
	disk, copies *party
	host         *host
	stats        *Stats
	tasks        int
	held         int
	// waiting tasks go on when another of the flow ends or, if it holds nothing, when its turn comes at waitsAt.
	waiting fifo.Queue[Task]
	waitsAt *quota
	link    fifo.Link[flow]
	moved   *volume // makes it 128 bytes, for the same reason as in party
}

// SetPool says how many bytes of buffers the transport can give this lane.
func (l *Lane) SetPool(bytes int) { l.opts.Pool, l.budget.backed = bytes, 0 }

func newBudget() budget {
	return budget{oversize: quota{part: oversizePart}, disks: map[*Disk]*party{}, copiers: map[*Nexus]*party{}}
}

func (s *Session) flowOf(at *attachment) *flow {
	l, f := s.lane, s.flow
	if f == nil || f.at != at {
		f = l.flows[at]
		if f == nil {
			f = l.newFlow(at)
		}
		s.flow = f
	}
	if host := at.nexus.host.Load(); host != f.host {
		f.host, f.stats = host, l.statsOf(StatsKey{Disk: at.disk.name, Host: host.name})
	}
	return f
}

func (l *Lane) newFlow(at *attachment) *flow {
	f := &flow{moved: new(volume), at: at, disk: partyOf(l.budget.disks, at.disk, diskPart), copies: partyOf(l.budget.copiers, at.nexus, copiesPart)}
	l.flows[at] = f
	return f
}

func partyOf[Key *Disk | *Nexus](parties map[Key]*party, key Key, part int) *party {
	if parties[key] == nil {
		parties[key] = &party{rations: quota{part: part}}
	}
	return parties[key]
}

// dropIdleFlows forgets the flows without tasks, so that none outlives its disk or nexus.
func (l *Lane) dropIdleFlows() {
	clear(l.budget.disks)
	clear(l.budget.copiers)
	for at, f := range l.flows {
		if f.tasks == 0 {
			delete(l.flows, at)
			f.handOverBytes()
			f.at = nil
			continue
		}
		l.budget.disks[at.disk], l.budget.copiers[at.nexus] = f.disk, f.copies
	}
}

// costOf is the memory behind a buffer, which pools round to a power of two.
func costOf(size int) int { return max(pageSize, 1<<bits.Len(uint(size-1))) }

// costWithin is the greatest cost that is at most size, but no less than a page.
func costWithin(size int) int { return costOf(max(size, pageSize)/2 + 1) }

// takeQuota books the task's buffer, perhaps after a wait, and then asks for it.
func (t *Task) takeQuota() {
	if f := t.flow; f != nil && (!f.waiting.Empty() || !t.book()) {
		t.setPhase(phaseOverQuota)
		f.stats.Stalls++
		t.lane.awaitingEnds++
		f.waiting.Push(t, &t.link)
		return
	}
	t.acquire()
}

// book reports whether the task may have its buffer now. It may make that smaller.
func (t *Task) book() bool {
	l, f, p := t.lane, t.flow, t.flow.disk
	if t.shape&forCopy != 0 {
		p = f.copies
	}
	if l.budget.held+t.cost > l.budget.backed {
		l.back(l.budget.held + t.cost)
	}
	if room := l.opts.Pool/2 - l.budget.held - p.common - f.held; t.cost > room {
		piece := costWithin(room / 2)
		if f.held != 0 || piece > room || piece < max(t.leastCost(), p.rations.ration(l)) {
			return t.bookRation(p)
		}
		t.shrink(piece)
	}
	t.grant = grant{party: p}
	t.account(t.cost)
	return true
}

// back has the transport register twice what is held. If memory runs out later, the rations are then still there.
func (l *Lane) back(held int) {
	l.budget.backed = math.MaxInt
	if l.opts.Grow == nil {
		return
	}
	if have := l.opts.Grow(2 * held); have < l.opts.Pool {
		l.budget.backed = have / 2
	} else {
		l.budget.backed = math.MaxInt // Grow may have called SetPool.
	}
}

// ration is the most that one flow may hold of the quota.
func (q *quota) ration(l *Lane) int { return costWithin(l.opts.Pool / q.part / 2) }

// admits reports whether it is f's turn, and cost fits. An unused quota admits any one task.
func (q *quota) admits(f *flow, cost, pool int) bool {
	return q.held == 0 || (q.waiting.Empty() || q.waiting.Front() == f) && (q.held+cost)*q.part <= pool
}

func (t *Task) bookRation(p *party) bool {
	l, f, ration := t.lane, t.flow, p.rations.ration(t.lane)
	cost := max(min(t.cost, ration), t.leastCost())
	oversize := cost > 2*ration
	switch {
	case f.held != 0 && f.held+cost > ration:
		f.waitAt(nil)
	case !p.rations.admits(f, cost, l.opts.Pool):
		f.waitAt(&p.rations)
	case oversize && !l.budget.oversize.admits(f, cost, l.opts.Pool):
		f.waitAt(&l.budget.oversize)
	default:
		t.shrink(cost)
		t.grant = grant{party: p, rationed: true, oversize: oversize}
		t.account(cost)
		return true
	}
	return false
}

// account adds to all the sums in which the task's buffer counts.
func (t *Task) account(bytes int) {
	g, b := t.grant, &t.lane.budget
	b.held += bytes
	t.flow.held += bytes
	if !g.rationed {
		g.party.common += bytes
		return
	}
	g.party.rations.held += bytes
	if g.oversize {
		b.oversize.held += bytes
	}
}

// waitAt moves the flow to the end of a quota's line, or with nil takes it out of any.
func (f *flow) waitAt(q *quota) {
	if f.waitsAt == q {
		return
	}
	if f.waitsAt != nil {
		f.waitsAt.waiting.Remove(&f.link)
	}
	f.waitsAt = q
	if q != nil {
		q.waiting.Push(f, &f.link)
	}
}

// serve lets the flow's waiting tasks go on, in order, while they fit.
func (f *flow) serve() {
	for t := f.waiting.Front(); t != nil && t.book(); t = f.waiting.Front() {
		f.waitAt(nil)
		t.lane.awaitingEnds--
		f.waiting.Pop().yield((*Task).acquire)
	}
	if f.waiting.Empty() {
		f.waitAt(nil)
	}
}

// serve gives the waiting flows their turns, until one has to go on waiting here.
func (q *quota) serve() {
	for f := q.waiting.Front(); f != nil; f = q.waiting.Front() {
		f.serve()
		if q.waiting.Front() == f {
			return
		}
	}
}

// leaveQuotaQueue ends an aborted task's wait. A smaller task behind it may fit.
func (t *Task) leaveQuotaQueue() {
	t.flow.waiting.Remove(&t.link)
	t.lane.awaitingEnds--
	t.flow.serve()
}

func (t *Task) returnQuotas() {
	f, g := t.flow, t.grant
	f.tasks--
	t.shape, t.pieces = 0, pieces{}
	if g.party == nil {
		return
	}
	t.account(-t.cost)
	t.grant = grant{}
	if g.rationed {
		g.party.rations.serve()
	}
	if g.oversize {
		t.lane.budget.oversize.serve()
	}
	if !f.waiting.Empty() {
		f.serve()
	}
}
