package memfabric

import (
	"errors"

	"github.com/srptd/srptd/srp"
)

var errBroken = errors.New("the queue has failed")

// entry is a completion, with the queue slots that polling it frees.
type entry struct {
	srp.Completion
	qp *qp
	// through is a send's place in its queue, from 1, and 0 for a receive.
	through uint64
}

type cq struct {
	d       *Device
	waiter  *waiter
	size    int
	entries fifo[entry]
	qps     int

	armed, broken, closed bool
	owesNotice            bool // See Model.NotifiesLate.
	destroying            bool // See Model.FragileDestroy.
}

func (w *waiter) NewCQ(entries int) (srp.CQ, error) {
	d := w.d
	d.f.mu.Lock()
	defer d.f.unlock()
	if w.closed {
		return nil, d.violate("a waiter was used after Close")
	}
	if err := errors.Join(d.usable(), checkSize("a completion queue", entries, d.model.MaxCQ)); err != nil {
		return nil, err
	}
	c := &cq{d: d, waiter: w, size: entries}
	w.cqs++
	d.usage.CQs++
	d.cqs = append(d.cqs, c)
	return c, nil
}

func (c *cq) add(e entry) {
	if c.broken || c.d.lost {
		return
	}
	if c.entries.len() == c.size {
		c.fail(c.d.violate("a completion queue of %d entries overran", c.size))
		return
	}
	c.entries.push(e)
	e.qp.unpolled++
	c.owesNotice = !c.armed && c.d.model.NotifiesLate
	if c.armed {
		c.armed = false
		c.waiter.notify()
	}
}

func (c *cq) fail(err error) {
	c.broken = true
	c.d.emit(srp.Event{Kind: srp.EventQueueFailed, Device: c.d, CQ: c, Err: err})
	for _, q := range c.d.qps {
		if q != nil && q.cq == c {
			q.fail()
		}
	}
}

func (c *cq) open() bool {
	if c.closed {
		_ = c.d.violate("a completion queue was used after Close")
	}
	return !c.closed
}

func (c *cq) Poll(into []srp.Completion) int {
	c.d.f.mu.Lock()
	defer c.d.f.mu.Unlock()
	if !c.open() || c.broken {
		return 0
	}
	if c.destroying {
		_ = c.d.violate("a completion queue was polled while one of its queue pairs was being destroyed")
	}
	n := min(len(into), c.entries.len())
	for i := range n {
		e := c.entries.pop()
		e.free()
		into[i] = e.Completion
	}
	return n
}

func (e *entry) free() {
	e.qp.unpolled--
	if e.through > 0 {
		e.qp.freed = e.through
	} else {
		e.qp.receives.occupied--
	}
}

// discard drops the completions of a pair that is being destroyed.
func (c *cq) discard(q *qp) {
	if q.unpolled == 0 {
		return
	}
	for range c.entries.len() {
		if e := c.entries.pop(); e.qp == q {
			e.free()
			if e.through == 0 && q.srq != nil && !c.broken {
				c.d.f.stats.DiscardedReceives++
			}
		} else {
			c.entries.push(e)
		}
	}
}

func (c *cq) Arm() {
	c.d.f.mu.Lock()
	defer c.d.f.mu.Unlock()
	c.armed = c.open()
	if c.owesNotice && c.entries.len() == 0 {
		c.armed, c.owesNotice = false, false
		c.waiter.notify()
	}
}

func (c *cq) Close() {
	d := c.d
	d.f.mu.Lock()
	defer d.f.unlock()
	if !d.retire(&c.closed, "a completion queue") {
		return
	}
	if c.qps > 0 {
		_ = d.violate("a completion queue was closed while %d queue pairs use it", c.qps)
	}
	c.waiter.cqs--
	d.usage.CQs--
	d.cqs = remove(d.cqs, c)
}

type receive struct {
	id srp.WorkID
	pinned
}

// receiveQueue belongs to a pair or an SRQ.
type receiveQueue struct {
	d       *Device
	size    int
	buffers fifo[receive]
	// occupied counts buffers from their posting until their completion is polled.
	occupied int
	starved  fifo[*qp] // Senders that found no buffer.
}

func (r *receiveQueue) post(batch []srp.Receive) error {
	if err := r.d.usable(); err != nil {
		return err
	}
	if len(batch) > r.size-r.occupied {
		return r.d.violate("%d receives were posted to a queue of %d that holds %d", len(batch), r.size, r.occupied)
	}
	for _, b := range batch {
		r.buffers.push(receive{b.ID, r.d.pin(b.Buffer)})
	}
	r.occupied += len(batch)
	r.d.usage.Receives += len(batch)
	for r.starved.len() > 0 {
		q := r.starved.pop()
		q.starved = false
		q.activate()
	}
	return nil
}

func (r *receiveQueue) take() receive {
	b := r.buffers.pop()
	b.release()
	r.d.usage.Receives--
	return b
}

func (r *receiveQueue) empty() {
	for r.buffers.len() > 0 {
		r.take()
	}
}

type srq struct {
	receiveQueue
	qps            int
	broken, closed bool
}

// NewSRQ implements srp.Device.
func (d *Device) NewSRQ(entries int) (srp.SRQ, error) {
	d.f.mu.Lock()
	defer d.f.unlock()
	most := d.model.MaxSRQ
	if d.model.RealSRQ > 0 {
		most = d.model.RealSRQ
	}
	if err := errors.Join(d.usable(), checkSize("a shared receive queue", entries, most)); err != nil {
		return nil, err
	}
	s := &srq{receiveQueue: receiveQueue{d: d, size: entries}}
	d.usage.SRQs++
	d.srqs = append(d.srqs, s)
	return s, nil
}

func (s *srq) PostReceives(batch []srp.Receive) error {
	s.d.f.mu.Lock()
	defer s.d.f.unlock()
	switch {
	case s.closed:
		return s.d.violate("a shared receive queue was used after Close")
	case s.broken:
		return errBroken
	}
	return s.post(batch)
}

func (s *srq) Close() {
	d := s.d
	d.f.mu.Lock()
	defer d.f.unlock()
	if !d.retire(&s.closed, "a shared receive queue") {
		return
	}
	if s.qps > 0 {
		_ = d.violate("a shared receive queue was closed while %d queue pairs use it", s.qps)
	}
	s.empty()
	d.usage.SRQs--
	d.srqs = remove(d.srqs, s)
}
