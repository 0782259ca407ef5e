package pool

import (
	"context"
	"errors"
	"time"
)

const idlePoll = 10 * time.Millisecond

// AwaitIdle returns once the calls that have been given up, and their undoing, can no longer change
// the pool, however long that takes. It does not wait for Space and List.
func AwaitIdle(p Pool) {
	switch p := p.(type) {
	case *manager:
		for p.working.Load() > 0 {
			time.Sleep(idlePoll)
		}
	case *client:
		// Any other failure means that the helper has gone, and its tools with it.
		for p.doubt.Swap(false) && errors.Is(p.change(context.Background(), request{Operation: opIdle}), ErrTimeout) {
			p.doubt.Store(true)
		}
	}
}

// changes reports whether an operation may change a pool.
func (o operation) changes() bool { return o != opSpace && o != opList && o != opIdle }

// awaitIdle is the helper's side of AwaitIdle. A call that was made before it has been accepted before it.
func (h *Helper) awaitIdle(ctx context.Context, p Pool) error {
	m, _ := p.(*manager)
	for h.changing.Load() > 0 || m != nil && m.working.Load() > 0 {
		if pause(ctx, idlePoll) != nil {
			return ErrTimeout
		}
	}
	return nil
}
