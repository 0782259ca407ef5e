package pool

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// WithDiff calls use with the way to a snapshot from an earlier one of its volume, or from a
// blank disk if since is empty. It takes the pool's list of changes where there is one, and
// compares the snapshots elsewhere. use can give it to stream.Write, or copy it to a volume.
func WithDiff(ctx context.Context, p Pool, s Ref, since ID, use func(stream.Diff) error) (err error) {
	data, err := p.Open(ctx, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, data.Close()) }()
	diff := stream.Diff{Data: data, Base: stream.Blank}
	if since != "" {
		// Lists are as coarse as the pool's blocks, so comparing within them still saves much.
		base, openErr := p.Open(ctx, Ref{s.Volume, since})
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, base.Close()) }()
		diff.Base = base
	}
	diff.Extents, err = p.Changes(ctx, s, since)
	if errors.Is(err, ErrNoChangeList) {
		diff.Extents, err = dataOfEither(ctx, p, s, since)
	}
	if err != nil {
		return err
	}
	diff.Confirm = func() error {
		// Ceph lets a snapshot be deleted while it is read, and then gives zeros.
		for _, id := range slices.DeleteFunc([]ID{s.Snapshot, since}, func(id ID) bool { return id == "" }) {
			if _, err := p.Changes(ctx, Ref{s.Volume, id}, id); err != nil {
				return err
			}
		}
		return nil
	}
	return use(diff)
}

// dataOfEither leaves out what is known to be a hole in both snapshots.
func dataOfEither(ctx context.Context, p Pool, s Ref, since ID) (extents []stream.Extent, _ error) {
	for _, id := range []ID{s.Snapshot, since} {
		if id == "" {
			continue
		}
		data, err := p.Changes(ctx, Ref{s.Volume, id}, "")
		if errors.Is(err, ErrNoChangeList) {
			return []stream.Extent{{Length: math.MaxInt64}}, nil
		}
		if err != nil {
			return nil, err
		}
		extents = append(extents, data...)
	}
	return extents, nil
}
