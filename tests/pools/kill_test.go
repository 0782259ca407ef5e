//go:build guest || rbd

package pools

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/internal/daemon/pool"
)

type operation func(context.Context, pool.Pool) error

// killAfter runs an operation on a volume, and lets it make only so many changes. It then ends
// as a killed process would: what it has open is closed, and nothing is undone.
func (s *subject) killAfter(t *testing.T, steps int32, volume pool.ID, op operation) (killed bool) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var count atomic.Int32
	p := s.direct(t, func(string) {
		if count.Add(1) > steps {
			cancel()
			runtime.Goexit()
		}
	})
	err := op(ctx, p)
	if count.Load() <= steps {
		must(t, err)
		return false
	}
	wantError(t, p.Create(t.Context(), volume, 0), pool.ErrInvalid) // This waits for the operation's end.
	return true
}

// atEachStep calls round with 1, 2 and so on, until its operation was not killed.
func atEachStep(round func(steps int32) (killed bool)) {
	for steps := int32(1); round(steps); {
		steps++
	}
}

func (s *subject) kills(t *testing.T) {
	ctx := t.Context()
	a, model := s.written(t)
	b, other := s.written(t)
	old := ref(a, newID())
	must(t, s.Snapshot(ctx, old.Snapshot, a))

	// A volume is whole or refused, whenever its making or deleting ends.
	wholeOrRefused := func(id pool.ID, want []byte) {
		t.Helper()
		if _, err := s.Path(ctx, id); !errors.Is(err, pool.ErrNotFound) && !errors.Is(err, pool.ErrUnfinished) {
			s.holds(t, id, want)
		}
	}
	for _, cloned := range []bool{false, true} {
		atEachStep(func(steps int32) bool {
			id, want := newID(), make([]byte, 4*mib)
			add := func(ctx context.Context, p pool.Pool) error { return p.Create(ctx, id, 4*mib) }
			if cloned {
				want, add = model, func(ctx context.Context, p pool.Pool) error { return p.Clone(ctx, id, old) }
			}
			killed := s.killAfter(t, steps, id, add)
			wholeOrRefused(id, want)
			must(t, add(ctx, s))
			s.holds(t, id, want)
			must(t, s.Delete(ctx, id))
			if killed {
				id = newID()
				s.killAfter(t, steps, id, add)
				must(t, s.Delete(ctx, id))
			}
			return killed
		})
	}
	atEachStep(func(steps int32) bool {
		id := newID()
		must(t, s.Clone(ctx, id, old))
		killed := s.killAfter(t, steps, id, func(ctx context.Context, p pool.Pool) error { return p.Delete(ctx, id) })
		wholeOrRefused(id, model)
		must(t, s.Delete(ctx, id))
		return killed
	})

	now := slices.Clone(model)
	atEachStep(func(steps int32) bool {
		id := newID()
		take := func(ctx context.Context, p pool.Pool) error { return p.Snapshot(ctx, id, a, b) }
		killed := s.killAfter(t, steps, a, take)
		if killed { // What was taken before these writes must not be kept.
			s.serve(t, a, func(d disk) { d.scribble(t, now, 0, 4*kib) })
			s.serve(t, b, func(d disk) { d.scribble(t, other, 0, 4*kib) })
		}
		must(t, take(ctx, s))
		s.snapshotHolds(t, ref(a, id), now)
		s.snapshotHolds(t, ref(b, id), other)
		return killed
	})

	atEachStep(func(steps int32) bool {
		s.serve(t, a, func(d disk) { d.scribble(t, now, 0, 4*mib) })
		killed := s.killAfter(t, steps, a, func(ctx context.Context, p pool.Pool) error { return p.Rollback(ctx, old) })
		if _, err := s.Path(ctx, a); !errors.Is(err, pool.ErrUnfinished) {
			s.serve(t, a, func(d disk) {
				if got := d.read(t); !slices.Equal(got, now) {
					same(t, "the volume after a killed rollback", got, model)
				}
			})
		}
		must(t, s.Rollback(ctx, old))
		s.holds(t, a, model)
		return killed
	})

	atEachStep(func(steps int32) bool {
		list := func(ctx context.Context, p pool.Pool) error {
			if _, err := p.Changes(ctx, old, ""); s.listsChanges {
				return err
			}
			return nil
		}
		killed := s.killAfter(t, steps, a, list)
		must(t, list(ctx, s))
		return killed
	})
}
