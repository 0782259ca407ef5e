package rdma

import (
	"errors"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

// batchSize is the most entries that one call into C carries.
const batchSize = 256

// waiter is an srp.Waiter.
type waiter struct {
	*verbs.Waiter
	device *device
}

func (w *waiter) NewCQ(entries int) (srp.CQ, error) {
	q := &completionQueue{device: w.device}
	var err error
	q.CQ, err = w.Waiter.NewCQ(entries, func(event verbs.Event) { q.report(event.Err) })
	if err != nil {
		return nil, err
	}
	return q, nil
}

// completionQueue is an srp.CQ.
type completionQueue struct {
	*verbs.CQ
	device  *device
	broken  bool
	scratch [batchSize]verbs.Completion
}

func (q *completionQueue) report(err error) {
	q.device.deliver(srp.Event{Kind: srp.EventQueueFailed, Device: q.device, CQ: q, Err: err})
}

func (q *completionQueue) Poll(into []srp.Completion) int {
	total := 0
	for !q.broken {
		n, err := q.CQ.Poll(q.scratch[:min(len(into)-total, batchSize)])
		if err != nil {
			q.broken = true
			q.report(err)
		}
		for i := range q.scratch[:n] {
			c := &q.scratch[i]
			into[total+i] = srp.Completion{
				ID: srp.WorkID(c.ID), QP: srp.QPNumber(c.QP), Length: c.Length, Status: srp.WorkStatus(c.Status),
			}
		}
		total += n
		if n < batchSize || total == len(into) {
			break
		}
	}
	return total
}

// receiveScratch holds receives in the form that verbs takes.
type receiveScratch [batchSize]verbs.Receive

// fill converts the start of batch, and returns that and the rest.
func (s *receiveScratch) fill(batch []srp.Receive) (head []verbs.Receive, rest []srp.Receive) {
	head = s[:min(len(batch), batchSize)]
	for i := range head {
		r := &batch[i]
		head[i] = verbs.Receive{ID: uint64(r.ID), Addr: r.Buffer.Addr, Length: r.Buffer.Length, Key: uint32(r.Buffer.Key)}
	}
	return head, batch[len(head):]
}

// sharedQueue is an srp.SRQ.
type sharedQueue struct {
	*verbs.SRQ
	scratch receiveScratch
}

func (q *sharedQueue) PostReceives(batch []srp.Receive) (err error) {
	for len(batch) > 0 && err == nil {
		var head []verbs.Receive
		head, batch = q.scratch.fill(batch)
		err = q.SRQ.PostReceives(head)
	}
	return err
}

// queuePair is an srp.QP.
type queuePair struct {
	verbs    *verbs.QP
	receives *receiveScratch // nil with an SRQ
	sends    [batchSize]verbs.Work
}

var (
	errForeignQueue = errors.New("the queues of a queue pair must come from its own device")
	errShared       = errors.New("this queue pair receives from a shared queue")
)

func (d *device) newQueuePair(cfg srp.QPConfig, handle func(verbs.Event)) (*queuePair, error) {
	cq, ok := cfg.CQ.(*completionQueue)
	if !ok || cq.device != d {
		return nil, errForeignQueue
	}
	q, want := &queuePair{}, verbs.QPConfig{CQ: cq.CQ, Sends: cfg.Sends, Receives: cfg.Receives}
	switch srq := cfg.SRQ.(type) {
	case nil:
		q.receives = new(receiveScratch)
	case *sharedQueue:
		want.SRQ = srq.SRQ
	default:
		return nil, errForeignQueue
	}
	var err error
	q.verbs, err = d.verbs.NewQP(want, handle)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (q *queuePair) Number() srp.QPNumber { return srp.QPNumber(q.verbs.Number()) }

func (q *queuePair) PostReceives(batch []srp.Receive) (err error) {
	if q.receives == nil {
		return errShared
	}
	for len(batch) > 0 && err == nil {
		var head []verbs.Receive
		head, batch = q.receives.fill(batch)
		err = q.verbs.PostReceives(head)
	}
	return err
}

var opcodes = [...]verbs.Opcode{srp.OpSend: verbs.OpSend, srp.OpWrite: verbs.OpWrite, srp.OpRead: verbs.OpRead}

func (q *queuePair) Post(batch []srp.Work) (err error) {
	for len(batch) > 0 && err == nil {
		head := q.sends[:min(len(batch), batchSize)]
		for i := range head {
			from, to := &batch[i], &head[i]
			to.ID, to.Op, to.Signaled, to.Solicited = uint64(from.ID), opcodes[from.Op], from.Signaled, from.Solicited
			to.Addr, to.Length, to.Key = from.Local.Addr, from.Local.Length, uint32(from.Local.Key)
			to.RemoteAddr, to.RemoteKey = from.RemoteAddr, uint32(from.RemoteKey)
		}
		batch = batch[len(head):]
		err = q.verbs.Post(head)
	}
	return err
}
