package daemon

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/turn"
	"github.com/srptd/srptd/scsi"
)

// A store is taken to hang once it has been silent for storeWait. Nothing waits for it
// again then, and nothing more is started on it that would need a thread.

// silences returns how long each disk's store has kept a host's request or an operation waiting.
func silences(disks []*disk.Disk, stats map[scsi.StatsKey]*scsi.Stats) map[string]time.Duration {
	longest := map[string]time.Duration{}
	for _, k := range disks {
		longest[k.Name()] = k.Silence()
	}
	for key, flow := range stats {
		longest[key.Disk] = max(longest[key.Disk], flow.Overdue)
	}
	return longest
}

// sortOutHung divides disks into those whose stores are known to hang, and the others.
func (d *Daemon) sortOutHung(disks []*disk.Disk) (hung, others []*disk.Disk) {
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	target, _ := d.targetStatus(ctx) // Without an answer, the disks are just waited for.
	silence := silences(disks, target.Stats)
	for _, k := range disks {
		if silence[k.Name()] >= storeWait {
			hung = append(hung, k)
		} else {
			others = append(others, k)
		}
	}
	return hung, others
}

// reconcile brings the disks in step with their entries, and returns the failures.
func (d *Daemon) reconcile(disks []*disk.Disk) []error {
	hung, others := d.sortOutHung(disks)
	var failures []error
	for _, k := range hung {
		k.ReconcileLater()
		failures = append(failures, fmt.Errorf("disk %s: %w", k.Name(), errSlowStore))
	}
	return slices.Concat(d.eachDisk(others, func(k *disk.Disk) error { return turn.Do(k.Reconcile) }, storeWait), failures)
}

// allowThreads lifts Go's limit of 10,000 threads, past which it ends the program. Each hung
// store keeps a few, and there is no limit on disks.
func allowThreads() {
	const kernelLimit = 1 << 22 // PID_MAX_LIMIT
	debug.SetMaxThreads(kernelLimit)
}
