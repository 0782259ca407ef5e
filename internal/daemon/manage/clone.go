package manage

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/stream"
)

// clone makes a disk of a snapshot. In the snapshot's pool it shares its space, and in another it is a copy.
func (m *Manager) clone(ctx context.Context, by api.Caller, d catalog.Disk, request api.CreateDisk) (api.Outcome, error) {
	disk, name, cut := strings.Cut(request.From, "@")
	if !cut {
		return api.Outcome{}, api.Invalid.Errorf("%q is not a snapshot; write it DISK@SNAP", clip(request.From))
	}
	from, err := parseSnapshot(api.SnapshotName{Disk: disk, Name: name})
	if err != nil {
		return api.Outcome{}, err
	}
	d.Origin = from.String()
	r, err := m.read(ctx, by, "being cloned", from.Disk, from.Name)
	if hasCode(err, api.NotFound) {
		return m.cloneAgain(ctx, by, d, request, err)
	} else if err != nil {
		return api.Outcome{}, err
	}
	defer r.end()
	s := r.snapshots[0]
	p, err := m.planClone(ctx, by, &d, request, r)
	if err != nil {
		return api.Outcome{}, err
	}
	copied := d.Volume.Place != r.disk.Volume.Place
	op, err := m.take(ctx, activity{doing: creating.doing, lengthy: copied}, d.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	if outcome, exists, err := m.existing(by, d); exists {
		if old, _ := m.managedDisk(by, d.Name); err == nil && old.Seed != d.Seed {
			err = api.Conflict.Errorf("there is a disk %s already, which is a clone of an earlier snapshot %s; choose another name", d.Name, from)
		}
		return outcome, err
	}
	warnings, err := m.makeDisk(op.ctx, by, d, func(*catalog.Disk) error {
		if copied {
			wanted, end := op.whileWanted(ctx)
			defer end()
			return m.fillVolume(wanted, d, func(v *openVolume) error {
				return m.withDiff(wanted, r.disk, s, catalog.Snapshot{}, func(diff stream.Diff) error { return diff.CopyTo(wanted, v) })
			})
		}
		if err := p.Clone(op.ctx, d.Volume.ID, refOf(r.disk, s)); err != nil || d.Size == s.Size {
			return err
		}
		m.step("grow the volume of disk " + d.Name)
		return p.Grow(op.ctx, d.Volume.ID, d.Size)
	})
	if err != nil {
		return api.Outcome{}, err
	}
	return m.changed(by, fmt.Sprintf("created disk %s, of %s, in pool %s, from %s", d.Name, config.Size(d.Size), d.Volume.Pool, from), warnings...), nil
}

// planClone fills in the record of a clone of the snapshot that is read.
func (m *Manager) planClone(ctx context.Context, by api.Caller, d *catalog.Disk, request api.CreateDisk, r *reading) (p *openPool, err error) {
	block, err := m.blockSizeOf(r.disk)
	if err != nil {
		return nil, err
	}
	s := r.snapshots[0]
	switch {
	case d.BlockSize != 0 && d.BlockSize != block:
		return nil, api.Invalid.Errorf("a clone has the %d-byte blocks of its origin, since partitions and file systems count in them", block)
	case request.Size != 0 && request.Size < s.Size:
		return nil, api.Invalid.Errorf("the snapshot has %s, and a smaller clone would lose data", config.Size(s.Size))
	}
	d.BlockSize, d.Seed = block, catalog.Seed{Name: s.Name, ID: s.ID}
	d.Volume, p, err = m.newVolume(by, cmp.Or(request.Pool, r.disk.Volume.Pool), d.Name)
	if err != nil {
		return nil, err
	}
	d.Size, err = p.roundSize(ctx, cmp.Or(request.Size, s.Size))
	return p, err
}

// cloneAgain answers for a snapshot that is missing, which is no matter to a clone that has been made.
func (m *Manager) cloneAgain(ctx context.Context, by api.Caller, want catalog.Disk, request api.CreateDisk, missing error) (api.Outcome, error) {
	d, err := m.managedDisk(by, want.Name)
	if err != nil || !d.Served() || d.Origin != want.Origin {
		return api.Outcome{}, missing
	}
	volume, p, err := m.newVolume(by, cmp.Or(request.Pool, d.Volume.Pool), d.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	want.Volume = volume
	want.Size, err = p.roundSize(ctx, cmp.Or(request.Size, d.Size))
	if err != nil {
		return api.Outcome{}, err
	}
	outcome, exists, err := m.existing(by, want)
	if !exists {
		return outcome, missing
	}
	return outcome, err
}

// fillVolume makes a new disk's volume, and has fill write to it.
func (m *Manager) fillVolume(ctx context.Context, d catalog.Disk, fill func(*openVolume) error) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	if err := p.Create(ctx, d.Volume.ID, d.Size); err != nil {
		return err
	}
	m.step("fill the volume of disk " + d.Name)
	return m.withVolume(ctx, d, d.Volume.ID, fill)
}
