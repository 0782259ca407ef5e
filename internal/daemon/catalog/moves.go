package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Move is the record of a move, from before its destination is made until the spare copy is gone. It is
// apart from the disk's record, since a disk from a file has none, and a spare copy must not hold its disk up.
type Move struct {
	ID   pool.ID `json:"id"`
	Disk string  `json:"disk"`
	// DiskID tells the disk from a later one of its name.
	DiskID state.DiskID `json:"disk_id"`
	From   Copy         `json:"from"`
	To     Copy         `json:"to"`
	// Size is that of a new volume.
	Size    int64       `json:"size,omitempty"`
	Outcome MoveOutcome `json:"outcome,omitempty"`
}

// Copy is one end of a move.
type Copy struct {
	// Volume is zero unless srptd may delete it.
	Volume Volume `json:"volume,omitzero"`
	// Path is empty until the volume has been made.
	Path string `json:"path,omitempty"`
	// These are from state.Store, once the destination has been opened. Made is set before a missing file is made.
	Fingerprint string `json:"fingerprint,omitempty"`
	Key         string `json:"key,omitempty"`
	Made        bool   `json:"made,omitempty"`
}

// Store returns what the copy is known by.
func (c Copy) Store() state.Store { return state.Store{Fingerprint: c.Fingerprint, Path: c.Key} }

// MoveOutcome says which copy is the spare one. The disk's own record decides it; see state.Dir.Move.
type MoveOutcome string

// The outcomes.
const (
	Undecided MoveOutcome = ""
	Moved     MoveOutcome = "moved"
	Abandoned MoveOutcome = "abandoned"
)

// Spare returns the copy that is not the disk's, of a move that has been decided.
func (m Move) Spare() Copy {
	if m.Outcome == Moved {
		return m.From
	}
	return m.To
}

// Validate implements state.Entry.
func (m *Move) Validate() error {
	if m.ID == "" || strings.ContainsAny(string(m.ID), "/.") || !slices.Contains([]MoveOutcome{Undecided, Moved, Abandoned}, m.Outcome) {
		return errors.New("no valid ID or outcome")
	}
	return checkName(m.Disk)
}

const movePrefix = "move-"

func moveFile(m Move) state.EntryName {
	return state.EntryName(fmt.Sprintf("%s%s-%s", movePrefix, m.ID, m.Disk))
}

func (c *Catalog) readMove(name state.EntryName) error {
	var m Move
	found, err := c.dir.ReadEntry(name, &m)
	if found && name == moveFile(m) {
		c.moves[m.ID] = m
	}
	return err
}

// Moves returns the records of all moves, by ID.
func (c *Catalog) Moves() (moves []Move) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, m := range c.moves {
		moves = append(moves, m)
	}
	slices.SortFunc(moves, func(a, b Move) int { return cmp.Compare(a.ID, b.ID) })
	return moves
}

// Move returns the record of a move.
func (c *Catalog) Move(id pool.ID) (Move, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	m, found := c.moves[id]
	return m, found
}

// MoveDamage returns why the record of one of a disk's moves cannot be read, or nil.
func (c *Catalog) MoveDamage(disk string) error {
	for name, err := range c.damaged {
		rest, isMove := strings.CutPrefix(string(name), movePrefix)
		if _, of, _ := strings.Cut(rest, "-"); isMove && of == disk {
			return err
		}
	}
	return nil
}

// moverTo returns the move that may still write to a path, or delete it. The caller holds the lock.
func (c *Catalog) moverTo(path string) (Move, bool) {
	for _, m := range c.moves {
		if m.Outcome != Moved && storeOf(path) != "" && storeOf(m.To.Path) == storeOf(path) {
			return m, true
		}
	}
	return Move{}, false
}

// HasPath reports whether a path is that of a disk.
func (c *Catalog) HasPath(path string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.paths[storeOf(path)] != ""
}

// CheckNewMove refuses a destination that is another disk's or another move's.
func (c *Catalog) CheckNewMove(m Move) error {
	if err := c.CheckPath(m.Disk, m.To.Path); err != nil {
		return err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if _, taken := c.moverTo(m.To.Path); taken {
		return api.Conflict.Errorf("an earlier move has not let go of %q; see `srptd status`, or choose another path", m.To.Path)
	}
	return nil
}

// PutMove adds or replaces the record of a move.
func (c *Catalog) PutMove(m Move) error {
	if err := c.dir.WriteEntry(moveFile(m), &m); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moves[m.ID] = m
	return nil
}

// RemoveMove drops the record of a move.
func (c *Catalog) RemoveMove(m Move) error {
	if err := c.dir.RemoveEntry(moveFile(m)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.moves, m.ID)
	return nil
}

// joinMoves keeps the destination of a move that may yet succeed.
func (j *joiner) joinMoves() {
	for _, m := range j.moves {
		if m.Outcome != Undecided {
			continue
		}
		if v := m.To.Volume; v.ID != "" && j.pools[v.Pool].Path != v.Place {
			j.report(cmp.Or(j.pools[v.Pool].Pos, j.mainFile()),
				fmt.Sprintf("disk %s is being moved to the pool %s, on %q; keep its [[pool]] table until that has ended", m.Disk, v.Pool, v.Place))
		}
		if other := j.fileDisks[j.paths[storeOf(m.To.Path)]]; other != nil && other.Name != m.Disk {
			j.report(other.Pos, fmt.Sprintf("disk %s is being moved to the path %q; a store can be only one disk", m.Disk, other.Path))
		}
	}
}
