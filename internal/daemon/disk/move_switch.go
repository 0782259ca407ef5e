package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk/mirror"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

const (
	// longestPause is how long hosts may go without an answer to any write before a try at
	// switching is given up. It leaves the commit the rest of a second.
	longestPause = 600 * time.Millisecond
	// longestHold bounds a try during which earlier writes keep being answered.
	longestHold = 5 * time.Second
	mostTries   = 30
)

var errSlowSwitch = errors.New("the stores were too slow for a short pause")

// finish follows the first copy.
func (m *Move) finish() error {
	if err := m.markSource(); err != nil {
		return err
	}
	for range mostTries {
		m.step("catch up")
		if err := m.mirror.Load().CatchUp(); err != nil {
			return err
		}
		if err := m.patiently(m.checkDestination); err != nil {
			return err
		}
		if err := m.locked(m.trySwitch); !errors.Is(err, errSlowSwitch) {
			return err
		}
		m.lateWork.Wait()
		select {
		case <-time.After(longestPause): // Hosts have their turn.
		case <-m.ctx.Done():
		}
	}
	return mirror.ErrBehind
}

// checkDestination finds one that has been deleted, replaced or resized during the copy.
func (m *Move) checkDestination() error {
	dest := &m.spare
	info, err := dest.store.Refresh()
	if err != nil {
		return fmt.Errorf("the destination failed: %w", err)
	}
	if info.Size != m.mirror.Load().DestinationSize() {
		return errors.New("the destination's size has changed")
	}
	if watcher, watches := dest.provider.(Watcher); watches && watcher.Watch(dest.entry).Problem != "" {
		return fmt.Errorf("%q no longer leads to the copy", m.request.Path)
	}
	return nil
}

// trySwitch runs under the disk's lock. It gives up with errSlowSwitch rather than keep hosts waiting.
func (m *Move) trySwitch() error {
	d, began := m.disk, time.Now()
	shared := make(chan scsi.ReservationDocument, 1)
	var hold writeHold
	releaseReservations := d.unit.HoldReservations(func(doc scsi.ReservationDocument) { shared <- doc })
	release := sync.OnceFunc(func() {
		hold.release()
		releaseReservations()
	})
	defer release()

	// Work that is given up may go on, so it touches nothing that the disk's lock guards.
	running, keeper, drained := m.mirror.Load(), m.nextKeeper(), hold.begin(d)
	try, giveUp := context.WithCancel(m.ctx)
	defer giveUp()
	ready := make(chan error, 1)
	m.lateWork.Go(func() {
		select {
		case <-drained:
			err := cmp.Or(running.Drain(), running.Flush())
			if err == nil && try.Err() == nil {
				err = carryReservations(try, shared, keeper)
			}
			ready <- err
		case <-try.Done():
		}
	})
	if err := m.awaitBriefly(began, ready); err != nil {
		return err
	}
	if err := cmp.Or(m.checkSource(), checkAlone("the destination", m.spare.store, false), context.Cause(m.ctx)); err != nil {
		return err
	}
	return m.commit(release)
}

func (m *Move) awaitBriefly(began time.Time, ready <-chan error) error {
	for {
		since := m.mirror.Load().LastAnswer()
		if since.Before(began) {
			since = began
		}
		left := min(longestPause-time.Since(since), longestHold-time.Since(began))
		if left <= 0 {
			return errSlowSwitch
		}
		select {
		case err := <-ready:
			return err
		case <-m.ctx.Done():
			return context.Cause(m.ctx)
		case <-time.After(left):
		}
	}
}

// nextKeeper returns where the disk's reservations will be kept, or nil if they stay where they are.
func (m *Move) nextKeeper() scsi.ReservationStore {
	if shared, ok := backing.As[SharedStore](m.spare.store); ok {
		keeper, _ := shared.Reservations()
		return keeper
	}
	if m.disk.provider.Traits().Shared {
		return m.disk.reservations
	}
	return nil
}

// carryReservations comes before the commit. Until then nothing reads what it writes.
func carryReservations(ctx context.Context, shared <-chan scsi.ReservationDocument, keeper scsi.ReservationStore) error {
	if keeper == nil {
		return nil
	}
	select {
	case doc := <-shared:
		revision := keeper.Load().Revision
		doc.Revision = revision + 1
		if err := replaceDocument(keeper, revision, &doc); err != nil {
			return fmt.Errorf("the reservations cannot be carried over: %w", err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commit is called while writes are held and both stores are equal.
func (m *Move) commit(release func()) error {
	d, dest := m.disk, m.spare
	info := dest.store.Info()
	dest.origin.Standing = state.InPlace
	store := dest.origin
	store.Size, store.LogicalBlock = info.Size, info.LogicalBlock
	store.ShowsCache = d.showsCache() && !dest.provider.Traits().Shared

	m.step("commit")
	record, err := d.env.Dir.Move(d.key, store, state.Moved{From: d.entry.Load().Path, To: dest.entry.Path})
	if err != nil {
		return m.undoCommit(err, release)
	}
	m.step("switch")
	m.committed, m.marked = true, markOn(dest.store, m.from)
	m.end(nil)
	m.spare = place{entry: d.openedAs, provider: d.provider, store: d.store, origin: d.origin, service: d.service}
	m.spare.service.Store(false)
	dest.service.Store(true)
	d.openedAs, d.provider, d.store, d.origin, d.service = dest.entry, dest.provider, dest.store, dest.origin, dest.service
	d.record, d.mirrored = record, nil
	d.moved.Store(&record.Moved)
	d.failures.reset()
	d.findings.Store(&findings{})
	if err := d.swap(release); err != nil {
		return d.stopServing(err, release)
	}
	return nil
}

// undoCommit follows a write of the record that has failed, and may yet have taken effect.
func (m *Move) undoCommit(cause error, release func()) error {
	d := m.disk
	was := d.record.Store
	was.ShowsCache = d.showsCache()
	if _, err := d.env.Dir.Move(d.key, was, d.record.Moved); err == nil {
		return fmt.Errorf("it cannot be recorded: %w", cause)
	}
	// Both copies are whole, and stay so while hosts can write to neither.
	m.doubt = fmt.Errorf("%w, so the disk is not served until that is mended, and then from the copy that its record names: %w", ErrMoveInDoubt, cause)
	m.marked = mark{} // The next opening takes it off the copy that the record names.
	m.end(m.doubt)
	d.dropMirror()
	d.claimedWith = nil
	return d.stopServing(m.doubt, release)
}

// stopServing takes the store from the hosts before their writes go on. The disk's timer opens it again.
func (d *Disk) stopServing(cause error, release func()) error {
	err := d.unit.Configure(d.unitConfig(nil), func() {})
	release()
	return cmp.Or(err, d.withdraw(admin.DiskFailed, cause), cause)
}
