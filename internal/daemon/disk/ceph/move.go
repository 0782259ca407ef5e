package ceph

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/gateway"
)

var _ disk.Peeker = (*Provider)(nil)

// Peek implements disk.Peeker. Joining would give the image the disk's identity.
func (p *Provider) Peek(r disk.Request, look func(backing.Store)) error {
	opened, peers, err := openImage(p.Cluster, r.Entry)
	if err != nil {
		return err
	}
	id, served, err := gateway.ReadIdentity(peers)
	if err == nil && served && id != identityOf(r.Unit) {
		err = fmt.Errorf("%s has been served as another disk, with the serial %q; make a new image", r.Entry.Path, id.Serial)
	}
	if err == nil {
		look(opened)
	}
	return errors.Join(err, opened.Close())
}

// CheckAlone implements disk.SharedStore. A gateway that is down counts too: it would come back to this image.
func (s *store) CheckAlone() error {
	if err := s.member.Err(); err != nil {
		return err
	}
	status := s.member.Status()
	for _, peer := range status.Peers {
		if peer.Number != s.self.Number {
			return fmt.Errorf("gateway %d on %q serves it too", peer.Number, peer.Host)
		}
	}
	for _, port := range status.Ports {
		if number := int(port / state.PortsPerTarget); number != s.self.Number {
			return fmt.Errorf("gateway %d has served it too, and %w", number, disk.ErrMayComeBack)
		}
	}
	return nil
}

// MarkElsewhere implements disk.SharedStore.
func (s *store) MarkElsewhere(path string) error {
	return s.whileMember(func() error { return s.member.MarkElsewhere(path) })
}

// Unmark implements disk.SharedStore.
func (s *store) Unmark(path string) error {
	return s.whileMember(func() error { return s.member.Unmark(path) })
}

// whileMember keeps the image from being closed under f.
func (s *store) whileMember(f func() error) error {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	if err := s.member.Err(); err != nil {
		return err
	}
	return f()
}

func claimOf(opened image, r disk.Request) gateway.Claim {
	return gateway.Claim{Recorded: r.Record.HasStore && r.Record.Store.Same(originOf(opened)), Adopted: r.Adoption != nil, MovingFrom: r.MovingFrom}
}

// adviseOnClaim adds what to do about an image whose disk is elsewhere.
func adviseOnClaim(err error, r disk.Request) error {
	if !errors.Is(err, gateway.ErrElsewhere) {
		return err
	}
	return fmt.Errorf("%w; serve that, or, only if that copy is gone for good, accept this one with `srptd disk adopt %s`", err, r.Entry.Name)
}
