package manage

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// wish is what an alignment should bring about, besides agreement.
type wish struct {
	// adopt takes the disk into the catalog, if this caller may see it.
	adopt *api.Caller
	// lock locks the entry for an operation.
	lock *activity
	// claim claims the disk although it has no map yet.
	claim bool
	// ended says that the operation which had the lock has just ended.
	ended bool
}

// alignment brings a disk's entry and record into agreement. Its caller has the disk's turn.
type alignment struct {
	*Manager
	wish
	share *share
	self  gateway
	name  string
}

// align returns the entry as it has left it.
func (m *Manager) align(ctx context.Context, s *share, name string, w wish) (*entry, error) {
	self, err := m.identify(ctx, s)
	if err != nil {
		return nil, err
	}
	a := &alignment{m, w, s, self, name}
	e, err := s.update(ctx, name, w.lock != nil || w.claim, func(e *entry) (*entry, error) { return a.plan(ctx, e) })
	if err != nil || e == nil {
		return nil, err
	}
	if w.lock != nil && e.lockedBy(self) {
		s.hold(name, false)
	}
	if e.claimedBy(self) {
		err = a.editSharing(ctx, e, func(_ *catalog.Catalog, sharing *catalog.Sharing) { sharing.Unclaimed = false })
	}
	return e, err
}

// plan changes the record as far as that must come first, and returns the next entry.
func (a *alignment) plan(ctx context.Context, e *entry) (_ *entry, err error) {
	switch {
	case e == nil:
		e, err = a.planMissing(ctx)
	case e.lockedBy(a.self):
		e, err = a.planOwn(ctx, e)
	default:
		err = a.obey(ctx, e)
	}
	if err != nil || e == nil {
		return nil, err
	}
	c, err := a.target.Catalog()
	if err != nil {
		return nil, err
	}
	_, same := a.recorded(c, e)
	wanted := a.lock != nil || a.claim || a.adopt != nil
	if wanted && e.excludes(a.self) && a.maySee(c, e) || same && a.lock != nil && e.lockedAgainst(a.self) {
		return nil, e.lockRefusal(a.share.table(c).Name)
	}
	if same && a.lock != nil {
		e.Lock.By, e.Lock.Doing, e.Lock.Lengthy = a.self, a.lock.doing, a.lock.lengthy
	}
	// A reload can add a map at any time, so hosts lose the disk in the same change that finds none.
	mapped := false
	err = a.editSharing(ctx, e, func(c *catalog.Catalog, sharing *catalog.Sharing) {
		inDoubt := e.claimedBy(a.self) && c.SlotDamage() != nil
		mapped = (a.claim || inDoubt || len(c.LinksOfDisk(a.name)) > 0) && !e.excludes(a.self)
		sharing.Unclaimed = sharing.Unclaimed || !mapped
	})
	e.setClaim(a.self, mapped)
	return e, err
}

// recorded returns the record of this name, and whether that is of the entry's volume.
func (a *alignment) recorded(c *catalog.Catalog, e *entry) (d catalog.Disk, same bool) {
	d, _ = c.Disk(a.name)
	return d, e != nil && d.Volume.Place == a.share.place && d.Volume.ID == e.Disk.Volume.ID
}

func (a *alignment) maySee(c *catalog.Catalog, e *entry) bool {
	d := a.share.recordOf(c, e)
	return a.adopt == nil || maySeeDisk(*a.adopt, &d)
}

// planMissing is for a disk that has no entry: it has been deleted or moved, or else the board has been lost.
func (a *alignment) planMissing(ctx context.Context) (*entry, error) {
	c, err := a.target.Catalog()
	if err != nil {
		return nil, err
	}
	d, _ := c.Disk(a.name)
	if d.Volume.Place != a.share.place {
		return nil, nil
	}
	board, err := a.share.boardID(ctx)
	if err != nil {
		return nil, err
	}
	if board == d.Sharing.Board || d.Intent.Kind == catalog.Suspended {
		return nil, a.obey(ctx, nil)
	}
	e := &entry{Format: entryFormat, Board: board, Epoch: d.Sharing.Epoch, Lock: entryLock{By: a.self, Doing: "being put in order", Exclusive: !d.Served()}}
	e.setDisk(d)
	if d.Served() {
		if _, err := a.share.pool.Path(ctx, d.Volume.ID); errors.Is(err, pool.ErrNotFound) {
			return nil, api.Conflict.Errorf("pool %s has neither an entry nor an image for disk %s; check `ceph_config`, or run `srptd disk forget %[2]s`", d.Volume.Pool, d.Name)
		} else if err != nil {
			return nil, coded(err)
		}
	}
	return a.planOwn(ctx, e)
}

// planOwn is for an entry that this gateway has locked. It unlocks one whose operation is over.
func (a *alignment) planOwn(ctx context.Context, e *entry) (*entry, error) {
	c, err := a.target.Catalog()
	if held, _ := a.share.holds(a.name); held || err != nil {
		return e, err
	}
	d, same := a.recorded(c, e)
	moving := slices.ContainsFunc(c.Moves(), func(r catalog.Move) bool { return r.Disk == a.name && r.Outcome == catalog.Undecided })
	switch kind := e.Disk.Intent.Kind; {
	case same:
		e.setDisk(d)
		if k := a.target.Disk(a.name); k != nil && wwidOf(k) != "" {
			e.WWID = wwidOf(k)
		}
		if d.Intent.Kind == catalog.Idle && !moving {
			e.Lock = entryLock{}
		}
		return e, a.editSharing(ctx, e, func(_ *catalog.Catalog, sharing *catalog.Sharing) { sharing.Board, sharing.Epoch = e.Board, e.Epoch })
	case moving:
		return e, nil
	case e.Lock.Moving, (kind == catalog.Creating || kind == catalog.Deleting) && (a.ended || d.Name != ""):
		return nil, nil
	case kind == catalog.Idle:
		e.Lock = entryLock{}
		return e, a.obey(ctx, e)
	}
	return e, a.admit(ctx, c, e) // A kill came between the entry and the record. With one, the operation is settled.
}

// obey makes the record follow an entry, which may be nil.
func (a *alignment) obey(ctx context.Context, e *entry) error {
	c, err := a.target.Catalog()
	if err != nil {
		return err
	}
	d, same := a.recorded(c, e)
	replaced := same && e.Board == d.Sharing.Board && e.Epoch != d.Sharing.Epoch
	if d.Volume.Place == a.share.place && (!same || replaced || e.excludes(a.self)) {
		d, err = a.suspend(ctx, c, d, same)
		if err != nil {
			return err
		}
	}
	switch {
	case e == nil, e.excludes(a.self):
		return nil
	case same:
		want := a.recordFor(c, e)
		want.Sharing.Unclaimed = d.Sharing.Unclaimed
		if reflect.DeepEqual(want, d) {
			return nil
		}
		return a.save(ctx, want, !d.Served(), nil)
	case d.Name == "" && a.adopt != nil && a.maySee(c, e):
		return a.admit(ctx, c, e)
	}
	return nil
}

// recordFor leaves out the intent of another gateway, which is not ours to settle.
func (a *alignment) recordFor(c *catalog.Catalog, e *entry) catalog.Disk {
	d := a.share.recordOf(c, e)
	if !e.lockedBy(a.self) {
		d.Intent = catalog.Intent{}
	}
	return d
}

// suspend closes a disk whose data another gateway changes, and erases its state, which has the size that it had.
// Identity and reservations are kept beside the image. It drops the record unless the disk still exists.
func (a *alignment) suspend(ctx context.Context, c *catalog.Catalog, d catalog.Disk, exists bool) (catalog.Disk, error) {
	links := c.LinksOfDisk(d.Name)
	// Hosts may have cached the old data. Only a gateway that has been forgotten can find this.
	stale := len(links) > 0 && (!exists || !d.Sharing.Unclaimed)
	was := d
	d.Intent, d.Sharing.Unclaimed = catalog.Intent{Kind: catalog.Suspended}, d.Sharing.Unclaimed || !stale
	if was.Intent != d.Intent || was.Sharing != d.Sharing {
		if err := a.save(ctx, d, false, nil); err != nil {
			return d, err
		}
	}
	if stale {
		return d, api.Conflict.Errorf("another gateway has deleted, moved or overwritten disk %s, so it is not served here: %v", d.Name, c.CheckUnmapped(d.Name))
	}
	if err := a.erase(d.Name); err != nil || exists {
		return d, err
	}
	return catalog.Disk{}, a.drop(ctx, d.Name)
}

// admit takes a disk into the catalog.
func (a *alignment) admit(ctx context.Context, c *catalog.Catalog, e *entry) error {
	return a.save(ctx, a.recordFor(c, e), true, func(c *catalog.Catalog) error {
		if err := c.CheckNewDisk(a.name); err != nil {
			return err
		}
		_, err := a.startAfresh(a.name)
		return err
	})
}

// save is record without publishing, and with d.Sharing.
func (a *alignment) save(ctx context.Context, d catalog.Disk, open bool, check func(*catalog.Catalog) error) error {
	var gone *disk.Disk
	err := a.change(ctx, func(c *catalog.Catalog) (err error) {
		if check != nil {
			err = check(c)
		}
		if err == nil {
			gone, err = a.put(c, d)
		}
		return err
	})
	if err == nil && open && d.Served() {
		_ = a.open(ctx, d.Name) // Status shows a disk that is not well.
	}
	return errors.Join(err, a.retire(ctx, gone))
}

func (a *alignment) put(c *catalog.Catalog, d catalog.Disk) (gone *disk.Disk, err error) {
	a.step("record shared disk " + d.Name + " " + string(d.Intent.Kind))
	if err := c.PutSharedDisk(d); err != nil {
		return nil, err
	}
	return a.target.SyncDisk(d.Name)
}

// editSharing changes only that part of the record, which an operation may be changing too.
// It does nothing unless the record is of the entry's volume.
func (a *alignment) editSharing(ctx context.Context, e *entry, edit func(*catalog.Catalog, *catalog.Sharing)) error {
	return a.change(ctx, func(c *catalog.Catalog) (err error) {
		d, same := a.recorded(c, e)
		if !same {
			return nil
		}
		was := d.Sharing
		edit(c, &d.Sharing)
		if d.Sharing != was {
			_, err = a.put(c, d) // The disk is served as it was, so none is gone.
		}
		return err
	})
}
