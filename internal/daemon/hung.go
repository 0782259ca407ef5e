package daemon

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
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

// closingDisks are those that have left the configuration, and whose stores are still open.
type closingDisks struct {
	mu sync.Mutex
	// overdue is true for those that their reload has given up waiting for.
	overdue map[*disk.Disk]bool
}

func (c *closingDisks) add(disks []*disk.Disk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.overdue == nil {
		c.overdue = map[*disk.Disk]bool{}
	}
	for _, k := range disks {
		c.overdue[k] = false
	}
}

func (c *closingDisks) remove(k *disk.Disk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.overdue, k)
}

func (c *closingDisks) markOverdue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k := range c.overdue {
		c.overdue[k] = true
	}
}

func (c *closingDisks) problems() (problems []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, overdue := range c.overdue {
		if overdue {
			problems = append(problems, fmt.Sprintf("disk %s was removed, but its store has not closed: srptd still locks it, and writes to it may yet land; check the storage", k.Name()))
		}
	}
	slices.Sort(problems)
	return problems
}

// allowThreads lifts Go's limit of 10,000 threads, past which it ends the program. Each hung
// store keeps a few, and there is no limit on disks.
func allowThreads() {
	const kernelLimit = 1 << 22 // PID_MAX_LIMIT
	debug.SetMaxThreads(kernelLimit)
}
