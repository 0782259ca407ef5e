package sim

import (
	"time"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// A reload gives rights from the moment that it starts, and has taken them away
// when it is done. Policies may overlap; reloads of one disk do not.

// track keeps the time since which a setting has been in force.
func (w *world) track(since *tick, set, done bool) {
	if !set {
		*since = 0
	} else if done && *since == 0 {
		*since = w.step
	}
}

func (w *world) changePolicy() {
	if w.policies > w.policiesDone {
		if !w.oneIn(3) {
			return
		}
		w.note(evOverlap, 0, nil)
	}
	h := pick(w, w.hosts...)
	switch r := &h.rights[w.rng.IntN(len(h.rights))]; {
	case !h.allowed || w.oneIn(5):
		h.allowed = !h.allowed
	case w.oneIn(2):
		r.mapped = !r.mapped
	default:
		r.readOnly = !r.readOnly
	}
	w.note(evPolicy, h.index, nil)
	w.setPolicy()
}

func (w *world) setPolicy() {
	policy := w.limits
	for _, h := range w.hosts {
		entry := srp.Host{Name: h.name(), Allow: []srp.Rule{h.rule()}, LUNs: scsi.LUNMap{}}
		for _, d := range w.disks {
			if r := h.rights[d.index]; r.mapped {
				entry.LUNs[scsi.LUN(h.lun(d))] = scsi.Mapping{Disk: d.Disk, ReadOnly: r.readOnly}
			}
		}
		if h.allowed {
			policy.Hosts = append(policy.Hosts, entry)
		}
	}
	w.policies++
	serial := w.policies
	w.trackRights(0)
	w.target.SetPolicy(policy, func() {
		w.policiesDone++
		w.trackRights(serial)
	})
}

// ban is a right that every policy from the one numbered first on has withheld.
type ban struct {
	first int
	since tick
}

// trackRights follows the start of a policy, or the end of the one numbered done.
func (w *world) trackRights(done int) {
	track := func(b *ban, set bool) {
		if !set {
			b.first = 0
		} else if b.first == 0 {
			b.first = w.policies
		}
		w.track(&b.since, set, done >= b.first)
	}
	for _, h := range w.hosts {
		for i := range h.rights {
			r := &h.rights[i]
			r.everUnmapped = r.everUnmapped || !h.allowed || !r.mapped
			track(&r.noReads, !h.allowed || !r.mapped)
			track(&r.noWrites, !h.allowed || !r.mapped || r.readOnly)
		}
	}
}

func (w *world) changeDisk() {
	d := pick(w, w.disks...)
	if d.reloading {
		return
	}
	flushes := false
	switch c := &d.config; {
	case c.Store == nil || c.ReadOnly:
		c.Store, c.ReadOnly = d.served(), false
	case w.oneIn(3):
		c.Store = nil
	case w.oneIn(2):
		c.ReadOnly = true
	default:
		flushes, c.Writeback = c.Writeback, !c.Writeback
	}
	w.note(evConfigure, d.index, nil)
	w.configure(d, flushes)
}

func (w *world) configure(d *disk, flushes bool) {
	start := w.step
	w.trackDisk(d, false)
	w.must(d.Configure(d.config, func() {
		w.trackDisk(d, true)
		if flushes && d.lastFault < start {
			d.promiseFlush(start)
		}
	}))
}

// trackDisk follows the start or the end of a reload of the disk.
func (w *world) trackDisk(d *disk, done bool) {
	d.reloading = !done
	w.track(&d.closed, d.config.Store == nil, done)
	w.track(&d.noWrites, d.config.Store == nil || d.config.ReadOnly, done)
	w.track(&d.writesThrough, !d.config.Writeback, done)
	if d.closed != 0 && w.isSent(d, extent{0, d.capacity}) {
		w.fail(checkFence, "the store of disk %d was given back while a READ is being sent from it", d.index)
	}
	if done {
		w.endOldSize(d)
	}
}

// changeRate lets a command through every 20 or 100 steps, or lifts a limit.
func (w *world) changeRate() {
	perSecond := int64(time.Second / w.pace / pick[time.Duration](w, 20, 100))
	rate := pick(w, scsi.Rate{}, scsi.Rate{CommandsPerSecond: perSecond}, scsi.Rate{BytesPerSecond: perSecond * 2 * sectorSize})
	if w.oneIn(2) {
		pick(w, w.disks...).SetRate(rate)
	} else {
		w.server.SetHostRate(pick(w, w.hosts...).name(), rate)
	}
}
