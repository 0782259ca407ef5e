package disk

import (
	"context"
	"fmt"
	"sync"
)

// HoldWrites returns once all that hosts have written is on stable media, and nothing changes the
// disk's data. Reads go on. It flushes before it holds, so that hosts wait only for a short second flush.
//
// The hold ends with release, which may be called more than once, or with ctx, whatever the store
// does. So work that relies on the hold is good only if ctx has not ended when that work has.
func (d *Disk) HoldWrites(ctx context.Context) (release func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	var hold writeHold
	context.AfterFunc(ctx, hold.release)
	go func() {
		outcome := fmt.Errorf("disk %s: it has been closed", d.name)
		_ = d.do(func() error { // Its error is the outcome.
			if !d.disowned.Load() {
				outcome = d.quiesce(ctx, &hold)
			}
			return nil
		})
		result <- outcome
	}()
	select {
	case err = <-result:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("disk %s: its store did not finish its writes in time: %w", d.name, context.Cause(ctx))
	}
	release = func() {
		hold.release()
		cancel()
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// quiesce runs under the disk's lock, since the unit must not be configured while it is flushed.
func (d *Disk) quiesce(ctx context.Context, hold *writeHold) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.flushUnit(); err != nil {
		return err
	}
	select {
	case <-hold.begin(d):
		return d.flushUnit()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *Disk) flushUnit() error {
	flushed := make(chan error, 1)
	d.unit.Flush(func(err error) { flushed <- err })
	if err := <-flushed; err != nil {
		return fmt.Errorf("disk %s: cannot flush it: %w", d.name, err)
	}
	return nil
}

// writeHold is a hold of a unit that any goroutine may release, even before it has begun.
type writeHold struct {
	mu       sync.Mutex
	released bool
	lift     func()
}

// begin returns a channel that is closed when earlier writes have left the store. After a release it never is.
func (h *writeHold) begin(d *Disk) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	drained := make(chan struct{})
	if !h.released {
		h.lift = d.unit.HoldWrites(func() { close(drained) })
	}
	return drained
}

func (h *writeHold) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lift != nil {
		h.lift()
	}
	h.released, h.lift = true, nil
}
