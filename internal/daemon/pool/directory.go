package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// directory keeps each volume in a folder, which is made and deleted under its unfinished name.
//
//	srptd.ID/mark
//	srptd.ID/disk
//	srptd.ID/srptd.SNAPSHOT    a reflink of the disk
//	srptd.ID/next+unfinished   a reflink that is about to become the disk or a snapshot
type directory struct {
	root string
	step stepper
	// share is Options.Reflink.
	share func(to, from *os.File) error
	// known is set by Expect.
	known func() (Mark, error)
}

const (
	markFile = "mark"
	diskFile = "disk"
	nextFile = "next" + unfinishedSuffix
)

func (d *directory) folder(id ID) string          { return filepath.Join(d.root, nameOf(id)) }
func (d *directory) in(id ID, name string) string { return filepath.Join(d.folder(id), name) }
func (d *directory) snapshotFile(s Ref) string    { return d.in(s.Volume, nameOf(s.Snapshot)) }

func (d *directory) checkHost(context.Context) error { return nil }

func (d *directory) survey(_ context.Context, ids []ID) (*survey, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(d.root+"/", &stat); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if err := d.checkMark(); err != nil {
		return nil, err
	}
	s := newSurvey(512)
	s.setSpace(int64(stat.Blocks-stat.Bfree)*stat.Frsize, int64(stat.Bavail)*stat.Frsize, leastFree)
	if len(ids) == 0 {
		files, err := os.ReadDir(d.root)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			if id, ok := idOf(strings.TrimSuffix(file.Name(), unfinishedSuffix)); ok {
				ids = append(ids, id)
			}
		}
	}
	for _, id := range ids {
		if err := d.look(s, id); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (d *directory) look(s *survey, id ID) error {
	info, err := os.Lstat(d.folder(id))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if exists(d.folder(id) + unfinishedSuffix) {
			s.volumes[id] = &entry{Volume: Volume{ID: id, State: Partial}}
		}
		return nil
	case err != nil:
		return err
	case !info.IsDir():
		s.foreign[id] = true
		return nil
	}
	mark, err := os.ReadFile(d.in(id, markFile))
	origin, ours := parseMark(id, string(mark))
	if !ours {
		s.foreign[id] = true
		return except(err, fs.ErrNotExist)
	}
	// A listing takes no turn, so what it reads may be deleted meanwhile.
	files, err := os.ReadDir(d.folder(id))
	if err != nil {
		return except(err, fs.ErrNotExist)
	}
	v := &entry{Volume: Volume{ID: id, State: Ready, Origin: origin}}
	for _, file := range files {
		info, err := file.Info()
		snapshot, isSnapshot := idOf(file.Name())
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case isSnapshot:
			v.Snapshots = append(v.Snapshots, Snapshot{snapshot, info.Size()})
		case file.Name() == diskFile:
			v.Size = info.Size()
		case file.Name() != markFile && file.Name() != nextFile:
			v.obstacle = d.in(id, file.Name())
		}
	}
	s.volumes[id] = v
	return nil
}

// write replaces a file with what fill puts in a new one.
func (d *directory) write(ctx context.Context, path string, fill func(*os.File) error) error {
	return d.step.do(ctx, "write "+path, func() error {
		if err := except(os.Remove(path), fs.ErrNotExist); err != nil {
			return err
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		return cmp.Or(fill(file), file.Sync(), file.Close())
	})
}

func (d *directory) rename(ctx context.Context, from, to string) error {
	return d.step.do(ctx, "rename "+from+" to "+to, func() error {
		if err := os.Rename(from, to); err != nil {
			return err
		}
		if err := syncPath(filepath.Dir(to)); err != nil {
			// It must not pass for a refusal, such as that of a full pool, after which nothing has changed.
			return fmt.Errorf("%w: the new name may not last: %s", ErrUnfinished, err.Error())
		}
		return nil
	})
}

// unlink removes files of one folder, and passes those that are gone.
func (d *directory) unlink(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := d.step.do(ctx, "remove "+path, func() error { return os.Remove(path) }); err != nil {
			return err
		}
	}
	return except(syncPath(filepath.Dir(paths[0])), fs.ErrNotExist)
}

// reflinkOf shares a file's blocks. The kernel holds writes to the source meanwhile, for a time that
// grows with its number of extents, and no deadline can stop that.
func (d *directory) reflinkOf(source string) func(*os.File) error {
	return func(file *os.File) error {
		from, err := os.Open(source)
		if err != nil {
			return err
		}
		defer from.Close()
		if d.share != nil {
			return d.share(file, from)
		}
		err = unix.IoctlFileClone(int(file.Fd()), int(from.Fd()))
		if errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.ENOTTY) || errors.Is(err, syscall.EXDEV) {
			return fmt.Errorf("%w: its file system has no reflinks; use Btrfs, or XFS made with reflink=1", ErrUnsupported)
		}
		return os.NewSyscallError("reflink", err)
	}
}

func (d *directory) build(ctx context.Context, id ID, origin Ref, fill func(*os.File) error) error {
	folder := d.folder(id) + unfinishedSuffix
	if err := d.step.do(ctx, "make "+folder, func() error { return os.Mkdir(folder, 0o700) }); err != nil {
		return err
	}
	if err := d.write(ctx, filepath.Join(folder, diskFile), fill); err != nil {
		return err
	}
	err := d.write(ctx, filepath.Join(folder, markFile), func(file *os.File) error {
		_, err := file.WriteString(markOf(id, origin))
		return err
	})
	if err := cmp.Or(err, syncPath(folder)); err != nil {
		return err
	}
	return d.rename(ctx, folder, d.folder(id))
}

func (d *directory) create(ctx context.Context, id ID, size int64) error {
	return d.build(ctx, id, Ref{}, func(file *os.File) error { return file.Truncate(size) })
}

func (d *directory) clone(ctx context.Context, id ID, from Ref) error {
	return d.build(ctx, id, from, d.reflinkOf(d.snapshotFile(from)))
}

func (d *directory) grow(ctx context.Context, v *entry, size int64) error {
	path := d.in(v.ID, diskFile)
	if size > v.Size {
		if err := d.step.do(ctx, "grow "+path, func() error { return os.Truncate(path, size) }); err != nil {
			return err
		}
	}
	return syncPath(path)
}

func (d *directory) remove(ctx context.Context, v *entry) error {
	folder := d.folder(v.ID) + unfinishedSuffix
	if v.State == Ready {
		if err := d.unserved(v.ID, func() error { return d.rename(ctx, d.folder(v.ID), folder) }); err != nil {
			return err
		}
	}
	if err := d.unlink(ctx, filepath.Join(folder, diskFile), filepath.Join(folder, nextFile), filepath.Join(folder, markFile)); err != nil {
		return err
	}
	return d.unlink(ctx, folder)
}

// unserved keeps srptd from opening a volume during f, and refuses one that it has open.
func (d *directory) unserved(id ID, f func() error) error {
	claim, err := claimFile(d.in(id, diskFile))
	if err == nil {
		defer claim.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f()
}

func (d *directory) path(_ context.Context, v *entry) (string, error) {
	path := d.in(v.ID, diskFile)
	_, err := os.Stat(path)
	return path, err
}

// reflink makes or replaces a file of a volume in one step.
func (d *directory) reflink(ctx context.Context, id ID, from, to string) error {
	next := d.in(id, nextFile)
	err := d.write(ctx, next, d.reflinkOf(d.in(id, from)))
	if err == nil {
		err = d.rename(ctx, next, d.in(id, to))
	}
	if err != nil {
		_ = os.Remove(next) // The next reflink or deletion removes it otherwise.
	}
	return err
}

func (d *directory) snapshot(ctx context.Context, id ID, volumes []ID) error {
	return atOnce(volumes, func(volume ID) error { return d.reflink(ctx, volume, diskFile, nameOf(id)) })
}

func (d *directory) removeSnapshot(ctx context.Context, v *entry, id ID) error {
	return d.unlink(ctx, d.in(v.ID, nextFile), d.snapshotFile(Ref{v.ID, id}))
}

func (d *directory) rollback(ctx context.Context, v *entry, to Snapshot) error {
	return d.unserved(v.ID, func() error { return d.reflink(ctx, v.ID, nameOf(to.ID), diskFile) })
}

func (d *directory) open(_ context.Context, s Ref) (Reader, error) {
	return openReader(d.snapshotFile(s))
}

func (d *directory) changes(ctx context.Context, v *entry, s Snapshot, since ID) (extents []stream.Extent, _ error) {
	if since != "" {
		return nil, fmt.Errorf("%w: a file system may move or compress blocks, so their addresses do not show what changed", ErrNoChangeList)
	}
	file, err := os.Open(d.snapshotFile(Ref{v.ID, s.ID}))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for end := int64(0); ctx.Err() == nil; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if err != nil {
			return extents, except(err, syscall.ENXIO) // ENXIO: only a hole is left
		}
		end, err = file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return nil, err
		}
		extents = append(extents, stream.Extent{Offset: start, Length: end - start})
	}
	return nil, ctx.Err()
}
