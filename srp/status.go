package srp

import (
	"maps"
	"time"

	"github.com/srptd/srptd/scsi"
)

// Status is a picture of a running target.
type Status struct {
	Devices []DeviceStatus
	// Channels are the open ones, by device and poller.
	Channels []ChannelStatus
	// Refusals are the latest, newest first.
	Refusals []Refusal
	// Memory is the registered memory in bytes.
	Memory, MemoryLimit int

	// The rest are counted from the target's start.
	Logins uint64
	// Refused has every cause, also those that have not occurred.
	Refused map[Cause]uint64
	// Stats forgets a host or disk that has left the policy, once its last command has ended.
	Stats  map[scsi.StatsKey]*scsi.Stats
	Stalls Stalls
}

// DeviceStatus describes an adapter.
type DeviceStatus struct {
	DeviceInfo
	Pollers int
	// Closing says that the device is gone and its channels are draining.
	Closing bool
}

// ChannelStatus describes a channel.
type ChannelStatus struct {
	// Serial is the channel's number in the log.
	Serial uint64
	Host   string
	Peer   Peer
	Nexus  scsi.NexusID
	Device string
	Port   int
	Link   LinkKind
	Native bool
	Poller int
	Since  time.Time

	Asked, Granted Depths
	MaxRequest     int
	Immediate      bool
	Credits        int
	// InFlight counts the requests that have not been answered.
	InFlight int
}

// Stalls counts the times that work had to wait for something scarce.
type Stalls struct {
	// Buffers counts commands that found the pool of data buffers empty.
	Buffers uint64
	// PoolFull counts the times that a pool could get no more memory.
	PoolFull uint64
	// SendQueue and ReadDepth count batches that were cut short.
	SendQueue, ReadDepth uint64
}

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

// counted names the hosts and disks of a policy. It never changes, so pollers may read it.
type counted struct{ hosts, disks map[string]bool }

func (c counted) lacks(key scsi.StatsKey) bool { return !c.hosts[key.Host] || !c.disks[key.Disk] }

// dropCounters forgets the hosts and disks that a new policy has left out.
func (t *Target) dropCounters() {
	now := counted{hosts: map[string]bool{}, disks: map[string]bool{}}
	for _, host := range t.policy.Hosts {
		now.hosts[host.Name] = true
		for _, mapping := range host.LUNs {
			now.disks[mapping.Disk.Name()] = true
		}
	}
	for name := range t.counted.hosts {
		if !now.hosts[name] {
			t.opts.Server.DropHost(name)
		}
	}
	t.counted = now
	now.trim(&t.history)
	for w := range t.workers {
		p := w.poller
		p.mail.post(func() { p.lane.DropStats(now.lacks) })
	}
}

func (c counted) trim(all *counters) {
	maps.DeleteFunc(all.stats, func(key scsi.StatsKey, _ *scsi.Stats) bool { return c.lacks(key) })
}

// addToHistory keeps the counters of a poller that is ending.
func (t *Target) addToHistory(final *counters) {
	t.counted.trim(final)
	t.history.add(final)
}

func (p *poller) report() *counters {
	report := newCounters()
	report.stalls = p.counters.stalls
	p.lane.AddStats(report.stats)
	return &report
}

// Status asks every poller for its counters and hands the whole to done. No
// store can delay it.
func (t *Target) Status(done func(Status)) {
	t.mail.post(func() {
		status, total, waits := t.controlStatus(), newCounters(), 1
		total.add(&t.history)
		var parts []*[]ChannelStatus
		finish := func() {
			if waits--; waits > 0 {
				return
			}
			for _, part := range parts {
				status.Channels = append(status.Channels, *part...)
			}
			status.Stats, status.Stalls = total.stats, total.stalls
			done(status)
		}
		for w := range t.workers {
			waits++
			parts = append(parts, w.survey(t.counted, func(report *counters) {
				total.add(report)
				finish()
			}))
		}
		finish()
	})
}

func (t *Target) controlStatus() Status {
	status := Status{
		Memory: int(t.memory.used.Load()), MemoryLimit: t.opts.MemoryLimit,
		Logins: t.history.logins, Refused: maps.Clone(t.history.refused),
	}
	for _, cause := range causes {
		status.Refused[cause] = t.history.refused[cause]
	}
	for _, d := range t.devices {
		entry := DeviceStatus{DeviceInfo: d.info, Closing: d.retired}
		for _, w := range d.workers {
			if w != nil {
				entry.Pollers++
			}
		}
		status.Devices = append(status.Devices, entry)
	}
	for _, r := range t.refusals {
		status.Refusals = append(status.Refusals, *r)
	}
	return status
}

// survey describes the worker's channels. The list is complete when the control loop calls done.
func (w *worker) survey(current counted, done func(*counters)) *[]ChannelStatus {
	var list []ChannelStatus
	var channels []*channel
	for _, c := range w.connections {
		if c.state != connOpen {
			continue
		}
		channels = append(channels, c.channel)
		list = append(list, ChannelStatus{
			Serial: c.serial, Host: c.nexus.host, Peer: c.peer, Nexus: c.nexus.id,
			Device: w.device.info.Name, Port: c.request.Port, Link: c.request.Link, Native: c.request.Native,
			Poller: w.index, Since: c.since, Asked: c.request.Asked, Granted: c.depths,
			MaxRequest: c.maxRequest, Immediate: c.immediate, Credits: c.credits,
		})
	}
	p := w.poller
	p.mail.post(func() {
		for i, ch := range channels {
			list[i].InFlight = list[i].Credits - ch.credits - ch.owed
		}
		p.lane.DropStats(current.lacks) // Some were still in use when the policy changed.
		report := p.report()
		p.tell(func(*Target) { done(report) })
	})
	return &list
}
