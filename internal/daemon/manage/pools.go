package manage

import (
	"context"
	"fmt"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// Pools implements api.Service. A pool that is not quick to answer has its last figures.
func (m *Manager) Pools(ctx context.Context, by api.Caller) ([]api.Pool, error) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	asked, figures := time.Now(), map[string]admin.Space{}
	for _, s := range m.target.Space(ctx) {
		if s.Kind != admin.SpaceOfFiles {
			figures[s.Name] = s
		}
	}
	waited, disks := time.Since(asked), map[string]int{}
	for _, d := range c.Disks(func(d *catalog.Disk) bool { return maySeeDisk(by, d) }) {
		disks[d.Volume.Pool]++
	}
	pools := []api.Pool{}
	for _, table := range c.Files().Pools {
		if !mayUsePool(by, table.Name) {
			continue
		}
		s := figures[table.Name]
		info := api.Pool{
			Name: table.Name, Kind: s.Kind, Disks: disks[table.Name], Low: s.Low, Problem: poolProblem(by, s, waited),
			Size: s.Size, Allocated: s.Allocated, Free: s.Free, Promised: s.Promised,
		}
		if by.Grant == nil {
			info.Path = table.Path
		}
		pools = append(pools, info)
	}
	ctx, cancel := context.WithTimeout(ctx, unusedWait)
	defer cancel()
	_ = sideBySide(pools, func(i int, info api.Pool) error { // None fails.
		// A pool that hangs would keep a thread for each listing.
		if s := figures[info.Name]; by.Grant == nil && s.Measured && ageOf(s) <= waited {
			table, _ := c.Pool(info.Name)
			pools[i].Unused = m.unusedVolumes(ctx, table)
		}
		return nil
	})
	return pools, nil
}

func ageOf(s admin.Space) time.Duration { return time.Duration(float64(s.Age) * float64(time.Second)) }

// poolProblem gives a token none of the pool's own words, which have its path.
func poolProblem(by api.Caller, s admin.Space, waited time.Duration) string {
	age := ageOf(s)
	switch {
	case s.Problem != "" && by.Grant == nil:
		return s.Problem
	case !s.Measured:
		return "it has given no figures yet"
	case age > waited:
		return fmt.Sprintf("it has not answered in time, so its figures are %s old", age.Round(time.Second))
	case s.Low:
		return "it is low on space"
	}
	return ""
}

// MeasurePool says how full the pool at a place is. It may take as long as ctx allows.
func (m *Manager) MeasurePool(ctx context.Context, place string) (pool.Space, error) {
	p, err := m.poolAt(place)
	if err != nil {
		return pool.Space{}, err
	}
	return p.Space(ctx)
}

// PoolOf returns the pool that a disk at a path takes its blocks from, or "". That includes a disk from a file
// that has moved into a pool, unless its path fits several.
func PoolOf(c *catalog.Catalog, disk, path string) string {
	if d, managed := c.Disk(disk); managed && d.Path == path {
		return d.Volume.Pool
	}
	if volumes := volumesAt(c, path); len(volumes) == 1 {
		return volumes[0].Pool
	}
	return ""
}

// InSomePool reports whether a path leads to a volume of a pool.
func InSomePool(c *catalog.Catalog, path string) bool { return len(volumesAt(c, path)) > 0 }
