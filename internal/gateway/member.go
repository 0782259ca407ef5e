// Package gateway lets several daemons serve one shared disk at once. It keeps
// their list, their heartbeats and the disk's reservations in a Cluster, and fences
// a gateway that falls silent.
//
// Its promise is that a write which reached one gateway three leases ago cannot
// land after a write that another gateway admits now. Each lease covers one stage:
//
//  1. A gateway that has not run for a lease ends its membership, so no command
//     waits unseen for longer (Options.Pulse).
//  2. A command that has waited a lease is not sent to the store (scsi.DiskConfig.MaxAge).
//  3. A change is admitted only if every other member has either shown that all the
//     changes it admitted until a lease ago have ended, or has been fenced (Enter).
//
// No clocks are compared: each gateway measures on its own, and heartbeats carry counters.
//
// The words used here:
//
//	member   one Ceph client of one gateway, from Join until its membership ends
//	record   the object that lists the members and holds the identity and reservations
//	change   a request that alters the disk's data
//	beat     a member's heartbeat
//	epoch    the time between two beats of a member; each change belongs to one
//	vouch    to show, by a beat, that all changes admitted before some time have ended
//	condemn  to mark a member in the record as one that must be fenced
//	fence    to put a member on Ceph's blocklist, after which no request of its can land
//	nudge    a notice that makes the other members read the record at once
//	twin     an earlier member with the same gateway number
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/scsi"
)

// Times, in parts and multiples of the lease.
const (
	beatsPerLease = 10
	longestBeat   = 500 * time.Millisecond
	// patienceLeases is how long a gateway may have a write stuck, or be out of touch
	// while others may not be. It lets Ceph get over the loss of an OSD.
	patienceLeases = 10
	// changeLeases bounds a change of the reservations, which may have to wait for a fence.
	changeLeases = 5
)

// Options describe a gateway.
type Options struct {
	// Number is unique among the live gateways of the disk.
	Number int
	Host   string
	Lease  time.Duration
	// Identity becomes the disk's if it has none.
	Identity Identity
	// Claim is looked at if the disk has been moved, or is being moved.
	Claim Claim
	// Ports returns this gateway's target ports.
	Ports func() []scsi.PortID
	// Marks, if set, returns the marks of those ports, for the other gateways to report.
	Marks func() map[scsi.PortID]scsi.PortMarks
	// Pulse returns once every thread that receives commands has run.
	Pulse func()
	Log   logrus.FieldLogger
}

// The reasons for which a membership ends.
var (
	ErrFenced   = errors.New("another gateway has fenced this one")
	ErrStalled  = errors.New("this gateway did not run for longer than its lease")
	ErrCutOff   = errors.New("this gateway has long been out of touch with Ceph, so the others will have fenced it")
	ErrResigned = errors.New("this gateway has left")
)

// Member is one Ceph client's part in serving a disk. Once it has ended, the
// gateway can come back only as another client.
type Member struct {
	opts    Options
	cluster Cluster
	address string
	kick    chan struct{} // asks for a step at once
	condemn chan struct{} // asks for the condemned to be fenced
	nudges  chan struct{} // holds a token for each Nudge under way
	ended   chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	cause   error         // why ended is closed
	changed chan struct{} // closed and replaced after each step
	pulsed  time.Time     // when Options.Pulse last returned
	trouble error         // the last failure of a step or a fence, until the next success

	// record is the last that was read. It lists this member, it was the newest at
	// the time confirmed, and the OSDs know of every fence that it counts.
	record    *record
	confirmed time.Time
	peers     map[string]*peer
	// vouched is the earliest of confirmed and of the times that the peers have vouched for.
	vouched time.Time

	epoch    uint64
	inFlight map[uint64]int // changes, by the epoch that admitted them
	settled  time.Time      // when a beat last found no change stuck, that is, older than about a lease

	reservations
}

// Join makes the client a member, and returns once it may write: when every other
// member has been heard from or fenced. Even after an error, call Resign.
func Join(ctx context.Context, cluster Cluster, opts Options) (*Member, error) {
	m := &Member{
		opts: opts, cluster: cluster, address: cluster.Address(),
		kick: make(chan struct{}, 1), condemn: make(chan struct{}, 1), nudges: make(chan struct{}, 4),
		ended: make(chan struct{}), changed: make(chan struct{}),
		record: &record{}, epoch: 1, inFlight: map[uint64]int{}, reservations: reservations{setting: map[uint64]int{}},
	}
	var refusal error
	_, err := update(cluster, func(r *record) bool {
		refusal = opts.Claim.check(r, opts.Number)
		if refusal != nil {
			return false
		}
		if r.Version == 0 {
			r.Identity = opts.Identity
		}
		opts.Claim.apply(r, opts.Number)
		r.Members = append(r.Members, entry{Address: m.address, Number: opts.Number, Host: opts.Host})
		return true
	})
	if err = cmp.Or(err, refusal); err != nil {
		return m, err
	}
	m.pulsed, m.settled = time.Now(), time.Now()
	m.running.Go(m.pulse)
	m.running.Go(m.run)
	m.running.Go(m.fence)
	return m, m.await(ctx, func() bool { return m.refusalLocked(true) == nil && !m.hasTwinLocked() })
}

// await waits until done, which is called under the lock, returns true.
func (m *Member) await(ctx context.Context, done func() bool) error {
	for {
		m.mu.Lock()
		cause, changed, finished := m.cause, m.changed, done()
		m.mu.Unlock()
		if cause != nil || finished {
			return cause
		}
		select {
		case <-changed:
		case <-m.ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Resign ends the membership and, if no change is in flight, spares the others a
// fence. It blocks while the cluster does not answer. Then the Cluster may be closed.
func (m *Member) Resign() error {
	m.mu.Lock()
	m.endLocked(ErrResigned)
	drained := len(m.inFlight) == 0
	m.mu.Unlock()
	m.running.Wait()
	if !drained {
		return errors.New("changes are still in flight, so the others will fence this gateway")
	}
	left := false
	_, err := update(m.cluster, func(r *record) bool {
		left = r.admits(m.address)
		if left {
			r.remove(m.address)
		}
		return left
	})
	if left && err == nil {
		_ = m.cluster.SetBeat(m.address, nil) // It may never have had one.
	}
	if errors.Is(err, syscall.ESHUTDOWN) {
		return nil
	}
	return err
}

// Ended is closed when the membership ends.
func (m *Member) Ended() <-chan struct{} { return m.ended }

// Err says why the membership has ended, or is nil.
func (m *Member) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cause
}

func (m *Member) endLocked(cause error) {
	if m.cause == nil {
		m.cause = cause
		close(m.ended)
	}
}

// note records the outcome of a talk with the cluster.
func (m *Member) note(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(err, syscall.ESHUTDOWN):
		m.endLocked(ErrFenced)
	case errors.Is(err, ErrFenced), errors.Is(err, ErrRecord):
		m.endLocked(err)
	case err != nil:
		m.trouble = err
	}
}

// signal wakes the reader of c, unless a wake-up is waiting already.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// nudge has the other members step soon. They would within a beat anyway.
func (m *Member) nudge() {
	select {
	case m.nudges <- struct{}{}:
		m.running.Go(func() {
			m.cluster.Nudge()
			<-m.nudges
		})
	default:
	}
}

func (m *Member) interval() time.Duration { return min(m.opts.Lease/beatsPerLease, longestBeat) }

// pause waits for a beat's time or for either channel, and reports whether the membership goes on.
func (m *Member) pause(a, b <-chan struct{}) bool {
	timer := time.NewTimer(m.interval())
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-a:
	case <-b:
	case <-m.ended:
	}
	return m.Err() == nil
}

// pulse notices stalls. It never waits for the cluster.
func (m *Member) pulse() {
	for m.pause(nil, nil) {
		m.opts.Pulse()
		m.mu.Lock()
		now := time.Now()
		m.checkStallLocked(now)
		m.pulsed = now
		if len(m.peers) != 0 && now.Sub(m.confirmed) > patienceLeases*m.opts.Lease {
			m.endLocked(ErrCutOff)
		}
		m.mu.Unlock()
	}
}

func (m *Member) checkStallLocked(now time.Time) {
	if gap := now.Sub(m.pulsed); gap > m.opts.Lease && m.cause == nil {
		m.endLocked(fmt.Errorf("%w (%s, of %s)", ErrStalled, gap.Round(time.Millisecond), m.opts.Lease))
	}
}

// RefusalError fails a request that was not sent to the store. It matches syscall.EAGAIN.
type RefusalError string

func (e RefusalError) Error() string { return string(e) }
func (RefusalError) Unwrap() error   { return syscall.EAGAIN }

const (
	errEnded       RefusalError = "this gateway is not a member of the disk's gateways"
	errUnconfirmed RefusalError = "the Ceph cluster is not answering"
	errOverdue     RefusalError = "another gateway's heartbeat is overdue"
)

// refusalLocked says why a request, or one that changes data, may not go to the store now.
func (m *Member) refusalLocked(changes bool) error {
	now := time.Now()
	m.checkStallLocked(now)
	switch {
	case m.cause != nil:
		return errEnded
	case now.Sub(m.confirmed) > m.opts.Lease:
		return errUnconfirmed
	case changes && now.Sub(m.vouched) > m.opts.Lease:
		return errOverdue
	}
	return nil
}

// Gate stands before the disk's store. It makes no call to the cluster.
type Gate struct{ m *Member }

// Gate returns the member's gate.
func (m *Member) Gate() Gate { return Gate{m} }

// Enter admits a request to the store, or fails it with a RefusalError.
func (g Gate) Enter(changes bool) (ticket uint64, err error) {
	m := g.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.refusalLocked(changes); err != nil || !changes {
		return 0, err
	}
	m.inFlight[m.epoch]++
	return m.epoch, nil
}

// Leave says that an admitted request can no longer land.
func (g Gate) Leave(ticket uint64) {
	if ticket == 0 {
		return
	}
	m := g.m
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight[ticket]--
	if m.inFlight[ticket] == 0 {
		delete(m.inFlight, ticket)
	}
}
