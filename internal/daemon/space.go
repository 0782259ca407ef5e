package daemon

import (
	"context"
	"fmt"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/disk/local"
	"github.com/srptd/srptd/internal/daemon/space"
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
	for _, k := range g.disks {
		if f, ok := k.File(); ok {
			files = append(files, space.File{
				Disk: k.Name(), Unit: k.Unit(), Path: f.Path, Device: f.Device, Inode: f.Inode, Size: f.Size, ReadOnly: f.ReadOnly,
			})
		}
	}
	return space.Plan{Threshold: g.cfg.SpaceThreshold, Places: space.FileSystems(files)}
}

func spaceProblems(places []admin.Space) (problems []string) {
	for _, s := range places {
		if s.Problem != "" {
			problems = append(problems, fmt.Sprintf("%s: %s", s.Title(), s.Problem))
		}
	}
	return problems
}
