package manage

import (
	"context"

	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// A directory pool is marked when its first volume is made, and from then on refuses all calls while it lacks the mark.

// knownMark is empty while there is no catalog, when the pool is only measured.
func (p *openPool) knownMark() (pool.Mark, error) {
	if c, err := p.manager.target.Catalog(); err == nil {
		return c.Mark(p.place)
	}
	return "", nil
}

// checkMark refuses a pool that is not mounted, before an intent is recorded that could not be ended until it is.
func (p *openPool) checkMark(ctx context.Context) error {
	_, err := pool.MarkOf(ctx, p.Pool, false)
	return coded(err)
}

// learnMark has the catalog remember the pool's mark. With give, a pool without one gets one.
func (p *openPool) learnMark(ctx context.Context, give bool) error {
	mark, err := pool.MarkOf(ctx, p.Pool, give)
	if known, _ := p.knownMark(); err != nil || mark == "" || mark == known {
		return coded(err)
	}
	return p.manager.change(ctx, func(c *catalog.Catalog) error { return c.PutMark(p.place, mark) })
}

// Create implements pool.Pool.
func (p *openPool) Create(ctx context.Context, id pool.ID, size int64) error {
	if err := p.learnMark(ctx, true); err != nil {
		return err
	}
	return p.Pool.Create(ctx, id, size)
}

// checkPoolOf is checkMark for a disk's pool, if it has one.
func (m *Manager) checkPoolOf(ctx context.Context, d catalog.Disk) error {
	if !d.Pooled() {
		return nil
	}
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	return p.checkMark(ctx)
}
