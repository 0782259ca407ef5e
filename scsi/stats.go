package scsi

import (
	"math/bits"
	"time"
)

// StatsKey names the commands of one host to one disk.
type StatsKey struct{ Disk, Host string }

// Kind sorts commands for counting.
type Kind uint8

// The kinds of command.
const (
	KindOther Kind = iota
	KindRead
	KindWrite
	KindFlush
	kinds
)

// Spent sorts a command's time by what it waited for.
type Spent uint8

// Where time goes.
const (
	// SpentWaiting is time held for buffers, for a Rate, or behind other commands.
	SpentWaiting Spent = iota
	SpentInStore
	SpentOnFabric
	spendings
)

// latencyBuckets reach from 1 µs to about a minute.
const latencyBuckets = 28

// Traffic counts the ended commands of one kind.
type Traffic struct {
	Commands uint64
	// Failed counts those whose status was not GOOD, unit attentions included.
	Failed uint64
	Bytes  uint64
	// Time runs from a command's arrival to the arrival of its answer.
	Time time.Duration
	// Latency[i] counts the commands that took less than LatencyBound(i) and no
	// less than the bound before. The last has no upper bound.
	Latency [latencyBuckets]uint64
}

// LatencyBound returns the upper bound of a bucket of Traffic.Latency.
func LatencyBound(bucket int) time.Duration { return time.Microsecond << bucket }

// Stats are counters that only grow, and InFlight and Overdue.
type Stats struct {
	Traffic [kinds]Traffic           // by Kind
	Spent   [spendings]time.Duration // by Spent
	// Stalls counts waits for a share of the buffer pool.
	Stalls uint64
	// Throttled counts waits for a Rate.
	Throttled   uint64
	StoreErrors uint64
	InFlight    int
	// Overdue is how long the oldest request that is in a store has been there.
	Overdue time.Duration
}

// Add adds other to s.
func (s *Stats) Add(other *Stats) {
	for kind := range s.Traffic {
		to, from := &s.Traffic[kind], &other.Traffic[kind]
		to.Commands += from.Commands
		to.Failed += from.Failed
		to.Bytes += from.Bytes
		to.Time += from.Time
		for bucket, n := range from.Latency {
			to.Latency[bucket] += n
		}
	}
	for where, d := range other.Spent {
		s.Spent[where] += d
	}
	s.Stalls += other.Stalls
	s.Throttled += other.Throttled
	s.StoreErrors += other.StoreErrors
	s.InFlight += other.InFlight
	s.Overdue = max(s.Overdue, other.Overdue)
}

// AddStats adds the lane's counters to total.
func (l *Lane) AddStats(total map[StatsKey]*Stats) {
	now := l.opts.Clock()
	for _, t := range l.tasks {
		if t.flow == nil || t.phase == phaseAnswered {
			continue
		}
		t.flow.stats.InFlight++
		if t.phase == phaseStore {
			stats := t.flow.stats
			if t.atOtherStore(t.unit.disk) {
				stats = l.statsOf(StatsKey{Disk: t.extent.unit.disk.name, Host: t.flow.host.name})
			}
			stats.Overdue = max(stats.Overdue, now-t.marked)
		}
	}
	for key, stats := range l.stats {
		if total[key] == nil {
			total[key] = &Stats{}
		}
		total[key].Add(stats)
		stats.InFlight, stats.Overdue = 0, 0
	}
}

// DropStats forgets the counters that gone accepts, except those that a task is still using.
func (l *Lane) DropStats(gone func(StatsKey) bool) {
	unwanted := map[*Stats]StatsKey{}
	for key, stats := range l.stats {
		if gone(key) {
			unwanted[stats] = key
		}
	}
	if len(unwanted) == 0 {
		return
	}
	for _, f := range l.flows {
		if f.tasks == 0 {
			f.host, f.stats = nil, nil // Its next task looks them up again.
		} else {
			delete(unwanted, f.stats)
		}
	}
	for _, key := range unwanted {
		delete(l.stats, key)
	}
}

// Name returns the name under which the disk's commands are counted.
func (d *Disk) Name() string { return d.name }

func (l *Lane) statsOf(key StatsKey) *Stats {
	if l.stats[key] == nil {
		l.stats[key] = &Stats{}
	}
	return l.stats[key]
}

// charge books the time since the last charge.
func (t *Task) charge(to Spent) {
	t.chargeUntil(to, t.lane.Now())
}

func (t *Task) chargeUntil(to Spent, now time.Duration) {
	if now > t.marked && t.flow != nil {
		t.flow.stats.Spent[to] += now - t.marked
		t.marked = now
	}
}

// count books a task that is ending.
func (t *Task) count(ago time.Duration) {
	t.chargeUntil(SpentOnFabric, t.lane.Now()-ago)
	kind := KindOther
	if t.spec != nil {
		kind = t.spec.kind
	}
	traffic, took := &t.flow.stats.Traffic[kind], t.marked-t.started
	traffic.Commands++
	traffic.Time += took
	traffic.Latency[min(bits.Len64(uint64(took/time.Microsecond)), latencyBuckets-1)]++
	if t.Result.Status == StatusGood {
		bytes := uint64(t.pieces.done + len(t.Result.Data) + t.Result.Received)
		traffic.Bytes += bytes
		t.flow.moved[kind] += bytes
	} else {
		traffic.Failed++
	}
}
