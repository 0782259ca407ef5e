//go:build guest || rbd

package pools

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/stream"
)

// part runs a test that leaves the pool empty. Later ones count on that, so a failure ends them all.
func (s *subject) part(t *testing.T, name string, test func(*testing.T)) {
	if !t.Run(name, func(t *testing.T) { test(t); s.empty(t) }) {
		t.FailNow()
	}
}

func (s *subject) suite(t *testing.T) {
	s.part(t, "Volumes", s.volumes)
	s.part(t, "Foreign", s.foreign)
	s.part(t, "Snapshots", s.snapshots)
	s.part(t, "Backup", s.backup)
	s.part(t, "Kills", s.kills)
}

func (s *subject) volumes(t *testing.T) {
	ctx, id, model := t.Context(), newID(), make([]byte, 8*mib)
	wantError(t, s.Create(ctx, id, 4*mib+1), pool.ErrInvalid)
	twice(t, func() error { return s.Create(ctx, id, 4*mib) })
	wantError(t, s.Create(ctx, id, 8*mib), pool.ErrExists)
	s.serve(t, id, func(d disk) {
		d.scribble(t, model, 0, 4*mib)
		twice(t, func() error { return s.Grow(ctx, id, 8*mib) })
		wantError(t, s.Grow(ctx, id, 4*mib), pool.ErrInvalid)
		wantError(t, s.Delete(ctx, id), pool.ErrInUse)
		same(t, "the grown volume", d.read(t), model)
	})
	s.lists(t, pool.Volume{ID: id, State: pool.Ready, Size: 8 * mib})
	twice(t, func() error { return s.Delete(ctx, id) })
	_, err := s.Path(ctx, id)
	wantError(t, err, pool.ErrNotFound)

	// Small writes make the pool hand out whole blocks, which the deleted volume had filled.
	id, model = newID(), make([]byte, 4*mib)
	must(t, s.Create(ctx, id, 4*mib))
	s.serve(t, id, func(d disk) {
		for offset := int64(0); offset < 4*mib; offset += 256 * kib {
			d.scribble(t, model, offset, 4*kib)
		}
	})
	s.holds(t, id, model)

	// This is more than the local pools have. Ceph visits every 4 MiB of an image to delete it, so it is no larger.
	const huge = 1 << 30
	must(t, s.Create(ctx, newID(), huge))
	space, err := s.Space(ctx)
	must(t, err)
	if space.Promised != huge+4*mib || space.Free <= 0 || space.Size != space.Allocated+space.Free || 4*mib%space.Granule != 0 {
		t.Errorf("got %+v", space)
	}
}

func (s *subject) foreign(t *testing.T) {
	ctx, id := t.Context(), newID()
	defer s.plant(t, "theirs")()
	defer s.plant(t, "srptd."+string(id))()
	before := s.contents(t)
	s.lists(t)
	wantError(t, s.Create(ctx, id, 4*mib), pool.ErrForeign)
	wantError(t, s.Grow(ctx, id, 8*mib), pool.ErrForeign)
	wantError(t, s.Delete(ctx, id), pool.ErrForeign)
	must(t, s.Delete(ctx, "theirs"))
	if after := s.contents(t); before == "" || after != before {
		t.Errorf("the pool had\n%s\nand has\n%s", before, after)
	}
}

func (s *subject) snapshots(t *testing.T) {
	ctx := t.Context()
	a, first := s.written(t)
	b, other := s.written(t)
	one, two, clone, grandchild := newID(), newID(), newID(), newID()
	wantError(t, s.Snapshot(ctx, one, a, "absent"), pool.ErrNotFound)
	second := append(slices.Clone(first), make([]byte, 4*mib)...)
	s.serve(t, a, func(d disk) {
		must(t, s.Snapshot(ctx, one, a, b))
		must(t, s.Grow(ctx, a, 8*mib))
		same(t, "the grown volume", d.read(t), second)
		d.scribble(t, second, 100*kib, mib)
		d.scribble(t, second, 6*mib, 4*kib)
		must(t, d.flush())
		must(t, s.Snapshot(ctx, one, a, b)) // It must keep what it has.
		must(t, s.Snapshot(ctx, two, a))
		d.scribble(t, slices.Clone(second), 0, 8*kib)
		wantError(t, s.Rollback(ctx, ref(a, one)), pool.ErrInUse)
	})
	s.snapshotHolds(t, ref(b, one), other)

	must(t, s.Rollback(ctx, ref(a, one)))
	s.holds(t, a, first)
	s.snapshotHolds(t, ref(a, two), second)
	must(t, s.Grow(ctx, a, 8*mib))
	s.holds(t, a, append(slices.Clone(first), make([]byte, 4*mib)...))
	must(t, s.Rollback(ctx, ref(a, one)))
	must(t, s.Rollback(ctx, ref(a, two)))
	s.holds(t, a, second)

	twice(t, func() error { return s.Clone(ctx, clone, ref(a, one)) })
	wantError(t, s.Clone(ctx, b, ref(a, one)), pool.ErrExists)
	cloned := slices.Clone(first)
	s.serve(t, clone, func(d disk) { d.scribble(t, cloned, 8*kib, 4*kib) })
	s.snapshotHolds(t, ref(a, one), first)
	s.lists(t,
		pool.Volume{ID: a, State: pool.Ready, Size: 8 * mib, Snapshots: []pool.Snapshot{{ID: one, Size: 4 * mib}, {ID: two, Size: 8 * mib}}},
		pool.Volume{ID: b, State: pool.Ready, Size: 4 * mib, Snapshots: []pool.Snapshot{{ID: one, Size: 4 * mib}}},
		pool.Volume{ID: clone, State: pool.Ready, Size: 4 * mib, Origin: ref(a, one)})

	must(t, s.Snapshot(ctx, two, clone))
	must(t, s.Clone(ctx, grandchild, ref(clone, two)))
	wantError(t, s.Delete(ctx, a), pool.ErrInUse)
	twice(t, func() error { return s.DeleteSnapshot(ctx, ref(a, one)) })
	_, err := s.Open(ctx, ref(a, one))
	wantError(t, err, pool.ErrNotFound)
	for _, r := range []pool.Ref{ref(a, two), ref(b, one), ref(clone, two)} {
		must(t, s.DeleteSnapshot(ctx, r))
		must(t, s.Delete(ctx, r.Volume))
	}
	s.lists(t, pool.Volume{ID: grandchild, State: pool.Ready, Size: 4 * mib, Origin: ref(clone, two)})
	s.holds(t, grandchild, cloned)
}

// export is a stream, and the bytes that it leads to.
type export struct {
	to           stream.Snapshot
	stream, want []byte
}

func named(id pool.ID) stream.Snapshot { return stream.Snapshot{Name: string(id), ID: string(id)} }

// exports returns a whole stream and increments of a volume. Each round says how many bytes of data it changed.
func (s *subject) exports(t *testing.T) (id pool.ID, exports []export) {
	ctx, id, model := t.Context(), newID(), make([]byte, 8*mib)
	must(t, s.Create(ctx, id, 8*mib))
	var since pool.ID
	round := func(changed int, change func(disk)) {
		t.Helper()
		s.serve(t, id, change)
		snapshot := newID()
		must(t, s.Snapshot(ctx, snapshot, id))
		var out bytes.Buffer
		must(t, pool.WithDiff(ctx, s, ref(id, snapshot), since, func(d stream.Diff) error {
			var listed int64
			for _, e := range d.Extents {
				listed += e.Length
			}
			if s.listsChanges && changed == 4*kib && listed > mib {
				t.Errorf("the pool lists %v for a change of 4 KiB", d.Extents)
			}
			return stream.Write(ctx, &out, named(since), named(snapshot), 512, d)
		}))
		if out.Len() < changed || out.Len() > changed+kib {
			t.Errorf("a stream has %d bytes for a change of %d", out.Len(), changed)
		}
		exports, since = append(exports, export{named(snapshot), out.Bytes(), slices.Clone(model)}), snapshot
	}
	round(2*mib+64*kib, func(d disk) {
		d.scribble(t, model, 3*mib, 2*mib)
		d.scribble(t, model, 8*mib-64*kib, 64*kib)
	})
	round(4*kib, func(d disk) { d.scribble(t, model, 8*mib-4*kib, 4*kib) })
	model = slices.Concat(model, make([]byte, 4*mib))
	must(t, s.Grow(ctx, id, 12*mib))
	round(8*kib, func(d disk) {
		// The discard ends one of Ceph's objects, and takes the whole of another.
		must(t, d.driver.Do(d.Store, &backing.Request{Op: backing.OpDiscard, Offset: 3*mib + 512*kib, Length: 4*mib + 512*kib}))
		clear(model[3*mib+512*kib : 8*mib])
		d.scribble(t, model, 11*mib, 8*kib)
	})
	must(t, s.Rollback(ctx, ref(id, pool.ID(exports[0].to.ID))))
	must(t, s.Grow(ctx, id, 12*mib))
	model = append(slices.Clone(exports[0].want), make([]byte, 4*mib)...)
	round(mib+512*kib+64*kib, func(disk) {})
	return id, exports
}

func (s *subject) backup(t *testing.T) {
	ctx, restored := t.Context(), newID()
	source, exports := s.exports(t)
	var holds stream.Snapshot
	for _, e := range exports {
		v, err := stream.Verify(ctx, bytes.NewReader(e.stream), stream.Limits{})
		must(t, err)
		if v.Whole() {
			must(t, s.Create(ctx, restored, v.Size))
		} else {
			must(t, s.Grow(ctx, restored, v.Size))
		}
		s.serve(t, restored, func(d disk) {
			must(t, v.Apply(ctx, bytes.NewReader(e.stream), d, holds))
			same(t, "the restored volume at "+e.to.Name, d.read(t), e.want)
		})
		holds = v.To
	}

	first := ref(source, pool.ID(exports[0].to.ID))
	_, err := s.Changes(ctx, ref(source, pool.ID(holds.ID)), first.Snapshot)
	if s.listsChanges && err != nil || !s.listsChanges && !errors.Is(err, pool.ErrNoChangeList) {
		t.Errorf("asking for the list of changes: %v", err)
	}

	// A clone's data is its parent's, and must be in its whole stream.
	clone, snapshot := newID(), newID()
	must(t, s.Clone(ctx, clone, first))
	must(t, s.Snapshot(ctx, snapshot, clone))
	got := make(memory, 8*mib)
	must(t, pool.WithDiff(ctx, s, ref(clone, snapshot), "", func(d stream.Diff) error { return d.CopyTo(ctx, got) }))
	same(t, "the copy of a clone", got, exports[0].want)
}

type memory []byte

func (m memory) WriteAt(p []byte, offset int64) (int, error) { return copy(m[offset:], p), nil }

func (m memory) Zero(offset, length int64) error {
	clear(m[offset:][:length])
	return nil
}
