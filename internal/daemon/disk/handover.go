package disk

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"syscall"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// Bequest describes a disk to the process that is to serve it next. It is part of the format of a hand-over.
type Bequest struct {
	Name   string
	Online bool
	// Identity and BlockSize are as hosts are shown them.
	Identity  scsi.Identity
	BlockSize int
	// HasReservations says that they have been read.
	HasReservations bool

	// HasStore says that a descriptor comes with it, of the store that the rest describes.
	HasStore bool
	OpenedAs config.Disk
	Origin   state.Store
	Deleted  bool
}

// Held is a disk on which no operation runs until it is released.
type Held struct {
	disk    *Disk
	Bequest Bequest
	// Descriptor is that of the store, if the Bequest has one.
	Descriptor int

	unopened bool // it has not taken the legacy of the last upgrade
	flushes  sync.WaitGroup
}

// Hold waits for the operation that is running, which may be in a store that hangs.
func (d *Disk) Hold() *Held {
	d.mu.Lock()
	shown := d.view.Load().unit
	h := &Held{disk: d, unopened: d.legacy != nil, Bequest: Bequest{
		Name: d.name, Online: d.state == admin.DiskOnline, Identity: shown.Identity, BlockSize: shown.BlockSize,
		HasReservations: d.reservations != nil,
	}}
	if store, ok := backing.As[backing.Transferable](d.store); ok {
		b := &h.Bequest
		b.Deleted = d.deleted()
		b.HasStore, b.OpenedAs, b.Origin, h.Descriptor = true, d.openedAs, d.describeStore(), store.Descriptor()
	}
	return h
}

// Release lets operations run again, once no Flush is left in the store.
func (h *Held) Release() {
	go func() {
		h.flushes.Wait()
		h.disk.mu.Unlock()
	}()
}

// Obstacle says why another process could not serve the disk as this one does, or is nil.
func (h *Held) Obstacle() error {
	d := h.disk
	found := d.findings.Load()
	for _, err := range []error{found.damage, found.unsaved, d.flush.save()} {
		if err != nil {
			return fmt.Errorf("disk %s: %w", d.name, err)
		}
	}
	if d.move.Load() != nil {
		return fmt.Errorf("disk %s is being moved; wait for that, or cancel it", d.name)
	}
	if h.unopened {
		return fmt.Errorf("disk %s has not opened since the last upgrade: %s", d.name, d.Status().Problem)
	}
	return d.deviceObstacle()
}

// Flush calls done, from any goroutine, when the requests that are in the store now are on stable
// media. A failure that was known before is on record, and is no error.
func (h *Held) Flush(done func(error)) {
	d := h.disk
	known := d.flush.failed.Load()
	h.flushes.Add(1)
	d.unit.Flush(func(err error) {
		defer h.flushes.Done()
		if err == nil || known {
			done(nil)
		} else {
			done(fmt.Errorf("disk %s: %w", d.name, err))
		}
	})
}

// Reservations returns all that the disk's hosts share, unless its store keeps that.
func (h *Held) Reservations() (doc scsi.ReservationDocument, own bool) {
	d := h.disk
	if d.reservations == nil || d.provider.Traits().Shared {
		return doc, false
	}
	return d.reservations.Load(), true
}

// Disown makes Retire leave the store, and the reservations, to the other process.
func (h *Held) Disown() {
	d := h.disk
	d.disowned.Store(true)
	if store, ok := backing.As[backing.Transferable](d.store); ok {
		store.Disown()
	}
}

// Legacy is what a disk takes over from another process.
type Legacy struct {
	Bequest
	// Descriptor is that of the store, while HasStore is set.
	Descriptor int
	// Reservations is nil if there are none to take over.
	Reservations *scsi.ReservationDocument
}

// Discard closes the descriptor. It may be called on nil.
func (l *Legacy) Discard() {
	if l != nil && l.HasStore {
		l.HasStore = false
		_ = syscall.Close(l.Descriptor) // The other process has flushed the store.
	}
}

// Inherit has the first Reconcile go on from a legacy.
func (d *Disk) Inherit(legacy *Legacy) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.legacy = legacy
}

// inheritReservations gives a store that no host has used yet the document of the legacy.
func (d *Disk) inheritReservations(store scsi.ReservationStore) error {
	if d.legacy == nil || d.legacy.Reservations == nil {
		return nil
	}
	return replaceDocument(store, store.Load().Revision, d.legacy.Reservations)
}

// takeLegacy opens the store as it was open, whatever the entry says now and wherever its path leads.
// After a failure it keeps a descriptor that is the only way to the data, for the next try.
func (d *Disk) takeLegacy() (err error) {
	legacy := d.legacy
	if legacy != nil && legacy.HasStore {
		err = d.openWith(legacy.OpenedAs, Request{Legacy: legacy})
		if err != nil && (legacy.Deleted || d.provider.Traits().Volatile) {
			return err
		}
		d.servedElsewhere = err == nil && legacy.Online
	}
	legacy.Discard()
	d.legacy = nil
	return err
}

// CheckSuccession says why hosts could not go on with the disk as a bequest has it, under this
// entry. record and damage are from state.Plan.Disk. It changes nothing, and may block on the store.
func (d *Disk) CheckSuccession(was Bequest, entry config.Disk, record state.Disk, damage error) error {
	if damage == nil && was.HasReservations {
		_, damage = readReservations(d.env.Dir.Reservations(d.key))
	}
	if damage == nil {
		damage = d.readMedium(entry)
	}
	shown, known := IdentityOf(entry, record), was.Identity.Serial != ""
	switch {
	case damage != nil && (was.Online || was.HasStore):
		return damage
	case damage != nil:
		return nil // It stays as it is.
	case known && !sameIdentity(shown, was.Identity):
		return errors.New("its identity would change, and hosts would take it for another disk")
	case known && blockSizeOf(entry, record) != was.BlockSize:
		return fmt.Errorf("its block size would change from %d to %d", was.BlockSize, blockSizeOf(entry, record))
	}
	if !was.Online || was.HasStore && !needsReopen(was.OpenedAs, d.placed(record.Moved, entry)) {
		return nil
	}
	if was.Deleted {
		return errors.New("its file is deleted, so it cannot be opened anew; `srptd status` says how to rescue it")
	}
	if preview := d.Preview(entry, record, nil); preview.Shape.State != admin.DiskOnline {
		return fmt.Errorf("it is being served, and would become %s: %w", preview.Shape.State, preview.Problem)
	}
	return nil
}

// sameIdentity takes an empty designator for an absent one.
func sameIdentity(a, b scsi.Identity) bool {
	plain := func(id scsi.Identity) scsi.Identity {
		id.NAA, id.EUI64 = append([]byte{}, id.NAA...), append([]byte{}, id.EUI64...)
		return id
	}
	return reflect.DeepEqual(plain(a), plain(b))
}
