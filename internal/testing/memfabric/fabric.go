// Package memfabric is an RDMA fabric in memory, for tests. It gives a target the
// interfaces of package srp and gives hosts an initiator.Dialer.
//
// It is as strict as hardware. What a peer or the network can cause is reported
// as hardware reports it, in completions and events. What only a bug in the local
// code can cause is also recorded as a violation, which Check returns.
package memfabric

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/srptd/srptd/srp"
)

// Faults are the chances, from 0 to 1, that a stepped fabric misbehaves when it
// is about to execute a work request.
type Faults struct {
	// Stall holds the queue pair for up to maxStall steps.
	Stall float64
	// Fail ends the connection, with none, some or all of the data moved.
	Fail float64
}

const (
	maxStall      = 200
	maxViolations = 20
)

// Stats counts what a fabric has done.
type Stats struct {
	Sends, Writes, Reads int
	// NotReady counts the times that a message found no receive buffer, and
	// HostNotReady those of them in which it was a target's message.
	NotReady, HostNotReady int
	// LostReceives counts SRQ buffers that were consumed and never completed.
	LostReceives int
	// DiscardedReceives counts SRQ buffers whose completions were waiting in a
	// working completion queue when their queue pair was destroyed.
	DiscardedReceives int
}

// Fabric is a network of devices. It and everything made from it may be used
// from any goroutine.
type Fabric struct {
	mu      sync.Mutex
	stepped bool
	rng     *rand.Rand
	faults  Faults
	steps   uint64

	devices    []*Device // Those not closed.
	serial     uint64    // Numbers devices and hosts.
	active     []*qp     // Pairs that may have something to do.
	news       []*Device // Devices with events to deliver.
	delivering bool      // Some goroutine is delivering events.
	stats      Stats
	violations []error
	arena      *Arena
	newest     *waiter
}

// New returns an immediate fabric: work executes when it is posted, and events
// are delivered on the goroutine that caused them or on one already delivering.
func New() *Fabric { return &Fabric{} }

// NewStepped returns a fabric on which nothing moves, and no memory is touched,
// except in Step. Its Waiters never block. The same seed and the same calls give
// the same results.
func NewStepped(seed uint64) *Fabric {
	return &Fabric{stepped: true, rng: rand.New(rand.NewPCG(seed, 0x737270))} //nolint:gosec // Repeatable on purpose.
}

// SetFaults changes how a stepped fabric misbehaves. At first it does not.
func (f *Fabric) SetFaults(faults Faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults
}

// Step does one thing, chosen by the seed: it executes a work request, reports
// one that was executed, or delivers an event. Order is kept only within a queue
// and within the events of a device. Step returns false if there is nothing to do.
func (f *Fabric) Step() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.steps++
	for f.stepped && len(f.active)+len(f.news) > 0 {
		i := f.rng.IntN(len(f.active) + len(f.news))
		if i >= len(f.active) {
			f.deliverLocked(i - len(f.active))
			return true
		}
		if f.advanceLocked(i) {
			return true
		}
	}
	return false
}

// advanceLocked gives active pair i a turn, and drops it from the list if it is idle.
func (f *Fabric) advanceLocked(i int) bool {
	if f.active[i].advance() {
		return true
	}
	f.active[i].active = false
	f.active = removeAt(f.active, i)
	return false
}

// deliverLocked hands over the oldest event of news[i], with the lock released.
func (f *Fabric) deliverLocked(i int) {
	d := f.news[i]
	event := d.events.pop()
	if d.events.len() == 0 {
		f.news = removeAt(f.news, i)
	}
	f.mu.Unlock()
	defer f.mu.Lock()
	d.deliver(event)
}

// unlock ends every call that can cause work or events. An immediate fabric
// first runs until it is idle.
func (f *Fabric) unlock() {
	defer f.mu.Unlock()
	if f.stepped {
		return
	}
	for len(f.active) > 0 {
		f.advanceLocked(0)
	}
	if f.delivering {
		return
	}
	f.delivering = true
	for len(f.news) > 0 {
		f.deliverLocked(0)
	}
	f.delivering = false
}

func (f *Fabric) chance(p float64) bool { return f.stepped && p > 0 && f.rng.Float64() < p }

// Stats returns the counts so far.
func (f *Fabric) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stats
}

// Violations returns the misuses so far, or nil.
func (f *Fabric) Violations() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.violations...)
}

// Check is for the end of a test: it returns the violations and the leaks, or nil.
func (f *Fabric) Check() error {
	errs := []error{f.Violations()}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range f.devices {
		errs = append(errs, fmt.Errorf("%s: not closed; it holds %+v", d.info.Name, d.usage))
	}
	return errors.Join(errs...)
}

func (d *Device) violate(format string, args ...any) error {
	err := fmt.Errorf("%s: %s", d.info.Name, fmt.Sprintf(format, args...))
	if len(d.f.violations) < maxViolations {
		d.f.violations = append(d.f.violations, err)
	}
	return err
}

func (d *Device) emit(event srp.Event) {
	if d.events.len() == 0 {
		d.f.news = append(d.f.news, d)
	}
	d.events.push(event)
}
