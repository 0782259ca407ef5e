package daemon

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

var directModes = map[config.Switch]backing.DirectMode{
	config.Auto: backing.DirectAuto, config.On: backing.DirectOn, config.Off: backing.DirectOff,
}

// volatile reports whether a kind of store loses its data when it is closed.
func volatile(kind config.StoreKind) bool { return kind == config.StoreRAM || kind == config.StoreNull }

func (k *disk) openStore() (err error) {
	want := k.want.Load()
	k.openedAs, k.fingerprint = *want, ""
	k.lastFailure.Store(nil)
	if want.Kind != config.StoreRBD {
		k.abandonCeph()
	}
	switch want.Kind {
	case config.StoreRAM:
		k.store, err = backing.NewRAM(int64(want.Size))
	case config.StoreNull:
		k.store = backing.NewNull(int64(want.Size))
	case config.StoreRBD:
		err = k.openCeph(want)
	case config.StorePath:
		err = k.openPath(want)
	}
	return err
}

func (k *disk) openPath(want *config.Disk) error {
	opts := backing.Options{
		ReadOnly: want.ReadOnly, Direct: directModes[want.Direct],
		FlushFailed: k.flushFailed.Load(), OnFlushFailure: k.saveFlushFailure,
	}
	if !want.Bare {
		opts.LockWait = -1 // A configured disk is retried instead, and holds up nothing.
	}
	// A disk that has had a store must not come back blank because its volume is not mounted.
	if !k.record.HasStore {
		opts.CreateSize, opts.GrowTo = int64(want.Size), int64(want.Size)
	}
	store, err := backing.Open(want.Path, opts)
	if errors.Is(err, backing.ErrMissing) && k.record.HasStore {
		return &lostError{path: want.Path, name: k.name, bare: want.Bare, dir: k.dir.Path()}
	}
	if err != nil {
		return err
	}
	identity, err := backing.Identify(want.Path)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	k.store, k.fingerprint = store, identity.Fingerprint
	return nil
}

// lostError is backing.ErrMissing for a store that has held a disk's data.
type lostError struct {
	path, name, dir string
	bare            bool
}

func (e *lostError) Unwrap() error { return backing.ErrMissing }

func (e *lostError) Error() string {
	fresh := fmt.Sprintf("create it and run `srptd disk adopt %s --new-identity`", e.name)
	if e.bare {
		fresh = "use another path, or a --state-dir other than " + e.dir
	}
	return fmt.Sprintf("%s is missing and has been served before, so it is not made anew; mount its volume, or to start blank %s", e.path, fresh)
}

func (k *disk) saveFlushFailure(cause error) {
	k.flushFailed.Store(true)
	k.log.WithField("reason", cause.Error()).Error("a flush failed; flushes fail until the disk is reopened")
	if err := k.dir.SetFlushFailed(k.key, true); err != nil {
		k.log.WithError(err).Error("cannot record the failed flush; a restart will forget it")
	}
}

func (k *disk) describeStore() state.Store {
	info := k.store.Info()
	return state.Store{Fingerprint: k.fingerprint, Size: info.Size, LogicalBlock: info.LogicalBlock}
}

// serve checks the open store against the disk's record, and shows it to hosts.
func (k *disk) serve() error {
	switch {
	case volatile(k.openedAs.Kind) && k.record.HasStore:
		return errors.New("it has been served from a real store, and hosts would take this one for the same disk; give it another name")
	case k.leavesCeph():
		return fmt.Errorf("%w (it was an RBD image)", state.ErrDifferentStore)
	}
	if err := k.takeIdentity(); err != nil {
		return err
	}
	if !volatile(k.openedAs.Kind) {
		if err := k.checkBlockSize(); err != nil {
			return err
		}
		record, err := k.dir.SetStore(k.key, k.describeStore())
		if err != nil {
			return err
		}
		k.record = record
	}
	if err := k.publish(k.store, admin.DiskOnline, nil); err != nil {
		return err
	}
	k.reveal()
	return nil
}

// checkBlockSize refuses a store whose blocks are larger than those that the disk must have.
func (k *disk) checkBlockSize() error {
	want, unit := k.want.Load(), k.store.Info().LogicalBlock
	var fix string
	switch {
	case unit <= k.record.BlockSize || !k.record.HasStore && want.BlockSize == 0:
		return nil
	case !k.record.HasStore:
		fix = fmt.Sprintf("use a block size of %d", unit)
	case want.Direct == config.On:
		fix = `keep the block size, for which the data is laid out, and set direct = "off"`
	default:
		fix = "keep the block size, for which the data is laid out, and use another store"
	}
	return fmt.Errorf("the store has %d-byte blocks and cannot serve %d-byte ones; %s", unit, k.record.BlockSize, fix)
}

// grow extends an online disk to its configured size. If it cannot, the disk stays as it is.
func (k *disk) grow() error {
	size := int64(k.want.Load().Size)
	if size <= k.store.Info().Size {
		return nil
	}
	if _, err := backing.Grow(k.store, size); err != nil {
		return fmt.Errorf("cannot grow to %s: %w", config.Size(size), err)
	}
	return k.serve()
}

// closeStore takes the store from the hosts and, unless that would lose its data, closes it.
func (k *disk) closeStore(now admin.DiskState, cause error) error {
	if !now.Retried() {
		k.abandonCeph()
	}
	if err := k.publish(nil, now, cause); err != nil {
		return err
	}
	if k.store == nil || volatile(k.openedAs.Kind) && k.openedAs.Path == k.want.Load().Path && !k.retired {
		return nil
	}
	store := k.store
	k.store = nil
	// A failed last flush has been recorded, and does not keep the disk from opening again.
	if err := store.Close(); err != nil && k.retired {
		return err
	}
	return nil
}
