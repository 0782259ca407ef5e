package catalog

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// markRecord has the mark of a directory pool. It goes by the place, so that it outlasts a change of the pool's name.
type markRecord struct {
	Place string    `json:"place"`
	Mark  pool.Mark `json:"mark"`
}

// Validate implements state.Entry.
func (r *markRecord) Validate() error {
	if r.Place == "" || r.Mark == "" {
		return errors.New("no place or mark")
	}
	return nil
}

const markPrefix = "pool-"

func markFile(place string) state.EntryName {
	sum := sha256.Sum256([]byte(place))
	return state.EntryName(fmt.Sprintf("%s%x", markPrefix, sum[:8]))
}

func (c *Catalog) readMark(name state.EntryName) error {
	var r markRecord
	found, err := c.dir.ReadEntry(name, &r)
	if found && name == markFile(r.Place) {
		c.marks[r.Place] = r.Mark
	}
	return err
}

// Mark returns the mark of the pool at a place, or "" if none is known. It fails if the record is damaged.
func (c *Catalog) Mark(place string) (pool.Mark, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.marks[place], c.damaged[markFile(place)]
}

// PutMark adds or replaces the mark of the pool at a place.
func (c *Catalog) PutMark(place string, mark pool.Mark) error {
	if err := c.dir.WriteEntry(markFile(place), &markRecord{place, mark}); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.marks[place] = mark
	return nil
}
