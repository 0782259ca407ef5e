package manage

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// publish comes before a disk's record is saved. It first excludes the other gateways if the disk is no longer to be served.
func (m *Manager) publish(ctx context.Context, d catalog.Disk, check func(*catalog.Catalog) error) error {
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	old, found := c.Disk(d.Name)
	if !found {
		err = m.checkNameFree(c, d)
	}
	s := m.shareAt(d.Volume.Place)
	if s == nil || err != nil {
		return err
	}
	// A gateway that takes over from this one must not finish what was refused here.
	if check != nil {
		err = m.change(ctx, check)
	}
	if err == nil && found && old.Served() && !d.Served() {
		err = m.excludeOthers(ctx, old, false)
	}
	if err != nil {
		return err
	}
	return m.post(ctx, s, d, false)
}

// post puts a record in its entry. It makes and locks one for a new disk.
func (m *Manager) post(ctx context.Context, s *share, d catalog.Disk, moving bool) error {
	m.step("publish disk " + d.Name + " " + string(d.Intent.Kind))
	return m.editOwn(ctx, s, d, func(e *entry, self gateway) (*entry, error) {
		if e == nil {
			for name, other := range s.view.Load().entries {
				if other.Disk.Volume.ID == d.Volume.ID && name != d.Name {
					return nil, api.Conflict.Errorf("that volume is disk %s already, which the pool's gateways share", name)
				}
			}
			board, err := s.boardID(ctx)
			if err != nil {
				return nil, err
			}
			doing := m.activityOn(d.Name)
			e = &entry{Format: entryFormat, Board: board, Lock: entryLock{self, doing.doing, doing.lengthy, true, moving}}
			s.hold(d.Name, d.Path == "")
		}
		// An import that would be refused in the end is refused before its stream is read.
		if d.Intent.Kind == catalog.Receiving && e.Disk.Intent.Kind == catalog.Idle {
			if err := e.checkUnclaimed(d.Volume.Pool, self); err != nil {
				return nil, err
			}
		}
		e.setDisk(d)
		return e, nil
	})
}

// editOwn changes a disk's entry if this gateway has its lock, or if there is none.
func (m *Manager) editOwn(ctx context.Context, s *share, d catalog.Disk, edit func(*entry, gateway) (*entry, error)) error {
	self, err := m.identify(ctx, s)
	if err != nil {
		return err
	}
	giveBack, err := s.takeTurn(ctx, d.Name)
	if err != nil {
		return err
	}
	defer giveBack()
	_, err = s.update(ctx, d.Name, true, func(e *entry) (*entry, error) {
		switch {
		case e != nil && e.Disk.Volume.ID != d.Volume.ID:
			return nil, api.Conflict.Errorf("the name %s is taken in pool %s, by a disk that its gateways share; see `srptd disk list`", d.Name, d.Volume.Pool)
		case e != nil && !e.lockedBy(self):
			s.letGo(d.Name)
			return nil, api.Conflict.Errorf("another gateway has taken disk %s over; repeat the command", d.Name)
		}
		return edit(e, self)
	})
	return err
}

// excludeOthers returns once no other gateway has a disk mapped or open, or can until the operation has ended.
func (m *Manager) excludeOthers(ctx context.Context, d catalog.Disk, moving bool) error {
	s := m.shareAt(d.Volume.Place)
	if s == nil {
		return nil
	}
	if _, alone := s.holds(d.Name); alone {
		return nil
	}
	m.step("exclude the other gateways from disk " + d.Name)
	err := m.editOwn(ctx, s, d, func(e *entry, self gateway) (*entry, error) {
		if e == nil {
			return nil, api.Conflict.Errorf("pool %s has lost its entry for disk %s; repeat the command", d.Volume.Pool, d.Name)
		}
		if err := e.checkUnclaimed(d.Volume.Pool, self); err != nil {
			return nil, err
		}
		e.Epoch, e.Lock.Exclusive, e.Lock.Moving = e.Epoch+1, true, moving
		return e, nil
	})
	for deadline := time.Now().Add(closeWait); err == nil; err = pause(ctx, lockPause) {
		users, err := s.board.Users(ctx, d.Volume.ID)
		if err != nil {
			return coded(err)
		}
		users = m.othersAmong(users, d.Name)
		if len(users) == 0 {
			s.hold(d.Name, true)
			return nil
		}
		if time.Now().After(deadline) {
			return api.Conflict.Errorf("the Ceph client at %s keeps the image of disk %s open; stop that program, or take the image out of that gateway's files", users[0], d.Name)
		}
	}
	return err
}

// othersAmong returns the clients of a disk's image that are not this gateway's, with those that it still takes for gateways.
func (m *Manager) othersAmong(users []string, name string) []string {
	k := m.target.Disk(name)
	if k == nil {
		return users
	}
	c := k.Status().Ceph
	if c == nil || len(c.Gateways) == 0 {
		return users
	}
	// Ceph writes the protocol in front of some addresses and not of others.
	users = slices.DeleteFunc(users, func(address string) bool { return strings.Contains(c.Gateways[0].Client, address) })
	for _, peer := range c.Gateways[1:] {
		users = append(users, peer.Client)
	}
	return users
}

// shareMove keeps other gateways from a managed disk's old volume, and keeps its name in the pool of its new one.
func (m *Manager) shareMove(ctx context.Context, d catalog.Disk, to catalog.Volume) error {
	if err := m.excludeOthers(ctx, d, true); err != nil {
		return err
	}
	s := m.shareAt(to.Place)
	if s == nil || d.Name == "" {
		return nil
	}
	d.Volume, d.Path, d.Intent = to, "", catalog.Intent{Kind: catalog.Creating}
	return m.post(ctx, s, d, true)
}
