package manage

import (
	"context"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// holdElsewhere has every gateway of these disks finish and hold its hosts' writes. Ceph caches nothing, so
// that is also their flush. Call it once this target holds its own, which would wait for those that this holds.
//
// Each gateway ends its hold at ctx's deadline, whatever becomes of this process. release is called once, after
// the pools have answered. Its error says that the hold may have lapsed, and the snapshot is then given up.
func (m *Manager) holdElsewhere(ctx context.Context, disks []catalog.Disk) (release func() error, err error) {
	releases := make([]func() error, len(disks))
	releaseAll := func() error {
		return sideBySide(releases, func(i int, release func() error) error {
			if release == nil {
				return nil
			}
			if err := release(); err != nil {
				return api.Unavailable.Errorf("the snapshot was given up, since disk %s may have been written to: %v; repeat the command", disks[i].Name, err)
			}
			return nil
		})
	}
	// One failure ends all the holds at once.
	holding, cancel := context.WithCancelCause(ctx)
	_ = sideBySide(disks, func(i int, d catalog.Disk) (err error) { // The cause is the first error.
		if m.shareAt(d.Volume.Place) == nil {
			return nil
		}
		k := m.target.Disk(d.Name)
		if k == nil {
			cancel(errStopped)
			return nil
		}
		releases[i], err = k.HoldGateways(holding)
		if err != nil {
			cancel(api.Unavailable.Errorf("the snapshot was given up: %v; try again once `srptd status` shows no trouble with the gateways", err))
		}
		return nil
	})
	if err := context.Cause(holding); err != nil {
		cancel(nil)
		return nil, err
	}
	return func() error {
		defer cancel(nil)
		return releaseAll()
	}, nil
}
