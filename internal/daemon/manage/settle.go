package manage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// settle finishes or undoes the operation that a disk's record names. The caller has taken the disk.
func (m *Manager) settle(ctx context.Context, name string) error {
	c, err := m.target.Catalog()
	if err != nil {
		return err
	}
	if err := m.decideMoves(ctx, c, name); err != nil {
		return coded(err)
	}
	if err := m.lockShared(ctx, name); err != nil {
		m.noteUnlockable(c, name, err)
		return err
	}
	c, err = m.target.Catalog()
	if err != nil {
		return err
	}
	d, _ := c.Disk(name)
	switch d.Intent.Kind {
	case catalog.Idle:
	case catalog.Creating:
		err = m.undoCreate(ctx, d)
	case catalog.Resizing:
		err = m.settleResize(ctx, d)
	case catalog.Deleting:
		err = m.finishDelete(ctx, d)
	case catalog.Snapshotting:
		err = m.settleSnapshot(ctx, d)
	case catalog.Pruning:
		err = m.finishPruning(ctx, d)
	case catalog.RollingBack:
		err = m.settleRollback(ctx, d)
	case catalog.Receiving, catalog.Comparing, catalog.Updating:
		err = m.settleUpdate(ctx, d)
	}
	if err != nil {
		err = fmt.Errorf("%s disk %s is unfinished, and is tried again by itself: %w", d.Intent.Kind, name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.unsettled, name)
	if err != nil {
		m.unsettled[name] = err
	}
	return coded(err)
}

// tendPause is the time between two tries to end what is unfinished.
const tendPause = 5 * time.Second

// tend ends unfinished operations, and has pools bring back devices that are missing.
func (m *Manager) tend(t *term) {
	for {
		if c, err := m.target.Catalog(); err == nil {
			for _, d := range c.Disks(m.needsTending) {
				if op, _, _, _ := m.tryTake(activity{doing: "being put in order"}, []string{d.Name}); op != nil {
					go m.tendDisk(op, d)
				}
			}
			m.tendMoves(t, c)
		}
		select {
		case <-time.After(tendPause):
		case <-t.ctx.Done():
			return
		}
	}
}

func (m *Manager) needsTending(d *catalog.Disk) bool {
	if d.Intent.Kind != catalog.Idle {
		return d.Intent.Kind != catalog.Suspended
	}
	k := m.target.Disk(d.Name)
	return k != nil && k.Shape().State == admin.DiskMissing && needsActivation(d)
}

func (m *Manager) tendDisk(op *operation, d catalog.Disk) {
	defer op.end()
	if d.Intent.Kind == catalog.Idle {
		m.activate(op.ctx, d)
		return
	}
	known := m.unsettledError(d.Name) != nil
	log := m.log.WithFields(logrus.Fields{"disk": d.Name, "operation": d.Intent.Kind})
	if err := m.settle(op.ctx, d.Name); err == nil {
		log.Info("an operation that was cut short has been put in order")
	} else if !known && op.ctx.Err() == nil {
		log.WithField("reason", err.Error()).Error("an operation that was cut short cannot be put in order")
	}
}

func (m *Manager) unsettledError(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unsettled[name]
}

// Problems returns what status should show. It waits for nothing.
func (m *Manager) Problems() (problems []string) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil
	}
	m.mu.Lock()
	unsettled := maps.Clone(m.unsettled)
	m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(unsettled)) {
		if d, _ := c.Disk(name); d.Intent.Kind != catalog.Idle {
			problems = append(problems, unsettled[name].Error())
		}
	}
	return slices.Concat(problems, m.moveProblems(c), m.sharedProblems(c), c.Problems())
}
