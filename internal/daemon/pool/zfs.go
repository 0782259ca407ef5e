package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// zfs keeps sparse volumes, each of which gets its mark as a property in the command that makes it.
//
//	PARENT/srptd.ID
//	PARENT/srptd.ID@srptd.SNAPSHOT
//
// A clone depends on its origin. So deleting a snapshot is left to ZFS's deferred destruction,
// and a volume that still has such snapshots is only hidden, until its last clone is gone.
type zfs struct {
	parent  string
	step    stepper
	reaping turns
}

const (
	zfsMark  = "srptd:mark"
	zfsState = "srptd:state" // set locally on a volume that is not ready
	deleted  = "deleted"
	zfsBlock = 16 << 10
)

// dataset is a row of zfs list.
type dataset struct {
	name, mark, state string
	size, used, free  int64
	deferred          bool
}

func (z *zfs) volume(id ID) string       { return z.parent + "/" + nameOf(id) }
func (z *zfs) snapshotName(s Ref) string { return z.volume(s.Volume) + "@" + nameOf(s.Snapshot) }
func zvolPath(name string) string        { return "/dev/zvol/" + name }

func (z *zfs) checkHost(context.Context) error { return checkUdev() }

// run tries again for a moment while a volume is busy, since udev opens each new or changed one.
func (z *zfs) run(ctx context.Context, args ...string) error {
	err := z.step.run(ctx, "zfs", args...)
	for tries := 0; says(err, "is busy") && tries < 10 && pause(ctx, 200*time.Millisecond) == nil; tries++ {
		err = z.step.run(ctx, "zfs", args...)
	}
	switch {
	case says(err, "is busy"):
		return fmt.Errorf("%w: %w", ErrInUse, err)
	case says(err, "out of space", "quota exceeded"):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

// list returns datasets and what lies up to depth levels below them, oldest first. It passes names that do not exist.
func (z *zfs) list(ctx context.Context, depth int, names ...string) (rows []dataset, _ error) {
	out, err := ask(ctx, "zfs", append([]string{"list", "-Hp", "-t", "filesystem,volume,snapshot", "-d", strconv.Itoa(depth), "-s", "createtxg",
		"-o", "name,volsize,used,available,defer_destroy," + zfsState + "," + zfsMark}, names...)...)
	if says(err, "modules are not loaded", "cannot be auto-loaded", "/dev/zfs") {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if err != nil && !onlyMissing(err) {
		return nil, err
	}
	for line := range strings.Lines(out) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 7)
		if len(f) != 7 {
			return nil, fmt.Errorf("zfs list printed %q", line)
		}
		number := func(text string) int64 {
			n, _ := strconv.ParseInt(text, 10, 64) // It is "-" where the property does not apply.
			return n
		}
		rows = append(rows, dataset{name: f[0], size: number(f[1]), used: number(f[2]), free: number(f[3]), deferred: f[4] == "on", state: f[5], mark: f[6]})
	}
	return rows, nil
}

// onlyMissing reports whether all that zfs could not open does not exist.
func onlyMissing(err error) bool {
	e, ok := errors.AsType[*toolError](err)
	return ok && says(err, "dataset does not exist") && strings.Count(e.message, "cannot ") <= strings.Count(e.message, "dataset does not exist")
}

func (z *zfs) survey(ctx context.Context, ids []ID) (*survey, error) {
	top, err := z.list(ctx, 0, z.parent)
	if err != nil {
		return nil, err
	}
	if len(top) == 0 {
		return nil, fmt.Errorf("%w: the dataset does not exist, or its pool is not imported", ErrUnavailable)
	}
	s := newSurvey(zfsBlock)
	s.setSpace(top[0].used, top[0].free, leastFree)
	depth, names := 2, []string{z.parent}
	if len(ids) > 0 {
		depth, names = 1, nil
		for _, id := range slices.Compact(slices.Clone(ids)) {
			names = append(names, z.volume(id))
		}
	}
	rows, err := z.list(ctx, depth, names...)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		id, named := z.idOf(row.name)
		origin, ours := parseMark(id, row.mark)
		switch {
		case !named:
		case !ours || row.size == 0:
			s.foreign[id] = true
		case row.state == deleted:
		case row.state == string(RollingBack):
			s.volumes[id] = &entry{Volume: Volume{ID: id, State: RollingBack, Size: row.size, Origin: origin}}
		default:
			s.volumes[id] = &entry{Volume: Volume{ID: id, State: Ready, Size: row.size, Origin: origin}}
		}
	}
	for _, row := range rows {
		volume, name, isSnapshot := strings.Cut(row.name, "@")
		id, named := z.idOf(volume)
		v := s.volumes[id]
		if !isSnapshot || !named || v == nil {
			continue
		}
		v.newest = name
		if snapshot, ours := idOf(name); !ours {
			v.obstacle = row.name
		} else if !row.deferred {
			v.Snapshots = append(v.Snapshots, Snapshot{snapshot, row.size})
		}
	}
	return s, nil
}

func (z *zfs) idOf(dataset string) (ID, bool) {
	id, ok := idOf(path.Base(dataset))
	return id, ok && dataset == z.volume(id)
}

// zvolProperties let snapshots be opened, and ask ZFS to hide a host's partitions from this machine.
// Not every release does, so the udev rule covers those too.
func zvolProperties(id ID, origin Ref) []string {
	return []string{"-o", "volmode=dev", "-o", "snapdev=visible", "-o", zfsMark + "=" + markOf(id, origin)}
}

func (z *zfs) create(ctx context.Context, id ID, size int64) error {
	return z.run(ctx, slices.Concat([]string{"create", "-s", "-b", strconv.Itoa(zfsBlock), "-V", fmt.Sprint(size)},
		zvolProperties(id, Ref{}), []string{z.volume(id)})...)
}

func (z *zfs) clone(ctx context.Context, id ID, from Ref) error {
	return z.run(ctx, slices.Concat([]string{"clone"}, zvolProperties(id, from), []string{z.snapshotName(from), z.volume(id)})...)
}

func (z *zfs) grow(ctx context.Context, v *entry, size int64) error {
	if size == v.Size {
		return nil
	}
	return z.run(ctx, "set", fmt.Sprint("volsize=", size), z.volume(v.ID))
}

func (z *zfs) remove(ctx context.Context, v *entry) error {
	if v.State != "" {
		name := z.volume(v.ID)
		if err := checkUnclaimed(zvolPath(name)); err != nil {
			return err
		}
		args := []string{"destroy", name}
		if v.newest != "" { // a deleted snapshot that a clone still needs
			args = []string{"set", zfsState + "=" + deleted, name}
		}
		if err := z.run(ctx, args...); err != nil {
			return err
		}
	}
	return z.reap(ctx)
}

// reap destroys the hidden volumes that no clone needs. One of them may be the last clone of another.
func (z *zfs) reap(ctx context.Context) error {
	giveBack, err := z.reaping.take(ctx, "all")
	if err != nil {
		return err
	}
	defer giveBack()
	for {
		rows, err := z.list(ctx, 2, z.parent)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(rows, func(row dataset) bool {
			id, named := z.idOf(row.name)
			_, ours := parseMark(id, row.mark)
			return named && ours && row.state == deleted &&
				!slices.ContainsFunc(rows, func(other dataset) bool { return strings.HasPrefix(other.name, row.name+"@") })
		})
		if i < 0 {
			return nil
		}
		if err := z.run(ctx, "destroy", rows[i].name); err != nil {
			return err
		}
	}
}

// await waits for udev to link a volume or snapshot.
func (z *zfs) await(ctx context.Context, name string) (string, error) {
	for !exists(zvolPath(name)) {
		if !exists("/run/udev/control") {
			return "", fmt.Errorf("%w: udev is not running, so ZFS volumes get no names in /dev/zvol", ErrUnavailable)
		}
		if err := pause(ctx, 20*time.Millisecond); err != nil {
			return "", err
		}
	}
	return zvolPath(name), nil
}

func (z *zfs) path(ctx context.Context, v *entry) (string, error) {
	return z.await(ctx, z.volume(v.ID))
}

// snapshot takes all in one transaction.
func (z *zfs) snapshot(ctx context.Context, id ID, volumes []ID) error {
	args := []string{"snapshot"}
	for _, volume := range volumes {
		args = append(args, z.snapshotName(Ref{volume, id}))
	}
	return z.run(ctx, args...)
}

func (z *zfs) removeSnapshot(ctx context.Context, v *entry, id ID) error {
	if _, ok := v.snapshot(id); !ok {
		return nil
	}
	return z.run(ctx, "destroy", "-d", z.snapshotName(Ref{v.ID, id}))
}

// rollback copies unless the snapshot is the newest, since ZFS's own would destroy the later ones.
func (z *zfs) rollback(ctx context.Context, v *entry, to Snapshot) error {
	name, from := z.volume(v.ID), Ref{v.ID, to.ID}
	if err := checkUnclaimed(zvolPath(name)); err != nil {
		return err
	}
	if err := z.run(ctx, "set", zfsState+"="+string(RollingBack), name); err != nil {
		return err
	}
	// Not every release tells the device of a size that a rollback brings back.
	if err := z.grow(ctx, v, to.Size); err != nil {
		return err
	}
	var err error
	if v.newest == nameOf(to.ID) {
		err = z.run(ctx, "rollback", z.snapshotName(from))
	}
	if v.newest != nameOf(to.ID) || says(err, "more recent snapshots or bookmarks") {
		err = z.step.do(ctx, "copy "+z.snapshotName(from)+" to its volume", func() error { return z.copyBack(ctx, from) })
	}
	if err != nil {
		return err
	}
	return z.run(ctx, "inherit", zfsState, name)
}

// copyBack writes only what differs, so the volume goes on sharing the rest with its snapshots.
func (z *zfs) copyBack(ctx context.Context, from Ref) error {
	snapshot, err := z.open(ctx, from)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	path, err := z.await(ctx, z.volume(from.Volume))
	if err != nil {
		return err
	}
	file, err := claimDevice(path, os.O_RDWR)
	if err != nil {
		return err
	}
	size := snapshot.Size()
	diff := stream.Diff{Data: snapshot, Base: &fileReader{file, size}, Extents: []stream.Extent{{Length: size}}}
	return cmp.Or(diff.CopyTo(ctx, zvol{file}), file.Sync(), file.Close())
}

// zvol is an open volume, as the target of a copy.
type zvol struct{ *os.File }

// Zero writes zeros, which ZFS stores as holes wherever compression is on.
func (v zvol) Zero(offset, length int64) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(int(v.Fd()), unix.FALLOC_FL_ZERO_RANGE, offset, length))
}

func (z *zfs) open(ctx context.Context, s Ref) (Reader, error) {
	path, err := z.await(ctx, z.snapshotName(s))
	if err != nil {
		return nil, err
	}
	return openReader(path)
}

func (z *zfs) changes(context.Context, *entry, Snapshot, ID) ([]stream.Extent, error) {
	return nil, fmt.Errorf("%w: ZFS lists changes only for file systems", ErrNoChangeList)
}
