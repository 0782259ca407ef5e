package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"
)

// maxCalls bounds the threads and processes that a hung pool can keep.
const maxCalls = 32

// call is one request to a manager.
type call[T any] struct {
	what    string
	volumes []ID
	// work is given a survey of the volumes. Before its first change it may set undo,
	// which runs if it fails, or if it succeeds after the caller has stopped waiting.
	work func(ctx context.Context, s *survey, undo *undoer) (T, error)
}

type undoer func(ctx context.Context) error

// run does a call on a goroutine of its own, since a system call or a process in a hung pool
// cannot be interrupted. That goroutine keeps the volumes' turn until it has really ended.
func (c call[T]) run(ctx context.Context, m *manager) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := bounded(ctx, m.timeout)
	defer cancel()
	var none T
	release, err := m.admit(ctx, c.volumes)
	if err != nil {
		return none, describe(m.spec, c.what, err)
	}
	done := make(chan result) // Unbuffered, so both sides agree on whether the caller got the result.
	go func() {
		defer release()
		var r result
		var undo undoer
		s, err := m.driver.survey(ctx, c.volumes)
		r.err = err
		if err == nil {
			r.value, r.err = c.work(ctx, s, &undo)
		}
		if r.err != nil {
			if err := undo.run(ctx, m.timeout); err != nil {
				r.err = fmt.Errorf("%w (and undoing it failed: %s)", r.err, err.Error())
			}
		}
		select {
		case done <- r:
		case <-ctx.Done():
			if r.err == nil {
				_ = undo.run(ctx, m.timeout) // Nobody is left to tell. List shows what remains.
			}
		}
	}()
	select {
	case r := <-done:
		if r.err == nil {
			return r.value, nil
		}
		if ctx.Err() == nil {
			return none, describe(m.spec, c.what, r.err)
		}
	case <-ctx.Done():
	}
	return none, describe(m.spec, c.what, ctx.Err())
}

func (u undoer) run(ctx context.Context, timeout time.Duration) error {
	if u == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	return u(ctx)
}

// bounded gives a context a deadline if it has none.
func bounded(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// describe names the pool and the call, and sorts the system's errors into ours.
func describe(spec Spec, what string, err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = ErrTimeout
	case errors.Is(err, syscall.ETIMEDOUT):
		err = fmt.Errorf("%w: %w", ErrTimeout, err)
	case errors.Is(err, syscall.EFBIG):
		err = fmt.Errorf("%w: its file system holds no file of that size (ext4 ends just below 16 TiB); use a smaller disk, or a pool on XFS", ErrUnsupported)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		err = fmt.Errorf("%w: %w", ErrFull, err)
	}
	return fmt.Errorf("pool %s: %s: %w", spec, what, err)
}

// admit waits for the volumes' turn, and then for a slot.
func (m *manager) admit(ctx context.Context, ids []ID) (release func(), err error) {
	if err := checkIDs(ids...); err != nil {
		return nil, err
	}
	giveBack, err := m.turns.take(ctx, ids...)
	if err != nil {
		return nil, err
	}
	select {
	case m.slots <- struct{}{}:
		if len(ids) == 0 {
			return func() { <-m.slots; giveBack() }, nil
		}
		m.working.Add(1)
		return func() { <-m.slots; giveBack(); m.working.Add(-1) }, nil
	case <-ctx.Done():
		giveBack()
		return nil, ctx.Err()
	}
}

// turns is a lock for each ID.
type turns struct {
	mu   sync.Mutex
	held map[ID]chan struct{} // closed when it is given back
}

// take gets all the locks at once, so a call that waits holds none.
func (t *turns) take(ctx context.Context, ids ...ID) (giveBack func(), err error) {
	ids = slices.Clone(ids)
	mine := make(chan struct{})
	for other := t.try(ids, mine); other != nil; other = t.try(ids, mine) {
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, id := range ids {
			delete(t.held, id)
		}
		close(mine)
	}, nil
}

func (t *turns) try(ids []ID, mine chan struct{}) (other chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if t.held[id] != nil {
			return t.held[id]
		}
	}
	if t.held == nil {
		t.held = map[ID]chan struct{}{}
	}
	for _, id := range ids {
		t.held[id] = mine
	}
	return nil
}
