package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/internal/daemon/stream"
)

const (
	// MaxAtOnce is the most volumes in one Snapshot.
	MaxAtOnce = 64
	// maxSize keeps the sum of many thousand volumes within an int64.
	maxSize = 1 << 49
)

// manager is the Pool of every kind: it decides, from a survey, what its driver has to do.
type manager struct {
	spec    Spec
	driver  driver
	timeout time.Duration
	turns   turns
	slots   chan struct{}
	// working counts the calls on volumes that have not really ended.
	working atomic.Int32
}

// change runs a call that has no result.
func (m *manager) change(ctx context.Context, what string, volumes []ID, work func(context.Context, *survey, *undoer) error) error {
	_, err := call[struct{}]{what, volumes, func(ctx context.Context, s *survey, undo *undoer) (struct{}, error) {
		return struct{}{}, work(ctx, s, undo)
	}}.run(ctx, m)
	return err
}

// find returns nil for a volume that does not exist.
func (s *survey) find(id ID) (*entry, error) {
	if s.foreign[id] {
		return nil, fmt.Errorf("%w: something else in the pool has a name that starts with %s, and lacks srptd's mark", ErrForeign, nameOf(id))
	}
	return s.volumes[id], nil
}

func (s *survey) existing(id ID) (*entry, error) {
	v, err := s.find(id)
	switch {
	case err != nil:
		return nil, err
	case v == nil:
		return nil, fmt.Errorf("%w: the volume %s", ErrNotFound, id)
	case v.State == Partial:
		return nil, fmt.Errorf("%w: making or deleting the volume %s was cut short; repeat that", ErrUnfinished, id)
	}
	return v, nil
}

func (s *survey) ready(id ID) (*entry, error) {
	v, err := s.existing(id)
	if err == nil && v.State == RollingBack {
		return nil, fmt.Errorf("%w: a rollback of the volume %s was cut short; repeat it", ErrUnfinished, id)
	}
	return v, err
}

func (s *survey) snapshot(r Ref) (*entry, Snapshot, error) {
	if err := checkIDs(r.Snapshot); err != nil {
		return nil, Snapshot{}, err
	}
	v, err := s.existing(r.Volume)
	if err != nil {
		return nil, Snapshot{}, err
	}
	snapshot, ok := v.snapshot(r.Snapshot)
	if !ok {
		return nil, Snapshot{}, fmt.Errorf("%w: the snapshot %s", ErrNotFound, r)
	}
	return v, snapshot, nil
}

func (s *survey) checkSize(size int64) error {
	if size <= 0 || size > maxSize || size%s.space.Granule != 0 {
		return fmt.Errorf("%w: the size %d is not a multiple of %d bytes, above 0 and at most 512 TiB", ErrInvalid, size, s.space.Granule)
	}
	return nil
}

func (m *manager) Space(ctx context.Context) (Space, error) {
	return call[Space]{"measure it", nil, func(_ context.Context, s *survey, _ *undoer) (Space, error) {
		for _, v := range s.volumes {
			s.space.Promised += v.Size
		}
		return s.space, s.noSpace
	}}.run(ctx, m)
}

func (m *manager) List(ctx context.Context) ([]Volume, error) {
	return call[[]Volume]{"list it", nil, func(_ context.Context, s *survey, _ *undoer) (list []Volume, _ error) {
		for _, v := range s.volumes {
			slices.SortFunc(v.Snapshots, func(a, b Snapshot) int { return cmp.Compare(a.ID, b.ID) })
			list = append(list, v.Volume)
		}
		slices.SortFunc(list, func(a, b Volume) int { return cmp.Compare(a.ID, b.ID) })
		return list, nil
	}}.run(ctx, m)
}

func (m *manager) Create(ctx context.Context, id ID, size int64) error {
	return m.change(ctx, "create a volume", []ID{id}, func(ctx context.Context, s *survey, undo *undoer) error {
		if err := s.checkSize(size); err != nil {
			return err
		}
		v, err := s.find(id)
		switch {
		case err != nil:
			return err
		case v == nil || v.State == Partial:
			return m.add(ctx, s, id, undo, func() error { return m.driver.create(ctx, id, size) })
		case v.Size != size || v.Origin != Ref{}:
			return fmt.Errorf("%w: the volume %s is a clone, or has another size", ErrExists, id)
		}
		return nil
	})
}

func (m *manager) Clone(ctx context.Context, id ID, from Ref) error {
	return m.change(ctx, "clone a snapshot", []ID{id, from.Volume}, func(ctx context.Context, s *survey, undo *undoer) error {
		v, err := s.find(id)
		switch {
		case err != nil:
			return err
		case v == nil || v.State == Partial:
			if _, _, err := s.snapshot(from); err != nil {
				return err
			}
			return m.add(ctx, s, id, undo, func() error { return m.driver.clone(ctx, id, from) })
		case v.Origin != from:
			return fmt.Errorf("%w: the volume %s is not a clone of that snapshot", ErrExists, id)
		}
		return nil
	})
}

// add makes a volume that is absent or partial.
func (m *manager) add(ctx context.Context, s *survey, id ID, undo *undoer, act func() error) error {
	if err := cmp.Or(s.unfit, m.driver.checkHost(ctx)); err != nil {
		return err
	}
	if s.volumes[id] != nil {
		if err := m.remove(ctx, s, id); err != nil {
			return err
		}
	}
	*undo = func(ctx context.Context) error {
		s, err := m.driver.survey(ctx, []ID{id})
		if err != nil {
			return err
		}
		return m.remove(ctx, s, id)
	}
	return act()
}

func (m *manager) Grow(ctx context.Context, id ID, size int64) error {
	return m.change(ctx, "grow a volume", []ID{id}, func(ctx context.Context, s *survey, _ *undoer) error {
		v, err := s.ready(id)
		if err := cmp.Or(err, s.checkSize(size)); err != nil {
			return err
		}
		switch {
		case size < v.Size:
			return fmt.Errorf("%w: the volume %s has %d bytes, and cannot shrink", ErrInvalid, id, v.Size)
		case size > v.Size && s.unfit != nil:
			return s.unfit
		}
		return m.driver.grow(ctx, v, size)
	})
}

func (m *manager) Delete(ctx context.Context, id ID) error {
	return m.change(ctx, "delete a volume", []ID{id}, func(ctx context.Context, s *survey, _ *undoer) error {
		return m.remove(ctx, s, id)
	})
}

func (m *manager) remove(ctx context.Context, s *survey, id ID) error {
	v, err := s.find(id)
	switch {
	case err != nil:
		return err
	case v == nil:
		v = &entry{Volume: Volume{ID: id}}
	case len(v.Snapshots) > 0:
		return fmt.Errorf("%w: the volume %s has snapshots; delete them first", ErrInUse, id)
	case v.obstacle != "":
		return fmt.Errorf("%w: deleting the volume %s would destroy %q", ErrForeign, id, v.obstacle)
	}
	return m.driver.remove(ctx, v)
}

func (m *manager) Path(ctx context.Context, id ID) (string, error) {
	return call[string]{"find a volume", []ID{id}, func(ctx context.Context, s *survey, _ *undoer) (string, error) {
		v, err := s.ready(id)
		if err != nil {
			return "", err
		}
		if err := cmp.Or(except(s.unfit, ErrFull), m.driver.checkHost(ctx)); err != nil {
			return "", err
		}
		return m.driver.path(ctx, v)
	}}.run(ctx, m)
}

func (m *manager) Snapshot(ctx context.Context, id ID, volumes ...ID) error {
	const what = "take a snapshot"
	volumes = slices.Compact(slices.Sorted(slices.Values(volumes)))
	if len(volumes) == 0 || len(volumes) > MaxAtOnce {
		return describe(m.spec, what, fmt.Errorf("%w: it takes 1 to %d volumes", ErrInvalid, MaxAtOnce))
	}
	return m.change(ctx, what, volumes, func(ctx context.Context, s *survey, undo *undoer) error {
		if err := checkIDs(id); err != nil {
			return err
		}
		var taken []ID
		for _, volume := range volumes {
			v, err := s.ready(volume)
			if err != nil {
				return err
			}
			if _, ok := v.snapshot(id); ok {
				taken = append(taken, volume)
			}
		}
		if len(taken) == len(volumes) {
			return nil
		}
		if s.unfit != nil {
			return s.unfit
		}
		if err := m.removeSnapshots(ctx, s, id, taken); err != nil {
			return err
		}
		*undo = func(ctx context.Context) error {
			s, err := m.driver.survey(ctx, volumes)
			if err != nil {
				return err
			}
			return m.removeSnapshots(ctx, s, id, volumes)
		}
		return m.driver.snapshot(ctx, id, volumes)
	})
}

func (m *manager) DeleteSnapshot(ctx context.Context, r Ref) error {
	return m.change(ctx, "delete a snapshot", []ID{r.Volume}, func(ctx context.Context, s *survey, _ *undoer) error {
		if err := checkIDs(r.Snapshot); err != nil {
			return err
		}
		return m.removeSnapshots(ctx, s, r.Snapshot, []ID{r.Volume})
	})
}

// removeSnapshots goes on after a failure, so that as little as possible is left.
func (m *manager) removeSnapshots(ctx context.Context, s *survey, id ID, volumes []ID) (first error) {
	for _, volume := range volumes {
		v, err := s.find(volume)
		if v != nil && v.State != Partial {
			err = m.driver.removeSnapshot(ctx, v, id)
		}
		first = cmp.Or(first, err)
	}
	return first
}

func (m *manager) Rollback(ctx context.Context, r Ref) error {
	return m.change(ctx, "roll a volume back", []ID{r.Volume}, func(ctx context.Context, s *survey, _ *undoer) error {
		v, to, err := s.snapshot(r)
		if err := cmp.Or(err, except(s.unfit, ErrFull)); err != nil {
			return err
		}
		return m.driver.rollback(ctx, v, to)
	})
}

func (m *manager) Open(ctx context.Context, r Ref) (Reader, error) {
	return call[Reader]{"open a snapshot", []ID{r.Volume}, func(ctx context.Context, s *survey, undo *undoer) (Reader, error) {
		if _, _, err := s.snapshot(r); err != nil {
			return nil, err
		}
		if err := m.driver.checkHost(ctx); err != nil {
			return nil, err
		}
		reader, err := m.driver.open(ctx, r)
		if err == nil {
			*undo = func(context.Context) error { return reader.Close() }
		}
		return reader, err
	}}.run(ctx, m)
}

func (m *manager) Changes(ctx context.Context, r Ref, since ID) ([]stream.Extent, error) {
	return call[[]stream.Extent]{"list changes", []ID{r.Volume}, func(ctx context.Context, s *survey, _ *undoer) ([]stream.Extent, error) {
		v, snapshot, err := s.snapshot(r)
		if err == nil && since != "" {
			_, _, err = s.snapshot(Ref{r.Volume, since})
		}
		if err != nil || since == r.Snapshot {
			return nil, err
		}
		extents, err := m.driver.changes(ctx, v, snapshot, since)
		return stream.Merge(snapshot.Size, extents...), err
	}}.run(ctx, m)
}
