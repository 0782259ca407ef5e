package manage

import (
	"context"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/daemon/stream"
)

// reading keeps some snapshots of a disk from being deleted. It does not take the
// disk, which can be mapped, snapshotted and rolled back meanwhile.
type reading struct {
	disk      catalog.Disk
	snapshots []catalog.Snapshot
	// doing completes "the snapshot is ".
	doing string
	// end must be called once.
	end func()
}

// read begins a reading of the snapshots with these names.
func (m *Manager) read(ctx context.Context, by api.Caller, doing, disk string, names ...string) (*reading, error) {
	if err := m.refreshShared(ctx, by, disk); err != nil {
		return nil, err
	}
	r := &reading{doing: doing}
	r.end = func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.readings, r)
	}
	return r, m.change(ctx, func(*catalog.Catalog) (err error) {
		r.disk, err = m.managedDisk(by, disk)
		if err != nil {
			return err
		}
		for _, name := range names {
			s, found := snapshotNamed(r.disk, name)
			switch intent := r.disk.Intent; {
			case !found:
				return noSnapshot(disk, name)
			case intent.Kind == catalog.Deleting, intent.Kind == catalog.Pruning && intent.Snapshot.InPool == s.InPool:
				return api.Conflict.Errorf("the snapshot %s@%s is being deleted", disk, name)
			}
			r.snapshots = append(r.snapshots, s)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.readings[r] = true
		return nil
	})
}

// checkUnread refuses snapshots that are being read. Call it inside the change that records the intent to delete them.
func (m *Manager) checkUnread(d catalog.Disk, snapshots ...catalog.Snapshot) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for r := range m.readings {
		for _, s := range snapshots {
			for _, read := range r.snapshots {
				if refOf(r.disk, read) == refOf(d, s) {
					return r.refusal(s)
				}
			}
		}
	}
	return nil
}

func (r *reading) refusal(s catalog.Snapshot) error {
	return api.Conflict.Errorf("the snapshot %s@%s is %s; try again when that has ended", r.disk.Name, s.Name, r.doing)
}

// blockSizeOf returns what hosts have been told of a disk, also of one that is not open.
func (m *Manager) blockSizeOf(d catalog.Disk) (int, error) {
	if d.BlockSize != 0 {
		return d.BlockSize, nil
	}
	c, err := m.target.Catalog()
	if err != nil {
		return 0, err
	}
	known, _, err := c.Dir().Lookup(state.NameKey(d.Name))
	return known.BlockSize, err
}

// withDiff is pool.WithDiff for a disk's snapshots. since may be zero.
func (m *Manager) withDiff(ctx context.Context, d catalog.Disk, s, since catalog.Snapshot, use func(stream.Diff) error) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	return pool.WithDiff(ctx, readPool{p, d.Name, max(s.Size, since.Size)}, refOf(d, s), since.InPool, use)
}

// timeToRead bounds a call for which a pool may have to go through a whole volume.
func timeToRead(ctx context.Context, size int64) (context.Context, context.CancelFunc) {
	const slowest = 16 << 20 // bytes a second
	return context.WithTimeout(ctx, time.Minute+time.Duration(size/slowest)*time.Second)
}

// readPool gives a large volume time to list its changes, and gives up a read that hangs.
type readPool struct {
	pool.Pool
	disk string
	size int64
}

func (p readPool) Changes(ctx context.Context, s pool.Ref, since pool.ID) ([]stream.Extent, error) {
	ctx, cancel := timeToRead(ctx, p.size)
	defer cancel()
	return p.Pool.Changes(ctx, s, since)
}

func (p readPool) Open(ctx context.Context, s pool.Ref) (pool.Reader, error) {
	reader, err := p.Pool.Open(ctx, s)
	if err != nil {
		return nil, err
	}
	return timedReader{reader, ctx, p.disk}, nil
}

type timedReader struct {
	pool.Reader
	ctx  context.Context
	disk string
}

func (r timedReader) ReadAt(data []byte, offset int64) (int, error) {
	count := make(chan int, 1)
	err := awaitIO(r.ctx, r.disk, func() error {
		n, err := r.Reader.ReadAt(data, offset)
		count <- n
		return err
	})
	select {
	case n := <-count:
		return n, err
	default:
		return 0, err
	}
}
