package memfabric

import (
	"slices"

	"github.com/srptd/srptd/srp"
)

const firstQP = 16

// qpState only rises, perhaps skipping a step.
type qpState uint8

const (
	qpInit   qpState = iota // Takes receives, but no sends.
	qpReady                 // RTS.
	qpFailed                // ERR: everything posted is flushed.
	qpDestroyed
)

// request is a send-queue entry.
type request struct {
	srp.Work
	pinned
	place  uint64
	status srp.WorkStatus
}

type qp struct {
	d      *Device
	end    *end
	number srp.QPNumber
	state  qpState
	depths srp.Depths

	cq       *cq
	unpolled int // Entries in cq.
	srq      *srq
	receives *receiveQueue // The SRQ's, or its own.

	size          int
	posted, freed uint64        // Their difference is the send slots in use.
	waiting       fifo[request] // Not yet executed.
	executed      fifo[request] // Not yet reported.

	active       bool   // In Fabric.active.
	starved      bool   // In the starved list of the peer's receive queue.
	stalledUntil uint64 // A value of Fabric.steps.
}

func (d *Device) newQP(e *end, cfg srp.QPConfig) (*qp, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	c, _ := cfg.CQ.(*cq)
	s, _ := cfg.SRQ.(*srq)
	if c == nil || c.d != d || c.closed || cfg.SRQ != nil && (s == nil || s.d != d || s.closed) {
		return nil, d.violate("a queue pair was given a queue that is closed or not of this device")
	}
	if c.broken || s != nil && s.broken {
		return nil, errBroken
	}
	if err := checkSize("a send queue", cfg.Sends, d.model.MaxWork); err != nil {
		return nil, err
	}
	q := &qp{d: d, end: e, depths: cfg.Depths, cq: c, srq: s, size: cfg.Sends}
	if s != nil {
		q.receives = &s.receiveQueue
		s.qps++
	} else {
		if err := checkSize("a receive queue", cfg.Receives, d.model.MaxWork); err != nil {
			return nil, err
		}
		q.receives = &receiveQueue{d: d, size: cfg.Receives}
	}
	// The lowest free number is taken, so that numbers are reused as soon as can be.
	i := slices.Index(d.qps, nil)
	if i < 0 {
		i, d.qps = len(d.qps), append(d.qps, nil)
	}
	d.qps[i], q.number = q, srp.QPNumber(firstQP+i)
	c.qps++
	d.usage.Pairs++
	return q, nil
}

func (q *qp) Number() srp.QPNumber { return q.number }

// peer is nil until the other side has a pair.
func (q *qp) peer() *qp {
	if q.end.peer == nil {
		return nil
	}
	return q.end.peer.qp
}

func (q *qp) PostReceives(batch []srp.Receive) error {
	q.d.f.mu.Lock()
	defer q.d.f.unlock()
	if q.state == qpDestroyed || q.srq != nil {
		return q.d.violate("receives were posted to a queue pair that is closed or has an SRQ")
	}
	q.activate()
	return q.receives.post(batch)
}

func (q *qp) Post(batch []srp.Work) error {
	q.d.f.mu.Lock()
	defer q.d.f.unlock()
	if q.state == qpInit || q.state == qpDestroyed {
		return q.d.violate("work was posted to a queue pair that is not yet connected, or closed")
	}
	if err := q.d.usable(); err != nil {
		return err
	}
	q.activate()
	for i := range batch {
		if q.posted-q.freed == uint64(q.size) {
			return q.d.violate("a send queue of %d entries overflowed", q.size)
		}
		q.posted++
		q.waiting.push(request{Work: batch[i], pinned: q.d.pin(batch[i].Local), place: q.posted})
	}
	return nil
}

// activate lists the pair, which may be nil, as having something to do.
func (q *qp) activate() {
	if q != nil && !q.active {
		q.active = true
		q.d.f.active = append(q.d.f.active, q)
	}
}

// fail moves the pair, which may be nil, to the error state. Work that has been
// executed but not acknowledged is flushed like the rest.
func (q *qp) fail() {
	if q == nil || q.state >= qpFailed {
		return
	}
	for i := range q.executed.len() {
		q.executed.at(i).status = srp.WorkFlushed
	}
	q.halt()
}

// halt is fail for an error of the pair's own, which leaves earlier work good.
func (q *qp) halt() {
	if q.state >= qpFailed {
		return
	}
	q.state = qpFailed
	q.activate()
	q.peer().activate()
	if q.srq != nil {
		for range q.d.model.LastReceives {
			q.end.emit(srp.Event{Kind: srp.EventLastReceive})
		}
	}
}

// linger is the time that a driver takes to destroy the pair, which may be nil.
func (q *qp) linger() {
	if q == nil || !q.d.model.FragileDestroy || q.d.lost || q.cq.broken {
		return
	}
	toCome := q.waiting.len() + q.executed.len()
	if q.srq == nil {
		toCome += q.receives.buffers.len()
	}
	if q.unpolled+toCome > 0 {
		_ = q.d.violate("a queue pair was destroyed with %d completions unpolled and %d to come", q.unpolled, toCome)
	}
	if meanwhile := q.d.duringDestroy; meanwhile != nil {
		q.cq.destroying = true
		q.d.f.mu.Unlock()
		meanwhile()
		q.d.f.mu.Lock()
		q.cq.destroying = false
	}
}

func (q *qp) destroy() {
	if q == nil {
		return
	}
	q.state = qpDestroyed
	q.peer().activate()
	for q.waiting.len() > 0 {
		q.waiting.at(0).release()
		q.waiting.pop()
	}
	q.executed = fifo[request]{}
	q.cq.discard(q)
	q.cq.qps--
	if q.srq != nil {
		q.srq.qps--
	} else {
		q.receives.empty()
	}
	q.d.qps[q.number-firstQP] = nil
	q.d.usage.Pairs--
}

// advance does one thing, and returns false if the pair must wait to be activated.
func (q *qp) advance() bool {
	f := q.d.f
	switch {
	case q.state == qpDestroyed || q.d.lost:
		return false
	case f.steps < q.stalledUntil:
		return true
	case q.executed.len() > 0 && !f.chance(0.5):
		q.report()
	case q.waiting.len() > 0 && q.execute():
	case q.executed.len() > 0:
		q.report()
	case q.state == qpFailed && q.srq == nil && q.receives.buffers.len() > 0:
		q.received(q.receives.take().id, 0, srp.WorkFlushed)
	default:
		return false
	}
	return true
}

func (q *qp) report() {
	if r := q.executed.pop(); r.Signaled || r.status != srp.WorkOK || r.Op == srp.OpWrite && q.d.model.ReportsWrites {
		q.cq.add(entry{Completion: srp.Completion{ID: r.ID, QP: q.number, Status: r.status}, qp: q, through: r.place})
	}
}

func (q *qp) received(id srp.WorkID, length int, status srp.WorkStatus) {
	q.cq.add(entry{Completion: srp.Completion{ID: id, QP: q.number, Length: uint32(length), Status: status}, qp: q})
}
