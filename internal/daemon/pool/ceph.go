//go:build rbd

package pool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/srptd/srptd/internal/daemon/pool/internal/librbd"
)

// ceph keeps images, which are made and deleted under their unfinished names, and have their marks in their metadata.
//
//	srptd.ID
//	srptd.ID@srptd.SNAPSHOT
//
// A deleted image or snapshot that has clones waits in Ceph's trash until the last of them is gone.
type ceph struct {
	place, pool, namespace string
	opts                   Options
	step                   stepper
}

const (
	cephMark        = "srptd.mark"
	cephRollingBack = "srptd.rolling-back"
	// lookAtOnce is how many images a survey reads side by side.
	lookAtOnce = 16
)

func newCeph(place string, opts Options) (driver, error) {
	if opts.CephConfig == "" || opts.CephUser == "" {
		return nil, fmt.Errorf("%w: a Ceph pool needs Ceph's configuration file and a user", ErrInvalid)
	}
	pool, namespace, _ := strings.Cut(place, "/")
	return &ceph{place, pool, namespace, opts, opts.Step}, nil
}

func (c *ceph) checkHost(context.Context) error { return nil }

// connect sets no time limit on the OSDs for a client that changes things: a change that timed out
// could still land, after the next call on its volume. The manager stops waiting instead.
func (c *ceph) connect(onlyReads bool) (*librbd.Pool, error) {
	seconds := fmt.Sprint(max(1, int(c.opts.Timeout.Seconds())))
	settings := map[string]string{
		"rados_osd_op_timeout": "0", "rados_mon_op_timeout": seconds, "client_mount_timeout": seconds,
		"rbd_cache": "false", "rbd_move_to_trash_on_remove": "false", "rbd_move_parent_to_trash_on_remove": "true",
		"log_to_stderr": "false", "err_to_stderr": "false",
	}
	if onlyReads {
		settings["rados_osd_op_timeout"] = seconds
	}
	if c.opts.CephKeyring != "" {
		settings["keyring"] = c.opts.CephKeyring
	}
	p, err := librbd.Connect(librbd.Login{Config: c.opts.CephConfig, User: c.opts.CephUser, Pool: c.pool, Namespace: c.namespace, Settings: settings})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return p, nil
}

// session is a connection for the changes of one call. It skips every step after one that failed.
type session struct {
	*librbd.Pool
	ctx  context.Context
	step stepper
	err  error
}

func (c *ceph) change(ctx context.Context, steps func(*session)) error {
	p, err := c.connect(false)
	if err != nil {
		return err
	}
	defer p.Close()
	s := &session{Pool: p, ctx: ctx, step: c.step}
	steps(s)
	return s.err
}

func (s *session) do(description string, f func() error) {
	if s.err != nil {
		return
	}
	switch err := s.step.do(s.ctx, description, f); {
	case errors.Is(err, syscall.EBUSY):
		s.err = fmt.Errorf("%w: %s: %w", ErrInUse, description, err)
	case err != nil:
		s.err = fmt.Errorf("%s: %w", description, err)
	}
}

// edit is a step on an open image.
func (s *session) edit(verb, name string, f func(librbd.Image) error) {
	s.do(verb+" "+name, func() error {
		image, err := s.Open(name, "")
		if err != nil {
			return err
		}
		return cmp.Or(f(image), image.Close())
	})
}

func (s *session) rename(from, to string) {
	s.do("rename "+from+" to "+to, func() error { return s.Rename(from, to) })
}

func peek[T any](p *librbd.Pool, name, snapshot string, f func(librbd.Image) (T, error)) (value T, _ error) {
	image, err := p.Peek(name, snapshot)
	if err != nil {
		return value, err
	}
	value, err = f(image)
	return value, cmp.Or(err, image.Close())
}

func (s *session) checkUnserved(name string) {
	watchers, err := peek(s.Pool, name, "", librbd.Image.Watchers)
	if len(watchers) > 0 {
		err = fmt.Errorf("%w: %s has the image open; Ceph takes 30 s to forget a client that was killed", ErrInUse, watchers[0])
	}
	s.err = cmp.Or(s.err, err)
}

func (c *ceph) survey(ctx context.Context, ids []ID) (*survey, error) {
	p, err := c.connect(true)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	s := newSurvey(512)
	s.noSpace = c.measure(p, s)
	if len(ids) == 0 {
		names, err := p.Names()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			name, unfinished := strings.CutSuffix(name, unfinishedSuffix)
			if id, ok := idOf(name); ok && unfinished { // It may be too far gone to open.
				s.volumes[id] = &entry{Volume: Volume{ID: id, State: Partial}}
			} else if ok {
				ids = append(ids, id)
			}
		}
	}
	var mu sync.Mutex
	for some := range slices.Chunk(ids, lookAtOnce) {
		err := atOnce(some, func(id ID) error {
			v, err := lookAtImage(p, id)
			mu.Lock()
			defer mu.Unlock()
			s.foreign[id] = errors.Is(err, ErrForeign)
			if v != nil {
				s.volumes[id] = v
			}
			return except(err, ErrForeign)
		})
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// measure takes the figures of "ceph df", which lag by some seconds, and count the whole pool for a namespace.
func (c *ceph) measure(p *librbd.Pool, s *survey) error {
	var df struct {
		Pools []struct {
			Name  string
			Stats struct {
				Stored int64
				Free   int64 `json:"max_avail"`
				Quota  int64 `json:"quota_bytes"`
			}
		}
	}
	out, err := p.Ask(`{"prefix":"df","detail":"detail","format":"json"}`)
	if err := cmp.Or(err, json.Unmarshal(out, &df)); err != nil {
		return fmt.Errorf("ask Ceph how full it is: %w", err)
	}
	for _, pool := range df.Pools {
		stats := pool.Stats
		if pool.Name != c.pool || stats.Stored+stats.Free == 0 {
			continue
		}
		if stats.Quota > 0 {
			stats.Free = max(0, min(stats.Free, stats.Quota-stats.Stored))
		}
		s.setSpace(stats.Stored, stats.Free, leastFree)
		return nil
	}
	return fmt.Errorf("%w: Ceph has no figures for it; is a ceph-mgr running?", ErrUnavailable)
}

// lookAtImage returns nil for a volume that does not exist.
func lookAtImage(p *librbd.Pool, id ID) (*entry, error) {
	v, err := peek(p, nameOf(id), "", func(image librbd.Image) (*entry, error) {
		mark, markErr := image.Metadata(cephMark)
		rollingBack, stateErr := image.Metadata(cephRollingBack)
		size, sizeErr := image.Size()
		snapshots, err := image.Snapshots()
		origin, ours := parseMark(id, mark)
		if !ours {
			return nil, cmp.Or(except(markErr, syscall.EOPNOTSUPP), ErrForeign)
		}
		v := &entry{Volume: Volume{ID: id, State: Ready, Size: size, Origin: origin}}
		if rollingBack == string(id) { // A clone inherits the key, with its parent's ID.
			v.State = RollingBack
		}
		for name, size := range snapshots {
			if snapshot, ours := idOf(name); ours {
				v.Snapshots = append(v.Snapshots, Snapshot{snapshot, size})
			} else {
				v.obstacle = nameOf(id) + "@" + name
			}
		}
		return v, cmp.Or(stateErr, sizeErr, err)
	})
	if errors.Is(err, syscall.ENOENT) {
		v, err = peek(p, nameOf(id)+unfinishedSuffix, "", func(librbd.Image) (*entry, error) {
			return &entry{Volume: Volume{ID: id, State: Partial}}, nil
		})
	}
	return v, except(err, syscall.ENOENT)
}

func (c *ceph) build(ctx context.Context, id ID, origin Ref, start func(p *librbd.Pool, name string) error) error {
	return c.change(ctx, func(s *session) {
		name := nameOf(id) + unfinishedSuffix
		s.do("make "+name, func() error { return start(s.Pool, name) })
		s.edit("mark", name, func(image librbd.Image) error { return image.SetMetadata(cephMark, markOf(id, origin)) })
		s.rename(name, nameOf(id))
	})
}

func (c *ceph) create(ctx context.Context, id ID, size int64) error {
	return c.build(ctx, id, Ref{}, func(p *librbd.Pool, name string) error { return p.Create(name, size) })
}

func (c *ceph) clone(ctx context.Context, id ID, from Ref) error {
	return c.build(ctx, id, from, func(p *librbd.Pool, name string) error {
		return p.Clone(nameOf(from.Volume), nameOf(from.Snapshot), name)
	})
}

func (c *ceph) grow(ctx context.Context, v *entry, size int64) error {
	if size == v.Size {
		return nil
	}
	return c.change(ctx, func(s *session) {
		s.edit("grow", nameOf(v.ID), func(image librbd.Image) error { return image.Grow(size) })
	})
}

func (c *ceph) remove(ctx context.Context, v *entry) error {
	return c.change(ctx, func(s *session) {
		name := nameOf(v.ID) + unfinishedSuffix
		if v.State == Ready || v.State == RollingBack {
			s.checkUnserved(nameOf(v.ID))
			s.rename(nameOf(v.ID), name)
		}
		s.do("remove the gateways' records of "+name, func() error {
			id, err := peek(s.Pool, name, "", librbd.Image.ID)
			if err != nil {
				return except(err, syscall.ENOENT)
			}
			record := "srptd." + id // as in backing/rbd
			return cmp.Or(except(s.RemoveObject(record+".beats"), syscall.ENOENT), except(s.RemoveObject(record), syscall.ENOENT))
		})
		s.do("remove "+name, func() error { return except(s.Remove(name), syscall.ENOENT) })
		s.do("remove deleted images that no clone needs", s.emptyTrash)
	})
}

// emptyTrash does what librbd does by itself after removing a last clone, unless it is killed.
func (s *session) emptyTrash() error {
	parents, err := s.TrashedParents()
	for id, name := range parents {
		name, unfinished := strings.CutSuffix(name, unfinishedSuffix)
		if _, ours := idOf(name); ours && unfinished && s.ctx.Err() == nil {
			if hasClones, err := s.HasClones(id); err == nil && !hasClones {
				_ = s.RemoveFromTrash(id) // It is no part of this volume, and the next deletion tries again.
			}
		}
	}
	return err
}

func (c *ceph) path(_ context.Context, v *entry) (string, error) {
	return string(Ceph) + ":" + c.place + "/" + nameOf(v.ID), nil
}

func (c *ceph) snapshot(ctx context.Context, id ID, volumes []ID) error {
	return c.change(ctx, func(s *session) {
		s.err = atOnce(volumes, func(volume ID) error {
			own := &session{Pool: s.Pool, ctx: ctx, step: s.step}
			own.edit("snapshot", nameOf(volume), func(image librbd.Image) error { return image.CreateSnapshot(nameOf(id)) })
			return own.err
		})
	})
}

func (c *ceph) removeSnapshot(ctx context.Context, v *entry, id ID) error {
	if _, ok := v.snapshot(id); !ok {
		return nil
	}
	return c.change(ctx, func(s *session) {
		s.edit("remove the snapshot "+nameOf(id)+" of", nameOf(v.ID), func(image librbd.Image) error {
			return except(image.RemoveSnapshot(nameOf(id)), syscall.ENOENT)
		})
	})
}

func (c *ceph) rollback(ctx context.Context, v *entry, to Snapshot) error {
	return c.change(ctx, func(s *session) {
		name := nameOf(v.ID)
		s.checkUnserved(name)
		s.edit("begin the rollback of", name, func(image librbd.Image) error { return image.SetMetadata(cephRollingBack, string(v.ID)) })
		s.edit("roll back", name, func(image librbd.Image) error { return image.Rollback(nameOf(to.ID)) })
		s.edit("end the rollback of", name, func(image librbd.Image) error { return image.RemoveMetadata(cephRollingBack) })
	})
}
