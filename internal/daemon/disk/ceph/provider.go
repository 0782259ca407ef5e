// Package ceph provides RBD images, which several gateways serve at once.
package ceph

import (
	"context"
	"errors"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
)

// Marks is how gateways come to report each other's ports alike.
type Marks interface {
	// Own returns the marks of this gateway's ports.
	Own() map[scsi.PortID]scsi.PortMarks
	// Learn replaces those of another gateway.
	Learn(gateway int, marks map[scsi.PortID]scsi.PortMarks)
}

// Provider is one disk's way to its image. It implements disk.Provider.
type Provider struct {
	// Cluster is the configuration of this gateway.
	Cluster config.Ceph
	Server  *scsi.Server
	// Ports returns the IDs of this gateway's ports.
	Ports func() []scsi.PortID
	Marks Marks
	// DropHosts ends the channels of the hosts that see a disk, so that they fail over.
	DropHosts func(disk string) (channels int)

	// last is the newest store, open or not.
	last atomic.Pointer[store]

	// These are under the disk's lock.
	attempt *attempt
	failure error // of the last attempt
}

// attempt opens an image outside the disk's lock, since that can take for ever.
type attempt struct {
	request disk.Request
	cancel  context.CancelFunc
	done    chan struct{}
	store   *store
	err     error
}

// serves reports whether the attempt's outcome will do for r.
func (a *attempt) serves(r disk.Request) bool {
	was := a.request
	return was.Entry.Path == r.Entry.Path && was.Entry.ReadOnly == r.Entry.ReadOnly && (was.Adoption != nil || r.Adoption == nil)
}

// joiningError is disk.ErrPending in other words.
type joiningError struct{}

func (joiningError) Unwrap() error { return disk.ErrPending }
func (joiningError) Error() string {
	return "waiting for Ceph, and for the image's other gateways to answer or be fenced"
}

func (*Provider) Traits() disk.Traits { return disk.Traits{Shared: true} }

// Open takes the outcome of an attempt, which it starts if there is none.
func (p *Provider) Open(r disk.Request) (backing.Store, state.Store, error) {
	if p.attempt == nil || !p.attempt.serves(r) {
		p.Cancel()
		p.start(r)
	}
	a := p.attempt
	select {
	case <-a.done:
	default:
		if p.failure != nil {
			return nil, state.Store{}, p.failure
		}
		return nil, state.Store{}, joiningError{}
	}
	p.attempt, p.failure = nil, a.err
	if a.err != nil {
		return nil, state.Store{}, a.err
	}
	p.last.Store(a.store)
	p.follow(a.store, r)
	return a.store, originOf(a.store), nil
}

// start begins an attempt, and waits a while for it.
func (p *Provider) start(r disk.Request) {
	ctx, cancel := context.WithCancel(context.Background())
	a, last := &attempt{request: r, cancel: cancel, done: make(chan struct{})}, p.last.Load()
	p.attempt = a
	host, _ := os.Hostname() // The name is only shown to people.
	opts := gateway.Options{
		Number: p.Cluster.Gateway, Host: host, Lease: p.Cluster.Lease, Identity: identityOf(r.Unit),
		Ports: p.Ports, Marks: p.Marks.Own, Pulse: p.pulse, Log: r.Log,
	}
	go func() {
		defer cancel()
		a.store, a.err = join(ctx, p.Cluster, r, opts)
		channelsEnded := last == nil || !errors.Is(last.member.Err(), gateway.ErrResigned)
		if a.err == nil && channelsEnded {
			if err := a.store.releaseOwn(); err != nil {
				a.store, a.err = nil, errors.Join(err, a.store.Close())
			}
		}
		close(a.done)
		r.Recheck(func() bool { return p.attempt == a })
	}()
	select {
	case <-a.done:
	case <-time.After(r.Wait):
	}
}

// pulse returns once every poller has shown that it is alive.
func (p *Provider) pulse() {
	answered := make(chan struct{})
	p.Server.Ping(func() { close(answered) })
	<-answered
}

func (p *Provider) Close() { p.Cancel() }

func (p *Provider) Cancel() {
	a := p.attempt
	if a == nil {
		return
	}
	p.attempt, p.failure = nil, nil
	a.cancel()
	go func() {
		<-a.done
		if a.store != nil {
			_ = a.store.Close() // It never fails.
		}
	}()
}

// follow passes on what happens to an open image.
func (p *Provider) follow(s *store, r disk.Request) {
	// Only changes are passed on, so that an image that is out of touch does not undo another's news.
	var heard map[int]map[scsi.PortID]scsi.PortMarks
	addPorts := func() {
		status, latest := s.member.Status(), map[int]map[scsi.PortID]scsi.PortMarks{}
		for _, port := range status.Ports {
			p.Server.AddPort(port)
		}
		for _, peer := range status.Peers {
			latest[peer.Number] = peer.Marks // A later run of a gateway comes after an earlier one.
		}
		for number, marks := range latest {
			if old, known := heard[number]; !known || !maps.Equal(old, marks) {
				p.Marks.Learn(number, marks)
			}
		}
		heard = latest
	}
	addPorts()
	// Calls that come while the disk is busy, as it is for long when the cluster hangs, share one turn.
	var due atomic.Bool
	reconcile := func() {
		if !due.Swap(true) {
			r.Recheck(func() bool { return due.Swap(false) })
		}
	}
	size := s.Info().Size
	s.poll(10*time.Second, s.askHealth)
	s.poll(2*time.Second, s.askWhereabouts)
	s.poll(time.Second, func() {
		addPorts()
		err := s.inspect()
		if err != nil {
			s.unfit.Store(&err)
		}
		if now := s.Info().Size; err != nil || now != size {
			size = now
			go reconcile()
		}
	})
	go func() {
		<-s.member.Ended()
		if !errors.Is(s.member.Err(), gateway.ErrResigned) && r.InService() {
			ended := p.DropHosts(r.Entry.Name)
			r.Log.WithField("reason", s.member.Err().Error()).WithField("channels", ended).
				Error("this gateway has lost the disk; it has ended its hosts' channels, and joins again as a new client")
			reconcile()
		}
	}()
}

// Examine opens the image without joining its gateways. It blocks while the cluster does not answer.
func (p *Provider) Examine(r disk.Request) (state.Store, error) {
	opened, peers, err := openImage(p.Cluster, r.Entry)
	if err != nil {
		return state.Store{}, err
	}
	found := originOf(opened)
	err = examine(opened, peers, r)
	if err == nil {
		err = adviseOnClaim(gateway.CheckClaim(peers, p.Cluster.Gateway, claimOf(opened, r)), r)
	}
	return found, errors.Join(err, opened.Close())
}

// Watch implements disk.Watcher with what the last poll found, so it never waits for the cluster.
func (p *Provider) Watch(config.Disk) disk.Whereabouts { return *p.last.Load().where.Load() }

// CheckCopy implements disk.Watcher. It is never asked, since no image lasts only while it is open.
func (*Provider) CheckCopy(config.Disk) error { return errors.ErrUnsupported }

func (p *Provider) Reservations() scsi.ReservationStore {
	if s := p.last.Load(); s != nil {
		return s.member
	}
	return gateway.Absent{}
}

func (*Provider) Advise(_ string, failure error) string {
	if _, refused := errors.AsType[gateway.RefusalError](failure); refused {
		return ""
	}
	return "see `ceph status`"
}

func (p *Provider) Describe(status *admin.Disk) {
	status.Ceph = &admin.Ceph{Reasons: []string{}, Gateways: []admin.Gateway{}}
	if s := p.last.Load(); s != nil {
		s.describe(status)
	}
}

// Stuck is true while Ceph holds requests. Nobody is told how those ended, and the other
// gateways fence this one as if it had been killed.
func (p *Provider) Stuck() bool {
	s := p.last.Load()
	return s != nil && s.InFlight() != 0
}
