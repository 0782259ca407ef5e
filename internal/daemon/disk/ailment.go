package disk

import (
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/scsi"
)

// ailment is what hosts' SMART tools are told. It runs on a poller.
func (d *Disk) ailment() scsi.Ailment {
	now, found := d.view.Load().state, d.findings.Load()
	switch {
	case d.flush.failed.Load(): // It comes first, since it outlasts the store's return.
		return scsi.FlushFailed
	case now == admin.DiskMissing, now == admin.DiskFailed, now == admin.DiskShrunk, now == admin.DiskDifferent,
		found.where.Deleted, found.damage != nil:
		return scsi.StoreLost
	}
	return scsi.NoAilment
}
