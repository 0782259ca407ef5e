// Package disk keeps one logical unit in step with its configuration, its record in the
// state directory and its store.
//
// state.go has the states and the one function that changes them. reconcile.go decides
// which state a disk can reach. Stores come from a Provider, one for each kind of storage.
package disk

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// Env is what all the disks of a target share.
type Env struct {
	Dir    *state.Dir
	Server *scsi.Server
	Log    logrus.FieldLogger
	// NewProvider returns a provider for one disk. It must not block.
	NewProvider func(config.Disk) Provider
	// Wrap, if set, is given each store that has been opened, and returns the one to serve.
	Wrap func(config.Disk, backing.Store) backing.Store
	// Relabeled is called when a disk's Label has changed, and returns once no host is shown
	// the disk that should not be. Until then the disk serves no data under its new ID.
	Relabeled func(*Disk)
	// GiveUp is called before a disk takes a new ID. It refuses if a host may still hold the old one, unless forced.
	GiveUp func(id state.DiskID, force bool) error
	// InPool, if set, reports whether a path leads to a pool's volume. It must not block.
	InPool func(path string) bool
	// Pair is nil for a lone target.
	Pair Pair
}

// Label is what decides which hosts may be shown a disk.
type Label struct {
	// ID is empty while the disk's record has not been read, and until it has had a store.
	ID state.DiskID
	// Hidden is set until a disk's identity has first been read from its shared store.
	Hidden bool
}

// Disk is one logical unit. Its operations may block on the store, so each disk runs them
// one at a time, apart from all others. The methods that only tell something never wait.
type Disk struct {
	env  *Env
	name string
	key  state.Key
	log  logrus.FieldLogger
	unit *scsi.Disk

	// Any goroutine may read these.
	entry                 atomic.Pointer[config.Disk] // what the configuration asks for
	label                 atomic.Pointer[Label]
	view                  atomic.Pointer[view]
	findings              atomic.Pointer[findings]
	everOnline            atomic.Bool
	ungrown               atomic.Pointer[error] // why the disk is smaller than its entry says, or nil
	failures              failureLog
	flush                 flushMark
	operating, previewing stopwatch
	disowned              atomic.Bool // another process goes on with the disk
	reconcileDue          atomic.Bool
	cacheHidden           atomic.Bool                 // a host may think that the disk has no write cache
	moved                 atomic.Pointer[state.Moved] // as on record
	move, lastMove        atomic.Pointer[Move]        // the one that runs and the newest, or nil

	drive drive

	// mu is held for a whole operation, and guards the rest.
	mu    sync.Mutex
	state admin.DiskState // only changeState sets it
	// timer runs the next retry or checkup.
	timer   *time.Timer
	backoff time.Duration

	// record is the last that was read, under the pins claimedWith, which is nil before that.
	record       state.Disk
	claimedWith  *state.Pins
	reservations scsi.ReservationStore // nil until they have been read

	// provider is for openedAs, the entry as it was when a store was last opened.
	provider Provider
	openedAs config.Disk
	// store is open while the disk is online. In other states it is nil, unless closing it would lose its data.
	store  backing.Store
	origin state.Store
	// service is set while that store is the one that the disk relies on.
	service *atomic.Bool
	// mirrored is the move through whose mirror hosts reach the store, or nil.
	mirrored *Move

	// legacy is what another process has left to the disk, until it has been taken.
	legacy *Legacy
	// servedElsewhere says that hosts were using the store in that process, until the next look at it.
	servedElsewhere bool
}

// KeyOf returns the key of a disk's record. A path from the command line has no name to go by.
func KeyOf(entry config.Disk) (state.Key, error) {
	if !entry.Bare || entry.Kind != config.StorePath {
		return state.NameKey(entry.Name), nil
	}
	identity, err := backing.Identify(entry.Path)
	if err != nil && !errors.Is(err, backing.ErrMissing) {
		return state.Key{}, err
	}
	return state.BareKey(identity.Key), nil
}

// PinsOf returns what an entry fixes of a disk's identity.
func PinsOf(entry config.Disk) state.Pins {
	id := entry.Identity
	return state.Pins{Serial: id.Serial, NAA: id.NAA, NoNAA: id.NoNAA, EUI64: id.EUI64, T10: id.T10, BlockSize: entry.BlockSize}
}

// New returns a disk in the state opening. It touches nothing until Reconcile, so one
// that is not wanted after all needs no Retire. known is what the state directory has of it.
func New(env *Env, entry config.Disk, key state.Key, known state.Disk) (*Disk, error) {
	placed := placedBy(known.Moved, entry)
	d := &Disk{
		env: env, name: entry.Name, key: key, log: env.Log.WithField("disk", entry.Name),
		state: admin.DiskOpening, record: known, provider: env.NewProvider(placed), openedAs: placed,
	}
	d.entry.Store(&entry)
	d.moved.Store(&known.Moved)
	d.label.Store(&Label{ID: d.idUnder(entry, known), Hidden: d.provider.Traits().Shared && !known.HasStore})
	d.findings.Store(&findings{})
	d.ungrown.Store(new(error))
	d.flush.dir, d.flush.key, d.flush.log = env.Dir, key, d.log
	d.flush.failed.Store(known.FlushFailed)
	first := d.newView(nil)
	d.view.Store(first)
	if env.Pair != nil {
		d.unit = env.Pair.Unit(entry.Name, d.Label().ID)
	}
	if d.unit != nil {
		return d, nil
	}
	var err error
	d.unit, err = env.Server.NewDisk(entry.Name, first.unit)
	return d, err
}

// Name returns the disk's name in the configuration.
func (d *Disk) Name() string { return d.name }

// Key returns the key of the disk's record.
func (d *Disk) Key() state.Key { return d.key }

// Unit returns the logical unit that hosts are shown.
func (d *Disk) Unit() *scsi.Disk { return d.unit }

// Label returns the disk's label.
func (d *Disk) Label() Label { return *d.label.Load() }

// Want gives the disk a new entry, which the next Reconcile puts in force.
func (d *Disk) Want(entry config.Disk) { d.entry.Store(&entry) }

// wanted returns the disk's entry, with the path to which it has moved since that was written, or of the disc that is in it.
func (d *Disk) wanted() config.Disk { return d.placed(*d.moved.Load(), *d.entry.Load()) }

// Stuck reports whether the store has requests that a stop need not wait for.
func (d *Disk) Stuck() bool { return d.view.Load().provider.Stuck() }

// do runs an operation, and names the disk in its error.
func (d *Disk) do(operation func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.state == retired {
		return nil
	}
	d.operating.start()
	defer d.operating.stop()
	if err := operation(); err != nil {
		return fmt.Errorf("disk %s: %w", d.name, err)
	}
	return nil
}

// idUnder returns the ID that the disk has with this entry and record.
func (d *Disk) idUnder(entry config.Disk, record state.Disk) state.DiskID {
	switch {
	case record.HasStore:
		return record.ID()
	case record.ID() != "" && entry.Type == config.TypeCDROM:
		return "cdrom:" + record.ID() // It is the same drive with any disc.
	case record.ID() != "" && d.env.NewProvider(entry).Traits().Volatile:
		return state.DiskID(entry.Path) + record.ID() // Another kind of store has other data.
	}
	return ""
}

// PlannedID returns the ID that an entry would give the disk. One that is yet to be made equals no other.
func (d *Disk) PlannedID(entry config.Disk, record state.Disk) state.DiskID {
	return cmp.Or(d.idUnder(entry, record), "new")
}

// updateID keeps the label's Hidden as it is.
func (d *Disk) updateID() {
	d.relabel(Label{ID: d.idUnder(d.wanted(), d.record), Hidden: d.Label().Hidden})
}

// relabel gives the disk a label, and has the hosts held to it.
func (d *Disk) relabel(label Label) {
	if *d.label.Swap(&label) != label {
		d.env.Relabeled(d)
	}
}
