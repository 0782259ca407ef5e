package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A removal takes devices away, all of them or none. Its owner holds removalLock.
type removal struct {
	*Machine
	leaving []device
	usage   usage

	maps     []block // unused multipath maps that lose every path
	paths    []block // paths of maps that stay
	releases []func()
}

// remove makes sure that nothing uses the devices, takes them out of multipath, and calls
// drop while nothing can claim them. It fails with an inUseError if something does use one.
func (m *Machine) remove(ctx context.Context, u usage, leaving []device, report *Report, drop func() error) error {
	r := removal{Machine: m, leaving: leaving, usage: u}
	defer func() {
		for _, release := range r.releases {
			release()
		}
	}()
	var users inUseError
	for _, d := range leaving {
		err := r.plan(d)
		if found, inUse := errors.AsType[inUseError](err); inUse {
			users = append(users, found...)
		} else if err != nil {
			return err
		}
	}
	if len(users) > 0 {
		slices.Sort(users)
		return slices.Compact(users)
	}
	for _, b := range r.maps {
		name := m.shown(b)
		if err := m.removeMap(ctx, b); err != nil {
			return err
		}
		report.changed("%s: removed", name)
	}
	for _, b := range r.paths {
		// This waits for the path's I/O to end, so none is retried on another path too early.
		free := func() bool { return !slices.ContainsFunc(m.related(b, "holders"), m.isMap) }
		if err := m.insist(ctx, free, "del", "path", string(b)); err != nil {
			return err
		}
	}
	return drop()
}

func (r *removal) plan(d device) error {
	if users := r.usersOfDevice(r.usage, d); len(users) > 0 {
		return inUseError(users)
	}
	b, multipath := r.blockOf(d), r.mapOf(d)
	if b == "" || slices.Contains(r.maps, multipath) {
		return nil
	}
	if multipath == "" {
		release, err := r.hold(b)
		if err == nil {
			r.releases = append(r.releases, release)
		}
		return err
	}
	working, uncertain := r.otherPaths(multipath)
	if !working {
		if err := r.checkUnused(multipath); err != nil {
			return err
		}
	}
	if working || uncertain {
		r.paths = append(r.paths, b)
	} else {
		r.maps = append(r.maps, multipath)
	}
	return nil
}

// otherPaths reports whether a map has a path that stays and works, or one that stays and may work again.
func (r *removal) otherPaths(multipath block) (working, uncertain bool) {
	for _, path := range r.related(multipath, "slaves") {
		d, ok := r.deviceOf(path)
		if !ok {
			uncertain = true
			continue
		}
		if slices.Contains(r.leaving, d) || r.wasReplaced(d) {
			continue
		}
		another, err := r.isAnotherDisk(d)
		if another || isUnmapped(err) {
			continue
		}
		if _, err := r.capacity(d); err == nil {
			return true, false
		}
		uncertain = true
	}
	return false, uncertain
}

// checkUnused cannot keep its claims, as they would keep the map from being removed. The
// kernel itself refuses to remove a map that has been opened since.
func (r *removal) checkUnused(multipath block) error {
	if users := r.usersOf(r.usage, multipath); len(users) > 0 {
		return inUseError(users)
	}
	all := r.withPartitions(multipath)
	if len(all) > 1 {
		all = all[1:] // The partitions have claimed the map.
	}
	for _, b := range all {
		release, err := r.hold(b)
		if err != nil {
			return err
		}
		release()
	}
	return nil
}

func (m *Machine) removeMap(ctx context.Context, b block) error {
	name := m.mapName(b)
	// A map without paths queues udev's reads, which then keep it open. If this fails, so may the removal, which says so.
	_ = m.multipathd(ctx, "disablequeueing", "map", name)
	err := m.insist(ctx, func() bool { return m.mapName(b) != name }, "del", "map", name)
	if err != nil {
		return errors.Join(err, m.multipathd(context.WithoutCancel(ctx), "restorequeueing", "map", name))
	}
	return nil
}

// insist gives multipathd a command until sysfs shows it done. Its reply does not tell: it
// refuses while udev looks at a map, and a busy one finishes after its client has timed out.
// For a command that leaves no trace, done is nil and only a good reply counts.
func (m *Machine) insist(ctx context.Context, done func() bool, args ...string) error {
	const tries = 10
	var err error
	for range tries {
		err = m.multipathd(ctx, args...)
		if done == nil && err == nil || done != nil && done() {
			return nil
		}
		if err := pause(ctx, time.Second/2); err != nil {
			return err
		}
	}
	return cmp.Or(err, fmt.Errorf("multipathd %s had no effect", strings.Join(args, " ")))
}
