package daemon

import (
	"fmt"
	"strings"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
)

// mediumReport is the answer to an insert or an eject that has succeeded.
func mediumReport(k *disk.Disk, action admin.DiskAction) admin.Report {
	status := k.Status()
	report := admin.Report{Changes: []string{fmt.Sprintf("disk %s has no medium", k.Name())}}
	if action == admin.Insert {
		report.Changes[0] = fmt.Sprintf("disk %s has %q", k.Name(), status.Path)
	}
	if status.Problem != "" {
		report.Warnings = []string{fmt.Sprintf("disk %s: %s", k.Name(), status.Problem)}
	}
	return report
}

// lockedDiscs finds the CD-ROM drives whose new paths would take a disc from under a host.
func lockedDiscs(old, next *generation) (dangers []danger) {
	for i, k := range next.disks {
		if old.named[k.Name()] != k {
			continue
		}
		if hosts := k.LockedAgainst(next.cfg.Disks[i]); len(hosts) != 0 {
			dangers = append(dangers, danger{
				fmt.Sprintf("the disc in drive %s would be replaced, and is locked in by host %s", k.Name(), strings.Join(hosts, ", ")),
				"unmount it and run `eject` there",
			})
		}
	}
	return dangers
}
