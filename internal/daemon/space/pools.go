package space

import (
	"context"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/scsi"
)

// Pool returns the place of a pool. measure is its Space method.
func Pool(name string, spec pool.Spec, measure func(context.Context) (pool.Space, error), units []*scsi.Disk) Place {
	return Place{
		Key: Key("pool " + name + " " + spec.String()), Kind: string(spec.Kind()), Name: name, Units: units,
		Measure: func(ctx context.Context) (Figures, error) {
			s, err := measure(ctx)
			// Under a snapshot, every block of a disk can take new space.
			return Figures{
				Allocated: s.Allocated, Free: s.Free, Promised: s.Promised, Claimable: s.Promised,
				Dedicated: spec.Kind() != pool.Directory, Metadata: s.MetadataUsed,
			}, err
		},
	}
}
