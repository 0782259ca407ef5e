package scsi

import (
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/lend"
	"github.com/srptd/srptd/scsi/internal/mmc"
	"github.com/srptd/srptd/scsi/internal/reserve"
)

// DiskConfig is all that the operator decides about a disk.
type DiskConfig struct {
	Identity Identity
	// Store holds the data. While it is nil the disk answers NOT READY.
	Store backing.Store
	// Appearance, while Store is nil, is how the disk looks. It then takes the place of the
	// fields that it has too. Only commands that need the disk's blocks answer NOT READY.
	Appearance *Appearance
	// Expected says that a missing Store should appear without the operator's help.
	Expected bool
	// Drive says what kind of device hosts see. It must stay the same while any host knows the disk.
	Drive Drive
	// SaveTray, if set, is asked to record that a host opens or closes the tray. It must not block, and calls
	// done from any goroutine. Unless that gets an error, the tray has moved when it returns.
	SaveTray func(open bool, done func(error))
	// AtomicSize, unless 0, is the only length of WRITE ATOMIC that hosts are offered, if the store has it: a power of two, in bytes.
	AtomicSize int
	// Passthrough sends commands to the real SCSI device that is the Store, which only srptd's own
	// daemon can open. It is read by NewDisk alone.
	Passthrough bool
	// BlockSize is 512 or 4096, or 2048 in an Optical drive, and no less than the store's logical block.
	BlockSize int
	// PhysicalBlock is the physical block, in bytes, that hosts are told: a power of two,
	// or 0 for the store's own. One below BlockSize counts as BlockSize.
	PhysicalBlock int
	ReadOnly      bool
	// Writeback lets a write without FUA complete before it is on stable media.
	// Hosts may turn it off. A host gets it from its first SYNCHRONIZE CACHE.
	Writeback bool
	// AlwaysWriteback promises that no host has ever been shown this disk without a write cache,
	// by any target. Until one is, a host also gets the cache by reading the caching page.
	AlwaysWriteback bool
	// OnCacheHidden, if set, is called once, when a host first has reason to think that the disk has
	// no write cache. AlwaysWriteback must not be set at any later start. The rules for OnError hold.
	OnCacheHidden func()
	// Thick turns thin provisioning off: hosts cannot give the store's space back.
	Thick bool
	// Thresholds promises calls of SetSpace. A thin disk then has the pages that show hosts its space.
	Thresholds bool
	// Reservations keeps the disk's reservations. If it is nil they are kept in
	// memory, and APTPL is refused. Give Configure the same value each time: with
	// another, the disk takes that store's reservations in place of its own.
	Reservations ReservationStore
	// KeepReservations makes persistent reservations survive a restart whatever hosts
	// put in APTPL. It does nothing without Reservations. When it changes, Configure
	// saves or unsaves what is registered. If that fails, OnError is told, and the next
	// Configure or change of reservations tries again.
	KeepReservations bool
	// ReservationsUnknown says that the disk's real reservations could not be read.
	// Commands that report or change them, or a shared mode, get NOT READY.
	ReservationsUnknown bool
	// MaxAge, unless 0, answers BUSY to a command that is older when it would change the
	// store. It is for a shared store, where the host may have retried the command elsewhere.
	MaxAge time.Duration
	// OnError, if set, is told of each failure of either store. It is called from
	// any goroutine, and must neither block nor change the disk.
	OnError func(error)
	// OnRecovery, if set, is called once the cause of the last failure given to OnError
	// has evidently gone: after a lack of space, when any write succeeds; after another
	// failure of Store, when the same kind of request succeeds on the same blocks; after
	// a failure of Reservations, when a change is saved. The rules for OnError hold,
	// and the two are never called at once.
	OnRecovery func()
	// Ailment, if set, is asked whenever a host asks for the disk's health. The rules for OnError hold.
	Ailment func() Ailment
}

// Disk is a logical unit. Its methods may be called from any goroutine.
type Disk struct {
	server *Server
	name   string
	state  atomic.Pointer[diskState]
	device *sharedDevice // nil unless it is Passthrough
	health health
	// unsaved says that the reservation store has yet to learn of a change of KeepReservations.
	unsaved atomic.Bool
	// cacheHidden says that a host may think that there is no write cache. It overrides AlwaysWriteback.
	cacheHidden atomic.Bool
	space       atomic.Pointer[Space]

	readErrors, writeErrors atomic.Uint64
	bytesRead, bytesWritten atomic.Uint64 // without those that flows have yet to hand over
	failures                activity.Failures
	throttle                throttle

	// changes keeps changes of the shared state out of a HoldReservations.
	changes pauseGate

	adopting sync.Mutex // keeps each new shared state together with its attentions and aborts; taken before mu
	mu       sync.Mutex // serializes changes of state
	attached []*attachment
	// hostNames has the hosts of registered initiators, for the log.
	hostNames map[reserve.Nexus]string
}

// diskState is an immutable snapshot of a disk.
type diskState struct {
	DiskConfig
	// origin is the store from which Store has its bytes by Swap, or nil. It is only compared.
	origin   backing.Store
	info     backing.Info
	lendable lend.Memory // of Store, or nil
	table    *specIndex
	tray     Tray
	// unloaded has the needs that are not met because the medium is out.
	unloaded need
	capacity
	traits
	shared *sharedState
	// lastStore is about Store or Appearance or, while there is neither, the one before.
	lastStore struct {
		capacity capacity
		traits   traits
		readOnly bool
	}
}

// NewDisk returns a disk, whose commands are counted under name. The caller
// still owns the store.
func (s *Server) NewDisk(name string, cfg DiskConfig) (*Disk, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	shared, err := loadShared(cfg.Reservations)
	if err != nil {
		return nil, err
	}
	state := &diskState{shared: shared}
	state.configure(cfg)
	d := &Disk{server: s, name: name}
	if cfg.Passthrough {
		d.device = &sharedDevice{}
	}
	d.state.Store(state)
	d.watch(shared)
	return d, nil
}

// Validate reports why NewDisk and Configure would refuse c.
func (c DiskConfig) Validate() error {
	c, info := c.shown()
	if err := c.Appearance.checkVersion(); err != nil {
		return err
	}
	switch {
	case c.Drive != Fixed && c.Drive != Removable && c.Drive != Optical:
		return fmt.Errorf("%.32q is not a kind of drive", c.Drive)
	case c.Drive == Optical && c.BlockSize != mmc.BlockSize:
		return fmt.Errorf("a CD-ROM has blocks of %d bytes, not %d", mmc.BlockSize, c.BlockSize)
	case c.Drive != Optical && c.BlockSize != 512 && c.BlockSize != 4096:
		return fmt.Errorf("block size %d is neither 512 nor 4096", c.BlockSize)
	case c.AtomicSize < 0 || bits.OnesCount(uint(c.AtomicSize)) > 1:
		return fmt.Errorf("atomic write size %d is not a power of two", c.AtomicSize)
	}
	if c.PhysicalBlock < 0 || bits.OnesCount(uint(c.PhysicalBlock)) > 1 {
		return fmt.Errorf("physical block size %d is not a power of two", c.PhysicalBlock)
	}
	if id := c.Identity; len(id.Vendor) > 8 || len(id.Model) > 16 || len(id.Serial) > 240 || len(id.T10) > 255 ||
		!slices.Contains([]int{0, 8, 16}, len(id.NAA)) || !slices.Contains([]int{0, 8, 12, 16}, len(id.EUI64)) {
		return fmt.Errorf("a part of the identity with serial %q has a length that SCSI cannot carry", id.Serial)
	}
	if !c.described() {
		return nil
	}
	if info.LogicalBlock > c.BlockSize {
		return fmt.Errorf("the store has %d-byte blocks and cannot serve %d-byte ones", info.LogicalBlock, c.BlockSize)
	}
	if info.Size < int64(c.BlockSize) {
		return fmt.Errorf("the store holds %d bytes, less than one block; give it a size", info.Size)
	}
	return nil
}

func (s *diskState) configure(cfg DiskConfig) {
	cfg, s.info = cfg.shown()
	if s.origin != nil && cfg.Store != s.Store {
		s.origin = nil
	}
	s.DiskConfig, s.lendable = cfg, lendableOf(cfg.Store)
	s.capacity = capacityOf(cfg, s.info)
	s.traits = traitsOf(cfg, s.info, s.capacity)
	if cfg.described() {
		s.lastStore.capacity, s.lastStore.traits, s.lastStore.readOnly = s.capacity, s.traits, s.info.ReadOnly
	}
	s.ReadOnly = cfg.ReadOnly || s.lastStore.readOnly || cfg.Drive == Optical
	if cfg.Appearance != nil {
		s.tray = cfg.Appearance.Tray
	}
	s.setTray(s.tray)
	s.table = s.commands()
	s.KeepReservations = cfg.KeepReservations && cfg.Reservations != nil
}

// Configure replaces the disk's configuration, takes the store's size from its
// Info again, and tells the hosts what changed. Once no command runs under the
// old configuration, a write cache that it turns off has been flushed, and reservations
// that it keeps have been saved, done is called, from any goroutine; it must not
// block. A store that was replaced may then be closed. No lane may be closed before then.
func (d *Disk) Configure(cfg DiskConfig, done func()) error { return d.replace(cfg, false, done) }

// Swap is Configure with a store that holds the same bytes as the present one, so that commands
// which have been admitted go on in it. Unless one wraps the other, call it under a HoldWrites that
// has drained. Hosts are not told of other Reservations that hold the same; see HoldReservations.
func (d *Disk) Swap(cfg DiskConfig, done func()) error { return d.replace(cfg, true, done) }

func (d *Disk) replace(cfg DiskConfig, swaps bool, done func()) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	old, now, err := d.reconfigure(cfg, swaps)
	if err != nil {
		return err
	}
	if old.shared != now.shared {
		d.tellReplaced(old.shared, now.shared)
		d.watch(now.shared)
	}
	d.tellHosts(old, now)
	save := func() { d.saveIfDue(done) }
	drained := save
	if old.caches() && !now.caches() && now.Store != nil && now.Store == old.Store {
		// Hosts that learn of the change send no more flushes.
		drained = func() { d.flushAlone(now.Store, func(error) { save() }) }
	}
	d.server.raise(&barrier{matches: d.usedBy, awaits: d.awaitStore, unhurried: true, drained: drained})
	return nil
}

func (d *Disk) reconfigure(cfg DiskConfig, swaps bool) (old, now *diskState, err error) {
	d.adopting.Lock()
	defer d.adopting.Unlock()
	old = d.state.Load()
	shared := old.shared
	if cfg.Reservations != old.Reservations {
		shared, err = loadShared(cfg.Reservations)
		if err != nil {
			return nil, nil, err
		}
	}
	old, now = d.update(func(s *diskState) {
		s.configure(cfg)
		s.shared = shared
		if swaps && s.Store != nil && old.Store != nil {
			s.origin = old.firstStore()
		}
		if s.KeepReservations != old.KeepReservations {
			d.unsaved.Store(true)
		}
	})
	return old, now, nil
}

// firstStore is the same for all the stores that have followed each other by Swap.
func (s *diskState) firstStore() backing.Store {
	if s.origin != nil {
		return s.origin
	}
	return s.Store
}

// caches reports whether a write may complete before it is on stable media.
func (s *diskState) caches() bool { return s.Writeback && !s.shared.CacheOff }

// update publishes a changed copy of the snapshot.
func (d *Disk) update(change func(*diskState)) (old, now *diskState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	old = d.state.Load()
	next := *old
	change(&next)
	if next.caches() != old.caches() {
		d.hideCache(&next)
		for _, at := range d.attached {
			at.knowsCache.Store(false)
		}
	}
	if next.Drive != Fixed {
		d.announceMediumLocked(old, &next)
	}
	d.state.Store(&next)
	return old, &next
}

// usedBy reports whether t is addressed to the disk or is to work on its blocks.
func (d *Disk) usedBy(t *Task) bool {
	return t.uses(func(u *unit) bool { return u.disk == d })
}

func (d *Disk) attach(at *attachment) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attached = append(d.attached, at)
	at.tellOfSpace()
}

func (d *Disk) detach(at *attachment) {
	at.lose()
	if id := at.nexus.id.key(); d.state.Load().shared.Find(id) != nil {
		d.nameHost(id, at.nexus.source.Load().Host)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attached = slices.DeleteFunc(d.attached, func(other *attachment) bool { return other == at })
}
