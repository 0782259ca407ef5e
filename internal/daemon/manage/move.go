package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
)

// A move is recorded, its volume is made, and package disk does the rest, up to the commit in the
// disk's own record. move_settle.go then brings the catalog in line with that, as it does after a kill.

var moving = activity{doing: "being moved", lengthy: true}

// refusalWait is how long MoveDisk waits for the destination to be accepted, so that most refusals are its own error.
const refusalWait = 5 * time.Second

// MoveDisk implements api.Service.
func (m *Manager) MoveDisk(ctx context.Context, by api.Caller, name string, request api.MoveDisk) (api.DiskOutcome, error) {
	name, err := m.movable(by, name)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	record, err := m.planMove(by, name, request)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	to := cmp.Or(record.To.Volume.Pool, record.To.Path)
	if j := m.journeys.running(name); j != nil && j.to == to {
		return m.withDisk(ctx, by, name, unchanged(fmt.Sprintf("disk %s is being moved there already", name)))
	}
	if err := m.fetchShared(ctx, by, name, ""); err != nil {
		return api.DiskOutcome{}, err
	}
	op, err := m.take(ctx, moving, name)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	j, err := m.beginMove(op, by, record, request)
	if j == nil {
		op.end()
		if err != nil {
			return api.DiskOutcome{}, err
		}
		return m.withDisk(ctx, by, name, unchanged(fmt.Sprintf("disk %s is there already", name)))
	}
	go m.follow(op, by, j)
	if err := j.awaitStart(ctx); err != nil {
		return api.DiskOutcome{}, moveError(name, err, j.withoutPaths(by, err.Error()))
	}
	return m.withDisk(ctx, by, name, m.changed(by, fmt.Sprintf("disk %s is being moved to %s", name, to)))
}

// movable returns the name of a disk, of either source, that the caller may move.
func (m *Manager) movable(by api.Caller, name string) (string, error) {
	name, err := parseName("disk", name)
	err = cmp.Or(mayChange(by), err)
	if err != nil {
		return "", err
	}
	_, err = m.Disk(context.Background(), by, name)
	return name, err
}

// planMove checks a request, and returns the record of its move. It makes nothing.
func (m *Manager) planMove(by api.Caller, name string, request api.MoveDisk) (record catalog.Move, err error) {
	record = catalog.Move{ID: newID(""), Disk: name}
	switch {
	case (request.Pool == "") == (request.Path == ""):
		return record, api.Invalid.Errorf("a move needs either a pool or a path")
	case request.Rate < 0:
		return record, api.Invalid.Errorf("a rate cannot be negative")
	case request.Pool != "" && request.Overwrite:
		return record, api.Invalid.Errorf("a move to a pool makes a new volume, and has nothing to overwrite")
	case request.Pool != "":
		record.To.Volume, _, err = m.newVolume(by, request.Pool, name)
		return record, err
	}
	if err := socketOnly(by, "a path can be given"); err != nil {
		return record, err
	}
	entry, err := config.NewDisk(name, request.Path)
	if err != nil || entry.Kind != config.StorePath && entry.Kind != config.StoreRBD {
		return record, api.Invalid.Errorf(`%q is neither an absolute path nor like "rbd:pool/image"`, clip(request.Path))
	}
	record.To.Path = entry.Path
	return record, nil
}

// beginMove returns nil, with no error, for a disk that is there already. The caller has taken the disk.
func (m *Manager) beginMove(op *operation, by api.Caller, record catalog.Move, request api.MoveDisk) (*journey, error) {
	name := record.Disk
	info, err := m.Disk(op.ctx, by, name)
	if err != nil {
		return nil, err
	}
	c, err := m.target.Catalog()
	k := m.target.Disk(name)
	if err != nil || k == nil {
		return nil, cmp.Or(err, errStopped)
	}
	d, _ := c.Disk(name)
	record.DiskID, record.From = k.Label().ID, catalog.Copy{Volume: d.Volume, Path: k.Status().Path}
	if there, err := m.arrived(op.ctx, c, record); there || err != nil {
		return nil, err
	}
	if len(info.Snapshots) > 0 {
		return nil, api.Conflict.Errorf("disk %s has snapshots (%d), which belong to its volume and cannot move with it; export those that you need, and delete them first",
			name, len(info.Snapshots))
	}
	if err := m.shareMove(op.ctx, d, record.To.Volume); err != nil {
		return nil, err
	}
	excluded := m.shareAt(d.Volume.Place) != nil
	if err := k.CheckMove(disk.MoveRequest{Path: cmp.Or(record.To.Path, volumePrefix(record.To.Volume.Place)+string(record.To.Volume.ID)), Excluded: excluded}); err != nil {
		return nil, moveError(name, err, err.Error())
	}
	if err := m.prepareMove(op.ctx, by, &record, k.Shape().Size, request.Grow); err != nil {
		return nil, err
	}

	j := &journey{disk: k, record: record, to: cmp.Or(record.To.Volume.Pool, record.To.Path), done: make(chan struct{})}
	j.move, err = k.StartMove(disk.MoveRequest{
		Path: record.To.Path, Rate: request.Rate, Fresh: record.To.Volume.ID != "", Overwrite: request.Overwrite, Grow: request.Grow, Excluded: excluded,
		Step:   func(step string) { m.step("move disk " + name + ": " + step) },
		Making: func() error { return m.editMove(op.ctx, record.ID, func(r *catalog.Move) { r.To.Made = true }) },
		Opened: func(store state.Store, made bool) error {
			return m.editMove(op.ctx, record.ID, func(r *catalog.Move) { r.To.Fingerprint, r.To.Key, r.To.Made = store.Fingerprint, store.Path, made })
		},
	})
	if err != nil {
		return nil, m.giveUpMove(op.ctx, record, moveError(name, err, err.Error()))
	}
	m.journeys.add(j)
	return j, nil
}

// arrived reports whether a move's disk is at its destination. It refuses a path that is a pool's.
func (m *Manager) arrived(ctx context.Context, c *catalog.Catalog, record catalog.Move) (bool, error) {
	to := record.To
	if to.Volume.ID == "" {
		there := filepath.Clean(to.Path) == filepath.Clean(record.From.Path)
		if volumes := volumesAt(c, to.Path); len(volumes) > 0 && !there {
			return false, api.Conflict.Errorf("%q belongs to pool %[2]s; to move a disk there, use --pool %[2]s", to.Path, volumes[0].Pool)
		}
		return there, nil
	}
	for _, v := range volumesAt(c, record.From.Path) {
		if v.Pool == to.Volume.Pool && c.FileDisk(record.Disk) != nil {
			p, err := m.poolAt(v.Place)
			if err != nil {
				return false, err
			}
			_, found, err := p.findVolume(ctx, v.ID)
			return found, coded(err)
		}
	}
	return record.From.Volume.Pool == to.Volume.Pool, nil
}

// prepareMove records a move and makes its volume, or leaves nothing.
func (m *Manager) prepareMove(ctx context.Context, by api.Caller, record *catalog.Move, size int64, grow bool) (err error) {
	var p *openPool
	if v := record.To.Volume; v.ID != "" {
		p, err = m.poolAt(v.Place)
		if err == nil {
			record.Size, err = p.roundSize(ctx, max(size, minSize))
		}
		if err == nil {
			err = checkRoom(ctx, p, v.Pool)
		}
		if err != nil {
			return err
		}
		if record.Size != size && !grow {
			return api.Conflict.Errorf("pool %s cannot make a volume of %d bytes, as disk %s has, but one of %d; add --grow to give the disk that size",
				v.Pool, size, record.Disk, record.Size)
		}
	}
	err = m.change(ctx, func(c *catalog.Catalog) error {
		if record.Size > size {
			if err := checkQuota(by, c, record.Size-size); err != nil {
				return err
			}
		}
		if table, _ := c.Pool(record.To.Volume.Pool); table.Path != record.To.Volume.Place {
			return api.Conflict.Errorf("a reload has changed the pool %s meanwhile; try again", record.To.Volume.Pool)
		}
		if err := c.CheckNewMove(*record); err != nil {
			return err
		}
		m.step("record the move of disk " + record.Disk)
		return c.PutMove(*record)
	})
	if err != nil || p == nil {
		return err
	}
	m.step("make the new volume of disk " + record.Disk)
	err = p.Create(ctx, record.To.Volume.ID, record.Size)
	if err == nil {
		record.To.Path, err = p.Path(ctx, record.To.Volume.ID)
	}
	if err == nil {
		err = m.editMove(ctx, record.ID, func(r *catalog.Move) { r.To.Path = record.To.Path })
	}
	if err != nil {
		return m.giveUpMove(ctx, *record, err)
	}
	return nil
}

// giveUpMove is giveUp for a move whose destination has not been opened.
func (m *Manager) giveUpMove(ctx context.Context, record catalog.Move, cause error) error {
	cause = m.giveUp(ctx, record.Disk, cause)
	if !hasCode(cause, api.Unavailable) {
		m.tidyMove(ctx, record.ID)
	}
	return cause
}

// moveError gives a refusal or failure of package disk its code, and the words that the caller may see.
func moveError(name string, err error, words string) error {
	code := api.Failed
	if errors.Is(err, disk.ErrMoveRefused) || errors.Is(err, disk.ErrMoveCanceled) {
		code = api.Conflict
	}
	return code.Errorf("disk %s has not moved: %s", name, words)
}

// follow sees a move to its end, and then gives the disk back.
func (m *Manager) follow(op *operation, by api.Caller, j *journey) {
	defer close(j.done)
	defer op.end()
	defer context.AfterFunc(op.ctx, j.move.Cancel)()
	name := j.record.Disk
	if j.record.To.Volume.ID != "" {
		go m.guardRoom(op.ctx, j)
	}
	if j.move.Err() == nil {
		m.changed(by, fmt.Sprintf("disk %s has moved to %s", name, j.to))
	}
	if m.settle(op.ctx, name) != nil {
		return // Status shows why, and tendMoves tries again.
	}
	select {
	case <-j.move.Closed():
		m.tidyMove(op.ctx, j.record.ID)
	case <-time.After(storeWait): // tendMoves goes on with it.
	case <-op.ctx.Done():
	}
}

// CancelMove implements api.Service.
func (m *Manager) CancelMove(ctx context.Context, by api.Caller, name string) (api.Outcome, error) {
	name, err := m.movable(by, name)
	if err != nil {
		return api.Outcome{}, err
	}
	j := m.journeys.running(name)
	if j == nil {
		return unchanged(fmt.Sprintf("disk %s is not being moved", name)), nil
	}
	j.move.Cancel()
	select {
	case <-j.done:
	case <-time.After(2 * storeWait):
	case <-ctx.Done():
		return api.Outcome{}, context.Cause(ctx)
	}
	switch {
	case !isClosed(j.move.Ended()):
		return api.Outcome{}, api.Unavailable.Errorf("the store of disk %s is not answering; the move ends once it does", name)
	case j.move.Err() == nil:
		return api.Outcome{}, api.Conflict.Errorf("it is too late: disk %s has moved", name)
	}
	return m.changed(by, fmt.Sprintf("canceled the move of disk %s", name)), nil
}
