package manage

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/stream"
)

// An incremental stream goes through three intents. settleUpdate undoes whichever is cut short.
//
//	Receiving   the stream is verified, and kept in a thin volume of the disk's pool
//	Comparing   the disk is closed, and a passing snapshot of it is compared with the base
//	Updating    the stream is applied, and its snapshot taken; the undoing is a rollback to the base

// update brings a disk up to date. kept has the start of the stream.
func (i *importer) update(ctx context.Context, d catalog.Disk, in *stream.Incoming, kept *recorder) (outcome api.Outcome, err error) {
	if err := checkRoomForSnapshot(d); err != nil {
		return outcome, err
	}
	if len(d.Snapshots) == 0 {
		return outcome, noBase(d, in.From)
	}
	d.Intent = catalog.Intent{Kind: catalog.Receiving, Spool: newID("spool" + d.Name)}
	if err := i.record(ctx, d, func(c *catalog.Catalog) error { return c.CheckUnused(d.Name) }); err != nil {
		return outcome, err
	}
	v, length, err := i.spool(ctx, d, in, kept)
	if err != nil {
		return outcome, i.giveUp(ctx, d.Name, err)
	}
	outcome, repeated := importedAlready(d, v)
	if !repeated {
		outcome, err = i.apply(ctx, d, v, length)
	}
	if err != nil {
		return api.Outcome{}, i.giveUp(ctx, d.Name, err)
	}
	if err := i.settle(ctx, d.Name); err != nil {
		outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("the copy of the stream is still in the pool: %v", err))
	}
	return outcome, nil
}

// spool verifies the rest of a stream, and keeps all of it. It has room for the whole disk, in records of 512 bytes.
func (i *importer) spool(ctx context.Context, d catalog.Disk, in *stream.Incoming, kept *recorder) (v *stream.Verified, length int64, err error) {
	p, err := i.poolAt(d.Volume.Place)
	if err != nil {
		return nil, 0, err
	}
	d.Volume.ID = d.Intent.Spool
	d.Size, err = p.roundSize(ctx, min(in.Size+in.Size/16+2*ioChunk, maxSize))
	if err != nil {
		return nil, 0, err
	}
	i.step("make the spool of disk " + d.Name)
	err = i.fillVolume(i.wanted, d, func(spool *openVolume) (err error) {
		end := io.NewOffsetWriter(spool, 0)
		buffer := bufio.NewWriterSize(end, ioChunk)
		if err := kept.sendTo(spoolWriter{buffer, &length, d.Size}); err != nil {
			return err
		}
		v, err = in.Finish(i.wanted, stream.Discard)
		if err != nil {
			return err
		}
		return buffer.Flush()
	})
	return v, length, err
}

// spoolWriter counts bytes, up to a limit.
type spoolWriter struct {
	to     io.Writer
	length *int64
	limit  int64
}

func (w spoolWriter) Write(data []byte) (int, error) {
	*w.length += int64(len(data))
	if *w.length > w.limit {
		return 0, fmt.Errorf("%w: it is much longer than its disk", stream.ErrDamaged)
	}
	return w.to.Write(data)
}

func noBase(d catalog.Disk, base stream.Snapshot) error {
	return api.Conflict.Errorf("disk %[1]s lacks the snapshot %[2]q that the stream starts from (another of that name will not do); "+
		"import the streams in order, or export one --since a snapshot whose ID `srptd snapshot list --json` shows on both sides", d.Name, clip(base.Name))
}

func changedSince(d catalog.Disk, base catalog.Snapshot) error {
	return api.Conflict.Errorf("disk %[1]s has changed since %[1]s@%[2]s, which the stream starts from; to give those changes up, run `srptd snapshot rollback %[1]s@%[2]s`", d.Name, base.Name)
}

// apply makes the changes of a spooled stream, and serves the disk again. After an error the caller settles.
func (i *importer) apply(ctx context.Context, d catalog.Disk, v *stream.Verified, length int64) (outcome api.Outcome, err error) {
	base, found := findSnapshot(d, func(s catalog.Snapshot) bool {
		return v.HasTrailer && s.ID == v.From.ID || !v.HasTrailer && strings.EqualFold(s.Name, v.From.Name)
	})
	s, err := snapshotFrom(d, v)
	_, taken := snapshotNamed(d, s.Name)
	switch {
	case err != nil:
		return outcome, err
	case taken:
		return outcome, otherSnapshot(d, s.Name)
	case !found:
		return outcome, noBase(d, v.From)
	case base.Size != d.Size:
		return outcome, changedSince(d, base)
	}
	spool, probe := d.Intent.Spool, newSnapshot(d, "", newID("probe"))
	d.Intent = catalog.Intent{Kind: catalog.Comparing, Spool: spool, Snapshot: probe}
	if err := i.record(ctx, d, func(c *catalog.Catalog) error { return c.CheckUnused(d.Name) }); err != nil {
		return outcome, err
	}
	// The volume stays open from before the comparison, which keeps others out.
	err = i.withVolume(ctx, d, d.Volume.ID, func(volume *openVolume) error {
		if err := i.compare(ctx, d, base); err != nil {
			return err
		}
		d.Intent = catalog.Intent{Kind: catalog.Updating, Spool: spool, Snapshot: s, Base: base.InPool}
		if err := i.record(ctx, d, nil); err != nil {
			return err
		}
		if err := i.fit(ctx, &d, volume, v.Size); err != nil {
			return err
		}
		i.step("apply a stream to disk " + d.Name)
		return i.withVolume(ctx, d, spool, func(kept *openVolume) error {
			return v.Apply(ctx, bufio.NewReaderSize(io.NewSectionReader(kept, 0, length), ioChunk), volume, v.From)
		})
	})
	if err == nil {
		err = i.snapshotIdle(ctx, d, s)
	}
	if err != nil {
		return outcome, err
	}
	d.Intent.Snapshot.Size = d.Size
	d = withSnapshot(d)
	d.Intent = catalog.Intent{Kind: catalog.Receiving, Spool: spool}
	warnings, err := i.serveAgain(ctx, d)
	if err != nil {
		return outcome, err
	}
	return i.changed(i.by, fmt.Sprintf("disk %[1]s has gone from %[1]s@%[2]s to %[1]s@%[3]s", d.Name, base.Name, s.Name), append(warnings, padded(d, v.Size)...)...), nil
}

// compare refuses a disk that is not as it was at a snapshot. Through a snapshot of its present state, it can use the pool's list of changes.
func (i *importer) compare(ctx context.Context, d catalog.Disk, base catalog.Snapshot) error {
	if err := i.snapshotIdle(ctx, d, d.Intent.Snapshot); err != nil {
		return err
	}
	err := i.withDiff(i.wanted, d, d.Intent.Snapshot, base, func(diff stream.Diff) error {
		return diff.CopyTo(i.wanted, noChange{changedSince(d, base)})
	})
	if err != nil {
		return err
	}
	return i.removeSnapshot(ctx, d)
}

// noChange is a stream.Target that fails at the first change.
type noChange struct{ err error }

func (n noChange) WriteAt([]byte, int64) (int, error) { return 0, n.err }
func (n noChange) Zero(_, _ int64) error              { return n.err }

// fit grows a disk to a stream's size. No pool shrinks a volume, so what lies beyond a smaller one is zeroed.
func (i *importer) fit(ctx context.Context, d *catalog.Disk, volume *openVolume, size int64) error {
	if size <= d.Size {
		return volume.Zero(size, d.Size-size)
	}
	p, err := i.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	d.Size, err = p.roundSize(ctx, size)
	if err != nil {
		return err
	}
	i.step("grow the volume of disk " + d.Name)
	if err := p.Grow(ctx, d.Volume.ID, d.Size); err != nil {
		return err
	}
	return volume.refresh()
}

// settleUpdate puts a disk back as it was before an incremental import, unless that has been recorded. It deletes
// the spool first, which makes room if the pool has filled.
func (m *Manager) settleUpdate(ctx context.Context, d catalog.Disk) error {
	spool, intent := d, d.Intent
	spool.Volume.ID = intent.Spool
	if err := m.deleteVolume(ctx, spool); err != nil {
		return err
	}
	if intent.Kind != catalog.Receiving {
		if err := m.removeSnapshot(ctx, d); err != nil {
			return err
		}
	}
	d.Intent = catalog.Intent{}
	var err error
	switch intent.Kind {
	case catalog.Comparing:
		_, err = m.serveAgain(ctx, d)
	case catalog.Updating:
		if err = m.rollVolume(ctx, d, catalog.Snapshot{InPool: intent.Base}); err == nil {
			_, err = m.serveRolledBack(ctx, d)
		}
	default:
		err = m.record(ctx, d, nil)
	}
	return err
}
