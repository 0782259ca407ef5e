package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
)

// disk keeps a logical unit in step with its configuration, its record in the
// state directory and its store. Its operations may block on the store, so each
// disk runs them one at a time, apart from all others.
type disk struct {
	name  string
	key   state.Key
	dir   *state.Dir
	log   logrus.FieldLogger
	scsi  *scsi.Disk
	want  atomic.Pointer[config.Disk]
	shown atomic.Pointer[diskView]

	lastFailure atomic.Pointer[storeFailure]
	failureLog  rate.Sometimes
	flushFailed atomic.Bool
	ceph        cephDisk

	mu           sync.Mutex // held for a whole operation
	record       state.Disk
	store        backing.Store
	openedAs     config.Disk
	fingerprint  string
	reservations scsi.ReservationStore
	retry        *time.Timer
	backoff      time.Duration
	retired      bool
}

// diskView is what status shows of a disk. It never waits for an operation.
type diskView struct {
	state  admin.DiskState
	cause  error
	config scsi.DiskConfig
	size   int64
}

type storeFailure struct {
	err error
	at  time.Time
}

func (d *Daemon) newDisk(entry config.Disk) (k *disk, err error) {
	k = &disk{name: entry.Name, key: state.NameKey(entry.Name), dir: d.state, log: d.log.WithField("disk", entry.Name)}
	k.failureLog.Interval = 10 * time.Second
	if entry.Bare && entry.Kind == config.StorePath {
		identity, err := backing.Identify(entry.Path)
		if err != nil && !errors.Is(err, backing.ErrMissing) {
			return nil, err
		}
		k.key = state.BareKey(identity.Key)
	}
	k.want.Store(&entry)
	if k.record, _, err = d.state.Lookup(k.key); err != nil {
		k.record = state.Disk{} // reconcile meets the error again, and reports it.
	}
	k.ceph.daemon = d
	k.ceph.hidden.Store(entry.Kind == config.StoreRBD && !k.record.HasStore)
	cfg := k.scsiConfig(nil, true)
	k.shown.Store(&diskView{state: admin.DiskOpening, config: cfg})
	k.scsi, err = d.server.NewDisk(entry.Name, cfg)
	return k, err
}

func pinsOf(entry config.Disk) state.Pins {
	id := entry.Identity
	return state.Pins{Serial: id.Serial, NAA: id.NAA, NoNAA: id.NoNAA, EUI64: id.EUI64, T10: id.T10, BlockSize: entry.BlockSize}
}

func (k *disk) scsiConfig(store backing.Store, expected bool) scsi.DiskConfig {
	want := k.want.Load()
	return k.share(scsi.DiskConfig{
		Identity: scsi.Identity{
			Vendor: cmp.Or(want.Identity.Vendor, "SRPTD"), Model: cmp.Or(want.Identity.Model, "Disk"),
			Serial: k.record.Serial, NAA: k.record.NAA, EUI64: want.Identity.EUI64, T10: want.Identity.T10,
		},
		Store:        store,
		Expected:     expected,
		BlockSize:    cmp.Or(k.record.BlockSize, 512),
		ReadOnly:     want.ReadOnly,
		Writeback:    want.Cache == config.WriteBack,
		Thick:        !want.Thin,
		Reservations: k.reservations,
		OnError:      k.noteFailure,

		ReservationsUnknown: k.reservations == nil,
	}, store)
}

// noteFailure may run on a poller.
func (k *disk) noteFailure(err error) {
	if _, held := errors.AsType[gateway.HeldError](err); held {
		return // Status shows it for as long as it lasts.
	}
	k.lastFailure.Store(&storeFailure{err: err, at: time.Now()})
	k.failureLog.Do(func() { go k.log.WithField("reason", err.Error()).Error("the store failed a request") })
}

// do runs an operation, and names the disk in its error.
func (k *disk) do(op func(*disk) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.retired {
		return nil
	}
	if err := op(k); err != nil {
		return fmt.Errorf("disk %s: %w", k.name, err)
	}
	return nil
}

// publish shows hosts the disk with this store, which may be nil, and waits for
// the commands that still see it as it was.
func (k *disk) publish(store backing.Store, now admin.DiskState, cause error) error {
	cfg := k.scsiConfig(store, now.Retried())
	drained := make(chan struct{})
	if err := k.scsi.Configure(cfg, func() { close(drained) }); err != nil {
		return err
	}
	view := &diskView{state: now, cause: cause, config: cfg, size: k.record.Size}
	if store != nil {
		view.size = store.Info().Size
	}
	k.logChange(k.shown.Swap(view), view)
	<-drained
	return nil
}

func (k *disk) logChange(old, now *diskView) {
	switch {
	case now.state == admin.DiskOnline && (old.state != now.state || old.size != now.size):
		k.log.WithFields(logrus.Fields{
			"path": k.want.Load().Path, "size": config.Size(now.size).String(), "block_size": now.config.BlockSize, "cache": k.want.Load().Cache,
		}).Info("disk online")
	case now.cause == nil || old.cause != nil && old.cause.Error() == now.cause.Error():
	case k.want.Load().Bare && old.state == admin.DiskOpening: // The error ends the program.
	default:
		k.log.WithFields(logrus.Fields{"state": now.state, "reason": k.explain(now.state, now.cause).Error()}).Warn("disk not ready")
	}
}

var (
	errOffline = errors.New("the operator took it offline")
	errOpening = errors.New("its store is being opened")
)

// reconcile makes the disk what the configuration and its record say, as far as
// its store allows, and rereads the store's size.
func (k *disk) reconcile() error {
	err := k.bringOnline()
	if err == nil {
		k.backoff = 0
		return k.grow()
	}
	now := stateOf(err)
	if closeErr := k.closeStore(now, err); closeErr != nil {
		return closeErr
	}
	if now.Retried() {
		k.retryLater()
	}
	return k.explain(now, err)
}

// reconfigure is reconcile for a reload, which may close the store and so flush it.
func (k *disk) reconfigure() error {
	if err := k.reconcile(); err != nil || !k.flushFailed.Load() {
		return err
	}
	return k.flushProblem()
}

func (k *disk) flushProblem() error {
	return fmt.Errorf("%w with `srptd disk reopen %s`", backing.ErrFlushFailed, k.name)
}

// takeRecord never forgets a failed flush, which may not have been saved.
func (k *disk) takeRecord(record state.Disk) {
	if k.record = record; record.FlushFailed {
		k.flushFailed.Store(true)
	}
}

func (k *disk) bringOnline() (err error) {
	want := k.want.Load()
	record, found, err := k.dir.Lookup(k.key)
	if err == nil && (!found || k.store == nil) {
		record, err = k.dir.Claim(k.key, pinsOf(*want))
	}
	if err != nil {
		return err
	}
	k.takeRecord(record)
	if err := k.loadReservations(); err != nil {
		return err
	}
	if record.Offline {
		return errOffline
	}
	if k.store != nil && needsReopen(k.openedAs, *want) {
		if err := k.closeStore(admin.DiskOpening, nil); err != nil {
			return err
		}
	}
	if k.store == nil {
		err = k.openStore()
	} else {
		_, err = k.store.Refresh()
	}
	if err != nil {
		return err
	}
	return k.serve()
}

// needsReopen includes a change of cache mode, because closing flushes.
func needsReopen(was, want config.Disk) bool {
	return was.Path != want.Path || was.Direct != want.Direct || was.ReadOnly != want.ReadOnly || was.Cache != want.Cache
}

func stateOf(err error) admin.DiskState {
	_, badReservations := errors.AsType[badReservationsError](err)
	switch {
	case errors.Is(err, errOffline):
		return admin.DiskOffline
	case errors.Is(err, errJoining):
		return admin.DiskOpening
	case errors.Is(err, backing.ErrMissing):
		return admin.DiskMissing
	case errors.Is(err, backing.ErrBusy), errors.Is(err, backing.ErrLocked):
		return admin.DiskBusy
	case errors.Is(err, state.ErrShrunk), errors.Is(err, backing.ErrTruncated):
		return admin.DiskShrunk
	case errors.Is(err, state.ErrDifferentStore):
		return admin.DiskDifferent
	case errors.Is(err, state.ErrDamaged), errors.Is(err, state.ErrNewer), badReservations:
		return admin.DiskBadState
	default:
		return admin.DiskFailed
	}
}

// explain adds what the operator can do about a state.
func (k *disk) explain(now admin.DiskState, cause error) error {
	var fix string
	switch now {
	case admin.DiskOffline:
		fix = "resume with `srptd disk online %[1]s`"
	case admin.DiskShrunk, admin.DiskDifferent:
		fix = "put the right store back and run `srptd disk reopen %[1]s`, or accept this one with `srptd disk adopt %[1]s`"
	case admin.DiskBadState:
		fix = "then run `srptd disk reopen %[1]s`"
	case admin.DiskOnline, admin.DiskOpening, admin.DiskMissing, admin.DiskBusy, admin.DiskFailed:
		return cause
	}
	return fmt.Errorf("%w; %s", cause, fmt.Sprintf(fix, k.name))
}

// remedy says how to resume after a failed request.
func (k *disk) remedy(failure error) string {
	if errors.Is(failure, syscall.ENOSPC) || errors.Is(failure, syscall.EDQUOT) {
		return "free some space, and writes succeed again"
	}
	if k.want.Load().Kind == config.StoreRBD {
		return "see `ceph status`"
	}
	return fmt.Sprintf("check the storage (dmesg), then run `srptd disk reopen %s`", k.name)
}

func (k *disk) retryLater() {
	const first, most = 100 * time.Millisecond, 2 * time.Second
	k.backoff = min(max(2*k.backoff, first), most)
	if k.retry != nil {
		k.retry.Stop()
	}
	k.retry = time.AfterFunc(k.backoff, func() {
		_ = k.do((*disk).reconcile) // A new cause is logged and shown by status.
	})
}

// retire closes the disk for good.
func (k *disk) retire() error {
	k.retired = true
	k.abandonCeph()
	if k.retry != nil {
		k.retry.Stop()
	}
	if k.store == nil {
		return nil
	}
	return k.closeStore(admin.DiskOffline, nil)
}
