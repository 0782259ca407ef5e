package srp

import (
	"errors"
	"fmt"
)

const (
	maxSRQEntries  = 4095
	maxCQEntries   = 16383
	sendQueueDepth = 128
	minSendQueue   = 4
	// spareBuffers takes a logout, or the IU that shows a host to be past its credits.
	spareBuffers = 1
	minBuffers   = minCredits + spareBuffers
	// maxMissing is the most missing buffers that a queue set replaces with new memory. Beyond
	// it the set grows no more, or hosts that come and go could make it grow without end.
	maxMissing = 32
)

var (
	errQueuesTooSmall = errors.New("the adapter's queues are too small for a channel")
	errUnfairShare    = errors.New("the credits would take too much of the memory that is left")
)

// newQueueSet gives a poller queues that are as large as the adapter will make them.
func (t *Target) newQueueSet(r *pollerRecord) (*queueSet, error) {
	s, info, p := &queueSet{}, r.device.info, r.poller
	entries, err := halving(min(maxCQEntries, info.MaxCQ), 4*minBuffers, func(n int) (err error) {
		s.adapterCQ, err = p.waiter.NewCQ(n)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot create a completion queue: %w", err)
	}
	s.capacity.completions = entries
	if buffers := min(maxSRQEntries, info.MaxSRQ, entries/4); buffers >= minBuffers {
		buffers, err = halving(buffers, minBuffers, func(n int) (err error) {
			s.srq, err = r.device.NewSRQ(n)
			return err
		})
		if err == nil {
			s.capacity = promise{buffers: buffers, completions: entries - buffers}
			s.receiver = &receiver{queue: s.srq}
		} else {
			s.srq = nil // Each queue pair gets its own receive queue instead.
		}
	}
	s.cq = s.adapterCQ
	if s.srq == nil {
		s.guard = &guardedCQ{CQ: s.adapterCQ}
		s.cq = s.guard
	}
	r.queueSets = append(r.queueSets, s)
	p.mail.Post(func() { p.addQueues(s) })
	return s, nil
}

// cost is what a channel needs of the queue set.
func (s *queueSet) cost(credits, sends int) promise {
	if s.srq == nil {
		return promise{completions: sends + credits + spareBuffers}
	}
	return promise{buffers: credits + spareBuffers, completions: sends}
}

func (s *queueSet) fits(p promise) bool {
	most := s.capacity.buffers
	if s.missing > maxMissing {
		most = s.buffers
	}
	return !s.broken && s.promised.buffers+s.missing+p.buffers <= most &&
		s.promised.completions+p.completions <= s.capacity.completions
}

// terms returns the credits and send-queue depth that the queue set, if empty, could give.
func (s *queueSet) terms(info DeviceInfo, credits int) (grant, sends int) {
	sends = min(sendQueueDepth, info.MaxWork, s.capacity.completions/2)
	if s.srq == nil {
		return min(credits, min(info.MaxWork, s.capacity.completions-sends)-spareBuffers), sends
	}
	return min(credits, s.capacity.buffers-spareBuffers), sends
}

// queueSetFor returns the poller's queue set that needs the fewest new buffers for a grant.
func (t *Target) queueSetFor(r *pollerRecord, credits int) (best *queueSet, err error) {
	for _, s := range r.queueSets {
		if s.fits(s.cost(s.terms(r.device.info, credits))) && (best == nil || s.shortfall(0) < best.shortfall(0)) {
			best = s
		}
	}
	if best != nil {
		return best, nil
	}
	return t.newQueueSet(r)
}

// reserve gives a login its poller, queues, buffers and queue pair, or nothing.
func (t *Target) reserve(c *connection, d *device, credits int) (err error) {
	defer d.near.enter()() // Linux takes new memory from the node of the thread that asks.
	c.pollerRecord, err = t.leastLoaded(d)
	if err != nil {
		return err
	}
	if r, s := d.spareQueues(credits); s != nil && t.crowded(credits) && len(c.pollerRecord.connections) > 0 {
		c.pollerRecord, c.queues = r, s
	} else {
		c.queues, err = t.queueSetFor(c.pollerRecord, credits)
	}
	if err == nil {
		c.queues.users++
		err = t.equip(c, credits)
	}
	if err != nil {
		t.unreserve(c)
	}
	return err
}

// equip gives a connection its response buffers, credits and queue pair.
func (t *Target) equip(c *connection, wanted int) error {
	s, d := c.queues, c.pollerRecord.device
	credits, sends := s.terms(d.info, wanted)
	if credits < minCredits || sends < minSendQueue {
		return errQueuesTooSmall
	}
	responses, err := t.memory.register(d.Device, responseSlots*responseSlotSize, AccessMessages)
	if err != nil {
		return err
	}
	c.responseMemory = responses
	supply := func(n int) error { return t.supply(c, n) }
	c.credits, err = halving(credits, min(credits, steadyCredits), supply)
	if err != nil && c.credits > minCredits {
		c.credits, err = halving(max(c.credits/2, minCredits), minCredits, supply)
	}
	if err != nil {
		return err
	}
	var qp QP
	sends, err = halving(sends, minSendQueue, func(n int) (err error) {
		cfg := QPConfig{CQ: s.adapterCQ, SRQ: s.srq, Sends: n, Depths: c.depths}
		if s.srq == nil {
			cfg.Receives = c.credits + spareBuffers
		}
		qp, err = c.conn.Prepare(cfg)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot set up a queue pair with read depths %s: %w", c.depths, err)
	}
	c.promised = s.cost(c.credits, sends)
	s.promised.buffers += c.promised.buffers
	s.promised.completions += c.promised.completions
	c.channel = newChannel(c, qp, sends)
	return nil
}

// supply sees to it that the receive buffers for so many credits can be promised to c.
func (t *Target) supply(c *connection, credits int) error {
	s, p, count := c.queues, c.pollerRecord.poller, credits+spareBuffers
	if s.srq != nil {
		count = s.shortfall(count)
		if count <= 0 {
			return nil
		}
	}
	if !t.fairShare(credits, count) {
		return errUnfairShare
	}
	slab, err := t.memory.register(c.pollerRecord.device.Device, count*receiveStride, AccessMessages)
	if err != nil {
		return err
	}
	if s.srq == nil {
		c.receiveMemory = slab
		return nil
	}
	s.slabs = append(s.slabs, slab)
	s.buffers += count
	p.mail.Post(func() { s.receiver.add(slab) })
	return nil
}

// unreserve undoes as much of reserve as was done. No queue pair remains.
func (t *Target) unreserve(c *connection) {
	t.memory.release(c.responseMemory, c.receiveMemory)
	r, s := c.pollerRecord, c.queues
	if s != nil {
		s.promised.buffers -= c.promised.buffers
		s.promised.completions -= c.promised.completions
		s.users--
		if s.users == 0 {
			t.closeQueueSet(r, s)
		}
	}
	if len(r.connections) == 0 {
		t.stopPoller(r)
	}
}

// closeQueueSet destroys the queues once the poller has stopped polling them.
func (t *Target) closeQueueSet(r *pollerRecord, s *queueSet) {
	r.queueSets = without(r.queueSets, s)
	r.device.closingQueues++
	p := r.poller
	p.mail.Post(func() {
		p.removeQueues(s)
		t.mail.Post(func() {
			if s.srq != nil {
				s.srq.Close()
			}
			s.cq.Close()
			t.memory.release(s.slabs...)
			r.device.closingQueues--
			t.admitHeld()
		})
	})
}

// halving calls create with n, n/2, … down to least, until it succeeds, because
// devices refuse sizes below those that they advertise. It returns the size.
func halving(n, least int, create func(int) error) (int, error) {
	for {
		err := create(n)
		if err == nil || n <= least {
			return n, err
		}
		n = max(n/2, least)
	}
}
