package manage

import (
	"context"
	"errors"
	"io"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// This file goes once its last method has been built.

var errUnbuilt = errors.New("not built yet")

func (m *Manager) clone(context.Context, api.Caller, catalog.Disk, api.CreateDisk) (api.Outcome, error) {
	return api.Outcome{}, errUnbuilt
}

func (m *Manager) Snapshots(context.Context, api.Caller, string) ([]api.Snapshot, error) {
	return nil, errUnbuilt
}

func (m *Manager) CreateSnapshots(context.Context, api.Caller, api.CreateSnapshots) (api.SnapshotsOutcome, error) {
	return api.SnapshotsOutcome{}, errUnbuilt
}

func (m *Manager) DeleteSnapshot(context.Context, api.Caller, api.SnapshotName) (api.Outcome, error) {
	return api.Outcome{}, errUnbuilt
}

func (m *Manager) Rollback(context.Context, api.Caller, api.SnapshotName) (api.DiskOutcome, error) {
	return api.DiskOutcome{}, errUnbuilt
}

func (m *Manager) Export(context.Context, api.Caller, api.SnapshotName, string, io.Writer) error {
	return errUnbuilt
}

func (m *Manager) Import(context.Context, api.Caller, api.Import, io.Reader) (api.DiskOutcome, error) {
	return api.DiskOutcome{}, errUnbuilt
}
