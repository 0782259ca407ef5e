package gateway

import (
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/scsi"
)

// peer is what a member has seen of another. All times are on the observer's clock.
type peer struct {
	beat beat
	// vouched is a time such that every change that the peer admitted before it has ended.
	vouched time.Time
	// sightings are those that the peer has yet to vouch for, oldest first.
	sightings []sighting
	// heard is when its epoch was last seen to advance, and beats how often it has.
	heard time.Time
	beats int
	// silent is since when it has sent no beat, and unsettled since when it has vouched
	// for nothing new. Both start again after the observer itself was out of touch.
	silent, unsettled time.Time
}

// sighting ties a peer's epochs to the observer's clock. At that time the peer's
// latest beat had that epoch, E. Epoch E+2 begins only once beat E+1 is stored, so
// it began after the sighting. A beat with Settled of E+2 or more therefore says
// that all changes admitted before the sighting have ended.
type sighting struct {
	epoch uint64
	at    time.Time
}

const maxSightings = 64

// observe takes in a beat that was read between start and end.
func (p *peer) observe(b beat, start, end time.Time) {
	if b.Epoch < p.beat.Epoch { // The beat has been deleted, since the peer resigned or was fenced.
		return
	}
	if b.Epoch > p.beat.Epoch {
		p.heard, p.silent = end, end
		p.beats++
	}
	p.beat = b
	for len(p.sightings) != 0 && b.Settled > p.sightings[0].epoch && b.Settled-p.sightings[0].epoch >= 2 {
		if at := p.sightings[0].at; at.After(p.vouched) {
			p.vouched = at
		}
		p.unsettled, p.sightings = end, p.sightings[1:]
	}
	if last := len(p.sightings) - 1; last >= 0 && (p.sightings[last].epoch == b.Epoch || last == maxSightings) {
		p.sightings = p.sightings[:last]
	}
	p.sightings = append(p.sightings, sighting{b.Epoch, start})
}

// run steps once for each beat, or sooner when woken, until the membership ends.
func (m *Member) run() {
	for {
		m.note(m.step())
		if m.Err() != nil || !m.pause(m.kick, m.cluster.Watch()) {
			return
		}
	}
}

// step sends a beat, reads the record and the others' beats, and acts on them.
func (m *Member) step() error {
	if err := m.sendBeat(); err != nil {
		return err
	}
	start := time.Now()
	r, err := read(m.cluster)
	if err != nil {
		return err
	}
	if !r.admits(m.address) {
		return ErrFenced
	}
	if r.Fences != m.record.Fences { // Only this goroutine replaces m.record.
		if err := m.cluster.AwaitFences(); err != nil {
			return err
		}
	}
	beats, err := m.readBeats(r)
	if err != nil {
		return err
	}
	suspects := m.install(r, beats, start)
	m.deliver()
	if slices.ContainsFunc(r.Members, func(e entry) bool { return e.Condemned }) {
		signal(m.condemn)
	}
	return m.amend(r, suspects)
}

// sendBeat stores this member's beat, and then begins the next epoch.
func (m *Member) sendBeat() error {
	m.mu.Lock()
	now := time.Now()
	m.checkStallLocked(now)
	b, cause := beat{Epoch: m.epoch, Settled: m.epoch, Applied: m.applied}, m.cause
	for epoch := range m.inFlight {
		b.Settled = min(b.Settled, epoch)
	}
	if b.Settled+beatsPerLease > b.Epoch {
		m.settled = now
	}
	m.mu.Unlock()
	if cause != nil {
		return cause
	}
	if m.opts.Marks != nil {
		b.Marks = m.opts.Marks()
	}
	if err := m.cluster.SetBeat(m.address, encode(b)); err != nil {
		return err
	}
	m.mu.Lock()
	m.epoch++
	news := b.Applied != m.announced
	m.announced = b.Applied
	m.mu.Unlock()
	if news {
		m.nudge()
	}
	return nil
}

func (m *Member) readBeats(r *record) (map[string]beat, error) {
	beats := map[string]beat{}
	for _, e := range r.Members {
		if e.Address == m.address {
			continue
		}
		data, err := m.cluster.Beat(e.Address)
		if err != nil {
			return nil, err
		}
		beats[e.Address] = decodeBeat(data)
	}
	return beats, nil
}

// install makes a record and beats, read since start, the member's view. It returns
// the peers that should be fenced, each with the reason.
func (m *Member) install(r *record, beats map[string]beat, start time.Time) (suspects map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, lease := time.Now(), m.opts.Lease
	// What kept this member from the cluster may have kept the others from it too.
	blind := now.Sub(m.confirmed) > lease
	peers := map[string]*peer{}
	m.vouched, suspects = start, map[string]string{}
	for address, b := range beats {
		p := m.peers[address]
		if p == nil {
			// It was no member when the record was last read, so it had admitted nothing.
			p = &peer{vouched: m.confirmed, heard: now, silent: now, unsettled: now}
		}
		p.observe(b, start, now)
		if blind {
			p.silent = now
		}
		if blind || now.Sub(m.settled) > lease {
			p.unsettled = now
		}
		if start.Sub(p.silent) > lease {
			suspects[address] = "it sends no heartbeat"
		} else if start.Sub(p.unsettled) > patienceLeases*lease {
			suspects[address] = "its writes do not end"
		}
		peers[address] = p
		if p.vouched.Before(m.vouched) {
			m.vouched = p.vouched
		}
	}
	if !slices.ContainsFunc(r.Members, func(e entry) bool { return e.Condemned }) {
		m.trouble = nil
	}
	m.record, m.peers, m.confirmed = r, peers, start
	m.refuseTwinLocked()
	close(m.changed)
	m.changed = make(chan struct{})
	return suspects
}

// twinsLocked returns the members that had this one's number before it did. Each
// is an earlier run of this gateway, or else a mistake of the operator's.
func (m *Member) twinsLocked() (twins []entry) {
	for _, e := range m.record.Members {
		if e.Address == m.address {
			break
		}
		if e.Number == m.opts.Number {
			twins = append(twins, e)
		}
	}
	return twins
}

func (m *Member) hasTwinLocked() bool { return len(m.twinsLocked()) != 0 }

// refuseTwinLocked ends the membership if an earlier member with its number is still beating.
func (m *Member) refuseTwinLocked() {
	// A dead member can still show two beats: its last, and one that was on its way.
	const alive = 4
	for _, e := range m.twinsLocked() {
		if m.peers[e.Address].beats >= alive {
			m.endLocked(fmt.Errorf("host %q serves this image as gateway %d already; give each gateway its own number with `gateway` in [target]",
				e.Host, e.Number))
		}
	}
}

// amend condemns the suspects and lists this gateway's ports, if r lacks either.
func (m *Member) amend(r *record, suspects map[string]string) error {
	ports := m.opts.Ports()
	var condemned []entry
	edit := func(r *record) bool {
		before := len(r.Ports)
		r.Ports, condemned = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Ports, ports)))), nil
		for i, e := range r.Members {
			if suspects[e.Address] != "" && !e.Condemned {
				r.Members[i].Condemned, condemned = true, append(condemned, e)
			}
		}
		return r.admits(m.address) && (len(condemned) != 0 || len(r.Ports) != before)
	}
	// Try the edit on a copy first, to spare the cluster a read when there is nothing to do.
	trial := record{Members: slices.Clone(r.Members), Ports: r.Ports}
	if !edit(&trial) {
		return nil
	}
	r, err := update(m.cluster, edit)
	if err != nil || !r.admits(m.address) {
		return err
	}
	for _, e := range condemned {
		m.logOf(e).WithField("reason", suspects[e.Address]).Warn("fencing a gateway")
	}
	signal(m.kick)
	return nil
}

func (m *Member) logOf(e entry) logrus.FieldLogger {
	return m.opts.Log.WithFields(logrus.Fields{"gateway": e.Number, "gateway_host": e.Host, "client": e.Address})
}

// fence expels the condemned members, whoever condemned them. It has a goroutine of its
// own, since slow monitors must not hold up the heartbeat.
func (m *Member) fence() {
	for {
		select {
		case <-m.condemn:
		case <-m.ended:
			return
		}
		m.mu.Lock()
		members := m.record.Members
		m.mu.Unlock()
		for _, e := range members {
			if e.Condemned {
				m.note(m.expel(e))
			}
		}
	}
}

// expel puts a member on the blocklist, and then takes it out of the record.
func (m *Member) expel(e entry) error {
	if err := m.cluster.Fence(e.Address); err != nil {
		return err
	}
	removed := false
	_, err := update(m.cluster, func(r *record) bool {
		removed = r.find(e.Address) != nil
		if removed {
			r.remove(e.Address)
			r.Fences++
		}
		return removed
	})
	if err == nil && removed {
		m.logOf(e).Info("gateway fenced")
		signal(m.kick)
		_ = m.cluster.SetBeat(e.Address, nil) // It may never have had one.
	}
	return err
}

// Status is a member's view of the disk's gateways.
type Status struct {
	Identity Identity
	// Ports are those of every gateway, also of ones that are down.
	Ports  []scsi.PortID
	Peers  []PeerStatus
	Fences uint64
	// Refusal says why writes are refused, or is nil.
	Refusal error
}

// PeerStatus is another gateway.
type PeerStatus struct {
	Number        int
	Host, Address string
	Heard         time.Time
	// Overdue says that it holds up writes.
	Overdue, Condemned bool
	// Marks are from its last beat, and must not be changed.
	Marks map[scsi.PortID]scsi.PortMarks
}

// Status never waits for the cluster.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := Status{Identity: m.record.Identity, Ports: m.record.Ports, Fences: m.record.Fences, Refusal: m.refusalLocked(true)}
	if s.Refusal != nil && m.trouble != nil {
		s.Refusal = fmt.Errorf("%w: %w", s.Refusal, m.trouble)
	}
	for _, e := range m.record.Members {
		if p := m.peers[e.Address]; p != nil {
			s.Peers = append(s.Peers, PeerStatus{
				Number: e.Number, Host: e.Host, Address: e.Address, Heard: p.heard,
				Overdue: time.Since(p.vouched) > m.opts.Lease, Condemned: e.Condemned, Marks: p.beat.Marks,
			})
		}
	}
	return s
}
