package disk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Shape is the part of a disk that its store decides.
type Shape struct {
	State admin.DiskState
	Size  int64
}

// Shape returns the disk's present shape.
func (d *Disk) Shape() Shape {
	v := d.view.Load()
	return Shape{State: v.state, Size: v.size}
}

// Preview is what Reconcile would make of a disk.
type Preview struct {
	Shape Shape
	// Problem is what Reconcile would return.
	Problem error
}

// Reopens reports whether an entry would close the store that the disk is served from.
func (d *Disk) Reopens(entry config.Disk) bool {
	v, entry := d.view.Load(), d.placed(*d.moved.Load(), entry)
	sameMemory := v.provider.Traits().Volatile && v.openedAs.Path == entry.Path
	return v.state == admin.DiskOnline && needsReopen(v.openedAs, entry) && !sameMemory
}

// Preview tries an entry without changing anything. record and damage are from state.Plan.Disk.
// It may block on the store. It cannot tell that another program holds a store.
func (d *Disk) Preview(entry config.Disk, record state.Disk, damage error) Preview {
	if d.previewing.start() {
		defer d.previewing.stop()
	}
	v := d.view.Load()
	stays := v.state == admin.DiskOnline && !d.Reopens(entry)
	entry = d.placed(record.Moved, entry)
	provider := d.env.NewProvider(entry)
	request := Request{Entry: entry, Record: record, Log: d.log}
	preview := Preview{Shape: Shape{State: admin.DiskOnline, Size: v.size}}
	if v.state == admin.DiskBadState && damage == nil {
		_, damage = readReservations(d.env.Dir.Reservations(d.key))
	}
	switch {
	case damage != nil:
		return Preview{Shape: Shape{State: stateAfter(damage)}, Problem: damage}
	case stays && provider.Traits().Volatile && int64(entry.Size) > v.size:
		preview.Problem = cannotGrow(entry.Size, errMemoryKeepsSize)
		return preview
	case stays && (provider.Traits().Volatile || entry.Type == config.TypeCDROM || d.findings.Load().where.Displaced):
		return preview
	case !record.HasStore:
		request.GrowTo = int64(entry.Size)
	}
	store, err := examine(provider, request)
	if err != nil && stays && d.displacedNow() {
		return preview // It is served from the store that it has open.
	}
	if err != nil {
		preview.Shape.State = stateAfter(err)
		preview.Problem = err
		return preview
	}
	preview.Shape.Size, request.GrowTo = store.Size, int64(entry.Size)
	if store.Size >= request.GrowTo {
		return preview
	}
	grown, err := provider.Examine(request)
	if err != nil {
		preview.Problem = cannotGrow(entry.Size, err)
	} else {
		preview.Shape.Size = grown.Size
	}
	return preview
}

// displacedNow does not wait for the next checkup.
func (d *Disk) displacedNow() bool {
	_ = d.do(d.checkup) // What it finds is logged and shown by status.
	return d.findings.Load().where.Displaced
}

// examine makes the checks of bringOnline.
func examine(provider Provider, request Request) (state.Store, error) {
	if request.Record.Offline {
		return state.Store{}, errOffline
	}
	if err := checkKind(request.Entry, provider.Traits(), request.Record); err != nil {
		return state.Store{}, err
	}
	store, err := provider.Examine(request)
	if err != nil {
		return store, err
	}
	return store, cmp.Or(request.Record.CheckStore(store), checkBlockSize(request.Entry, request.Record, store))
}

// Explain words a preview's problem as Reconcile would, or returns nil.
func (d *Disk) Explain(preview Preview) error {
	if preview.Problem == nil {
		return nil
	}
	return fmt.Errorf("disk %s: %w", d.name, d.explain(preview.Shape.State, preview.Problem))
}

// WouldLoseData looks whether Retire would close the only way to a deleted file, and then
// says how to rescue it. It may block on the store.
func (d *Disk) WouldLoseData() error {
	return d.do(func() error {
		if d.deleted() {
			return errors.New(d.findings.Load().where.Problem)
		}
		return nil
	})
}
