package srp

import "maps"

// dropCounters forgets the hosts and disks that a new policy has left out.
func (t *Target) dropCounters() {
	now := policyNames{hosts: map[string]bool{}, disks: map[string]bool{}}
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
	for r := range t.pollers {
		p := r.poller
		p.mail.Post(func() { p.lane.DropStats(now.lacks) })
	}
}

// countDisk keeps the counters of a disk that has been added to the policy. Pollers may still be reading the old names.
func (t *Target) countDisk(name string) {
	t.counted.disks = maps.Clone(t.counted.disks)
	t.counted.disks[name] = true
}

// addToHistory keeps the counters of a poller that is ending.
func (t *Target) addToHistory(final *counters) {
	t.counted.trim(final)
	t.history.add(final)
}

// gatherStatus calls done when the last poller has answered.
func (t *Target) gatherStatus(done func(Status)) {
	status, total, waits := t.controlStatus(), newCounters(), 1
	total.add(&t.history)
	var parts []*[]ChannelStatus
	finish := func() {
		waits--
		if waits > 0 {
			return
		}
		for _, part := range parts {
			status.Channels = append(status.Channels, *part...)
		}
		status.Stats, status.Stalls = total.stats, total.stalls
		done(status)
	}
	for r := range t.pollers {
		waits++
		parts = append(parts, r.survey(t.counted, func(report *counters) {
			total.add(report)
			finish()
		}))
	}
	finish()
}

func (t *Target) controlStatus() Status {
	status := Status{
		Memory: int(t.memory.limit - t.memory.free()), MemoryLimit: t.opts.MemoryLimit,
		Logins: t.history.logins, Refused: maps.Clone(t.history.refused), LostPaths: t.lostPaths(),
	}
	for _, cause := range causes {
		status.Refused[cause] = t.history.refused[cause]
	}
	for _, d := range t.devices {
		entry := DeviceStatus{DeviceInfo: d.info, Closing: d.closing}
		for _, r := range d.pollers {
			if r != nil {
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

// survey describes the poller's channels. The list is complete when the control loop calls done.
func (r *pollerRecord) survey(current policyNames, done func(*counters)) *[]ChannelStatus {
	var list []ChannelStatus
	var channels []*channel
	for _, c := range r.connections {
		if c.state != connOpen {
			continue
		}
		channels = append(channels, c.channel)
		list = append(list, ChannelStatus{
			Serial: c.serial, Host: c.nexus.host, Peer: c.peer, Nexus: c.nexus.id,
			Device: r.device.info.Name, Port: c.request.Port, Link: c.request.Link, Native: c.request.Native,
			Poller: r.index, Since: c.since, Asked: c.request.Asked, Granted: c.depths,
			MaxRequest: c.maxRequest, Immediate: c.immediate, Credits: c.credits,
		})
	}
	p := r.poller
	p.mail.Post(func() {
		for i, ch := range channels {
			list[i].InFlight = list[i].Credits - ch.credits - ch.owed
		}
		p.lane.DropStats(current.lacks) // Some were still in use when the policy changed.
		report := p.report()
		p.tell(func(*Target) { done(report) })
	})
	return &list
}
