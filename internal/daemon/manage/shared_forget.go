package manage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// silenceNeeded is how long a gateway must not beat before it can be forgotten.
const silenceNeeded = 5 * pollPause

// ForgetGateway implements api.Service. With this gateway's own number, it forgets an earlier catalog.
func (m *Manager) ForgetGateway(ctx context.Context, by api.Caller, poolName string, number int) (api.Outcome, error) {
	if err := socketOnly(by, "a gateway can be forgotten"); err != nil {
		return api.Outcome{}, err
	}
	volume, _, err := m.newVolume(by, poolName, "")
	if err != nil {
		return api.Outcome{}, err
	}
	s := m.shareAt(volume.Place)
	if s == nil {
		return api.Outcome{}, api.Invalid.Errorf("pool %s is not a Ceph pool, so it has no gateways", volume.Pool)
	}
	self, err := m.identify(ctx, s)
	err = cmp.Or(err, coded(s.read(ctx)))
	if err != nil {
		return api.Outcome{}, err
	}
	gone, names := map[string]gateway{}, map[string]bool{}
	for name, e := range s.view.Load().entries {
		for _, g := range append([]gateway{e.Lock.By}, e.Claims...) {
			if g.ID != "" && g.ID != self.ID && g.Number == number {
				gone[g.ID], names[name] = g, true
			}
		}
	}
	if len(gone) == 0 {
		return unchanged(fmt.Sprintf("no other gateway %d has mapped or is changing a disk of pool %s", number, volume.Pool)), nil
	}
	if err := s.checkSilent(ctx, gone); err != nil {
		return api.Outcome{}, err
	}
	// All are taken over before any is settled, since the records of a snapshot's disks are read together.
	var warnings []string
	var unsettled []string
	for _, name := range slices.Sorted(maps.Keys(names)) {
		lock, err := m.takeOver(ctx, s, name, self, gone)
		if err != nil {
			return api.Outcome{}, err
		}
		if lock.Moving {
			warnings = append(warnings, fmt.Sprintf("disk %s was being moved; if that had ended, what this pool has of it is out of date, or is an image that no disk names", name))
		}
		if lock.By.ID != "" {
			unsettled = append(unsettled, name)
		}
	}
	for _, name := range unsettled {
		if op, err := m.take(ctx, activity{doing: "being put in order"}, name); err == nil {
			op.end()
		} else {
			warnings = append(warnings, err.Error())
		}
	}
	return m.changed(by, fmt.Sprintf("forgot gateway %d, and what it had mapped or begun in pool %s (disks: %d)", number, volume.Pool, len(names)), warnings...), nil
}

// checkSilent refuses gateways that are running.
func (s *share) checkSilent(ctx context.Context, gateways map[string]gateway) error {
	first := map[string]string{}
	for range silenceNeeded/pollPause + 1 {
		if len(first) > 0 {
			if err := pause(ctx, pollPause); err != nil {
				return err
			}
		}
		for id, g := range gateways {
			beat, err := s.board.LastBeat(ctx, id)
			if err != nil {
				return coded(err)
			}
			if was, seen := first[id]; seen && was != beat {
				return api.Conflict.Errorf("%s is running; unmap the disks there, or stop it for good first", g)
			}
			first[id] = beat
		}
	}
	return nil
}

// takeOver ends the claims of some gateways on a disk. If one has the lock, it takes that with the intent, and returns it.
func (m *Manager) takeOver(ctx context.Context, s *share, name string, self gateway, gone map[string]gateway) (taken entryLock, err error) {
	giveBack, err := s.takeTurn(ctx, name)
	if err != nil {
		return taken, err
	}
	defer giveBack()
	a := &alignment{m, wish{adopt: &api.Caller{}}, s, self, name}
	_, err = s.update(ctx, name, false, func(e *entry) (*entry, error) {
		taken = (entryLock{})
		if e == nil {
			return nil, nil
		}
		for _, g := range gone {
			e.setClaim(g, false)
		}
		if _, locked := gone[e.Lock.By.ID]; !locked {
			return e, nil
		}
		// A volume that a move was filling may be the disk's only copy by now, so it stays.
		taken = e.Lock
		if taken.Moving && e.Disk.Intent.Kind == catalog.Creating {
			return nil, nil
		}
		e.Lock = entryLock{By: self, Doing: "being put in order", Exclusive: taken.Exclusive}
		return e, a.obey(ctx, e)
	})
	return taken, err
}
