package disk

import (
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
)

// PrepareSnapshot flushes the disk while its writes go on, or says why what is at its path may not
// be what its hosts have written. A disk that the operator has taken offline passes as it is.
func (d *Disk) PrepareSnapshot() error {
	outcome := fmt.Errorf("disk %s: it has been closed", d.name)
	_ = d.do(func() error { // Its error is the outcome.
		if !d.disowned.Load() {
			outcome = d.prepareSnapshot()
		}
		return nil
	})
	return outcome
}

func (d *Disk) prepareSnapshot() error {
	const anyway = "for a snapshot of whatever its store holds, first run `srptd disk offline %[1]s`"
	switch {
	case d.deleted(), d.findings.Load().where.Displaced:
		return fmt.Errorf("disk %s is not at its path: %s", d.name, d.findings.Load().where.Problem)
	case d.state == admin.DiskOffline:
		return nil
	case d.state != admin.DiskOnline:
		return fmt.Errorf("disk %[1]s is not online, but %[2]s; see `srptd disk show %[1]s` or, "+anyway, d.name, d.state)
	case d.flush.failed.Load():
		return fmt.Errorf("disk %[1]s: %[2]w; "+anyway, d.name, backing.ErrFlushFailed)
	}
	return d.flushUnit()
}
