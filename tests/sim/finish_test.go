package sim

import (
	"slices"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
)

// finish stops the faults, lets all work end, and does the books.
func (w *world) finish() {
	w.stopFaults()
	if w.bystander != nil {
		w.checkBystander()
	}
	if w.oneIn(10) {
		w.note(evShutdown, 0, nil)
	} else {
		w.checkAtRest()
	}
	w.shutDown()
	for _, d := range w.disks {
		w.checkHostsWereTold(d)
		w.checkUnpinned(d)
		w.must(d.store.Close())
	}
}

func (w *world) checkAtRest() {
	w.settle()
	w.checkIdle()
	w.checkDeadHostsAreFound()
	for _, c := range w.openChannels() {
		w.close(c)
	}
	w.settle()
	if status := w.status(); status.Memory != 0 || len(w.loops) != 1 {
		w.fail(checkBuffers, "with no hosts the target has %d bytes and %d pollers", status.Memory, len(w.loops)-1)
	}
	w.readBack()
	w.count(w.status())
}

// drain moves everything, with the clock stopped, until nothing has work.
func (w *world) drain() {
	const patience = 20000
	for start, worked := w.step, true; worked; w.step++ {
		if w.step-start > patience {
			w.fail(checkQuiet, "there is still work after %d rounds", patience)
		}
		worked = false
		for w.fabric.Step() {
			worked = true
		}
		for i := 0; i < len(w.loops); i++ { //nolint:intrange // A step may shorten the list.
			worked = w.stepLoop(w.loops[i]) || worked
		}
		for _, d := range w.disks {
			worked = !d.hung && d.store.ReleaseRandom() || worked
			worked = w.stepSave(d) || worked
		}
		for _, h := range w.hosts {
			for i := 0; i < len(h.open); i++ { //nolint:intrange // Likewise.
				worked = w.poll(h.open[i]) || worked
			}
		}
	}
}

// settle also outlasts the timeouts of a teardown, though not the patrol, which would hide a lost wake-up.
func (w *world) settle() {
	for range 10 {
		w.drain()
		w.clock += 250 * time.Millisecond
	}
	w.drain()
}

func (w *world) status() (status srp.Status) {
	answered := false
	w.target.Status(func(s srp.Status) { status, answered = s, true })
	w.drain()
	if !answered {
		w.fail(checkQuiet, "the target does not give its status")
	}
	if status.Memory > w.memoryLimit {
		w.fail(checkBuffers, "%d bytes are registered, above the limit of %d", status.Memory, w.memoryLimit)
	}
	return status
}

func (w *world) checkIdle() {
	promised := make([]int, len(w.adapters))
	for _, c := range w.openChannels() {
		switch {
		case c.doomed:
			w.fail(checkPeer, "%s broke the protocol and is still open", c)
		case c.bad:
			w.close(c)
		case !c.up:
			w.fail(checkQuiet, "the login of %s was never answered", c)
		case c.Outstanding() > 0:
			w.fail(checkQuiet, "%s has %d requests that were never answered: %v", c, c.Outstanding(), c.pending)
		case c.Credits() != int(c.Grant().Credits):
			w.fail(checkCredits, "%s is idle with %d of its %d credits", c, c.Credits(), c.Grant().Credits)
		default:
			promised[c.route.slot] += c.Credits()
		}
	}
	if w.policies > w.policiesDone || slices.ContainsFunc(w.disks, func(d *disk) bool { return d.reloading }) {
		w.fail(checkQuiet, "a reload never finished")
	}
	for slot, a := range w.adapters {
		if posted := a.Usage().Receives; posted < promised[slot] {
			w.fail(checkCredits, "adapter %d has %d receive buffers behind %d credits", slot, posted, promised[slot])
		}
	}
}

// checkDeadHostsAreFound lets the patrol pass, and requires that just the live channels remain.
func (w *world) checkDeadHostsAreFound() {
	w.settle()
	live := len(w.openChannels())
	for range 3 {
		w.clock += 20 * time.Second
		w.drain()
	}
	status := w.status()
	if len(status.Channels) != live || len(w.openChannels()) != live {
		w.fail(checkPeer, "of %d live channels the hosts still have %d, and the target has %d", live, len(w.openChannels()), len(status.Channels))
	}
	for _, c := range status.Channels {
		if c.InFlight != 0 {
			w.fail(checkCredits, "the target counts %d requests on an idle channel", c.InFlight)
		}
	}
	for _, stats := range status.Stats {
		if stats.InFlight != 0 {
			w.fail(checkQuiet, "the device server has commands that no host waits for")
		}
	}
}

// readBack has one host log in afresh and read every block.
func (w *world) readBack() {
	h := pick(w, w.hosts...)
	h.allowed, h.machine = true, w.fabric.NewHost(h.config)
	for _, d := range w.disks {
		h.rights[d.index].mapped, d.config.Store = true, d.served()
		w.setSize(d, d.capacity)
		w.configure(d, false)
		w.clearReservations(d)
	}
	w.setPolicy()
	c := w.dial(h, false)
	w.drain()
	if c == nil || c.State() != initiator.Connected {
		w.fail(checkLogin, "%s cannot log in to an idle target: %s", c, w.lastRefusal)
	}
	const attentions = 12
	for _, d := range w.disks {
		for first, refusals := 0, 0; first < d.capacity; {
			cmd := &command{kind: read, disk: d, extent: extent{first, d.longest}}
			w.submit(c, cmd, nil)
			w.drain()
			if cmd.good {
				first += d.longest
				continue
			}
			refusals++
			if refusals > attentions {
				w.fail(checkQuiet, "%s never succeeds", cmd)
			}
		}
	}
}

// count adds the target's own counters to the events.
func (w *world) count(status srp.Status) {
	w.counts[evPoolWait] += int(status.Stalls.Buffers)
	w.counts[evPoolFull] += int(status.Stalls.PoolFull)
	w.counts[evSendWait] += int(status.Stalls.SendQueue)
	w.counts[evReadWait] += int(status.Stalls.ReadDepth)
	for _, stats := range status.Stats {
		w.counts[evShareWait] += int(stats.Stalls)
		w.counts[evThrottled] += int(stats.Throttled)
	}
	for cause, n := range status.Refused {
		w.counts["refused: "+event(cause)] += int(n)
	}
}

func (w *world) shutDown() {
	for w.fabric.Step() { // The last logins arrive, as when the listeners stop.
		continue
	}
	stopped := false
	w.target.Shutdown(func() { stopped = true })
	w.settle()
	if !stopped || len(w.loops) > 0 {
		w.fail(checkQuiet, "the target does not shut down")
	}
	for _, c := range w.openChannels() {
		w.close(c)
	}
	stats := w.fabric.Stats()
	w.counts[evLostReceive] += stats.LostReceives
	switch misuse, leaks := w.fabric.Violations(), w.fabric.Check(); {
	case misuse != nil:
		w.fail(checkFabric, "%v", misuse)
	case leaks != nil:
		w.fail(checkBuffers, "%v", leaks)
	case stats.DiscardedReceives > 0:
		w.fail(checkBuffers, "%d receive buffers were thrown away with their queue pairs", stats.DiscardedReceives)
	case stats.NotReady > stats.HostNotReady && !w.overspent:
		w.fail(checkCredits, "%d messages that had a credit found no buffer", stats.NotReady-stats.HostNotReady)
	case stats.HostNotReady > 0 && !slices.ContainsFunc(w.channels, func(c *channel) bool { return c.bad }):
		w.fail(checkOnce, "%d messages of the target found no buffer, so no request had asked for them", stats.HostNotReady)
	}
}
