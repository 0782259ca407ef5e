package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk/mirror"
	"github.com/srptd/srptd/internal/daemon/state"
)

// A move takes these steps, of which only the short ones hold the disk's lock.
//
//	begin     checks the disk                                            locked
//	open      opens and checks the destination
//	attach    puts the mirror between the hosts and the store            locked
//	copy      package mirror
//	switch    holds writes, drains, commits, swaps the stores, lets go   locked
//	close     the store that is not the disk's
//
// The commit is one write of the disk's record. Until then the source has all that hosts have
// been promised, and from then on the destination has.

// MoveRequest says where a disk is to go.
type MoveRequest struct {
	// Path is a file, a device or an image. A file that is missing is made.
	Path string
	// Rate bounds the copying, in bytes a second, unless it is 0.
	Rate int64
	// Fresh promises a destination that reads as zeros. Overwrite accepts one that does not.
	Fresh, Overwrite bool
	// Grow accepts a destination that is larger than the disk, which then has that size.
	Grow bool
	// Excluded promises that the gateways which once served the disk cannot come back to it.
	Excluded bool
	// Patience is how long a store may be silent. Zero is half a minute.
	Patience time.Duration
	// Making, if set, is called before a missing file is made.
	Making func() error
	// Opened, if set, is told what the destination is known by, and whether the move has made it, before anything is written there.
	Opened func(store state.Store, made bool) error
	// Step, if set, is called before each step.
	Step func(string)
}

// The ways in which a move ends, besides success and the failure of a store.
var (
	// ErrMoveRefused is matched by the refusals, after which nothing has been written.
	ErrMoveRefused  = errors.New("the move is refused")
	ErrMoveCanceled = errors.New("the move was canceled")
	// ErrMoveInDoubt says that the disk's record may name either copy. Neither may be deleted until that has been read.
	ErrMoveInDoubt = errors.New("the state directory failed as the move was recorded")
)

type refusedError struct{ error }

func (e refusedError) Unwrap() []error { return []error{ErrMoveRefused, e.error} }

func refuse(format string, args ...any) error { return refusedError{fmt.Errorf(format, args...)} }

// Move is a disk's way to another store. Any goroutine may call its methods.
type Move struct {
	disk    *Disk
	request MoveRequest
	// ctx ends with the move, and its cause is the outcome unless the move has been committed.
	ctx                    context.Context
	end                    context.CancelCauseFunc
	copying, ended, closed chan struct{}
	outcome                error // once ended is closed
	mirror                 atomic.Pointer[mirror.Mirror]
	size                   int64

	// These belong to the goroutine of run.
	source    backing.Store
	from      string // its path
	blockSize int
	// marked is the shared store that may hold the disk, and may have a mark that says otherwise.
	marked mark
	// spare is the destination, and after the commit the source.
	spare place
	// lateWork counts what run has stopped waiting for.
	lateWork sync.WaitGroup

	// These are under the disk's lock.
	committed bool
	doubt     error
}

// place is a store with all that a disk keeps of it.
type place struct {
	entry    config.Disk
	provider Provider
	store    backing.Store
	origin   state.Store
	service  *atomic.Bool
}

// StartMove does not block. Refusals that need a look at the destination are the move's outcome.
func (d *Disk) StartMove(request MoveRequest) (*Move, error) {
	if err := d.CheckMove(request); err != nil {
		return nil, err
	}
	request.Patience = cmp.Or(request.Patience, 30*time.Second)
	m := &Move{disk: d, request: request, size: d.Shape().Size, copying: make(chan struct{}), ended: make(chan struct{}), closed: make(chan struct{})}
	m.ctx, m.end = context.WithCancelCause(context.Background())
	if !d.move.CompareAndSwap(nil, m) {
		m.end(nil)
		return nil, refuse("it is being moved already")
	}
	d.lastMove.Store(m)
	// The end does not wait for run, which may be stuck in the destination.
	context.AfterFunc(m.ctx, m.conclude)
	go func() {
		m.end(m.run())
		m.close()
	}()
	return m, nil
}

// Cancel gives the move up, unless it has been committed.
func (m *Move) Cancel() { m.end(ErrMoveCanceled) }

// Fail is Cancel with another outcome.
func (m *Move) Fail(cause error) { m.end(cause) }

// Copying is closed if the destination has been accepted.
func (m *Move) Copying() <-chan struct{} { return m.copying }

// Ended is closed when the disk has one store again, and Err says which.
func (m *Move) Ended() <-chan struct{} { return m.ended }

// Closed is closed when the other store has been let go of too. One that hangs may never be.
func (m *Move) Closed() <-chan struct{} { return m.closed }

// Err waits for the end, and returns nil if the disk has moved.
func (m *Move) Err() error {
	<-m.ended
	return m.outcome
}

// Progress returns how many of the disk's bytes have been dealt with, holes included.
func (m *Move) Progress() (copied, total int64) {
	if running := m.mirror.Load(); running != nil {
		return running.Progress()
	}
	return 0, m.size
}

func (m *Move) step(name string) {
	if m.request.Step != nil {
		m.request.Step(name)
	}
}

func (m *Move) run() error {
	var opening Request
	if err := m.locked(func() error { return m.begin(&opening) }); err != nil {
		return err
	}
	m.step("open the destination")
	blank, err := m.open(opening)
	if err != nil {
		return err
	}
	if err := m.locked(func() error { return m.attach(blank) }); err != nil {
		return err
	}
	close(m.copying)
	m.step("copy")
	if err := m.mirror.Load().Copy(); err != nil {
		return err
	}
	return m.finish()
}

// locked runs a step under the disk's lock, if the move and the store that it began with are still there.
func (m *Move) locked(step func() error) error {
	d, outcome := m.disk, errors.New("the disk has been closed")
	_ = d.do(func() error { // Its error is the outcome.
		switch {
		case d.disowned.Load():
		case m.ctx.Err() != nil:
			outcome = context.Cause(m.ctx)
		case d.state != admin.DiskOnline:
			outcome = fmt.Errorf("the disk is %s", d.state)
		default:
			outcome = step()
		}
		return nil
	})
	return outcome
}

func (m *Move) options(blank bool) mirror.Options {
	return mirror.Options{Block: m.blockSize, Blank: blank, Rate: m.request.Rate, Patience: m.request.Patience, Fail: m.end}
}

func (m *Move) attach(blank bool) error {
	d := m.disk
	if err := m.checkSource(); err != nil {
		return err
	}
	m.mirror.Store(mirror.New(m.ctx, m.source, m.spare.store, m.options(blank)))
	d.mirrored = m
	d.log.WithFields(logrus.Fields{"from": d.openedAs.Path, "to": m.request.Path}).Info("disk moving")
	return d.swap(func() {})
}

// checkSource is called under the disk's lock.
func (m *Move) checkSource() error {
	d := m.disk
	switch {
	case d.store != m.source:
		return errors.New("the disk has been opened anew")
	case d.store.Info().Size != m.size:
		return errors.New("the disk's size has changed; run `srptd reload`, and start the move again")
	case d.flush.failed.Load():
		return errors.New("a flush of the disk's own store has failed")
	}
	return checkAlone("its image", d.store, m.request.Excluded)
}

// served returns the open store as hosts are to use it.
func (d *Disk) served() backing.Store {
	if d.mirrored != nil {
		return d.mirrored.mirror.Load().Store()
	}
	return d.store
}

// swap is changeState for an online disk whose store has given way to one with the same bytes.
// It calls shown once hosts have the new one, before it waits for the commands that still use the old.
func (d *Disk) swap(shown func()) error {
	next, drained := d.newView(nil), make(chan struct{})
	if err := d.unit.Swap(next.unit, func() { close(drained) }); err != nil {
		return err
	}
	d.view.Store(next)
	shown()
	if d.env.Pair != nil {
		d.env.Pair.Changed()
	}
	<-drained
	return nil
}

// conclude follows the end of the move's context.
func (m *Move) conclude() {
	d := m.disk
	m.outcome = context.Cause(m.ctx)
	d.mu.Lock()
	if d.mirrored == m {
		d.dropMirror()
		_ = d.swap(func() {}) // The unit has accepted this store before.
	}
	if m.committed {
		m.outcome = nil
	} else if m.doubt != nil {
		m.outcome = m.doubt
	}
	d.move.Store(nil)
	d.mu.Unlock()
	if log := d.log.WithField("to", m.request.Path); m.outcome == nil {
		log.Info("disk moved")
	} else {
		log.WithField("reason", m.outcome.Error()).Warn("disk not moved")
	}
	close(m.ended)
}

// dropMirror is for a move whose context has ended.
func (d *Disk) dropMirror() {
	if d.mirrored != nil {
		d.mirrored.mirror.Load().LeaveSource()
		d.mirrored = nil
	}
}

// abandonMove ends any move of a disk that is about to lose its store.
func (d *Disk) abandonMove(now admin.DiskState) {
	m := d.move.Load()
	if m == nil {
		return
	}
	why := "became " + string(now)
	switch now {
	case retired:
		why = "was closed, by a stop, a demotion or a reload"
	case admin.DiskOpening:
		why = "was opened anew"
	default:
	}
	m.end(fmt.Errorf("%w, since the disk %s", ErrMoveCanceled, why))
	d.dropMirror()
}

// close lets go of the store that the disk does not have.
func (m *Move) close() {
	defer close(m.closed)
	m.lateWork.Wait()
	m.unmark()
	if running := m.mirror.Load(); running != nil {
		running.Wait()
	}
	if m.spare.store != nil {
		_ = m.spare.store.Close() // Nothing relies on it.
	}
	if m.spare.provider != nil {
		m.spare.provider.Close()
	}
}

// awaitMoveClosed gives a move a moment to let go of its other store, whose volume a demotion may unmount next.
func (d *Disk) awaitMoveClosed() {
	if m := d.lastMove.Load(); m != nil {
		select {
		case <-m.closed:
		case <-time.After(usualWait):
		}
	}
}
