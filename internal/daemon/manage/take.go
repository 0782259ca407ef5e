package manage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/api"
)

// activity is what an operation does to the disks that it has taken.
type activity struct {
	// doing completes "disk NAME is ".
	doing string
	// lengthy is set if it lasts as long as copying a disk does. Others then do not wait for it, and
	// the disk can be mapped meanwhile, unless its record says that it is not served.
	lengthy bool
}

// holder is the operation that has some disks.
type holder struct {
	activity
	done chan struct{}
}

// termKey finds, in an operation's context, the term that it belongs to.
type termKey struct{}

// operation is the sole use of some disks.
type operation struct {
	// ctx ends only when the manager stops. A caller that goes away leaves nothing half done.
	ctx context.Context
	// end must be called once.
	end func()
}

// take waits for the sole use of the disks with these names, which need not exist, and
// then ends their unfinished operations. It fails if it cannot.
func (m *Manager) take(ctx context.Context, a activity, names ...string) (*operation, error) {
	op, err := m.takeAsIs(ctx, a, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := m.settle(op.ctx, name); err != nil {
			op.end()
			return nil, err
		}
	}
	return op, nil
}

// takeAsIs leaves unfinished operations alone.
func (m *Manager) takeAsIs(ctx context.Context, a activity, names ...string) (*operation, error) {
	if _, err := m.target.Catalog(); err != nil {
		return nil, err
	}
	// A call to a pool may take a minute, and so may the undoing of it.
	deadline := time.After(2*time.Minute + storeWait)
	for {
		op, name, other, err := m.tryTake(a, names)
		switch {
		case other == nil:
			return op, err
		case other.lengthy:
			return nil, other.refusal(name)
		}
		select {
		case <-other.done:
		case <-deadline:
			return nil, other.refusal(name)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (h *holder) refusal(name string) error {
	return api.Conflict.Errorf("disk %s is %s; try again when that has ended", name, h.doing)
}

// tryTake takes all the disks, or returns one that another has.
func (m *Manager) tryTake(a activity, names []string) (op *operation, busy string, other *holder, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.term
	if t == nil {
		return nil, "", nil, errStopped
	}
	for _, name := range names {
		if other := m.busy[name]; other != nil {
			return nil, name, other, nil
		}
	}
	h := &holder{a, make(chan struct{})}
	for _, name := range names {
		m.busy[name] = h
	}
	t.work.Add(1)
	ctx := context.WithValue(t.ctx, termKey{}, t)
	return &operation{ctx: ctx, end: func() {
		m.unlockShared(ctx, names)
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, name := range names {
			delete(m.busy, name)
		}
		close(h.done)
		t.work.Done()
	}}, "", nil, nil
}

// awaitBrief waits until no operation but a lengthy one has a disk.
func (m *Manager) awaitBrief(ctx context.Context, name string) error {
	m.mu.Lock()
	h := m.busy[name]
	m.mu.Unlock()
	if h == nil || h.lengthy {
		return nil
	}
	select {
	case <-h.done:
		return nil
	case <-time.After(storeWait):
		return h.refusal(name)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Pause stops the manager unless an operation is in progress, for an upgrade. Start undoes it.
func (m *Manager) Pause() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if names := slices.Sorted(maps.Keys(m.busy)); len(names) > 0 {
		return fmt.Errorf("disk %s is %s; try again when that has ended", names[0], m.busy[names[0]].doing)
	}
	for r := range m.readings {
		return r.refusal(r.snapshots[0])
	}
	if m.term != nil {
		m.term.end(errStopped)
		m.term = nil
	}
	return nil
}
