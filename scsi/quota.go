package scsi

import (
	"math/bits"

	"github.com/srptd/srptd/internal/fifo"
)

// quota caps the buffer memory that one party holds on a lane, so that a hung
// disk or a silent host cannot hold the pool. Tasks wait for it in order.
type quota struct {
	part    int // the cap is the pool divided by this
	used    int
	waiting fifo.Queue[Task]
	_       [24]byte // pads to 64 bytes, so that two lanes' quotas never lie in one cache line
}

// One host on one disk, one disk, and one host get these parts of the pool. A
// task takes the quotas in this order. So when one flow stalls, its further tasks wait
// at its own quota, and leave the rest of the disk's and the host's to other flows.
const (
	flowPart = 8
	diskPart = 4
	hostPart = 2
)

// flow is the traffic of one nexus to one disk on one lane. It holds what each of
// those tasks would otherwise have to look up: their quotas and their counters.
type flow struct {
	at     *attachment // nil once the lane has dropped the flow
	own    quota
	quotas [3]*quota
	host   *host
	stats  *Stats
	tasks  int
	_      [8]byte // pads to 128 bytes, for the same reason as in quota
}

// SetPool says how many bytes of buffers the transport can give this lane.
func (l *Lane) SetPool(bytes int) { l.opts.Pool = bytes }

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
	f := &flow{at: at, own: quota{part: flowPart}}
	f.quotas = [...]*quota{&f.own, quotaOf(l.diskQuotas, at.disk, diskPart), quotaOf(l.hostQuotas, at.nexus, hostPart)}
	l.flows[at] = f
	return f
}

func quotaOf[Party *Disk | *Nexus](quotas map[Party]*quota, party Party, part int) *quota {
	if quotas[party] == nil {
		quotas[party] = &quota{part: part}
	}
	return quotas[party]
}

// dropIdleFlows forgets the flows without tasks, so that none outlives its disk or nexus.
func (l *Lane) dropIdleFlows() {
	clear(l.diskQuotas)
	clear(l.hostQuotas)
	for at, f := range l.flows {
		if f.tasks == 0 {
			delete(l.flows, at)
			f.at = nil
			continue
		}
		l.diskQuotas[at.disk], l.hostQuotas[at.nexus] = f.quotas[1], f.quotas[2]
	}
}

// costOf is the memory behind a buffer, which pools round to a power of two.
func costOf(size int) int { return max(pageSize, 1<<bits.Len(uint(size-1))) }

// take books cost if it fits. An unused quota admits any one task.
func (q *quota) take(cost, pool int) bool {
	if q.used != 0 && (q.used+cost)*q.part > pool {
		return false
	}
	q.used += cost
	return true
}

// admitWaiting lets waiting tasks go on, in order, while they fit.
func (q *quota) admitWaiting() {
	for t := q.waiting.Front(); t != nil && q.take(t.cost, t.lane.opts.Pool); t = q.waiting.Front() {
		t.quotas++
		t.lane.awaitingEnds--
		q.waiting.Pop().yield((*Task).takeQuotas)
	}
}

// takeQuotas takes those that the task still lacks, and then asks for its buffer.
func (t *Task) takeQuotas() {
	if f := t.flow; f != nil {
		cost, pool := t.cost, t.lane.opts.Pool
		for _, q := range f.quotas[t.quotas:] {
			if !q.waiting.Empty() || !q.take(cost, pool) {
				t.setPhase(phaseOverQuota)
				f.stats.Stalls++
				t.lane.awaitingEnds++
				q.waiting.Push(t, &t.link)
				return
			}
			t.quotas++
		}
	}
	t.acquire()
}

// leaveQuotaQueue ends an aborted task's wait. A smaller task behind it may fit.
func (t *Task) leaveQuotaQueue() {
	q := t.flow.quotas[t.quotas]
	q.waiting.Remove(&t.link)
	t.lane.awaitingEnds--
	q.admitWaiting()
}

func (t *Task) returnQuotas() {
	for _, q := range t.flow.quotas[:t.quotas] {
		q.used -= t.cost
		if !q.waiting.Empty() {
			q.admitWaiting()
		}
	}
	t.quotas = 0
	t.flow.tasks--
}
