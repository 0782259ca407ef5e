package dm

import (
	"errors"
	"time"
)

var errNoAnswer = errors.New("no answer")

// window is how many queries are in flight at once, so that silent nodes wait
// out their timeouts together.
const window = 16

// patience is how long to wait for a reply, and how often to ask.
type patience struct {
	timeout  time.Duration
	attempts int
}

type query struct {
	to  address
	mad []byte
}

// A reply is a MAD with a good status, or an error.
type reply struct {
	mad []byte
	err error
}

// A client sends queries and keeps its own deadlines: not every umad device
// reports a reply that never comes.
type client struct {
	conn conn
	tid  uint32 // the kernel owns the upper half of a transaction ID
}

// A flight is a query that awaits its reply. Each attempt has its own
// transaction ID, and a late reply to an earlier one is as good as any.
type flight struct {
	index    int
	attempts int
	tid      uint32 // of the last attempt
	deadline time.Time
}

// An exchange is one batch of queries in progress.
type exchange struct {
	*client
	patience
	queries []query
	replies []reply
	flights map[*flight]bool
	byTID   map[uint32]*flight
}

// ask returns a reply for each query, in order. An error means that the port
// itself failed.
func (c *client) ask(p patience, queries ...query) ([]reply, error) {
	x := exchange{
		client: c, patience: p, queries: queries, replies: make([]reply, len(queries)),
		flights: map[*flight]bool{}, byTID: map[uint32]*flight{},
	}
	for next := 0; next < len(queries) || len(x.flights) > 0; {
		for ; next < len(queries) && len(x.flights) < window; next++ {
			x.flights[&flight{index: next}] = true
		}
		wait := x.advance(time.Now())
		if len(x.flights) == 0 {
			continue
		}
		pkt, err := c.conn.receive(wait)
		if err != nil {
			return nil, err
		}
		if pkt != nil {
			x.accept(pkt)
		}
	}
	return x.replies, nil
}

// advance sends or gives up the queries that are due, and returns the time
// until the next one is.
func (x *exchange) advance(now time.Time) time.Duration {
	wait := x.timeout
	for f := range x.flights {
		switch {
		case f.deadline.After(now):
			wait = min(wait, f.deadline.Sub(now))
		case f.attempts == x.attempts:
			x.finish(f, reply{err: errNoAnswer})
		default:
			x.attempt(f, now)
		}
	}
	return wait
}

func (x *exchange) attempt(f *flight, now time.Time) {
	x.tid++
	f.attempts, f.tid, f.deadline = f.attempts+1, x.tid, now.Add(x.timeout)
	x.byTID[f.tid] = f
	q := x.queries[f.index]
	setTID(q.mad, uint64(f.tid))
	if err := x.conn.send(q.to, q.mad, x.timeout); err != nil {
		x.finish(f, reply{err: err})
	}
}

func (x *exchange) accept(pkt *packet) {
	h, err := parseHeader(pkt.mad)
	f := x.byTID[uint32(h.tid)]
	if err != nil || !x.flights[f] {
		return
	}
	asked, _ := parseHeader(x.queries[f.index].mad)
	switch {
	case pkt.unanswered:
		if f.tid == uint32(h.tid) {
			f.deadline = time.Time{}
		}
	case h.class != asked.class || h.method != asked.method|methodResponse:
	case h.status&statusBusy != 0: // ask again at the deadline
	case h.status != statusOK:
		x.finish(f, reply{err: statusError(h.status)})
	case h.attribute == asked.attribute:
		x.finish(f, reply{mad: pkt.mad})
	}
}

func (x *exchange) finish(f *flight, r reply) {
	x.replies[f.index] = r
	delete(x.flights, f)
}
