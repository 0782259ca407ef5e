package daemon

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
)

// image is an open RBD image. Only a build with the tag rbd has one.
type image interface {
	backing.Store
	Fingerprint() string
	InFlight() int
	Health() (status string, reasons []string, err error)
	guard(gateway.Gate)
	// inspect reads the size again, and says if the image can no longer be shared. It may block.
	inspect() error
}

// cephStore is an image and this gateway's membership of those that serve it.
// None of its methods waits long for the cluster.
type cephStore struct {
	image
	member  *gateway.Member
	self    admin.Gateway
	lease   time.Duration
	polling sync.WaitGroup
	health  atomic.Pointer[cephHealth]
	unfit   atomic.Pointer[error]
}

type cephHealth struct {
	status  string
	reasons []string
}

// expectation is what a disk knows of its image.
type expectation struct {
	record state.Disk
	// adopting accepts any image.
	adopting bool
}

// vet runs before anything is written to an image. One that is not the disk's is refused or,
// since it has neither the disk's reservations nor its gateways, is offered a new identity.
func (e expectation) vet(opened image, entry config.Disk, offer *gateway.Identity) error {
	err := e.record.CheckStore(state.Store{Fingerprint: opened.Fingerprint(), Size: opened.Info().Size})
	if !e.adopting {
		return err
	}
	if errors.Is(err, state.ErrDifferentStore) {
		fresh := pinsOf(entry).Fresh()
		offer.Serial, offer.NAA = fresh.Serial, hex.EncodeToString(fresh.NAA)
	}
	return nil
}

// joinImage opens an image and joins its gateways. It blocks while the cluster does not answer.
func joinImage(ctx context.Context, cluster config.Ceph, entry config.Disk, expected expectation, opts gateway.Options) (*cephStore, error) {
	opened, peers, err := openImage(cluster, entry)
	if err != nil {
		return nil, err
	}
	if err := expected.vet(opened, entry, &opts.Identity); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	s := &cephStore{image: opened, lease: opts.Lease}
	s.self = admin.Gateway{Number: opts.Number, Host: opts.Host, Client: peers.Address(), State: admin.GatewaySelf}
	s.health.Store(&cephHealth{})
	if s.member, err = gateway.Join(ctx, peers, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", entry.Path, err), s.Close())
	}
	opened.guard(s.member.Gate())
	return s, nil
}

// releaseOwn ends a RESERVE that was made through this gateway, whose channels have all ended.
func (s *cephStore) releaseOwn() error {
	unit, err := scsi.NewServer().NewDisk("", scsi.DiskConfig{BlockSize: 512, Reservations: s.member})
	if err != nil {
		return err
	}
	result := make(chan error, 1)
	unit.LosePorts(func(port scsi.PortID) bool { return int(port/portsPerGateway) == s.self.Number }, func(err error) { result <- err })
	return <-result
}

// Refresh gives what the last poll found.
func (s *cephStore) Refresh() (backing.Info, error) {
	if err := s.unfit.Load(); err != nil {
		return s.Info(), *err
	}
	return s.Info(), s.member.Err()
}

// Close has nothing to flush. If it cannot take its leave, the others fence this gateway.
func (s *cephStore) Close() error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = s.member.Leave()
		s.polling.Wait()
		_ = s.image.Close()
	}()
	select {
	case <-closed:
	case <-time.After(min(s.lease, 2*cephWait)):
	}
	return nil
}

// poll calls f now and after each pause, until the membership ends.
func (s *cephStore) poll(pause time.Duration, f func()) {
	s.polling.Go(func() {
		for s.member.Err() == nil {
			f()
			select {
			case <-time.After(pause):
			case <-s.member.Ended():
			}
		}
	})
}

func (s *cephStore) askHealth() {
	status, reasons, err := s.Health()
	if err != nil {
		reasons = []string{err.Error()}
	}
	s.health.Store(&cephHealth{status, reasons})
}

// describe adds the cluster and the gateways to a disk's status.
func (s *cephStore) describe(disk *admin.Disk) {
	view, health, c := s.member.Status(), s.health.Load(), disk.Ceph
	if c.Fences = view.Fences; s.member.Err() != nil {
		return
	}
	self := s.self
	self.Heard = time.Now()
	c.Health, c.Reasons, c.Writable, c.Gateways = health.status, listOf(health.reasons, same), view.Held == nil, []admin.Gateway{self}
	for _, p := range view.Peers {
		g := admin.Gateway{Number: p.Number, Host: p.Host, Client: p.Address, State: admin.GatewayUp, Heard: p.Heard}
		if p.Condemned {
			g.State = admin.GatewayFencing
		} else if p.Overdue {
			g.State = admin.GatewayOverdue
		}
		c.Gateways = append(c.Gateways, g)
	}
	switch {
	case disk.State != admin.DiskOnline:
	case view.Held != nil:
		disk.Problem = fmt.Sprintf("hosts are told to retry, since %v; see `ceph status`", view.Held)
	case c.Health == "HEALTH_ERR" && disk.Problem == "":
		disk.Problem = fmt.Sprintf("Ceph reports %s; see `ceph health detail`", c.HealthText())
	}
}
