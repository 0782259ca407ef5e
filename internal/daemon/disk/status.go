package disk

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
)

// Status waits for no store and no operation.
func (d *Disk) Status() admin.Disk {
	v, entry := d.view.Load(), d.wanted()
	status := admin.Disk{
		Name: d.name, Path: entry.Path, State: v.state, Size: v.size, BlockSize: v.unit.BlockSize,
		ReadOnly: v.readOnly, Cache: string(entry.Cache), FlushFailed: d.flush.failed.Load(),
	}
	if !d.Label().Hidden {
		status.Serial, status.NAA = v.unit.Identity.Serial, hex.EncodeToString(v.unit.Identity.NAA)
	}
	if last := d.failures.last.Load(); last != nil {
		status.LastError = &admin.StoreError{Error: last.err.Error(), Time: last.at}
	}
	DescribeReservations(d.unit, &status)
	status.FailedCommands = admin.FailedCommands(d.unit.Failures())
	DescribeDrive(d.unit, v.unit.Drive, &status)

	var problems []string
	failure, ungrown := d.failures.problem(), *d.ungrown.Load()
	switch {
	case v.state == retired:
		status.State, problems = admin.DiskOffline, []string{"it has been closed"}
	case v.state != admin.DiskOnline:
		problems = []string{d.explain(v.state, cmp.Or(v.cause, ErrPending)).Error()}
	case failure != "" && !status.FlushFailed:
		problems = []string{failure}
	case ungrown != nil:
		problems = []string{ungrown.Error()}
	}
	status.Problem = strings.Join(append(d.Troubles(), problems...), ". Also, ")
	d.describeDevice(&status)
	v.provider.Describe(&status)
	return status
}

// Troubles returns what is wrong with the disk, apart from its state and its last failed request.
func (d *Disk) Troubles() []string {
	troubles := d.findings.Load().problems()
	if edit := d.EditDue(); edit != "" {
		troubles = append(troubles, edit)
	}
	if unit := d.view.Load().unit; unit.Store != nil && unit.AtomicSize != 0 {
		if err := checkAtomic(d.wanted(), unit.BlockSize, unit.Store.Info()); err != nil {
			troubles = append(troubles, fmt.Sprintf("hosts are offered no atomic writes: %v", err))
		}
	}
	if d.flush.failed.Load() {
		trouble := fmt.Sprintf("%v with `srptd disk reopen %s`", backing.ErrFlushFailed, d.name)
		if d.flush.unsaved.Load() {
			trouble += " (this is not on record yet, so mend the state directory before a restart)"
		}
		troubles = append(troubles, trouble)
	}
	return troubles
}

// HoldsDeleted reports whether the disk was last seen to hold the only way to a deleted file.
func (d *Disk) HoldsDeleted() bool { return d.findings.Load().where.Deleted }
