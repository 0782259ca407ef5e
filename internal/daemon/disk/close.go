package disk

import (
	"errors"
	"fmt"
	"sync"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// withdraw takes the store from the hosts and, unless that would lose its data, closes it.
// A failed last flush is on record by then, and does not keep the disk from opening again.
func (d *Disk) withdraw(to admin.DiskState, cause error) error {
	if err := d.changeState(to, cause); err != nil {
		return err
	}
	_ = d.closeUnlessIrreplaceable()
	return nil
}

// closeUnlessIrreplaceable leaves open a disk in memory and a file that has been deleted.
func (d *Disk) closeUnlessIrreplaceable() error {
	inMemory := d.provider.Traits().Volatile && d.openedAs.Path == d.wanted().Path
	if d.store == nil || inMemory || d.deleted() {
		return nil
	}
	if d.state == admin.DiskMissing && d.origin.Standing == state.Displaced {
		d.origin.Standing = state.InPlace // A device that vanishes takes its path with it, and comes back there.
		d.saveStanding()
	}
	return d.closeStore()
}

// closeStore is for a disk that is not online.
func (d *Disk) closeStore() error {
	if d.store == nil {
		return nil
	}
	store := d.store
	d.store = nil
	d.note(func(f *findings) { *f = findings{} })
	return store.Close()
}

// deleted looks whether the open store is the only way left to its data, and records a displacement.
func (d *Disk) deleted() bool {
	if d.store == nil || d.origin.Standing == state.Found {
		return false // Hosts have not written to it.
	}
	d.watchAndSave()
	return d.findings.Load().where.Deleted
}

// Retire closes the disk for good. Its error says if data was lost.
func (d *Disk) Retire() error {
	defer d.awaitMoveClosed()
	return d.do(d.retire)
}

// Stop is Retire for a disk that the next start is to find with all its persistent reservations.
func (d *Disk) Stop() error {
	var keeping sync.WaitGroup
	defer keeping.Wait()
	keeping.Go(d.keepReservations)
	return d.Retire()
}

func (d *Disk) retire() error {
	if err := d.changeState(retired, nil); err != nil {
		return err
	}
	var lost error
	if !d.disowned.Load() && d.deleted() {
		lost = fmt.Errorf("its file %q had been deleted, so the data that was not copied from it is lost", d.openedAs.Path)
	}
	closeErr := d.closeStore()
	d.legacy.Discard()
	d.provider.Close()
	return errors.Join(lost, closeErr, d.flush.save())
}
