package disk

import (
	"cmp"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// view is an immutable picture of a disk at its last change of state, for those who
// must not wait for an operation.
type view struct {
	state    admin.DiskState
	cause    error
	unit     scsi.DiskConfig // as hosts are shown it
	size     int64
	readOnly bool
	provider Provider
	openedAs config.Disk
	file     FileID // zero unless the disk is online on a regular file
}

func (d *Disk) newView(cause error) *view {
	var store backing.Store
	if d.state == admin.DiskOnline {
		store = d.served()
	}
	v := &view{state: d.state, cause: cause, unit: d.unitConfig(store), size: d.record.Store.Size, provider: d.provider, openedAs: d.openedAs}
	v.readOnly = v.unit.ReadOnly
	if store != nil {
		info := store.Info()
		v.size, v.readOnly = info.Size, v.readOnly || info.ReadOnly
		v.file = d.openFile()
	}
	return v
}

// commonPhysicalBlock is the largest that every host takes. A zvol reports 16 KiB.
const commonPhysicalBlock = 4096

// unitConfig returns the logical unit with this store, which may be nil.
func (d *Disk) unitConfig(store backing.Store) scsi.DiskConfig {
	entry := d.wanted()
	unit := scsi.DiskConfig{
		Identity:         IdentityOf(entry, d.record),
		Store:            store,
		Passthrough:      d.passesThrough(),
		Appearance:       d.standIn(),
		Expected:         d.state.Retried(),
		BlockSize:        blockSizeOf(entry, d.record),
		Drive:            DriveOf(entry),
		SaveTray:         d.saveTray,
		AtomicSize:       entry.AtomicWriteSize,
		PhysicalBlock:    entry.PhysicalBlockSize,
		ReadOnly:         entry.ReadOnly,
		Writeback:        entry.Cache == config.WriteBack,
		AlwaysWriteback:  d.record.AlwaysWriteback,
		OnCacheHidden:    d.noteCacheHidden,
		Thick:            !entry.Thin,
		Thresholds:       store != nil && d.hasKnownSpace(),
		KeepReservations: entry.KeepReservations,
		Ailment:          d.ailment,
		OnError:          d.noteFailure,
		OnRecovery:       d.failures.noteRecovery,

		Reservations:        d.reservations,
		ReservationsUnknown: d.reservations == nil,
	}
	if unit.PhysicalBlock == 0 && d.record.CapPhysicalBlock && store != nil && store.Info().PhysicalBlock > commonPhysicalBlock {
		unit.PhysicalBlock = commonPhysicalBlock
	}
	// A shared disk has the reservations of all its targets, and never any of its own.
	if shared, ok := backing.As[SharedStore](store); ok {
		unit.Reservations, unit.MaxAge = shared.Reservations()
	} else if last := d.provider.Reservations(); last != nil {
		unit.Reservations, unit.ReservationsUnknown = last, true
	}
	return unit
}

// IdentityOf gives no designator unless it can give all. With only some, a host would
// take the disk for another.
func IdentityOf(entry config.Disk, record state.Disk) scsi.Identity {
	pinned := entry.Identity
	id := scsi.Identity{Vendor: cmp.Or(pinned.Vendor, "SRPTD"), Model: cmp.Or(pinned.Model, "Disk")}
	if entry.Type == config.TypeCDROM {
		id.Model = cmp.Or(pinned.Model, "CD-ROM")
	}
	if record.Serial != "" && (len(record.NAA) != 0 || pinned.NoNAA) {
		id.Serial, id.NAA, id.EUI64, id.T10 = record.Serial, record.NAA, pinned.EUI64, pinned.T10
	}
	return id
}
