package manage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// editMove changes the record of a move, if there still is one.
func (m *Manager) editMove(ctx context.Context, id pool.ID, edit func(*catalog.Move)) error {
	return m.change(ctx, func(c *catalog.Catalog) error {
		record, found := c.Move(id)
		if !found {
			return nil
		}
		edit(&record)
		m.step(fmt.Sprintf("record the move of disk %s %s", record.Disk, record.Outcome))
		return c.PutMove(record)
	})
}

// decideMoves has the catalog follow what a disk's own record says of its moves. The caller has taken the disk.
func (m *Manager) decideMoves(ctx context.Context, c *catalog.Catalog, name string) error {
	for _, record := range c.Moves() {
		if record.Disk != name || record.Outcome != catalog.Undecided {
			continue
		}
		err := m.decideMove(ctx, c, record)
		m.journeys.noteUntidy(record.ID, err)
		if err != nil {
			return fmt.Errorf("a move of disk %s is unfinished, and is tried again by itself: %w", name, err)
		}
	}
	return c.MoveDamage(name)
}

func (m *Manager) decideMove(ctx context.Context, c *catalog.Catalog, record catalog.Move) error {
	own, err := c.Dir().Confirm(state.NameKey(record.Disk))
	if err != nil {
		return err
	}
	d, managed := c.Disk(record.Disk)
	path := d.Path
	if entry := c.FileDisk(record.Disk); entry != nil {
		path = entry.Path
	}
	if own.Moved.To != "" {
		path = own.Moved.To
	}
	moved := record.To.Path != "" && path == record.To.Path || own.Store.Same(record.To.Store())
	switch {
	case own.ID() != record.DiskID, moved && !managed:
		// Without the disk's record nobody can tell which copy is the good one, and without the catalog's none is ours to delete.
		return m.editMove(ctx, record.ID, func(r *catalog.Move) { r.Outcome, r.From = catalog.Moved, catalog.Copy{} })
	case !moved:
		return m.editMove(ctx, record.ID, func(r *catalog.Move) { r.Outcome = catalog.Abandoned })
	}
	if d.Path != record.To.Path {
		d.Volume, d.Path, d.Size, d.Raw = record.To.Volume, record.To.Path, record.Size, true
		if err := m.record(ctx, d, nil); err != nil {
			return err
		}
	}
	_ = m.refresh(ctx, d.Name) // The disk's record goes back to its usual format now, or when its store next opens.
	return m.editMove(ctx, record.ID, func(r *catalog.Move) { r.Outcome = catalog.Moved })
}

// tidyMove deletes the spare copy of a move that has been decided, and then its record. Status shows a failure.
func (m *Manager) tidyMove(ctx context.Context, id pool.ID) {
	c, err := m.target.Catalog()
	if err != nil {
		return
	}
	record, found := c.Move(id)
	if !found || record.Outcome == catalog.Undecided || m.journeys.holdsSpare(id) {
		return
	}
	// It takes no disk, so a pool that hangs holds up none.
	op, _, _, _ := m.tryTake(activity{doing: "being deleted"}, []string{fmt.Sprintf("%s's spare copy %s", record.Disk, id)})
	if op == nil {
		return
	}
	defer op.end()
	err = m.deleteSpare(ctx, c, record)
	if err == nil {
		err = m.change(ctx, func(c *catalog.Catalog) error {
			m.step("drop the record of the move of disk " + record.Disk)
			return c.RemoveMove(record)
		})
	}
	m.journeys.noteTidied(id, err)
}

// deleteSpare deletes only what srptd has made, and what has not become a disk since.
func (m *Manager) deleteSpare(ctx context.Context, c *catalog.Catalog, record catalog.Move) error {
	spare := record.Spare()
	_, used := c.Dir().UserOf(spare.Store())
	table, _ := c.Pool(spare.Volume.Pool)
	switch {
	case used, c.HasPath(spare.Path):
		return nil
	case spare.Volume.ID == "" && spare.Made:
		m.step("delete the spare file of disk " + record.Disk)
		return deleteFile(spare)
	case spare.Volume.ID == "":
		return nil
	case table.Path != spare.Volume.Place:
		m.log.WithFields(logrus.Fields{"disk": record.Disk, "pool": spare.Volume.Pool, "volume": spare.Volume.ID}).
			Warn("a spare copy is left in a pool that is no longer configured")
		return nil
	}
	p, err := m.poolAt(spare.Volume.Place)
	if err != nil {
		return err
	}
	m.step("delete the spare volume of disk " + record.Disk)
	return p.Delete(ctx, spare.Volume.ID)
}

func deleteFile(spare catalog.Copy) error {
	found, err := backing.Identify(spare.Path)
	switch {
	case errors.Is(err, backing.ErrMissing):
		return nil
	case err != nil:
		return err
	case spare.Store() == state.Store{}: // The move was cut short as it made the file.
		if !isUntouched(spare.Path) {
			return nil
		}
	case !spare.Store().Same(state.Store{Fingerprint: found.Fingerprint, Path: found.Key}):
		return nil
	}
	if err := os.Remove(spare.Path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// isUntouched reports whether a path is a file that is all one hole, and that no program has locked.
func isUntouched(path string) bool {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	store, err := backing.Open(path, backing.Options{LockWait: -1})
	if err != nil {
		return errors.Is(err, backing.ErrEmpty)
	}
	defer store.Close()
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.Seek(0, unix.SEEK_DATA)
	return errors.Is(err, unix.ENXIO)
}

// tendMoves ends the moves that were cut short.
func (m *Manager) tendMoves(t *term, c *catalog.Catalog) {
	for _, record := range c.Moves() {
		if record.Outcome != catalog.Undecided {
			if m.journeys.running(record.Disk) == nil {
				go m.tidyMove(t.ctx, record.ID)
			}
		} else if op, _, _, _ := m.tryTake(activity{doing: "being put in order"}, []string{record.Disk}); op != nil {
			go func() {
				_ = m.settle(op.ctx, record.Disk) // Status shows a failure.
				op.end()
				m.tidyMove(op.ctx, record.ID)
			}()
		}
	}
	for _, entry := range c.Files().Disks {
		if k := m.target.Disk(entry.Name); k != nil && k.Shape().State == admin.DiskMissing {
			m.activateLodger(c, entry.Name, k.Status().Path)
		}
	}
}

// activateLodger has a pool bring back the device of a disk from a file that has moved there.
func (m *Manager) activateLodger(c *catalog.Catalog, name, path string) {
	volumes := volumesAt(c, path)
	if len(volumes) == 0 {
		return
	}
	op, _, _, _ := m.tryTake(activity{doing: "being put in order"}, []string{name})
	if op == nil {
		return
	}
	go func() {
		defer op.end()
		for _, volume := range volumes {
			if d := (catalog.Disk{Name: name, Volume: volume, Path: path}); needsActivation(&d) {
				m.activate(op.ctx, d)
			}
		}
	}()
}

// volumePrefix returns how the paths of a pool's volumes start. Their IDs follow.
func volumePrefix(place string) string {
	switch kind, rest, _ := strings.Cut(place, ":"); pool.Kind(kind) {
	case pool.LVM:
		place = "/dev/" + filepath.Dir(rest)
	case pool.ZFS:
		place = "/dev/zvol/" + rest
	default:
	}
	return place + "/srptd."
}

// volumesAt returns the volumes that a path may lead into. The thin pools of one volume group name theirs alike.
func volumesAt(c *catalog.Catalog, path string) (volumes []catalog.Volume) {
	for _, table := range c.Files().Pools {
		if rest, inPool := strings.CutPrefix(filepath.Clean(path), volumePrefix(table.Path)); inPool {
			id, _, _ := strings.Cut(rest, "/")
			volumes = append(volumes, catalog.Volume{Pool: table.Name, Place: table.Path, ID: pool.ID(id)})
		}
	}
	return volumes
}
