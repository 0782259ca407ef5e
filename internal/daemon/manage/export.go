package manage

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/stream"
)

// Export implements api.Service. The pool is read on a goroutine of its own, so
// that a stop does not wait for a client that has stalled, nor the reverse.
func (m *Manager) Export(ctx context.Context, by api.Caller, name api.SnapshotName, since string, to io.Writer) error {
	name, err := parseSnapshot(name)
	names := []string{name.Name}
	if since != "" && err == nil {
		since, err = parseName("snapshot", since)
		names = append(names, since)
	}
	if err = cmp.Or(socketOnly(by, "a snapshot can be exported"), err); err != nil {
		return err
	}
	op, err := m.take(ctx, activity{}) // It takes no disk, and only belongs to the term.
	if err != nil {
		return err
	}
	r, err := m.read(ctx, by, "being exported", name.Disk, names...)
	if err != nil {
		op.end()
		return err
	}
	wanted, end := op.whileWanted(ctx)
	defer end()
	out, in := io.Pipe()
	context.AfterFunc(wanted, func() { in.CloseWithError(context.Cause(wanted)) })
	go func() {
		err := m.export(wanted, r, in)
		r.end()
		op.end()
		in.CloseWithError(coded(err))
	}()
	written, err := io.Copy(to, out)
	if err == nil {
		m.log.WithFields(logrus.Fields{"by": by.Name, "snapshot": name.String(), "since": since, "bytes": written}).Info("snapshot exported")
	}
	return err
}

func (m *Manager) export(ctx context.Context, r *reading, to io.Writer) error {
	s, since := r.snapshots[0], catalog.Snapshot{}
	if len(r.snapshots) > 1 {
		since = r.snapshots[1]
	}
	inOrder := since.Name != string(since.InPool) // The order of those that a lost catalog had is not known.
	if since == s || inOrder && slices.Index(r.disk.Snapshots, since) > slices.Index(r.disk.Snapshots, s) {
		return api.Invalid.Errorf("--since needs a snapshot that is older than %s@%s, and %s is not", r.disk.Name, s.Name, since.Name)
	}
	block, _ := m.blockSizeOf(r.disk) // A damaged record must not stand in the way of a backup.
	return m.withDiff(ctx, r.disk, s, since, func(diff stream.Diff) error {
		return stream.Write(ctx, to, stream.Snapshot{Name: since.Name, ID: since.ID}, stream.Snapshot{Name: s.Name, ID: s.ID}, block, diff)
	})
}
