package memfabric

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/srp"
)

// notYet is the status of a request that must wait.
const notYet srp.WorkStatus = 0xFF

// ErrRemoteAccess is matched by the error of the EventDisconnected that follows
// a peer's RDMA with a bad key, address or length.
var ErrRemoteAccess = errors.New("remote access error")

var errNoBuffer = errors.New("a message arrived with no receive buffer posted")

// execute carries out the oldest request, and returns false if it must wait.
func (q *qp) execute() bool {
	f := q.d.f
	if f.chance(f.faults.Stall) {
		q.stalledUntil = f.steps + 1 + f.rng.Uint64N(maxStall)
		return true
	}
	status := q.attempt(q.waiting.at(0))
	if status == notYet {
		return false
	}
	r := q.waiting.pop()
	r.release()
	r.status = status
	q.executed.push(r)
	if status != srp.WorkOK {
		q.halt()
	}
	return true
}

func (q *qp) attempt(r *request) srp.WorkStatus {
	peer := q.peer()
	switch {
	case q.state == qpFailed:
		return srp.WorkFlushed
	case !r.usable():
		return srp.WorkLocalProtection
	case !q.end.path.open() || peer.state >= qpFailed:
		return srp.WorkRetriesExceeded
	case peer.state == qpInit || q.end.path.host.silent:
		return notYet
	}
	// A failing request moves a share of its data, from none to all.
	f, share, failing := q.d.f, len(r.bytes), false
	if f.chance(f.faults.Fail) {
		share, failing = share*f.rng.IntN(3)/2, true
	}
	if host := q.end.path.host; r.Op == srp.OpSend && q.end.conn == nil && host.cutMessage && peer.receives.buffers.len() > 0 {
		host.cutMessage, share, failing = false, share/2, true
	}
	var status srp.WorkStatus
	if r.Op == srp.OpSend {
		status = q.send(r, peer, share)
	} else {
		status = q.transfer(r, peer, share)
	}
	if failing && status == srp.WorkOK {
		peer.abort(errInjected)
		return srp.WorkRetriesExceeded
	}
	return status
}

// abort fails a pair for something that it was sent, and raises its event.
func (q *qp) abort(err error) {
	q.fail()
	q.end.emit(srp.Event{Kind: srp.EventDisconnected, Err: err})
}

// send delivers the first share bytes of a message.
func (q *qp) send(r *request, peer *qp, share int) srp.WorkStatus {
	if peer.receives.buffers.len() == 0 {
		return q.notReady(peer)
	}
	stats := &q.d.f.stats
	stats.Sends++
	b := peer.receives.take()
	switch {
	case !b.usable():
		peer.received(b.id, 0, srp.WorkLocalProtection)
		peer.fail()
		return srp.WorkRemoteOperation
	case len(r.bytes) > len(b.bytes):
		peer.received(b.id, 0, srp.WorkLocalLength)
		peer.fail()
		return srp.WorkRemoteInvalid
	}
	copy(b.bytes, r.bytes[:share])
	switch {
	case share == len(r.bytes):
		peer.received(b.id, share, srp.WorkOK)
	case peer.srq != nil && peer.d.model.LosesReceives:
		peer.receives.occupied--
		stats.LostReceives++
	default:
		peer.received(b.id, 0, srp.WorkFlushed)
	}
	return srp.WorkOK
}

func (q *qp) notReady(peer *qp) srp.WorkStatus {
	if q.starved {
		return notYet
	}
	q.d.f.stats.NotReady++
	if q.end.conn != nil {
		q.d.f.stats.HostNotReady++
	}
	switch {
	case q.d.model.Link == srp.IWARP:
		peer.abort(errNoBuffer)
		return srp.WorkRemoteOperation
	case q.end.path.host.cfg.Impatient:
		return srp.WorkReceiverAbsent
	}
	q.starved = true
	peer.receives.starved.push(q)
	return notYet
}

// transfer moves the first share bytes of an RDMA READ or WRITE.
func (q *qp) transfer(r *request, peer *qp, share int) srp.WorkStatus {
	if r.Op == srp.OpRead {
		if q.depths.Outgoing == 0 {
			_ = q.d.violate("an RDMA READ was posted to a queue pair with a read depth of 0")
			return srp.WorkRemoteInvalid
		}
		if q.d.model.Link == srp.IWARP && r.region != nil && r.region.access == srp.AccessMessages {
			_ = q.d.violate("an RDMA READ on iWARP was aimed at AccessMessages memory")
			return srp.WorkLocalProtection
		}
	}
	if len(r.bytes) == 0 { // The key of an empty transfer is not checked.
		return srp.WorkOK
	}
	region, remote := peer.d.keys.resolve(srp.Span{Addr: r.RemoteAddr, Length: r.Local.Length, Key: r.RemoteKey}, true)
	if region == nil {
		peer.abort(fmt.Errorf("%w: the peer reached for %d bytes at %#x, which key %#x does not open (any more)",
			ErrRemoteAccess, r.Local.Length, r.RemoteAddr, r.RemoteKey))
		return srp.WorkRemoteAccess
	}
	if r.Op == srp.OpRead {
		q.d.f.stats.Reads++
		copy(r.bytes[:share], remote)
	} else {
		q.d.f.stats.Writes++
		copy(remote, r.bytes[:share])
	}
	return srp.WorkOK
}
