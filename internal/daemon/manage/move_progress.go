package manage

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// journey is a move that this process has started.
type journey struct {
	disk   *disk.Disk
	move   *disk.Move
	record catalog.Move // as it was at the start
	// to is a pool's name or a path.
	to string
	// done is closed when the disk has been given back.
	done chan struct{}
}

// journeys is what the manager knows of moves besides their records.
type journeys struct {
	mu   sync.Mutex
	last map[string]*journey // by disk
	// open has those whose spare copies may not have been closed.
	open map[pool.ID]*journey
	// untidy says why a move could not be put in order at the last try.
	untidy map[pool.ID]error
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (js *journeys) add(j *journey) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.last == nil {
		js.last, js.open = map[string]*journey{}, map[pool.ID]*journey{}
	}
	js.last[j.record.Disk], js.open[j.record.ID] = j, j
}

func (js *journeys) newest(name string) *journey {
	js.mu.Lock()
	defer js.mu.Unlock()
	return js.last[name]
}

func (js *journeys) running(name string) *journey {
	if j := js.newest(name); j != nil && !isClosed(j.done) {
		return j
	}
	return nil
}

// holdsSpare reports whether a move's spare copy is still open.
func (js *journeys) holdsSpare(id pool.ID) bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	j := js.open[id]
	return j != nil && !isClosed(j.move.Closed())
}

// noteTidied takes the outcome of a try at deleting a spare copy, which is closed.
func (js *journeys) noteTidied(id pool.ID, err error) {
	js.noteUntidy(id, err)
	js.mu.Lock()
	defer js.mu.Unlock()
	delete(js.open, id)
}

func (js *journeys) noteUntidy(id pool.ID, err error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.untidy == nil {
		js.untidy = map[pool.ID]error{}
	}
	delete(js.untidy, id)
	if err != nil {
		js.untidy[id] = err
	}
}

// problem says why a move that has ended is still on record, or is empty if that is only a matter of moments.
func (js *journeys) problem(record catalog.Move) string {
	js.mu.Lock()
	defer js.mu.Unlock()
	switch j, err := js.open[record.ID], js.untidy[record.ID]; {
	case err != nil:
		return fmt.Sprintf("a move of disk %s has not been put in order, which is tried again by itself: %v", record.Disk, err)
	case j != nil && isClosed(j.done) && !isClosed(j.move.Closed()):
		return fmt.Sprintf("%q, which disk %s does not use, has not closed since a move; check that storage", record.Spare().Path, record.Disk)
	}
	return ""
}

// awaitStart returns the error of a move that ends before it copies anything, unless that takes long.
func (j *journey) awaitStart(ctx context.Context) error {
	select {
	case <-j.move.Copying():
	case <-j.done:
		if !isClosed(j.move.Copying()) {
			return j.move.Err()
		}
	case <-time.After(refusalWait):
	case <-ctx.Done():
	}
	return nil
}

// withoutPaths is for a token, which sees none.
func (j *journey) withoutPaths(by api.Caller, text string) string {
	if by.Grant == nil {
		return text
	}
	return strings.NewReplacer(j.record.To.Path, "(new place)", j.record.From.Path, "(old place)").Replace(text)
}

// describeMove returns the move of a disk that runs, or else its last, or nil.
func (m *Manager) describeMove(by api.Caller, k *disk.Disk) *api.Move {
	j := m.journeys.newest(k.Name())
	if j == nil || j.disk != k {
		return nil
	}
	info := &api.Move{State: api.MoveCopying, To: j.withoutPaths(by, j.to)}
	info.Copied, info.Total = j.move.Progress()
	if !isClosed(j.done) {
		return info
	}
	switch err := j.move.Err(); {
	case err == nil:
		info.State, info.Message = api.MoveDone, m.leftToDo(j)
	case errors.Unwrap(err) == nil && errors.Is(err, disk.ErrMoveCanceled):
		info.State = api.MoveCanceled
	default:
		info.State, info.Message = api.MoveFailed, err.Error()
	}
	info.Message = j.withoutPaths(by, info.Message)
	return info
}

// leftToDo words what follows a move that has succeeded.
func (m *Manager) leftToDo(j *journey) string {
	if edit := j.disk.EditDue(); edit != "" {
		return edit
	}
	if c, err := m.target.Catalog(); err == nil {
		if record, found := c.Move(j.record.ID); found {
			return m.journeys.problem(record)
		}
	}
	if j.record.From.Volume.ID == "" {
		return fmt.Sprintf("the old copy, %q, is out of date, and is yours to delete", j.record.From.Path)
	}
	return ""
}

// moveProblems returns what status should show of moves.
func (m *Manager) moveProblems(c *catalog.Catalog) (problems []string) {
	for _, record := range c.Moves() {
		if problem := m.journeys.problem(record); problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems
}
