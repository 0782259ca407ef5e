package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// maxHold leaves a late timer some room within the 5 s that the manual promises.
const maxHold = 4800 * time.Millisecond

// prepareCut does what may be slow before any write is held: it flushes the disks,
// and waits until their pools answer and have no other call at work on their volumes.
func (m *Manager) prepareCut(ctx context.Context, disks []catalog.Disk) (warnings []string, err error) {
	warnings = make([]string, len(disks))
	err = sideBySide(disks, func(i int, d catalog.Disk) error {
		p, err := m.poolAt(d.Volume.Place)
		if err != nil {
			return err
		}
		if _, err := p.Path(ctx, d.Volume.ID); err != nil {
			return err
		}
		k := m.target.Disk(d.Name)
		if k == nil {
			return errStopped
		}
		if k.Status().FlushFailed {
			warnings[i] = fmt.Sprintf("a flush of disk %s has failed, so its snapshot may lack what hosts wrote", d.Name)
		}
		return awaitIO(ctx, d.Name, func() error {
			if err := k.PrepareSnapshot(); err != nil {
				return api.Conflict.Errorf("%v", err)
			}
			return nil
		})
	})
	return slices.DeleteFunc(warnings, func(text string) bool { return text == "" }), err
}

// cut gives the disks' volumes a snapshot while no write can reach any of them. After an error some may have it.
func (m *Manager) cut(ctx context.Context, disks []catalog.Disk, id pool.ID) error {
	volumes := map[string][]pool.ID{}
	for _, d := range disks {
		volumes[d.Volume.Place] = append(volumes[d.Volume.Place], d.Volume.ID)
	}
	m.step("hold the writes to disk " + disks[0].Name)
	hold, cancel := context.WithTimeout(ctx, maxHold)
	defer cancel()
	err := m.whileHeld(hold, disks, func() error {
		m.step("take the snapshot of disk " + disks[0].Name)
		return sideBySide(slices.Collect(maps.Keys(volumes)), func(_ int, place string) error {
			p, err := m.poolAt(place)
			if err != nil {
				return err
			}
			return p.Snapshot(hold, id, volumes[place]...)
		})
	})
	if err != nil && errors.Is(hold.Err(), context.DeadlineExceeded) {
		return api.Unavailable.Errorf("the snapshot was given up, since it would have held writes for more than 5 s (%v); try again when the storage is less busy, or with fewer disks", err)
	}
	return err
}

// whileHeld fails unless all writes to the disks were held from before work began until it had ended.
func (m *Manager) whileHeld(hold context.Context, disks []catalog.Disk, work func() error) (err error) {
	// One failure ends all the holds at once.
	here, cancel := context.WithCancelCause(hold)
	defer cancel(nil)
	var holding sync.WaitGroup
	for _, d := range disks {
		holding.Go(func() {
			if k := m.target.Disk(d.Name); k == nil {
				cancel(errStopped)
			} else if _, err := k.HoldWrites(here); err != nil { // The end of the context releases it.
				cancel(err)
			}
		})
	}
	holding.Wait()
	if here.Err() != nil {
		return fmt.Errorf("finish the writes in progress: %w", context.Cause(here))
	}
	releaseElsewhere, err := m.holdElsewhere(hold, disks)
	if err != nil {
		return err
	}
	err = work()
	err = cmp.Or(err, context.Cause(hold), context.Cause(here))
	cancel(nil) // Hosts do not wait for the other gateways' answers.
	return cmp.Or(err, releaseElsewhere())
}
