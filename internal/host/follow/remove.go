package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
		if err := m.multipathd(ctx, "del", "path", string(b)); err != nil {
			return err
		}
		if slices.ContainsFunc(m.related(b, "holders"), m.isMap) {
			return fmt.Errorf("multipathd has yet to let go of %s; try again", m.shown(b))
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
		if _, _, err := r.capacity(d); err == nil {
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

func (m *Machine) removeMap(ctx context.Context, b block) (err error) {
	const tries = 10
	// A map without paths queues udev's reads, which then keep it open.
	if err := m.multipathd(ctx, "disablequeueing", "map", m.mapName(b)); err != nil {
		return err
	}
	for range tries {
		err = m.multipathd(ctx, "del", "map", m.mapName(b))
		if err == nil || pause(ctx, time.Second/2) != nil {
			break
		}
	}
	if err != nil {
		return errors.Join(err, m.multipathd(context.WithoutCancel(ctx), "restorequeueing", "map", m.mapName(b)))
	}
	return nil
}
