package manage

import (
	"context"
	"errors"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// checkRoom refuses a pool that is all but full. Filling it would fail the writes of its other disks.
func checkRoom(ctx context.Context, p *openPool, name string) error {
	const keptPercent = 2
	space, err := p.Space(ctx)
	if err == nil && space.Free < space.Size/100*keptPercent {
		return api.Full.Errorf("pool %s has less than %d%% free, which is left to the disks that are in it; make room there", name, keptPercent)
	}
	if errors.Is(err, pool.ErrTimeout) {
		return coded(err)
	}
	return nil // A pool without figures may still work, as Ceph does without a manager daemon.
}

// guardRoom fails a move that is about to fill its pool.
func (m *Manager) guardRoom(ctx context.Context, j *journey) {
	const pause = 2 * time.Second
	volume := j.record.To.Volume
	p, err := m.poolAt(volume.Place)
	if err != nil {
		return
	}
	for {
		select {
		case <-j.move.Ended():
			return
		case <-time.After(pause):
		}
		if full := checkRoom(ctx, p, volume.Pool); hasCode(full, api.Full) {
			j.move.Fail(full)
		}
	}
}
