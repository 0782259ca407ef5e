package manage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// openPool is the one pool.Pool of a place.
type openPool struct {
	pool.Pool
	manager *Manager
	place   string
	kind    pool.Kind
	// size is the last that was measured, or zero.
	size atomic.Int64
	// granule is zero until the pool has been asked, which looks at all its volumes.
	granule atomic.Int64
}

// poolAt returns the pool at a place, as the configuration spells it.
func (m *Manager) poolAt(place string) (*openPool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pools[place]; p != nil {
		return p, nil
	}
	spec, err := pool.ParseSpec(place)
	if err != nil {
		return nil, coded(err)
	}
	opened, err := m.openPool(spec)
	if err != nil {
		return nil, coded(err)
	}
	p := &openPool{Pool: opened, manager: m, place: place, kind: spec.Kind()}
	pool.Expect(opened, p.knownMark)
	m.pools[place] = p
	return p, nil
}

// Space implements pool.Pool.
func (p *openPool) Space(ctx context.Context) (pool.Space, error) {
	space, err := p.Pool.Space(ctx)
	if err == nil {
		p.size.Store(space.Size)
	}
	return space, err
}

// oversized warns of a disk that is larger than its whole pool was at the last look, as by a slip in the unit.
func (m *Manager) oversized(d catalog.Disk, size int64) []string {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil || p.size.Load() == 0 || size <= p.size.Load() {
		return nil
	}
	return []string{fmt.Sprintf("disk %s is larger than the whole of pool %s, which has %s; writes fail once the pool is full",
		d.Name, d.Volume.Pool, admin.Bytes(float64(p.size.Load())))}
}

// newVolume chooses the volume for a disk in a pool that the caller names. It makes nothing.
func (m *Manager) newVolume(by api.Caller, poolName, diskName string) (catalog.Volume, *openPool, error) {
	name, err := parseName("pool", poolName)
	if err != nil {
		return catalog.Volume{}, nil, err
	}
	c, err := m.target.Catalog()
	if err != nil {
		return catalog.Volume{}, nil, err
	}
	table, found := c.Pool(name)
	if !found || !mayUsePool(by, name) {
		return catalog.Volume{}, nil, api.NotFound.Errorf("there is no pool %s; `srptd pool list` lists them, and a [[pool]] table adds one", name)
	}
	p, err := m.poolAt(table.Path)
	return catalog.Volume{Pool: name, Place: table.Path, ID: newID(diskName)}, p, err
}

// newID returns an ID that starts like a name, so that a person can tell whose it is if the catalog is lost.
func newID(name string) pool.ID {
	const longest, random = 18, 13
	stem := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return -1
	}, name)
	return pool.ID(stem[:min(len(stem), longest)] + "x" + strings.ToLower(rand.Text()[:random]))
}

// The bounds of a disk in a pool.
const minSize, maxSize = 1 << 20, 1 << 49

// roundSize returns the least size from the one asked for that the pool can make.
func (p *openPool) roundSize(ctx context.Context, size int64) (int64, error) {
	if size < minSize || size > maxSize {
		return 0, api.Invalid.Errorf("a size of %d bytes is not from 1MiB to 512TiB; write it like 10GiB", size)
	}
	if err := p.checkMark(ctx); err != nil {
		return 0, err
	}
	const largestBlock = 4096
	if p.kind == pool.Ceph { // It can make any size, also while no ceph-mgr gives it figures.
		p.granule.Store(largestBlock)
	}
	if p.granule.Load() == 0 {
		space, err := p.Space(ctx)
		if err != nil {
			return 0, coded(err)
		}
		p.granule.Store(max(space.Granule, largestBlock))
	}
	granule := p.granule.Load()
	return (size + granule - 1) / granule * granule, nil
}

// findVolume lists the whole pool, so it is only for what is rare.
func (p *openPool) findVolume(ctx context.Context, id pool.ID) (volume pool.Volume, found bool, err error) {
	volumes, err := p.List(ctx)
	if i := slices.IndexFunc(volumes, func(v pool.Volume) bool { return v.ID == id }); i >= 0 {
		return volumes[i], true, nil
	}
	return volume, false, err
}

// codes gives a pool's errors their api.Code.
var codes = []struct {
	code   api.Code
	causes []error
}{
	{api.Full, []error{pool.ErrFull}},
	{api.Unavailable, []error{pool.ErrUnavailable, pool.ErrTimeout}},
	{api.Invalid, []error{pool.ErrInvalid, pool.ErrUnsupported}},
	{api.Conflict, []error{pool.ErrExists, pool.ErrForeign, pool.ErrInUse, pool.ErrUnfinished, pool.ErrUnsafe}},
}

// coded returns an error of a pool with its code, and any other as it is. Both still match what they did.
func coded(err error) error {
	for _, group := range codes {
		if slices.ContainsFunc(group.causes, func(cause error) bool { return errors.Is(err, cause) }) {
			return codedError{&api.Error{Code: group.code, Message: err.Error()}, err}
		}
	}
	return err
}

type codedError struct {
	coded *api.Error
	cause error
}

func (e codedError) Error() string   { return e.coded.Message }
func (e codedError) Unwrap() []error { return []error{e.coded, e.cause} }

// hasCode reports whether err is an api.Error with this code.
func hasCode(err error, code api.Code) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == code
}

// needsActivation reports whether a disk is on a device that a pool may have to bring back after a boot.
func needsActivation(d *catalog.Disk) bool {
	if !d.Pooled() || !d.Served() || strings.HasPrefix(d.Volume.Place, "/") || !strings.HasPrefix(d.Path, "/dev/") {
		return false
	}
	_, err := os.Lstat(d.Path)
	return err != nil
}

// activate logs no failure, since status shows the disk as missing, and `srptd pool list` says what ails the pool.
func (m *Manager) activate(ctx context.Context, d catalog.Disk) {
	if p, err := m.poolAt(d.Volume.Place); err == nil {
		_, _ = p.Path(ctx, d.Volume.ID)
	}
}

// Activate has the pools bring back the devices of a catalog's disks, until ctx ends. Start goes on with the rest.
func (m *Manager) Activate(ctx context.Context, c *catalog.Catalog) {
	var all sync.WaitGroup
	for _, d := range c.Disks(needsActivation) {
		all.Go(func() { m.activate(ctx, d) })
	}
	all.Wait()
}
