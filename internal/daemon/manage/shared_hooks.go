package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

const (
	// lockPause is the time between two looks at another gateway's work.
	lockPause = 200 * time.Millisecond
	// afterthoughtWait bounds what follows a change that has been made. The watch does the rest.
	afterthoughtWait = 5 * time.Second
	// closeWait is how long other gateways get to close a disk. Ceph forgets a killed client after 30 s.
	closeWait = 40 * time.Second
)

// shareOf returns the shared pool that a managed disk is in, or nil.
func (m *Manager) shareOf(name string) *share {
	c, err := m.target.Catalog()
	if err != nil {
		return nil
	}
	d, _ := c.Disk(name)
	return m.shareAt(d.Volume.Place)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// alignSoon waits for the disk's turn, and a while for another gateway's lock. Unless it fails, it keeps the turn.
func (m *Manager) alignSoon(ctx context.Context, s *share, name string, w wish) (giveBack func(), err error) {
	for deadline := time.Now().Add(storeWait); ; {
		giveBack, err = s.takeTurn(ctx, name)
		if err != nil {
			return nil, err
		}
		_, err = m.align(ctx, s, name, w)
		if err == nil {
			return giveBack, nil
		}
		giveBack()
		if locked, is := errors.AsType[lockedError](err); !is || locked.lengthy || time.Now().After(deadline) {
			return nil, err
		}
		if err := pause(ctx, lockPause); err != nil {
			return nil, err
		}
	}
}

// fetchShared takes a disk that another gateway has made into the catalog, unless that has one of its name.
// It looks in the pool with that name, or else in all. It fails if the disk may be in one that does not answer.
func (m *Manager) fetchShared(ctx context.Context, by api.Caller, name, poolName string) (first error) {
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	for _, s := range m.sharesOf(by, c) {
		if m.knows(name) {
			break
		}
		if poolName != "" && s.table(c).Name != poolName {
			continue
		}
		if failure := s.failure.Load(); failure != nil && poolName == "" {
			first = cmp.Or(first, api.Unavailable.Errorf("this gateway has no disk %s, and cannot tell whether another has made one, since pool %s does not answer", name, s.table(c).Name))
		} else if giveBack, err := m.alignSoon(ctx, s, name, wish{adopt: &by}); err == nil {
			giveBack()
		} else {
			first = cmp.Or(first, err)
		}
	}
	if m.knows(name) {
		return nil
	}
	return first
}

// refreshShared is fetchShared, and also brings a record up to date. It is for those who read one without taking the disk.
func (m *Manager) refreshShared(ctx context.Context, by api.Caller, name string) error {
	s := m.shareOf(name)
	if _, err := m.managedDisk(by, name); s == nil || err != nil {
		return m.fetchShared(ctx, by, name, "")
	}
	giveBack, err := m.alignSoon(ctx, s, name, wish{adopt: &by})
	if err == nil {
		giveBack()
	}
	return err
}

func (m *Manager) knows(name string) bool {
	c, err := m.target.Catalog()
	return err == nil && c.HasDisk(name)
}

// checkNameFree refuses a name that a shared pool, other than the disk's own, had when it was last read.
func (m *Manager) checkNameFree(c *catalog.Catalog, d catalog.Disk) error {
	for _, s := range m.sharesOf(api.Caller{}, c) {
		if s.place != d.Volume.Place && s.view.Load().entries[d.Name] != nil {
			return api.Conflict.Errorf("the name %s is taken, by a disk that the gateways of a Ceph pool share", d.Name)
		}
	}
	return nil
}

// lockShared locks the entry of a disk that the caller has taken, and brings its record up to date.
// The disk may turn out to be gone, or another of its name.
func (m *Manager) lockShared(ctx context.Context, name string) error {
	s := m.shareOf(name)
	if s == nil {
		return nil
	}
	if held, _ := s.holds(name); held {
		return nil
	}
	doing := m.activityOn(name)
	giveBack, err := m.alignSoon(ctx, s, name, wish{adopt: &api.Caller{}, lock: &doing})
	if err == nil {
		giveBack()
	}
	return err
}

// noteUnlockable has status say why an operation of this gateway's cannot be settled.
func (m *Manager) noteUnlockable(c *catalog.Catalog, name string, err error) {
	if d, _ := c.Disk(name); d.Intent.Kind != catalog.Idle && d.Intent.Kind != catalog.Suspended {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.unsettled[name] = fmt.Errorf("%s disk %s is unfinished, and is tried again by itself: %w", d.Intent.Kind, name, err)
	}
}

func (m *Manager) activityOn(name string) activity {
	m.mu.Lock()
	defer m.mu.Unlock()
	if h := m.busy[name]; h != nil {
		return h.activity
	}
	return activity{doing: "being changed"}
}

// unlockShared ends an operation's locks, but for those of disks that it has left unsettled.
func (m *Manager) unlockShared(ctx context.Context, names []string) {
	m.mu.Lock()
	shares := slices.Collect(maps.Values(m.shares))
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, afterthoughtWait)
	defer cancel()
	for _, s := range shares {
		for _, name := range names {
			if held, _ := s.holds(name); !held {
				continue
			}
			giveBack, err := s.takeTurn(ctx, name)
			s.letGo(name)
			if err == nil {
				m.step("unlock shared disk " + name)
				_, _ = m.align(ctx, s, name, wish{ended: true}) // The watch tries again, and status shows what it meets.
				giveBack()
			}
		}
	}
}

// claimShared comes before a map is added, and done afterwards, whether or not it was.
func (m *Manager) claimShared(ctx context.Context, by api.Caller, name string) (done func(), err error) {
	if err := m.fetchShared(ctx, by, name, ""); err != nil {
		return nil, err
	}
	s := m.shareOf(name)
	if _, err := m.managedDisk(by, name); s == nil || err != nil {
		return func() {}, nil
	}
	// A claim that stands needs no answer from the cluster.
	if giveBack, _ := s.tryTurn(name); giveBack != nil {
		if d, _ := m.managedDisk(by, name); m.isMapped(name) && d.Served() && !d.Sharing.Unclaimed {
			return giveBack, nil
		}
		giveBack()
	}
	giveBack, err := m.alignSoon(ctx, s, name, wish{adopt: &by, claim: true})
	if err != nil {
		return nil, err
	}
	done = func() {
		giveBack()
		if !m.isMapped(name) {
			m.unclaimShared(ctx, name)
		}
	}
	if k := m.target.Disk(name); k != nil && wwidOf(k) == "" { // The answer needs the identity, which is beside the image.
		if err := m.open(ctx, name); err != nil {
			done()
			return nil, api.Unavailable.Errorf("disk %s does not open at this gateway; see `srptd disk show %[1]s`", name)
		}
	}
	return done, nil
}

func (m *Manager) isMapped(name string) bool {
	c, err := m.target.Catalog()
	return err == nil && len(c.LinksOfDisk(name)) > 0
}

// unclaimShared tells the other gateways at once that a disk's last map here is gone.
func (m *Manager) unclaimShared(ctx context.Context, name string) (warnings []string) {
	s := m.shareOf(name)
	if s == nil || m.isMapped(name) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, afterthoughtWait)
	defer cancel()
	giveBack, err := m.alignSoon(ctx, s, name, wish{})
	if err != nil {
		return []string{fmt.Sprintf("the other gateways take disk %s for mapped here until its pool answers", name)}
	}
	giveBack()
	return nil
}
