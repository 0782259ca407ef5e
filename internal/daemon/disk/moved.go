package disk

import (
	"fmt"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/state"
)

// at returns an entry with another path. One that is no path at all leads to no store.
func at(entry config.Disk, path string) config.Disk {
	parsed, err := config.NewDisk(entry.Name, path)
	entry.Kind, entry.Path, entry.RBD = parsed.Kind, parsed.Path, parsed.RBD
	if err != nil {
		entry.Kind, entry.Path = config.StorePath, path
	}
	return entry
}

// placedBy returns an entry with the path to which its disk has moved, if it still has the old one.
func placedBy(moved state.Moved, entry config.Disk) config.Disk {
	if moved.To == "" || entry.Path != moved.From {
		return entry
	}
	return at(entry, moved.To)
}

// settleMove follows the recording of the open store. If the entry's own path has led there, the move is history.
func (d *Disk) settleMove() error {
	path := d.entry.Load().Path
	if d.record.Moved.To == "" || path == d.record.Moved.From || path != d.openedAs.Path {
		return nil
	}
	record, err := d.env.Dir.SettleMove(d.key)
	if err == nil {
		d.record = record
		d.moved.Store(&record.Moved)
	}
	return err
}

// EditDue says what the operator has to change in a configuration file since the disk has moved, or is empty.
func (d *Disk) EditDue() string {
	moved, entry := d.moved.Load(), d.entry.Load()
	if moved.To == "" || entry.Path != moved.From || entry.Pos.Line == 0 {
		return ""
	}
	where := entry.Pos.String()
	if d.env.Pair != nil {
		where += ", on both machines,"
	}
	return fmt.Sprintf("it is served from the place that it has moved to; in the [[disk]] table at %s set path = %q and run `srptd reload`; "+
		"the old copy, %q, is out of date, and is yours to delete", where, moved.To, moved.From)
}
