package daemon

import (
	"context"
	"fmt"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/disk/local"
	"github.com/srptd/srptd/internal/daemon/manage"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/space"
	"github.com/srptd/srptd/scsi"
)

var _ disk.Filer = (*local.Path)(nil)

// newSpaceWatcher returns one that ends when the daemon stops.
func (d *Daemon) newSpaceWatcher() *space.Watcher {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-d.stopping
		cancel()
	}()
	return space.New(ctx, d.log, d.spacePlan)
}

// spacePlan is empty on a standby, which must leave the storage alone.
func (d *Daemon) spacePlan() space.Plan {
	g := d.current.Load()
	var files []space.File
	pooled := map[string][]*scsi.Disk{}
	for _, k := range g.disks {
		if name := g.poolOf(k); name != "" {
			pooled[name] = append(pooled[name], k.Unit())
		} else if f, ok := k.File(); ok {
			files = append(files, space.File{
				Disk: k.Name(), Unit: k.Unit(), Path: f.Path, Device: f.Device, Inode: f.Inode, Size: f.Size, ReadOnly: f.ReadOnly,
			})
		}
	}
	return space.Plan{Threshold: g.cfg.SpaceThreshold, Places: append(d.poolPlaces(g, pooled), space.FileSystems(files)...)}
}

func (g *generation) poolOf(k *disk.Disk) string {
	if g.catalog == nil {
		return ""
	}
	return manage.PoolOf(g.catalog, k.Name(), k.Path())
}

func (d *Daemon) poolPlaces(g *generation, units map[string][]*scsi.Disk) (places []space.Place) {
	if g.catalog == nil {
		return nil
	}
	for _, table := range g.files().Pools {
		spec, _ := pool.ParseSpec(table.Path) // The measure meets any error again, and reports it.
		measure := func(ctx context.Context) (pool.Space, error) { return d.managed.MeasurePool(ctx, table.Path) }
		places = append(places, space.Pool(table.Name, spec, measure, units[table.Name]))
	}
	return places
}

func (d *Daemon) inPool(path string) bool {
	c := d.current.Load().catalog
	return c != nil && manage.InSomePool(c, path)
}

func (t managedTarget) Space(ctx context.Context) []admin.Space {
	t.d.space.Refresh(ctx)
	return t.d.space.Status()
}

func spaceProblems(places []admin.Space) (problems []string) {
	for _, s := range places {
		if s.Problem != "" {
			problems = append(problems, fmt.Sprintf("%s: %s", s.Title(), s.Problem))
		}
	}
	return problems
}
