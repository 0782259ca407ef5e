package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// lvm keeps thin volumes, each of which gets its mark as a tag in the command that makes it.
//
//	srptd.ID
//	srptd.ID.SNAPSHOT     read-only, and inactive until it is opened
//	srptd.ID+unfinished   a copy of a snapshot, which is about to replace the volume
//
// All are marked to be skipped when their group is activated, and srptd activates those that it needs.
// At boot that is often done by the initial RAM disk, whose udev lacks our rule and would look inside them.
type lvm struct {
	group, pool string
	step        stepper
	scanChecked atomic.Bool
	metadata    turns // of the pool's one metadata snapshot
	waking      turns
	view        atomic.Pointer[view] // checked by the last report
	noViews     atomic.Bool
}

func newLVM(place string, step stepper) *lvm {
	group, pool, _ := strings.Cut(place, "/")
	return &lvm{group: group, pool: pool, step: step}
}

func (lv logicalVolume) tags() []string { return strings.Split(lv.Tags, ",") }

func (lv logicalVolume) mark(id ID) (origin Ref, ours bool) {
	for _, tag := range lv.tags() {
		if origin, ours := parseMark(id, tag); ours {
			return origin, true
		}
	}
	return Ref{}, false
}

func lvNameOf(s Ref) string              { return nameOf(s.Volume) + "." + string(s.Snapshot) }
func (l *lvm) full(name string) string   { return l.group + "/" + name }
func (l *lvm) device(name string) string { return "/dev/" + l.full(name) }

func (l *lvm) run(ctx context.Context, args ...string) error {
	err := l.step.run(ctx, "lvm", l.view.Load().confine(args...)...)
	switch {
	case says(err, "in use", "is used by another device"):
		return fmt.Errorf("%w: %w", ErrInUse, err)
	case says(err, "reached threshold", "out of data space", "too large for circular buffer", "exceeds maximum metadata size"):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

func (l *lvm) survey(ctx context.Context, _ []ID) (*survey, error) {
	pool, all, err := l.report(ctx)
	if err == nil && pool.Data == "" && pool.Health == "" { // Only an active pool says how full it is.
		if err := l.run(ctx, "lvchange", "--activate", "y", l.full(l.pool)); err != nil {
			return nil, err
		}
		pool, all, err = l.report(ctx)
	}
	if err != nil {
		return nil, err
	}
	s := newSurvey(pool.Extent)
	l.measure(s, pool)
	for _, lv := range all {
		l.record(s, lv)
	}
	return s, nil
}

func (l *lvm) measure(s *survey, pool logicalVolume) {
	data, dataErr := strconv.ParseFloat(pool.Data, 64)
	metadata, metadataErr := strconv.ParseFloat(pool.Metadata, 64)
	if dataErr != nil || metadataErr != nil {
		s.noSpace = fmt.Errorf("%w: LVM gives no figures for it, and its health as %q", ErrUnavailable, pool.Health)
		s.unfit = s.noSpace
		return
	}
	allocated := int64(math.Round(float64(pool.Size) * data / 100))
	s.setSpace(allocated, pool.Size-allocated, leastFree)
	s.space.MetadataUsed = metadata / 100
	switch {
	case pool.Zero != "1":
		s.unfit = fmt.Errorf("%w: it does not zero new blocks, so a disk could show a deleted one's data; run lvchange --zero y %s", ErrUnsafe, l.full(l.pool))
	case pool.Health == "metadata_read_only":
		s.unfit = fmt.Errorf("%w: its metadata is full or damaged, and has become read-only; see lvmthin(7)", ErrFull)
	}
}

// record adds a logical volume to the survey if it has one of our names.
func (l *lvm) record(s *survey, lv logicalVolume) {
	name, replacement := strings.CutSuffix(lv.Name, unfinishedSuffix)
	rest, named := strings.CutPrefix(name, namePrefix)
	volume, snapshot, isSnapshot := strings.Cut(rest, ".")
	id := ID(volume)
	if !named || checkIDs(id) != nil || isSnapshot && (replacement || checkIDs(ID(snapshot)) != nil) {
		return
	}
	origin, ours := lv.mark(id)
	if !ours || lv.Pool != l.pool {
		if !isSnapshot { // Someone's snapshot of a thin volume does not depend on it.
			s.foreign[id] = true
		}
		return
	}
	v := s.volumes[id]
	if v == nil {
		// It stays so if only snapshots and a replacement are found, and a rollback brings it back.
		v = &entry{Volume: Volume{ID: id, State: RollingBack}, lvs: map[string]logicalVolume{}}
		s.volumes[id] = v
	}
	v.lvs[lv.Name] = lv
	switch {
	case isSnapshot:
		v.Snapshots = append(v.Snapshots, Snapshot{ID(snapshot), lv.Size})
	case !replacement:
		v.State, v.Size, v.Origin = Ready, lv.Size, origin
	case v.State != Ready:
		v.Size, v.Origin = lv.Size, origin
	}
}

func (l *lvm) checkHost(ctx context.Context) error {
	if !l.scanChecked.Load() {
		out, err := ask(ctx, "lvm", "lvmconfig", "--typeconfig", "full", "devices/scan_lvs")
		if err != nil {
			return err
		}
		if strings.TrimSpace(out) != "scan_lvs=0" {
			return fmt.Errorf("%w: LVM would activate the volume groups inside them; set scan_lvs = 0 in lvm.conf, unless a volume group of this machine lies on a logical volume", ErrUnsafe)
		}
		l.scanChecked.Store(true)
	}
	return checkUdev()
}

func inBytes(size int64) string { return fmt.Sprint(size, "b") }

func (l *lvm) create(ctx context.Context, id ID, size int64) error {
	return l.run(ctx, "lvcreate", "--yes", "--name", nameOf(id), "--addtag", markOf(id, Ref{}),
		"--setactivationskip", "y", "--ignoreactivationskip", "--virtualsize", inBytes(size), "--thinpool", l.full(l.pool))
}

// branch makes a writable volume of a snapshot. Thin volumes that share blocks do not depend on each other.
func (l *lvm) branch(ctx context.Context, name, mark string, from Ref) error {
	return l.run(ctx, "lvcreate", "--yes", "--snapshot", "--name", name, "--addtag", mark,
		"--permission", "rw", "--setactivationskip", "y", "--ignoreactivationskip", l.full(lvNameOf(from)))
}

func (l *lvm) clone(ctx context.Context, id ID, from Ref) error {
	return l.branch(ctx, nameOf(id), markOf(id, from), from)
}

func (l *lvm) grow(ctx context.Context, v *entry, size int64) error {
	if size == v.Size {
		return l.refresh(ctx, v.ID)
	}
	return l.run(ctx, "lvextend", "--size", inBytes(size), l.full(nameOf(v.ID)))
}

// refresh gives the kernel what LVM has recorded, and resumes the volume.
func (l *lvm) refresh(ctx context.Context, id ID) error {
	return l.run(ctx, "lvchange", "--refresh", l.full(nameOf(id)))
}

// resume frees the writes to a volume that a killed lvm left suspended.
func (l *lvm) resume(ctx context.Context, v *entry) error {
	if v.lvs[nameOf(v.ID)].Suspended != "1" {
		return nil
	}
	return l.refresh(ctx, v.ID)
}

// drop removes one of a volume's logical volumes if it exists. LVM refuses one that is open.
func (l *lvm) drop(ctx context.Context, v *entry, name string) error {
	if _, ok := v.lvs[name]; !ok {
		return nil
	}
	return l.run(ctx, "lvremove", "--yes", l.full(name))
}

func (l *lvm) remove(ctx context.Context, v *entry) error {
	if err := checkUnclaimed(l.device(nameOf(v.ID))); err != nil {
		return err
	}
	if err := l.drop(ctx, v, nameOf(v.ID)+unfinishedSuffix); err != nil {
		return err
	}
	return l.drop(ctx, v, nameOf(v.ID))
}

func (l *lvm) activate(ctx context.Context, names ...string) error {
	args := []string{"lvchange", "--activate", "y", "--ignoreactivationskip"}
	for _, name := range names {
		args = append(args, l.full(name))
	}
	return l.run(ctx, args...)
}

// wake activates all volumes when one is asked for. After a boot all are needed,
// and a command for each would read the whole group's metadata each time.
func (l *lvm) wake(ctx context.Context, name string) error {
	giveBack, err := l.waking.take(ctx, "all")
	if err != nil {
		return err
	}
	defer giveBack()
	if exists(l.device(name)) {
		return nil
	}
	s, err := l.survey(ctx, nil)
	if err != nil {
		return err
	}
	var asleep []string
	for id, v := range s.volumes {
		if v.State == Ready && !exists(l.device(nameOf(id))) {
			asleep = append(asleep, nameOf(id))
		}
	}
	if len(asleep) > 1 && l.activate(ctx, asleep...) == nil {
		return nil
	}
	return l.activate(ctx, name) // Another's failure, or its deletion meanwhile, is not this volume's.
}

func (l *lvm) path(ctx context.Context, v *entry) (string, error) {
	name := nameOf(v.ID)
	if !exists(l.device(name)) {
		return l.device(name), l.wake(ctx, name)
	}
	return l.device(name), l.resume(ctx, v)
}

// snapshot goes one by one, since each command locks the volume group.
func (l *lvm) snapshot(ctx context.Context, id ID, volumes []ID) error {
	for _, volume := range volumes {
		err := l.run(ctx, "lvcreate", "--yes", "--snapshot", "--name", lvNameOf(Ref{volume, id}), "--addtag", markOf(volume, Ref{}),
			"--permission", "r", "--setactivationskip", "y", l.full(nameOf(volume)))
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lvm) removeSnapshot(ctx context.Context, v *entry, id ID) error {
	if err := l.resume(ctx, v); err != nil {
		return err
	}
	name := lvNameOf(Ref{v.ID, id})
	if slices.Contains(v.lvs[name].tags(), readingTag) {
		if err := l.withMetadataTurn(ctx, func() error { return nil }); err != nil {
			return err
		}
	}
	return l.drop(ctx, v, name)
}

// rollback does not merge, since that would use the snapshot up.
func (l *lvm) rollback(ctx context.Context, v *entry, to Snapshot) error {
	name, next := nameOf(v.ID), nameOf(v.ID)+unfinishedSuffix
	if err := checkUnclaimed(l.device(name)); err != nil {
		return err
	}
	if _, left := v.lvs[next]; left && v.State == RollingBack {
		// An earlier call left only the replacement. It carries the mark, so it must not go before there is another.
		if err := l.run(ctx, "lvrename", l.group, next, name); err != nil {
			return err
		}
		v.lvs[name] = v.lvs[next]
		delete(v.lvs, next)
	}
	if err := l.drop(ctx, v, next); err != nil {
		return err
	}
	if err := l.branch(ctx, next, markOf(v.ID, v.Origin), Ref{v.ID, to.ID}); err != nil {
		return err
	}
	if err := l.drop(ctx, v, name); err != nil {
		if errors.Is(err, ErrInUse) {
			return cmp.Or(l.run(ctx, "lvremove", "--yes", l.full(next)), err)
		}
		return err
	}
	return l.run(ctx, "lvrename", l.group, next, name)
}

func (l *lvm) open(ctx context.Context, s Ref) (Reader, error) {
	if err := l.activate(ctx, lvNameOf(s)); err != nil {
		return nil, err
	}
	return openReader(l.device(lvNameOf(s)))
}
