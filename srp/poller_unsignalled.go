package srp

import (
	"slices"
	"time"
)

// The completion of a response only frees its buffers, yet it wakes the poller as a
// new command does. So a response asks for none while such responses are few and
// small, and nothing waits for their end. The completion of any later work covers
// them, since a send queue completes in order. If there is no later work, the poller
// nudges the channel: it posts an empty RDMA WRITE for the sake of its completion.
const (
	maxUnsignalled      = 8
	maxUnsignalledBytes = 256 << 10
	// maxUnsignalledChannels is how many channels of a poller do this at once. A poller with more
	// busy ones seldom sleeps anyway, and commands that linger would drop out of the CPU's cache.
	maxUnsignalledChannels = 8
	// nudgeWait is how long a channel may leave responses uncovered; twice that at worst.
	nudgeWait = 10 * time.Millisecond
)

// unsignalledResponses are the last commands in flight on a channel, with no signalled work behind them.
type unsignalledResponses struct {
	first  *command
	count  int
	bytes  int
	listed bool // in poller.toNudge
}

func (q *unsignalledResponses) add(c *command, now time.Duration) {
	c.postedAt = now
	q.count++
	if q.count == 1 {
		q.first = c
	}
	q.bytes += c.size
}

// drop forgets c, the oldest command in flight, if it is one of them. A device may signal more than it was asked to.
func (q *unsignalledResponses) drop(c *command) {
	if q.count > 0 && q.first == c {
		q.first, q.count, q.bytes = c.link.Next(), q.count-1, q.bytes-c.size
	}
}

// cover notes that signalled work is being posted behind the responses. For the latency
// figures, each is taken to have been on its way for as long as that work will be.
func (q *unsignalledResponses) cover(now time.Duration) {
	for c := q.first; q.count > 0; c, q.count = c.link.Next(), q.count-1 {
		c.early = now - c.postedAt
	}
	q.first, q.bytes = nil, 0
}

// hurried reports whether anything waits for commands to end, or for their buffers.
func (p *poller) hurried() bool { return !p.pool.waiting.Empty() || p.lane.AwaitsEnds() }

// needsNoSignal reports whether the batch, which ends in the SEND of a response, can do without a completion.
func (ch *channel) needsNoSignal() bool {
	p, q := ch.poller, &ch.unsignalled
	roomy := ch.posted.work-ch.done.work < ch.limit.work/2 && ch.posted.responses-ch.done.responses < ch.limit.responses/2
	if !roomy || q.count >= maxUnsignalled || q.bytes > maxUnsignalledBytes || p.hurried() {
		return false
	}
	if !q.listed {
		if len(p.toNudge) == maxUnsignalledChannels {
			return false
		}
		if len(p.toNudge) == 0 {
			p.nudgeDue = p.lane.Now() + nudgeWait
		}
		q.listed, p.toNudge = true, append(p.toNudge, ch)
	}
	return true
}

// nudge asks for the completion of the channel's unsignalled responses, if it has any.
func (ch *channel) nudge() {
	if ch.unsignalled.count > 0 && ch.hasSlot() {
		ch.postEmpty()
	}
}

// nudgeOverdue nudges the channels whose responses are overdue or awaited. It reports whether it looked at any.
func (p *poller) nudgeOverdue() bool {
	if len(p.toNudge) == 0 {
		return false
	}
	now, hurried := p.lane.Now(), p.hurried()
	if !hurried && now < p.nudgeDue {
		return false
	}
	p.nudgeDue = now + nudgeWait
	p.toNudge = slices.DeleteFunc(p.toNudge, func(ch *channel) bool {
		q := &ch.unsignalled
		if !ch.stopped && q.count > 0 && !hurried && now-q.first.postedAt < nudgeWait {
			return false // It can wait for another round.
		}
		q.listed = false
		if !ch.stopped {
			ch.nudge()
		}
		return true
	})
	return true
}

// timeout returns the longest that the poller may sleep, or -1.
func (p *poller) timeout() time.Duration {
	limit := p.lane.Timeout()
	if len(p.toNudge) > 0 && (limit < 0 || limit > nudgeWait) {
		return nudgeWait
	}
	return limit
}
