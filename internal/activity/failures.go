package activity

import (
	"slices"
	"sync"
	"time"
)

// keptFailures is how many different failures of each weight a disk remembers.
const keptFailures = 5

// Failure stands for the commands of one host, with one operation code, that failed in the same way.
type Failure struct {
	// Command is the last of them.
	Command
	First, Last time.Time
	Count       uint64
}

// Failures are a disk's last failed commands. The zero value has none. Any goroutine may call its methods.
type Failures struct {
	mu sync.Mutex
	// Faults and refusals are kept apart, so that a host's mistakes cannot push out the store's. The newest is last.
	faults, refusals []Failure
}

// The sense keys (SPC-4 4.5.6).
const (
	noSense, recoveredError, notReady, mediumError = 0x0, 0x1, 0x2, 0x3
	hardwareError, illegalRequest, unitAttention   = 0x4, 0x5, 0x6
	blankCheck, abortedCommand, miscompare         = 0x8, 0xb, 0xe
)

// routine reports whether a command's failure is an answer that healthy hosts get from healthy disks.
func (c *Command) routine() bool {
	const testUnitReady, compareAndWrite = 0x00, 0x89
	const noMedium, portInStandby = 0x3a, 0x040b
	if c.Status != CheckCondition {
		return c.Status == Good
	}
	switch code := c.Sense.Code(); c.Sense.Key() {
	case unitAttention, noSense, recoveredError, blankCheck: // A tape tells of filemarks and of the end of its data so.
		return true
	case illegalRequest:
		return c.probes()
	case notReady:
		return code>>8 == noMedium && (c.CDB[0] == testUnitReady || c.probes()) || code == portInStandby
	case miscompare:
		return c.CDB[0] == compareAndWrite // Another host has the lock.
	}
	return false
}

// probes reports whether the command is one by which hosts find out what a device has.
func (c *Command) probes() bool {
	switch c.CDB[0] {
	case 0x12, 0x1a, 0x5a, 0x4d, 0x1c, 0x25, 0x9e, 0xa3, 0xa2, 0x84, 0x37, 0xb7: // inquiries, pages, capacity and reports
		return true
	case 0x85, 0xa1: // ATA PASS-THROUGH, which udev and smartctl try
		return true
	case 0x43, 0x46, 0x4a, 0x51, 0x52, 0xac, 0xad:
		return c.Device == Optical
	}
	return false
}

// fault reports whether the failure is the storage's.
func (c *Command) fault() bool {
	const noSpace, copyReadError, copyWriteError, storeGone, storeUnreachable = 0x2707, 0x1100, 0x0c00, 0x0403, 0x0800
	key := c.Sense.Key()
	return key == mediumError || key == hardwareError || key == abortedCommand ||
		slices.Contains([]uint16{noSpace, copyReadError, copyWriteError, storeGone, storeUnreachable}, c.Sense.Code()) && c.CDB[0] != 0
}

// Note remembers a command that was not answered GOOD, unless that is routine.
func (f *Failures) Note(c *Command) {
	if c.routine() {
		return
	}
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	list := &f.refusals
	if c.fault() {
		list = &f.faults
	}
	next := Failure{Command: *c, First: now, Last: now, Count: 1}
	at := slices.IndexFunc(*list, func(old Failure) bool {
		return old.From.Host == c.From.Host && old.CDB[0] == c.CDB[0] && old.Status == c.Status && old.Sense == c.Sense
	})
	if at >= 0 {
		next.First, next.Count = (*list)[at].First, (*list)[at].Count+1
		*list = slices.Delete(*list, at, at+1)
	} else if len(*list) == keptFailures {
		*list = slices.Delete(*list, 0, 1)
	}
	*list = append(*list, next)
}

// List returns the failures, the newest first.
func (f *Failures) List() []Failure {
	f.mu.Lock()
	all := slices.Concat(f.refusals, f.faults)
	f.mu.Unlock()
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b Failure) int { return b.Last.Compare(a.Last) })
	return all
}
