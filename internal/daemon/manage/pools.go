package manage

import (
	"context"
	"sync"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// Pools implements api.Service.
func (m *Manager) Pools(ctx context.Context, by api.Caller) ([]api.Pool, error) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	pools := []api.Pool{}
	for _, table := range c.Files().Pools {
		if mayUsePool(by, table.Name) {
			pools = append(pools, api.Pool{Name: table.Name, Path: table.Path})
		}
	}
	var all sync.WaitGroup
	for i := range pools {
		all.Go(func() { m.describePool(ctx, by, c, &pools[i]) })
	}
	all.Wait()
	return pools, nil
}

func (m *Manager) describePool(ctx context.Context, by api.Caller, c *catalog.Catalog, info *api.Pool) {
	info.Disks = len(c.Disks(func(d *catalog.Disk) bool { return d.Volume.Pool == info.Name && maySeeDisk(by, d) }))
	p, err := m.poolAt(info.Path)
	if by.Grant != nil {
		info.Path = ""
	}
	if err != nil {
		info.Problem = err.Error()
		return
	}
	space, err := p.Space(ctx)
	if err != nil {
		info.Problem = err.Error()
	}
	info.Kind, info.Size, info.Allocated, info.Free, info.Promised = string(p.kind), space.Size, space.Allocated, space.Free, space.Promised
}
