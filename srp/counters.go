package srp

import (
	"maps"

	"github.com/srptd/srptd/scsi"
)

// counters are kept by each poller and by the control loop. Only copies go from one to the other.
type counters struct {
	logins  uint64
	refused map[Cause]uint64
	stats   map[scsi.StatsKey]*scsi.Stats
	stalls  Stalls
}

func newCounters() counters {
	return counters{refused: map[Cause]uint64{}, stats: map[scsi.StatsKey]*scsi.Stats{}}
}

// add adds what a poller counts.
func (c *counters) add(other *counters) {
	for key, stats := range other.stats {
		if c.stats[key] == nil {
			c.stats[key] = &scsi.Stats{}
		}
		c.stats[key].Add(stats)
	}
	c.stalls.Buffers += other.stalls.Buffers
	c.stalls.PoolFull += other.stalls.PoolFull
	c.stalls.SendQueue += other.stalls.SendQueue
	c.stalls.ReadDepth += other.stalls.ReadDepth
}

// policyNames are the hosts and disks of a policy, whose counters are kept. They never
// change, so pollers may read them.
type policyNames struct{ hosts, disks map[string]bool }

func (c policyNames) lacks(key scsi.StatsKey) bool { return !c.hosts[key.Host] || !c.disks[key.Disk] }

func (c policyNames) trim(all *counters) {
	maps.DeleteFunc(all.stats, func(key scsi.StatsKey, _ *scsi.Stats) bool { return c.lacks(key) })
}
