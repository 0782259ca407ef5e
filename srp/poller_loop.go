package srp

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/internal/fifo"
	"github.com/srptd/srptd/scsi"
)

const pollBatch = 64

// poller runs the commands of its channels from receipt to response.
type poller struct {
	// These do not change after newPoller. Any goroutine may post mail.
	target *Target // only for its options, mailbox and memory budget
	device Device
	home   *device // only for use in mail to the control loop
	near   nearby
	waiter Waiter
	mail   fifo.Calls

	// The rest belongs to the poller's thread, until it has finished.
	lane  *scsi.Lane
	pool  pool
	loans loans

	queueSets []*queueSet
	channels  []*channel
	byQP      map[QPNumber]*channel
	recent    [1024]*channel // a cache of byQP, indexed by the low bits; adapters number queue pairs in sequence

	dirty    []*channel    // those with work to post
	dropped  commandQueue  // ended with no response to send
	toNudge  []*channel    // those that may have unsignalled responses
	nudgeDue time.Duration // when to look at those next
	spare    []*command    // for reuse
	counters counters
	finished bool

	// Scratch space for one call to the adapter.
	completions [pollBatch]Completion
	batch       []Work
}

func (p *poller) run() { p.lane.Serve(p.loop) }

// loop is the poller's thread. If a store's call holds that thread in the lane's
// step, the loop starts again on another, so step keeps nothing across that point.
func (p *poller) loop() {
	defer p.near.enter()()
	p.flush() // what the last thread's step left to post
	for {
		progress := p.step()
		if progress == Idle {
			progress = p.spin()
		}
		if p.rest(progress) == Finished {
			return
		}
	}
}

// rest follows a step. After an idle one it arms the queues, or sleeps if they are armed.
func (p *poller) rest(progress Progress) Progress {
	if progress == Idle && !p.arm() {
		p.sleep()
	}
	return progress
}

// sleep waits for work. Arming a queue can cost a system call, so it is repeated only
// after a notification has used it up. Polled completions cannot tell when that is: a
// device notifies a moment after it shows a completion, so one that was polled before
// the queue was armed can still use the arming up.
func (p *poller) sleep() {
	if p.waiter.Wait(p.lane.FD(), p.timeout()) {
		p.disarm()
	}
}

func (p *poller) disarm() {
	for _, s := range p.queueSets {
		s.armed = false
	}
}

// spin steps until there is work or the time for spinning is over.
func (p *poller) spin() Progress {
	opts := &p.target.opts
	if opts.Spin == 0 {
		return Idle
	}
	for until := opts.Clock() + opts.Spin; opts.Clock() < until; {
		if progress := p.step(); progress != Idle {
			return progress
		}
	}
	return Idle
}

// arm reports whether it armed any queue, which must then be polled once more.
func (p *poller) arm() (armed bool) {
	for _, s := range p.queueSets {
		if !s.armed {
			s.cq.Arm()
			s.armed, armed = true, true
		}
	}
	return armed
}

// step is one round of the loop: mail, completions, the device server, and what they left to post.
func (p *poller) step() Progress {
	worked := p.mail.Run()
	if p.finished {
		return Finished
	}
	for _, s := range p.queueSets {
		worked = p.poll(s) || worked
	}
	worked = p.lane.Step() || worked
	worked = p.flush() || worked
	if worked {
		return Worked
	}
	return Idle
}

func (p *poller) addQueues(s *queueSet)    { p.queueSets = append(p.queueSets, s) }
func (p *poller) removeQueues(s *queueSet) { p.queueSets = without(p.queueSets, s) }

func (p *poller) poll(s *queueSet) bool {
	n := s.cq.Poll(p.completions[:])
	for i := range n {
		p.complete(s, &p.completions[i])
	}
	return n > 0
}

// sweep polls a completion queue until it is empty. Hosts cannot keep it going, because
// they get no credits back meanwhile.
func (p *poller) sweep(s *queueSet) {
	for p.poll(s) {
		continue
	}
}

func (p *poller) recentSlot(qp QPNumber) **channel { return &p.recent[qp%QPNumber(len(p.recent))] }

// complete hands a completion to its channel. If that is gone, a shared receive buffer is reposted.
func (p *poller) complete(s *queueSet, done *Completion) {
	slot := p.recentSlot(done.QP)
	if *slot == nil || (*slot).number != done.QP {
		*slot = p.byQP[done.QP]
	}
	ch := *slot
	if ch != nil && ch.queues != s {
		ch = nil // The completion is a destroyed queue pair's, whose number has been reused.
	}
	if done.ID&receiveFlag == 0 {
		if ch != nil {
			ch.sent(done)
		}
		return
	}
	index := int(done.ID &^ receiveFlag)
	if s.receiver != nil {
		s.receiver.complete(index)
	}
	switch {
	case ch != nil:
		ch.received(index, done)
	case s.receiver != nil:
		s.receiver.recycle(index)
	}
}

// flush ends dropped commands and posts all waiting work. It reports whether it did anything.
func (p *poller) flush() (worked bool) {
	for !p.dropped.Empty() {
		p.dropped.Pop().dispose()
		worked = true
	}
	worked = worked || p.pool.freed && !p.pool.waiting.Empty()
	p.serveWaiting()
	// The list can grow meanwhile, since a channel that fails to post aborts its commands.
	for i := 0; i < len(p.dirty); i++ {
		p.dirty[i].post()
		p.dirty[i], worked = nil, true
	}
	p.dirty = p.dirty[:0]
	worked = p.nudgeOverdue() || worked
	for _, s := range p.queueSets {
		if s.receiver != nil {
			p.repost(s, s.receiver)
		}
	}
	return worked
}

// repost reports whether the buffers were posted. If an SRQ refuses them, its channels end.
func (p *poller) repost(s *queueSet, r *receiver) bool {
	err := r.repost()
	if err != nil && r == s.receiver {
		p.tell(func(t *Target) { t.queueSetFailed(s, fmt.Errorf("cannot post receives: %w", err)) })
	}
	return err == nil
}

// tell has the control loop call f.
func (p *poller) tell(f func(*Target)) { p.target.mail.Post(func() { f(p.target) }) }

// patrol looks for dead hosts, and lets a pool that could not grow try again.
func (p *poller) patrol(open []*channel) {
	p.setPoolLimit(p.target.poolLimit())
	p.pool.freed = true
	p.returnIdleLoans()
	p.disarm() // Arm again, in case a kernel that was out of memory dropped a notification.
	for _, ch := range open {
		ch.patrol()
	}
}

// finish ends a poller that has no channels. The control loop then frees its memory.
func (p *poller) finish() {
	p.lane.Close()
	if leaked := p.pool.pages.Taken(); leaked != 0 {
		p.target.opts.Log.WithField("pages", leaked).Error("a poller had lost track of data buffers; please report this bug")
	}
	p.finished = true
}

func (p *poller) report() *counters {
	report := newCounters()
	report.stalls = p.counters.stalls
	p.lane.AddStats(report.stats)
	return &report
}
