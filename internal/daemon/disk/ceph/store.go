package ceph

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"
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

// image is an open RBD image. Only a build with the tag rbd has one.
type image interface {
	backing.Store
	Fingerprint() string
	InFlight() int
	Health() (status string, reasons []string, err error)
	guard(gateway.Gate)
	holder() gateway.Holder
	// inspect reads the size again, and says if the image can no longer be shared. It may block.
	inspect() error
	// locate says whether the image's name still leads to it, unless it cannot find out. It may block.
	locate() (where disk.Whereabouts, known bool)
}

// store is an image and this gateway's membership of those that serve it.
// None of its methods waits long for the cluster.
type store struct {
	image
	member  *gateway.Member
	peers   gateway.Cluster
	inUse   sync.RWMutex // is read-locked by each hold, so that the image is not closed under it
	self    admin.Gateway
	lease   time.Duration
	polling sync.WaitGroup
	health  atomic.Pointer[health]
	unfit   atomic.Pointer[error]
	where   atomic.Pointer[disk.Whereabouts]
}

type health struct {
	status  string
	reasons []string
}

// closeWait is how long Close waits for the cluster before it goes on without.
const closeWait = 4 * time.Second

func originOf(opened image) state.Store {
	info := opened.Info()
	return state.Store{Fingerprint: opened.Fingerprint(), Size: info.Size, LogicalBlock: info.LogicalBlock}
}

// join opens an image and joins its gateways. It blocks while the cluster does not answer.
func join(ctx context.Context, cluster config.Ceph, r disk.Request, opts gateway.Options) (*store, error) {
	opened, peers, err := openImage(cluster, r.Entry)
	if err != nil {
		return nil, err
	}
	if err := vet(opened, peers, r, &opts.Identity); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	s := &store{image: opened, peers: peers, lease: opts.Lease}
	s.self = admin.Gateway{Number: opts.Number, Host: opts.Host, Client: peers.Address(), State: admin.GatewaySelf}
	s.health.Store(&health{})
	s.where.Store(&disk.Whereabouts{})
	opts.Claim = claimOf(opened, r)
	s.member, err = gateway.Join(ctx, peers, opts)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", r.Entry.Path, adviseOnClaim(err, r)), s.Close())
	}
	opened.guard(s.member.Gate())
	return s, nil
}

func identityOf(unit scsi.DiskConfig) gateway.Identity {
	id := unit.Identity
	return gateway.Identity{
		Serial: id.Serial, NAA: hex.EncodeToString(id.NAA), BlockSize: unit.BlockSize,
		Vendor: id.Vendor, Model: id.Model, T10: id.T10, EUI64: hex.EncodeToString(id.EUI64),
	}
}

// Reservations implements disk.SharedStore.
func (s *store) Reservations() (scsi.ReservationStore, time.Duration) { return s.member, s.lease }

// Identity implements disk.SharedStore.
func (s *store) Identity() (state.Identity, error) {
	id := s.member.Status().Identity
	naa, err := hex.DecodeString(id.NAA)
	return state.Identity{Serial: id.Serial, NAA: naa, BlockSize: id.BlockSize}, err
}

// CheckIdentity implements disk.SharedStore.
func (s *store) CheckIdentity(unit scsi.DiskConfig) error {
	return checkIdentity(identityOf(unit), s.member.Status().Identity)
}

// releaseOwn ends a RESERVE that was made through this gateway, whose channels have all ended.
func (s *store) releaseOwn() error {
	unit, err := scsi.NewServer().NewDisk("", scsi.DiskConfig{BlockSize: 512, Reservations: s.member})
	if err != nil {
		return err
	}
	result := make(chan error, 1)
	unit.LosePorts(func(port scsi.PortID) bool { return int(port/state.PortsPerTarget) == s.self.Number }, func(err error) { result <- err })
	return <-result
}

// Refresh gives what the last poll found.
func (s *store) Refresh() (backing.Info, error) {
	if err := s.unfit.Load(); err != nil {
		return s.Info(), *err
	}
	return s.Info(), s.member.Err()
}

// Close has nothing to flush. If it cannot resign, the others fence this gateway.
func (s *store) Close() error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = s.member.Resign()
		s.polling.Wait()
		s.inUse.Lock()
		defer s.inUse.Unlock()
		_ = s.image.Close()
	}()
	select {
	case <-closed:
	case <-time.After(min(s.lease, closeWait)):
	}
	return nil
}

// poll calls f now and after each pause, until the membership ends.
func (s *store) poll(pause time.Duration, f func()) {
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

func (s *store) askHealth() {
	status, reasons, err := s.Health()
	if err != nil {
		reasons = []string{err.Error()}
	}
	s.health.Store(&health{status, reasons})
}

func (s *store) askWhereabouts() {
	if where, known := s.locate(); known {
		s.where.Store(&where)
	}
}

// describe adds the cluster and the gateways to a disk's status.
func (s *store) describe(status *admin.Disk) {
	view, cluster, c := s.member.Status(), s.health.Load(), status.Ceph
	c.Fences = view.Fences
	if s.member.Err() != nil {
		return
	}
	self := s.self
	self.Heard = time.Now()
	c.Health, c.Reasons, c.Writable, c.Gateways = cluster.status, append([]string{}, cluster.reasons...), view.Refusal == nil, []admin.Gateway{self}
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
	case status.State != admin.DiskOnline:
	case view.Refusal != nil:
		refusal := fmt.Sprintf("hosts are told to retry, since %v; see `ceph status`", view.Refusal)
		status.Problem = strings.TrimSuffix(refusal+". Also, "+status.Problem, ". Also, ")
	case c.Health == "HEALTH_ERR" && status.Problem == "":
		status.Problem = fmt.Sprintf("Ceph reports %s; see `ceph health detail`", c.HealthText())
	}
}
