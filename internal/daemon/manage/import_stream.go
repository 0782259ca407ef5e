package manage

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/stream"
)

// stream imports a backup. It takes the disk only once the stream has begun.
func (i *importer) stream(body io.Reader) (api.Outcome, error) {
	kept := new(recorder)
	in, err := stream.Begin(io.TeeReader(body, kept), stream.Limits{MaxSize: maxSize, AllowNoTrailer: i.request.Unchecked})
	const banner = "rbd diff v"
	switch {
	case err != nil && len(kept.start) >= len(banner) && !strings.HasPrefix(string(kept.start), banner):
		return api.Outcome{}, api.Invalid.Errorf("that is not a stream of `srptd snapshot export`; an image cannot come by a pipe, so name the file in place of -, and unpack a stream that is compressed")
	case err != nil:
		return api.Outcome{}, api.Invalid.Errorf("%v", err)
	}
	var name string
	if in.To.Name != "" { // rbd gives an image's present state no name.
		name, err = parseNewName("snapshot", in.To.Name)
		if err != nil {
			return api.Outcome{}, err
		}
	}
	op, err := i.take(i.wanted, importing, i.want.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	d, exists, err := i.destination()
	_, hasName := snapshotNamed(d, name)
	switch {
	case err != nil:
		return api.Outcome{}, err
	case !exists && !in.Whole():
		return api.Outcome{}, api.NotFound.Errorf("there is no disk %s, and the stream has only the changes since %q; import a whole stream first", i.want.Name, clip(in.From.Name))
	case exists && !in.Whole() && !hasName:
		return i.update(op.ctx, d, in, kept)
	}
	if err := kept.sendTo(io.Discard); err != nil {
		return api.Outcome{}, err
	}
	if !exists {
		return i.restore(op.ctx, in)
	}
	if !hasName && (d.Seed.ID == "" || d.Origin != "" || d.Seed.Name != in.To.Name) {
		return api.Outcome{}, nameTaken(d)
	}
	// It may be a repeat, which only the stream's end can show.
	v, err := in.Finish(i.wanted, stream.Discard)
	if err != nil {
		return api.Outcome{}, err
	}
	if outcome, repeated := importedAlready(d, v); repeated {
		return outcome, nil
	}
	if hasName {
		return api.Outcome{}, otherSnapshot(d, name)
	}
	return api.Outcome{}, nameTaken(d)
}

func otherSnapshot(d catalog.Disk, name string) error {
	return api.Conflict.Errorf("there is a snapshot %s@%s already, which is not the stream's; delete it, or import to another disk", d.Name, name)
}

// recorder keeps the start of a stream, until it is known where the stream goes.
type recorder struct {
	start []byte
	to    io.Writer
}

func (r *recorder) Write(data []byte) (int, error) {
	if r.to != nil {
		return r.to.Write(data)
	}
	r.start = append(r.start, data...)
	return len(data), nil
}

func (r *recorder) sendTo(w io.Writer) error {
	r.to = w
	_, err := w.Write(r.start)
	return err
}

// idOf returns the ID of a stream's snapshot. One without a trailer goes by its checksum.
func idOf(v *stream.Verified) string {
	sum := v.Sum()
	return cmp.Or(v.To.ID, "sha256."+hex.EncodeToString(sum[:]))
}

// snapshotFrom returns the record of a stream's snapshot, in a disk that has been given its contents.
func snapshotFrom(d catalog.Disk, v *stream.Verified) (catalog.Snapshot, error) {
	const longestID = 128
	sum := v.Sum()
	name, err := parseNewName("snapshot", cmp.Or(v.To.Name, "import-"+hex.EncodeToString(sum[:6])))
	s := newSnapshot(d, name, newID(name))
	s.ID = idOf(v)
	if len(s.ID) > longestID || strings.ContainsFunc(s.ID, func(r rune) bool { return r <= ' ' || r > '~' }) {
		err = api.Invalid.Errorf("the stream's snapshot has the ID %q, which is not a word of at most %d ASCII characters", clip(s.ID), longestID)
	}
	return s, err
}

func importedAlready(d catalog.Disk, v *stream.Verified) (outcome api.Outcome, repeated bool) {
	s, found := findSnapshot(d, func(s catalog.Snapshot) bool { return s.ID == idOf(v) })
	if !found {
		return seededAlready(d, "stream"), d.Origin == "" && d.Seed.ID == idOf(v)
	}
	outcome = unchanged(fmt.Sprintf("disk %s has the stream's snapshot already, as %s", d.Name, s.Name))
	outcome.Warnings = []string{fmt.Sprintf("the disk itself may have changed since; `srptd snapshot rollback %s@%s` puts it back", d.Name, s.Name)}
	return outcome, true
}

// restore writes a whole stream to a new volume, which becomes a disk only if the stream proves to be sound.
func (i *importer) restore(ctx context.Context, in *stream.Incoming) (api.Outcome, error) {
	return i.create(ctx, in.Size, "a backup", func(d *catalog.Disk) (warnings []string, err error) {
		var v *stream.Verified
		err = i.fillVolume(i.wanted, *d, func(volume *openVolume) (err error) {
			v, err = in.Finish(i.wanted, volume)
			return err
		})
		if err != nil {
			return nil, err
		}
		s, err := snapshotFrom(*d, v)
		if err != nil {
			return nil, err
		}
		d.Seed = catalog.Seed{Name: v.To.Name, ID: s.ID}
		d.BlockSize = cmp.Or(d.BlockSize, v.BlockSize)
		if v.BlockSize != 0 && d.BlockSize != v.BlockSize {
			warnings = []string{fmt.Sprintf("the original had %d-byte blocks, so hosts may not find its partitions and file systems; to keep those blocks, import it without --block-size", v.BlockSize)}
		}
		switch err := i.snapshotIdle(ctx, *d, s); {
		case errors.Is(err, pool.ErrUnsupported):
			return append(warnings, fmt.Sprintf("it has no snapshot, so no incremental stream can follow: %v", err)), nil
		case err != nil:
			return nil, err
		}
		d.Snapshots = []catalog.Snapshot{s}
		return warnings, nil
	})
}

// snapshotIdle takes a snapshot of a disk that is not served.
func (m *Manager) snapshotIdle(ctx context.Context, d catalog.Disk, s catalog.Snapshot) error {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return err
	}
	m.step("take the snapshot of disk " + d.Name)
	return p.Snapshot(ctx, s.InPool, d.Volume.ID)
}
