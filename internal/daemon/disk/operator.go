package disk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Act does what the operator asks.
func (d *Disk) Act(request admin.DiskRequest) error {
	action := map[admin.DiskAction]func() error{
		admin.TakeOffline:       d.takeOffline,
		admin.PutOnline:         d.putOnline,
		admin.Reopen:            d.reopen,
		admin.Adopt:             func() error { return d.adopt(request) },
		admin.ClearReservations: d.clearReservations,
		admin.Insert:            func() error { return d.insert(request.Path, request.Force) },
		admin.Eject:             func() error { return d.eject(request.Force) },
	}[request.Action]
	if action == nil {
		return admin.Reject("there is no action %q", request.Action)
	}
	d.log.WithField("action", request.Action).Info("operator's request")
	gone := fmt.Errorf("disk %s: it was closed before the command's turn, by an upgrade, a reload or a stop; try again", d.name)
	err := d.do(func() error {
		if d.disowned.Load() {
			return nil
		}
		gone = nil
		// A disk whose record was damaged has no claim, and the operator may have mended it since.
		if err := d.claim(); err != nil {
			return err
		}
		return action()
	})
	return cmp.Or(err, gone)
}

func (d *Disk) setOffline(offline bool) error {
	err := d.env.Dir.SetOffline(d.key, offline)
	if err == nil {
		d.record.Offline = offline
	}
	return err
}

func (d *Disk) takeOffline() error {
	if err := d.setOffline(true); err != nil {
		return err
	}
	if err := d.changeState(admin.DiskOffline, errOffline); err != nil {
		return err
	}
	switch err := d.closeUnlessIrreplaceable(); {
	case errors.Is(err, backing.ErrFlushFailed):
		return fmt.Errorf("it is offline, but its last flush failed, so data that hosts wrote was lost: %w", err)
	case err != nil:
		return fmt.Errorf("it is offline, but its store did not close cleanly: %w", err)
	}
	return nil
}

func (d *Disk) putOnline() error {
	if err := d.setOffline(false); err != nil {
		return err
	}
	return d.reconcile(operatorWait)
}

// reopen is also the operator's word that a failed flush has been dealt with.
func (d *Disk) reopen() error {
	if d.deleted() {
		return admin.Reject("it cannot be reopened: %s", d.findings.Load().where.Problem)
	}
	known := d.flush.failed.Load()
	if err := d.withdraw(admin.DiskOpening, nil); err != nil {
		return err
	}
	if d.flush.failed.Load() && !known {
		return d.settle(backing.ErrFlushFailed) // The operator cannot have meant this one.
	}
	return d.settle(d.flush.clear())
}

// adopt accepts whatever store the path leads to now.
func (d *Disk) adopt(request admin.DiskRequest) error {
	how := state.KeepIdentity
	if request.NewIdentity {
		how = state.NewIdentity
	}
	if err := d.checkAdoption(how, request.Force); err != nil {
		return err
	}
	if how == state.NewIdentity {
		if err := d.env.GiveUp(d.Label().ID, request.Force); err != nil {
			return err
		}
		defer d.env.Relabeled(d) // If it keeps its ID after all, hosts are on record as holding it again.
	}
	if err := d.changeState(admin.DiskOpening, nil); err != nil {
		return err
	}
	_ = d.closeStore() // A failed last flush is on record.
	err := d.takeOver(how)
	_ = d.closeStore() // It was opened under the old record, and nothing was written.
	if err == nil && how == state.NewIdentity {
		err = d.flush.clear()
	}
	return d.settle(err)
}

// checkAdoption makes the refusals that leave the disk as it is.
func (d *Disk) checkAdoption(how state.Adoption, force bool) error {
	entry := d.wanted()
	traits, pinned := d.env.NewProvider(entry).Traits(), PinsOf(entry).FixIdentity()
	switch {
	case d.optical():
		return admin.Reject("a CD-ROM drive takes any image, with `srptd disk insert`")
	case traits.Volatile:
		return admin.Reject("a disk in memory has no store to adopt")
	case how == state.NewIdentity && traits.Shared:
		return admin.Reject("a shared image keeps its own identity, which every gateway shows; leave --new-identity out")
	case how == state.NewIdentity && pinned:
		return state.ErrPinned
	case how == state.KeepIdentity && d.record.Shared() && !traits.Shared && !pinned:
		return admin.Reject("the identity and the reservations belong to the shared image, which other gateways may still serve; add --new-identity")
	}
	if force {
		return nil
	}
	if watcher, watches := d.provider.(Watcher); watches && d.deleted() {
		return d.checkRescue(watcher)
	}
	if how == state.KeepIdentity && !traits.Shared {
		return d.checkNotPartial()
	}
	return nil
}

// checkNotPartial refuses another store that is too small to be a whole copy. The disk's own
// store is accepted though it has shrunk, and any other fault is left for the adoption to meet.
func (d *Disk) checkNotPartial() error {
	entry := d.wanted()
	found, err := d.env.NewProvider(entry).Examine(Request{Entry: entry, Record: d.record, Log: d.log})
	if err == nil && found.Size < d.record.Store.Size && errors.Is(d.record.CheckStore(found), state.ErrDifferentStore) {
		return admin.Reject("%q has only %d of the disk's %d bytes, so it is not a whole copy; copy it again, or add --force to cut the disk short",
			entry.Path, found.Size, d.record.Store.Size)
	}
	return nil
}

// checkRescue refuses to let go of a deleted file that has not been copied.
func (d *Disk) checkRescue(watcher Watcher) error {
	const anyway = "add --force to give up the deleted file's data"
	if d.state == admin.DiskOnline {
		return admin.Reject("%s; or %s", d.findings.Load().where.Problem, anyway)
	}
	d.operating.stop() // A large disk takes long to compare, though its store answers.
	defer d.operating.start()
	if err := watcher.CheckCopy(d.wanted()); err != nil {
		return admin.Reject("%w; or %s", err, anyway)
	}
	return nil
}

// takeOver opens the store at the path, and records it as the disk's.
func (d *Disk) takeOver(how state.Adoption) error {
	if err := d.open(d.wanted(), &how, operatorWait); err != nil {
		return err
	}
	record, err := d.env.Dir.Adopt(d.key, d.describeStore(), how)
	if err != nil {
		return err
	}
	d.record = record
	if how == state.NewIdentity {
		return d.clearReservations()
	}
	return nil
}

// settle brings the disk back after an operation, and returns the operation's error or else its own.
func (d *Disk) settle(operationErr error) error {
	if err := d.reconcile(operatorWait); operationErr == nil && !errors.Is(err, errOffline) {
		return err
	}
	return operationErr
}
