package manage

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// unusedWait is how long a listing of the pools waits for their volumes.
const unusedWait = 2 * time.Second

// usedVolumes adds the volumes that the catalog's disks and moves, and the files' disks, have now.
func (m *Manager) usedVolumes(used map[pool.ID]bool) (sure bool) {
	c, err := m.target.Catalog()
	if err != nil {
		return false
	}
	var paths []string
	for _, move := range c.Moves() {
		used[move.From.Volume.ID], used[move.To.Volume.ID] = true, true
	}
	c.Disks(func(d *catalog.Disk) bool {
		used[d.Volume.ID], used[d.Intent.Spool] = true, true
		if !d.Pooled() {
			paths = append(paths, d.Path)
		}
		return false
	})
	for _, entry := range c.Files().Disks {
		paths = append(paths, entry.Path)
		if k := m.target.Disk(entry.Name); k != nil {
			paths = append(paths, k.Path())
		}
	}
	for _, path := range paths {
		for _, v := range volumesAt(c, path) {
			used[v.ID] = true
		}
	}
	return len(c.Damage()) == 0 // A damaged record may have any volume.
}

// unusedVolumes returns the paths of a pool's volumes that no disk has, because it was forgotten or the catalog was lost.
// It returns none where it cannot tell. A Ceph pool lists its disks itself, and other gateways may use the rest.
func (m *Manager) unusedVolumes(ctx context.Context, table config.Pool) (paths []string) {
	p, err := m.poolAt(table.Path)
	used := map[pool.ID]bool{}
	if err != nil || p.kind == pool.Ceph || !m.usedVolumes(used) {
		return nil
	}
	volumes, err := p.List(ctx)
	if err != nil || !m.usedVolumes(used) { // Volumes come and go meanwhile.
		return nil
	}
	for _, v := range volumes {
		if used[v.ID] || v.State != pool.Ready {
			continue
		}
		path := volumePrefix(table.Path) + string(v.ID)
		if p.kind == pool.Directory {
			path += "/disk"
		}
		paths = append(paths, path)
	}
	return paths
}

// reviewPools logs the unused volumes once in a term, and learns the marks that a lost catalog had.
func (m *Manager) reviewPools(t *term) {
	c, err := m.target.Catalog()
	for ; err != nil; c, err = m.target.Catalog() {
		if pause(t.ctx, pollPause) != nil {
			return
		}
	}
	for _, table := range c.Files().Pools {
		t.work.Go(func() {
			if p, err := m.poolAt(table.Path); err == nil {
				_ = p.learnMark(t.ctx, false) // Status shows a pool that is not well.
			}
			if paths := m.unusedVolumes(t.ctx, table); len(paths) > 0 {
				m.log.WithFields(logrus.Fields{"pool": table.Name, "volumes": len(paths)}).
					Warn("a pool has volumes that no disk uses; `srptd pool list` shows them")
			}
		})
	}
}
