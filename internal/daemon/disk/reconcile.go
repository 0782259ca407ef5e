package disk

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// How long a store that opens in the background is waited for.
const (
	usualWait    = 2 * time.Second
	operatorWait = 8 * time.Second
	// bareWait is for a path from the command line, whose failure ends the program.
	bareWait = time.Minute
)

// Reconcile makes the disk what its entry and its record say, as far as its store allows,
// and rereads the store's size. It returns what is then not as it should be.
func (d *Disk) Reconcile() error {
	return d.do(func() error {
		wait := usualWait
		if d.wanted().Bare && d.state == admin.DiskOpening {
			wait = bareWait
		}
		return d.reconcile(wait)
	})
}

// Open is the first Reconcile. It waits until the deadline for a store that opens in the background.
func (d *Disk) Open(deadline time.Time) error {
	return d.do(func() error { return d.reconcile(time.Until(deadline)) })
}

// recheck is Reconcile for timers and providers. A new cause is logged and shown by status.
func (d *Disk) recheck(wanted func() bool) {
	_ = d.do(func() error {
		if !wanted() {
			return nil
		}
		return d.reconcile(usualWait)
	})
}

func (d *Disk) reconcile(wait time.Duration) error {
	err := d.bringOnline(wait)
	if err == nil {
		return d.grow()
	}
	now := stateAfter(err)
	return cmp.Or(d.withdraw(now, err), d.explain(now, err))
}

// bringOnline takes each step that is still needed to serve the disk, and stops at the first that fails.
func (d *Disk) bringOnline(wait time.Duration) error {
	if err := d.claim(); err != nil {
		return err
	}
	if d.state != admin.DiskOnline {
		d.updateID()
	}
	if err := d.loadReservations(); err != nil {
		return err
	}
	if err := d.loadMedium(); err != nil {
		return err
	}
	if err := d.takeLegacy(); err != nil {
		return err
	}
	if d.record.Offline {
		return errOffline
	}
	if err := d.refreshOrReopen(wait); err != nil {
		return err
	}
	return d.serve()
}

// refreshOrReopen leaves the disk with an open store, unless it fails.
func (d *Disk) refreshOrReopen(wait time.Duration) error {
	was, entry, served := d.openedAs, d.wanted(), d.state == admin.DiskOnline || d.servedElsewhere
	d.servedElsewhere = false
	d.note(func(f *findings) { f.outdated = nil })
	if err := d.closeIfOutdated(); err != nil {
		return err
	}
	if d.store != nil {
		_, err := d.store.Refresh()
		return err
	}
	err := d.open(entry, nil, wait)
	// No check can foresee another program's lock. Hosts keep what they had.
	if err != nil && served && was.Path == entry.Path && !errors.Is(err, ErrPending) && d.open(was, nil, wait) == nil {
		d.note(func(f *findings) { f.outdated = err })
		return nil
	}
	return err
}

// claim reads the disk's record, or makes it. A sick state directory stops only a disk
// that cannot do without it.
func (d *Disk) claim() error {
	pins := PinsOf(d.wanted())
	current := d.claimedWith != nil && d.claimedWith.Equal(pins)
	if current && d.state == admin.DiskOnline {
		return nil
	}
	record, err := d.env.Dir.Claim(d.key, pins)
	_, damaged := errors.AsType[*state.FileError](err)
	switch {
	case err == nil:
		if d.claimedWith == nil && record.FlushFailed {
			d.flush.failed.Store(true)
		}
		if d.origin.Standing == state.Displaced {
			record.Store.Standing = state.Displaced // It may not have been saved.
		}
		d.record, d.claimedWith = record, &pins
		d.moved.Store(&record.Moved)
	case d.state == admin.DiskOnline, current && !damaged:
		d.noteUnsaved(err)
	default:
		return err
	}
	return nil
}

// needsReopen includes a change of cache mode, because closing flushes.
func needsReopen(was, want config.Disk) bool {
	return was.Path != want.Path || was.Direct != want.Direct || was.ReadOnly != want.ReadOnly || was.Cache != want.Cache
}

var errHoldsDeleted = fmt.Errorf("%w (that one is deleted, and still open)", state.ErrDifferentStore)

// closeIfOutdated closes a store that was opened in a way that the entry no longer asks for.
func (d *Disk) closeIfOutdated() error {
	entry := d.wanted()
	if d.store == nil || !needsReopen(d.openedAs, entry) {
		return nil
	}
	if err := d.withdraw(admin.DiskOpening, nil); err != nil || d.store == nil {
		return err
	}
	if !d.provider.Traits().Volatile {
		return errHoldsDeleted
	}
	d.openedAs = entry // Memory is opened in one way only.
	return nil
}

// open gets the store from the provider of the entry's kind.
func (d *Disk) open(entry config.Disk, adoption *state.Adoption, wait time.Duration) error {
	return d.openWith(entry, Request{Adoption: adoption, Wait: wait})
}

// openWith fills in the rest of the request.
func (d *Disk) openWith(entry config.Disk, request Request) error {
	if entry.Kind != d.openedAs.Kind {
		d.provider.Close()
		d.provider = d.env.NewProvider(entry)
	}
	d.openedAs = entry
	d.failures.reset()
	if err := checkKind(entry, d.provider.Traits(), d.record); err != nil {
		return err
	}
	request.Entry, request.Record, request.Unit = entry, d.record, d.unitConfig(nil)
	if d.service == nil {
		d.service = new(atomic.Bool)
		d.service.Store(true)
	}
	request.FlushFailed = d.flush.failed.Load()
	d.connect(&request, d.service)
	if !d.record.HasStore { // A known store is checked before it is grown.
		request.GrowTo = int64(entry.Size)
	}
	store, origin, err := d.provider.Open(request)
	if err != nil {
		return err
	}
	store, err = d.wrap(entry, store)
	if err == nil {
		d.store, d.origin = store, origin
	}
	return err
}

// connect lets a store's troubles reach the disk, while it is in service.
func (d *Disk) connect(request *Request, service *atomic.Bool) {
	request.Log, request.InService = d.log, service.Load
	request.OnFlushFailure = func(cause error) {
		if service.Load() {
			d.flush.set(cause)
		}
	}
	request.Recheck = func(wanted func() bool) {
		if service.Load() {
			d.recheck(func() bool { return service.Load() && wanted() })
		}
	}
}

// wrap returns the store to serve, or closes the one that was opened.
func (d *Disk) wrap(entry config.Disk, store backing.Store) (backing.Store, error) {
	if d.env.Wrap != nil {
		wrapped := d.env.Wrap(entry, store)
		if wrapped == nil {
			return nil, errors.Join(errors.New("the program's wrapper gave no store"), store.Close())
		}
		store = wrapped
	}
	if block := store.Info().LogicalBlock; block < 512 || block&(block-1) != 0 {
		return nil, errors.Join(fmt.Errorf("its store has a logical block of %d bytes, which is not a power of two from 512", block), store.Close())
	}
	return store, nil
}

func checkKind(entry config.Disk, traits Traits, record state.Disk) error {
	if entry.Type == config.TypeCDROM && record.HasStore {
		return errWasDisk
	}
	if traits.Volatile && record.HasStore {
		return errors.New("it has been served from a real store, and hosts would take this one for the same disk; give it another name")
	}
	return nil
}

// describeStore returns the open store as a record takes it.
func (d *Disk) describeStore() state.Store {
	store, info := d.origin, d.store.Info()
	store.Size, store.LogicalBlock, store.ShowsCache = info.Size, info.LogicalBlock, d.showsCache()
	return store
}

// serve checks the open store against the disk's record, records it, and shows it to hosts.
func (d *Disk) serve() error {
	if !d.provider.Traits().Volatile {
		if err := d.accept(); err != nil {
			return err
		}
	}
	d.updateID()
	d.showTray()
	if err := d.changeState(admin.DiskOnline, nil); err != nil {
		return err
	}
	d.relabel(Label{ID: d.Label().ID})
	return nil
}

// accept makes the open store the one on record, or says why it cannot be.
func (d *Disk) accept() error {
	if d.origin.Standing != state.Found {
		d.watch()
	}
	store := d.describeStore()
	if err := d.record.CheckStore(store); err != nil {
		return err
	}
	if err := d.takeSharedIdentity(); err != nil {
		return err
	}
	if err := checkBlockSize(d.wanted(), d.record, store); err != nil {
		return err
	}
	// Until its first store is on record, a disk would come back blank if its volume were not mounted.
	if err := d.save(store); err != nil && !d.record.HasStore {
		return err
	}
	d.origin.Standing = max(d.origin.Standing, state.InPlace)
	d.note(func(f *findings) { f.damage = nil })
	return nil
}

// save records the store that is served. Checkups try again after a failure.
func (d *Disk) save(store state.Store) error {
	if d.optical() { // Any image may follow any other.
		d.noteUnsaved(nil)
		return nil
	}
	record, err := d.env.Dir.SetStore(d.key, store)
	if err == nil {
		d.record = record
		err = d.settleMove()
	}
	if d.record.HasStore {
		d.noteUnsaved(err)
	}
	return err
}

// takeSharedIdentity makes the identity of the store, if it has one, the disk's.
func (d *Disk) takeSharedIdentity() error {
	shared, ok := backing.As[SharedStore](d.store)
	if !ok && d.provider.Traits().Shared {
		return errors.New("a wrapper around its store hides the reservations that it shares with other targets; build the wrapper on backing.Wrapper")
	}
	if !ok {
		return nil
	}
	id, err := shared.Identity()
	if err != nil {
		return err
	}
	if !d.record.Has(id) {
		record, err := d.env.Dir.SetIdentity(d.key, id)
		if err != nil {
			return err
		}
		d.record = record
	}
	return shared.CheckIdentity(d.unitConfig(nil))
}

// checkBlockSize refuses a store whose blocks are larger than those that the disk must have.
func checkBlockSize(entry config.Disk, record state.Disk, store state.Store) error {
	const largest = 4096
	have := cmp.Or(record.BlockSize, 512)
	var fix string
	switch {
	case store.LogicalBlock <= have || store.LogicalBlock <= largest && !record.HasStore && entry.BlockSize == 0:
		return nil
	case store.LogicalBlock <= largest && !record.HasStore:
		fix = fmt.Sprintf("use a block size of %d", store.LogicalBlock)
	case entry.Direct == config.On:
		fix = `keep the block size, and set direct = "off"`
	default:
		fix = "keep the block size, and use another store"
	}
	return fmt.Errorf("the store has %d-byte blocks and cannot serve %d-byte ones; %s", store.LogicalBlock, have, fix)
}

var errMemoryKeepsSize = errors.New("a disk in memory keeps its size until srptd restarts, which empties it")

// grow extends an online disk to its configured size. If it cannot, the disk stays as it is, and status says so.
func (d *Disk) grow() error {
	size := d.wanted().Size
	var err error
	switch {
	case int64(size) <= d.store.Info().Size:
	case d.provider.Traits().Volatile:
		err = cannotGrow(size, errMemoryKeepsSize)
	default:
		if _, growErr := backing.Grow(d.store, int64(size)); growErr != nil {
			err = cannotGrow(size, growErr)
		} else if err := d.serve(); err != nil {
			return err
		}
	}
	d.ungrown.Store(&err)
	return err
}

func cannotGrow(size config.Size, cause error) error {
	return fmt.Errorf("cannot grow to %s: %w", size, cause)
}
