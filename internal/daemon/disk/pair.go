package disk

import (
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// Pair is what the disks of an active/standby pair need of it.
type Pair interface {
	// Unit returns the logical unit by which the standby has shown this disk, or nil.
	Unit(name string, id state.DiskID) *scsi.Disk
	// Turning reports whether the machine is changing its role. A disk then keeps its appearance while it has no store.
	Turning() bool
	// Reservations returns the store of a disk's reservations, given what was saved, if anything.
	Reservations(name string, saved []byte, save func([]byte) error) (scsi.ReservationStore, error)
	// Changed says that hosts may see a disk differently. It does not block.
	Changed()
}

// Face returns what hosts learn of the disk even while it has no store.
func (d *Disk) Face() (identity scsi.Identity, blockSize int) {
	unit := d.view.Load().unit
	return unit.Identity, unit.BlockSize
}

// standIn returns the appearance that the disk has in place of a store, or nil. One that is
// retired keeps its own, since the standby goes on showing it.
func (d *Disk) standIn() *scsi.Appearance {
	if d.env.Pair == nil || d.unit == nil || d.state != retired && !d.env.Pair.Turning() {
		return nil
	}
	if appearance, ok := d.unit.Appearance(); ok {
		return &appearance
	}
	return nil
}
