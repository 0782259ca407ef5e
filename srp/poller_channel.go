package srp

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// channel is the poller's half of one RDMA channel.
// A poller with many channels finds none of them in the CPU's nearest cache, so the
// fields that every command uses come first and together.
type channel struct {
	number    QPNumber
	stopped   bool
	flushed   bool // the control loop knows that the send queue is empty
	abandoned bool // the queue pair is gone
	active    bool // something completed since the last patrol

	poller   *poller
	queues   *queueSet
	qp       QP
	session  *scsi.Session
	receiver *receiver
	receives uint64 // completed so far
	sendQueue

	maxRequest      int
	immediateOffset int // 0 if immediate data was not granted

	// A credit is a promise of a posted buffer. The grant is always the sum of
	// credits, owed, and the commands that hold a buffer.
	credits int // the host's, as far as we have told it
	owed    int // reposted, and to be returned by the next response

	commands int // between adopt and dispose
	tags     tagSet

	// The control loop owns this. It may be used only in mail to the control loop.
	owner *connection

	solicitLogout bool
	recall        recallWatch
	silent        int // patrols in a row at which posted work had not moved
}

var (
	errClosed     = errors.New("the connection closed")
	errLoggedOut  = errors.New("the host logged out")
	errNoReceives = errors.New("the adapter refused receive buffers")
	errOverspent  = errors.New("the host sent more requests than it had credits")
	errSilent     = errors.New("the host stopped answering")
)

// attach takes a new channel on, and posts its receive buffers so that the login can be accepted.
func (p *poller) attach(ch *channel, nexus *scsi.Nexus) {
	ch.session = p.lane.Open(nexus)
	p.channels = append(p.channels, ch)
	p.byQP[ch.number] = ch
	if !p.repost(ch.queues, ch.receiver) {
		ch.stop(ending{cause: errNoReceives})
	}
	p.tell(func(t *Target) { t.attached(ch.owner) })
}

// received handles the completion of a receive buffer.
func (ch *channel) received(index int, done *Completion) {
	ch.active = true
	ch.receives++
	if done.Status != WorkOK {
		ch.stop(workFailed(done.Status))
	}
	if !ch.stopped {
		fault := ch.dispatch(index, ch.receiver.buffers[index].bytes[:done.Length])
		if fault == nil {
			return
		}
		ch.stop(*fault)
	}
	ch.recycle(index)
	ch.reportReceivesEnded()
}

// reportReceivesEnded tells the control loop when all that a stopped channel posted to a receive queue of its own has completed.
func (ch *channel) reportReceivesEnded() {
	if r := ch.receiver; r != ch.queues.receiver && ch.receives == r.posts-uint64(len(r.batch)) {
		ch.poller.tell(func(t *Target) { t.receivesEnded(ch.owner) })
	}
}

// recycle gives a receive buffer back, unless its queue ends with the channel.
func (ch *channel) recycle(index int) {
	if !ch.stopped || ch.receiver == ch.queues.receiver {
		ch.receiver.recycle(index)
	}
}

// dispatch starts the request in an IU, or says how the channel must end.
func (ch *channel) dispatch(index int, iu []byte) *ending {
	kind, tag, err := wire.Header(iu)
	switch {
	case err != nil:
		return violation(wire.LogoutUnspecified, err)
	case len(iu) > ch.maxRequest:
		return violation(wire.LogoutUnspecified, fmt.Errorf("an IU of %d bytes exceeds the %d agreed at login", len(iu), ch.maxRequest))
	case kind == wire.TypeInitiatorLogout:
		return &ending{cause: errLoggedOut}
	case kind == wire.TypeCreditResponse, kind == wire.TypeEventResponse:
		return violation(wire.LogoutUnrequested, fmt.Errorf("the host sent %s unasked", kind))
	case kind != wire.TypeCommand && kind != wire.TypeTaskManagement:
		return violation(wire.LogoutBadType, fmt.Errorf("the host sent %s", kind))
	case ch.credits == 0:
		return violation(wire.LogoutUnspecified, errOverspent)
	case ch.tags.has(tag):
		return violation(wire.LogoutUnspecified, fmt.Errorf("the host reused tag %#x of a request in flight", uint64(tag)))
	case kind == wire.TypeCommand:
		return ch.startCommand(index, iu)
	default:
		return ch.startManagement(index, iu)
	}
}

// violation ends a channel whose host broke the protocol. A decoding error brings its own reason.
func violation(reason wire.LogoutReason, cause error) *ending {
	if malformed, ok := errors.AsType[*wire.Error](cause); ok {
		reason = malformed.Reason()
	}
	how := logout(reason, cause)
	return &how
}

var workFailures = map[WorkStatus]string{
	WorkLocalLength:     "the host sent an IU longer than a receive buffer",
	WorkRemoteInvalid:   "the host's adapter refused a request as invalid",
	WorkRemoteAccess:    "the host's adapter refused a key, address or length that the host gave",
	WorkRemoteOperation: "the host's adapter could not complete a request",
	WorkRetriesExceeded: "the host stopped answering",
	WorkReceiverAbsent:  "the host posted no buffer for a response",
}

func workFailed(status WorkStatus) ending {
	if status == WorkFlushed {
		return ending{cause: errClosed}
	}
	if text, known := workFailures[status]; known {
		return ending{cause: errors.New(text)}
	}
	return ending{cause: fmt.Errorf("the adapter failed a work request with status %d", status)}
}

// stop aborts the channel's commands and sends nothing more, except a logout.
func (ch *channel) stop(how ending) {
	if ch.stopped {
		return
	}
	ch.stopped = true
	how.served = ch.receives > 1 || ch.commands > 0 || ch.posted.responses > 0 // One receive may be the flush that stops it.
	ch.session.Close()
	ch.cancelUnposted()
	how.sendLogout = how.sendLogout && ch.postLogout(how.reason)
	ch.nudge()
	ch.poller.tell(func(t *Target) { t.stopped(ch.owner, how) })
	ch.reportFlushed()
	ch.reportReceivesEnded()
}

// reportFlushed tells the control loop, once, when a stopped channel has no work left in the adapter.
func (ch *channel) reportFlushed() {
	if ch.stopped && !ch.flushed && ch.posted == ch.done {
		ch.flushed = true
		ch.poller.tell(func(t *Target) { t.flushed(ch.owner) })
	}
}

// abandon gives up the work of a destroyed queue pair, whose buffers the adapter can no longer touch.
func (ch *channel) abandon() {
	p := ch.poller
	delete(p.byQP, ch.number)
	*p.recentSlot(ch.number) = nil
	ch.receiver.inDoubt++
	ch.flushed = true
	ch.retire(ch.posted)
	ch.abandoned = true
	ch.releaseIfIdle()
}

// releaseIfIdle tells the control loop when a channel has neither a queue pair nor commands left.
func (ch *channel) releaseIfIdle() {
	if !ch.abandoned || ch.commands > 0 {
		return
	}
	p := ch.poller
	p.channels = without(p.channels, ch)
	missing := ch.queues.missingNow()
	var final *counters
	if len(p.channels) == 0 {
		final = p.report()
	}
	p.tell(func(t *Target) { t.released(ch.owner, missing, final) })
}

// patrol probes an idle host with an empty RDMA WRITE, which its adapter answers
// by itself, and ends a channel whose work has not moved for two rounds. Neither
// Linux nor Windows sends keepalives.
func (ch *channel) patrol() {
	switch {
	case ch.stopped:
	case ch.active:
		ch.active, ch.silent = false, 0
	case ch.posted == ch.done:
		ch.postEmpty()
	default:
		ch.silent++
		if ch.silent >= 2 {
			ch.stop(ending{cause: errSilent})
		}
	}
}
