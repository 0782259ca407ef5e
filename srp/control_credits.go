package srp

import (
	"errors"
	"slices"
	"time"

	"github.com/srptd/srptd/srp/internal/pages"
	"github.com/srptd/srptd/srp/wire"
)

// Linux holds a whole path to the smallest grant that any of its channels has ever had, so
// a login must not get few credits only because the buffers of others are not yet free.

const (
	// steadyCredits fills the default queue of a Linux host.
	steadyCredits = 64
	// memoryPerDeepChannel is the part of the memory limit that lets one more channel have more than steadyCredits.
	memoryPerDeepChannel = 16 << 20
	// holdTime is the longest that a login waits for the buffers of channels that are ending. It outlasts a teardown.
	holdTime = 2 * time.Second
)

var errPoolsFull = errors.New("the data buffers have their half of the memory")

// tallyLive adds a connection to those that are not ending, or with -1 takes it away.
func (t *Target) tallyLive(c *connection, sign int) {
	t.channels += sign
	t.credits += sign * c.credits
	if c.credits > steadyCredits {
		t.deepChannels += sign
	}
}

// creditsFor returns the grant that a login should get, given the channels that it replaces.
func (t *Target) creditsFor(replaced []*connection) int {
	deep := t.deepChannels
	for _, c := range replaced {
		if c.credits > steadyCredits {
			deep--
		}
	}
	if deep >= t.opts.MemoryLimit/memoryPerDeepChannel {
		return min(t.policy.Credits, steadyCredits)
	}
	return t.policy.Credits
}

// fairShare reports whether a grant may take so many new receive buffers.
func (t *Target) fairShare(credits, buffers int) bool {
	// Half of the memory is there for steady grants.
	if credits <= minCredits || credits <= steadyCredits && int64((t.credits+credits)*receiveStride) <= t.memory.limit/2 {
		return true
	}
	// Otherwise the free memory must be enough to give as much to as many channels again as
	// are open, or the first logins would take it all, and later ones be refused.
	return int64(buffers*receiveStride)*int64(t.channels) <= t.memory.limit-t.memory.used.Load()
}

// takePoolSlab registers a slab of data buffers. Any goroutine may call it. Beyond their first slabs,
// the pools of all adapters together keep to half of the memory.
func (t *Target) takePoolSlab(d Device, first bool) (slab memory, err error) {
	if t.pooled.Add(pages.SlabSize) > t.memory.limit/2 && !first {
		err = errPoolsFull
	} else {
		slab, err = t.memory.register(d, pages.SlabSize, AccessData)
	}
	if err != nil {
		t.pooled.Add(-pages.SlabSize)
	}
	return slab, err
}

func (t *Target) releasePoolSlabs(slabs []memory) {
	t.memory.release(slabs...)
	t.pooled.Add(-int64(len(slabs)) * pages.SlabSize)
}

// crowded reports whether a login should reuse receive buffers rather than take new ones. A shared
// queue cannot give any back, so what reconnecting hosts took twice would be lost to other uses.
func (t *Target) crowded(credits int) bool {
	need := int64((credits + spareBuffers) * receiveStride)
	used := t.memory.used.Load() + need
	return used-t.pooled.Load() > t.memory.limit/8 || used > t.memory.limit
}

// spareQueues returns the least loaded poller with a queue set that has the buffers for a grant, or nearly, and that set.
func (d *device) spareQueues(credits int) (best *pollerRecord, set *queueSet) {
	for _, r := range d.pollers {
		if r == nil || best != nil && r.load() >= best.load() {
			continue
		}
		for _, s := range r.queueSets {
			cost := s.cost(s.terms(d.info, credits))
			// Each queue pair that is destroyed may leave one buffer in doubt.
			if s.srq != nil && s.fits(cost) && s.shortfall(cost.buffers) <= cost.buffers/4 {
				best, set = r, s
				break
			}
		}
	}
	return best, set
}

// shortfall is how many buffers a queue set lacks to promise count more.
func (s *queueSet) shortfall(count int) int {
	return count + s.promised.buffers + s.missing - s.buffers
}

// shouldWait reports whether a login had better wait for the buffers of channels that are ending, or that it replaces.
func (t *Target) shouldWait(d *device, credits int, replaced []*connection) bool {
	if !t.crowded(credits) {
		return false
	}
	if _, spare := d.spareQueues(credits); spare != nil {
		return false
	}
	return len(replaced) > 0 || d.closingQueues > 0 || slices.ContainsFunc(d.pollers, func(r *pollerRecord) bool {
		return r != nil && slices.ContainsFunc(r.connections, func(c *connection) bool { return c.state >= connEnding && !c.lingering })
	})
}

// linger is the poller's word that a channel has lost its queue pair, and stays only
// for so many commands, which may be in a store that hangs. The rest of its promise is free,
// and so is its own memory, unless a store may be using a receive buffer in place.
func (t *Target) linger(c *connection, commands, missingBuffers int, inPlace bool) {
	c.lingering = true
	kept := min(c.promised.buffers, commands)
	c.queues.promised.buffers -= c.promised.buffers - kept
	c.queues.promised.completions -= c.promised.completions
	c.queues.missing, c.promised = missingBuffers, promise{buffers: kept}
	t.memory.release(c.responseMemory)
	c.responseMemory = memory{}
	if !inPlace {
		t.memory.release(c.receiveMemory)
		c.receiveMemory = memory{}
	}
	t.admitHeld()
}

// hold queues a vetted login, and answers it as soon as it can. Logins keep their order.
func (t *Target) hold(c *connection) {
	c.holdUntil = t.opts.Clock() + holdTime
	t.held = append(t.held, c)
	t.admitHeld()
	if len(t.held) > 0 {
		t.after(holdTime, t.admitHeld)
	}
}

// admitHeld answers the logins that need not or may not wait any longer.
func (t *Target) admitHeld() {
	for len(t.held) > 0 && t.answer(t.held[0]) {
		t.held = slices.Delete(t.held, 0, 1)
	}
}

// dropHeld refuses the held logins that match accepts.
func (t *Target) dropHeld(why string, match func(*connection) bool) {
	t.held = slices.DeleteFunc(t.held, func(c *connection) bool {
		if !match(c) {
			return false
		}
		t.refuseLogin(c, refuse(CauseResources, wire.RejectNoResources, "%s", why))
		return true
	})
}
