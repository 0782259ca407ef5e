package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/state"
)

// CreateDisk implements api.Service.
func (m *Manager) CreateDisk(ctx context.Context, by api.Caller, request api.CreateDisk) (api.DiskOutcome, error) {
	if err := mayChange(by); err != nil {
		return api.DiskOutcome{}, err
	}
	d, err := newDisk(by, request.Name, request.BlockSize, request.Cache)
	if err != nil {
		return api.DiskOutcome{}, err
	}
	if poolName, err := parseName("pool", request.Pool); err == nil {
		if err := m.fetchShared(ctx, by, d.Name, poolName); err != nil {
			return api.DiskOutcome{}, err
		}
	}
	var outcome api.Outcome
	switch {
	case request.Path != "" && (request.Size != 0 || request.From != ""):
		err = api.Invalid.Errorf("a disk at a path is as large as its store, and no clone; leave the size and the snapshot out")
	case request.Path != "":
		outcome, err = m.createAtPath(ctx, by, d, request)
	case request.From != "":
		outcome, err = m.clone(ctx, by, d, request)
	case request.Pool == "" || request.Size == 0:
		err = api.Invalid.Errorf("a new disk needs a pool and a size, a snapshot to clone, or the path of a store")
	default:
		outcome, err = m.createBlank(ctx, by, d, request)
	}
	if err != nil {
		return api.DiskOutcome{}, err
	}
	made, err := m.withDisk(ctx, by, d.Name, outcome)
	if err == nil && !made.Changed && made.Disk.State != string(admin.DiskOnline) {
		made.Warnings = append(made.Warnings, fmt.Sprintf("disk %s is %s; see `srptd disk show %[1]s`", d.Name, made.Disk.State))
	}
	return made, err
}

// newDisk returns the record of a disk that has no store yet.
func newDisk(by api.Caller, name string, blockSize int, cache string) (d catalog.Disk, err error) {
	d = catalog.Disk{Maker: makerOf(by), BlockSize: blockSize, Cache: config.CacheMode(strings.ToLower(strings.TrimSpace(cache)))}
	d.Cache = cmp.Or(d.Cache, config.WriteThrough)
	switch {
	case blockSize != 0 && blockSize != 512 && blockSize != 4096:
		return d, api.Invalid.Errorf("a block size of %d is not 512 or 4096", blockSize)
	case d.Cache != config.WriteThrough && d.Cache != config.WriteBack:
		return d, api.Invalid.Errorf("the cache mode %q is not writethrough or writeback", clip(cache))
	}
	d.Name, err = parseNewName("disk", name)
	return d, err
}

var creating = activity{doing: "being created"}

func (m *Manager) createBlank(ctx context.Context, by api.Caller, d catalog.Disk, request api.CreateDisk) (api.Outcome, error) {
	volume, p, err := m.newVolume(by, request.Pool, d.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	d.Volume = volume
	d.Size, err = p.roundSize(ctx, request.Size)
	if err != nil {
		return api.Outcome{}, err
	}
	op, err := m.take(ctx, creating, d.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	if outcome, exists, err := m.existing(by, d); exists {
		return outcome, err
	}
	warnings, err := m.makeDisk(op.ctx, by, d, func(*catalog.Disk) error { return p.Create(op.ctx, d.Volume.ID, d.Size) })
	if err != nil {
		return api.Outcome{}, err
	}
	return m.changed(by, fmt.Sprintf("created disk %s, of %s, in pool %s", d.Name, config.Size(d.Size), d.Volume.Pool), warnings...), nil
}

// existing looks for a managed disk of the same name. If there is one, it is the disk that is wanted, or an error.
func (m *Manager) existing(by api.Caller, want catalog.Disk) (outcome api.Outcome, exists bool, err error) {
	c, err := m.target.Catalog()
	if err != nil {
		return outcome, true, err
	}
	d, found := c.Disk(want.Name)
	if confined(by) && (found && !maySeeDisk(by, &d) || c.FileDisk(want.Name) != nil) {
		return outcome, true, api.Conflict.Errorf("the name %s is taken", want.Name)
	}
	if !found {
		return outcome, false, nil
	}
	blockSize := d.BlockSize
	if k := m.target.Disk(d.Name); k != nil {
		_, blockSize = k.Face()
	}
	var has string
	switch {
	case d.Volume.Pool != want.Volume.Pool && d.Pooled():
		has = "is in pool " + d.Volume.Pool
	case d.Volume.Pool != want.Volume.Pool, want.Path != "" && d.Path != want.Path:
		has = fmt.Sprintf("is at %q", d.Path)
	case want.Path == "" && d.Origin != want.Origin:
		has = "is a clone of " + cmp.Or(d.Origin, "nothing")
	case want.Path == "" && d.Size != want.Size:
		has = "has a size of " + config.Size(d.Size).String()
	case want.BlockSize != 0 && blockSize != want.BlockSize:
		has = fmt.Sprintf("has %d-byte blocks", blockSize)
	case d.Cache != want.Cache:
		has = "is " + string(d.Cache)
	default:
		return unchanged(fmt.Sprintf("disk %s exists already", d.Name)), true, nil
	}
	return outcome, true, api.Conflict.Errorf("there is a disk %s already, which %s; choose another name", d.Name, has)
}

// makeDisk makes a disk in a pool, or leaves nothing of it. fill makes the volume d.Volume, of d.Size
// bytes, and may add snapshots to the record. The caller has taken the disk.
func (m *Manager) makeDisk(ctx context.Context, by api.Caller, d catalog.Disk, fill func(*catalog.Disk) error) (warnings []string, err error) {
	p, err := m.poolAt(d.Volume.Place)
	if err != nil {
		return nil, err
	}
	intent := d
	intent.Intent.Kind = catalog.Creating
	err = m.record(ctx, intent, func(c *catalog.Catalog) error {
		return cmp.Or(c.CheckNewDisk(d.Name), checkNameUnused(by, c, d.Name), checkQuota(by, c, d.Size))
	})
	if err != nil {
		return nil, err
	}
	m.step("make the volume of disk " + d.Name)
	if err = fill(&d); err == nil {
		d.Path, err = p.Path(ctx, d.Volume.ID)
	}
	if err == nil {
		warnings, err = m.startAfresh(d.Name)
	}
	if err == nil {
		err = m.record(ctx, d, nil)
	}
	if err != nil {
		return nil, m.giveUp(ctx, d.Name, err)
	}
	if err := m.open(ctx, d.Name); err != nil {
		d.Intent.Kind = catalog.Deleting
		if m.record(ctx, d, func(c *catalog.Catalog) error { return c.CheckUnmapped(d.Name) }) == nil {
			err = m.giveUp(ctx, d.Name, err)
		}
		return nil, err
	}
	return append(warnings, m.oversized(d, d.Size)...), nil
}

// giveUp ends an operation that has failed, and returns its error. A pool that does not answer is not waited for again.
func (m *Manager) giveUp(ctx context.Context, name string, cause error) error {
	cause = coded(cause)
	if hasCode(cause, api.Unavailable) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
	}
	_ = m.settle(ctx, name) // What is left is shown by status, and tried again.
	return cause
}

// startAfresh keeps a new disk from having the identity and reservations of an earlier one of its name.
func (m *Manager) startAfresh(name string) (warnings []string, err error) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	m.step("set aside the state of disk " + name)
	ending := ".was-" + time.Now().UTC().Format("20060102T150405.000")
	found, err := c.Dir().SetAside(state.NameKey(name), ending)
	if found {
		warnings = []string{fmt.Sprintf("there once was another disk %s; this one is new to hosts, and that one's files in the state directory now end in %s", name, ending)}
	}
	return warnings, err
}

// open brings a disk that has just been recorded online.
func (m *Manager) open(ctx context.Context, name string) error {
	k := m.target.Disk(name)
	if k == nil {
		return errStopped
	}
	m.step("open disk " + name)
	return m.awaitStore(ctx, name, func() error {
		if err := k.Open(time.Now().Add(storeWait - time.Second)); err != nil || k.Shape().State == admin.DiskOnline {
			return err
		}
		return errors.New("disk " + name + " was closed before it had opened")
	})
}

// undoCreate removes a volume that was never served, and leaves alone the state of any earlier disk of its name.
func (m *Manager) undoCreate(ctx context.Context, d catalog.Disk) error {
	// A shared pool's entry may say that the disk is made, if only the record failed. It would then outlast the volume.
	if err := m.publish(ctx, d, nil); err != nil {
		return err
	}
	if err := m.deleteVolume(ctx, d); err != nil {
		return err
	}
	return m.drop(ctx, d.Name)
}
