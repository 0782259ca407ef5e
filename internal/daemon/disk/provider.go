package disk

import (
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// Provider is one disk's way to one kind of storage. Open, Cancel and Close are called one at a
// time, under the disk's lock. The others may be called from any goroutine, and only Examine may block.
type Provider interface {
	Traits() Traits
	// Open returns the store, and what it is known by. The disk closes it.
	Open(Request) (backing.Store, state.Store, error)
	// Examine returns what Open would find, with its size and block size, but holds and
	// changes nothing. The store may be open meanwhile.
	Examine(Request) (state.Store, error)
	// Cancel gives up an Open that returned ErrPending.
	Cancel()
	// Close is the last call, after the disk has closed its store.
	Close()

	// Reservations returns those that a Shared disk shows while it has no store, and otherwise nil.
	Reservations() scsi.ReservationStore
	// Advise says what to do about a failed request. It returns "" for a failure that
	// Describe shows for as long as it lasts. It may be called on a poller.
	Advise(disk string, failure error) string
	// Describe adds to a disk's status.
	Describe(*admin.Disk)
	// Stuck reports whether the store has requests that a stop need not wait for.
	Stuck() bool
}

// Traits are true of all the stores of a provider.
type Traits struct {
	// Volatile stores lose their data when they are closed, and are not recorded.
	Volatile bool
	// Shared stores are SharedStores.
	Shared bool
	// Foreign stores are opened by the embedding program, whatever their path is.
	Foreign bool
}

// ErrPending says that an Open goes on in the background. Calling Open again takes its outcome.
var ErrPending = errors.New("its store is being opened")

// Request is a disk's wish for its store.
type Request struct {
	Entry config.Disk
	// Record is what is known of the disk and of its last store.
	Record state.Disk
	// Unit is the disk as hosts would be shown it, without a store.
	Unit scsi.DiskConfig
	// Adoption is set if the operator accepts any store.
	Adoption *state.Adoption
	// MovingFrom is the disk's path, if this is for the destination of a move. A SharedStore is then opened with that mark.
	MovingFrom string
	// Legacy, if set, has the store, open and locked.
	Legacy *Legacy
	// GrowTo is the size to which a smaller store is extended, or 0.
	GrowTo int64
	// Wait is how long an Open that can return ErrPending should try first.
	Wait time.Duration

	// FlushFailed and OnFlushFailure are as in backing.Options.
	FlushFailed    bool
	OnFlushFailure func(error)
	// Recheck reconciles the disk if wanted, which it calls under the disk's lock, says so. It blocks.
	Recheck func(wanted func() bool)
	// InService is false for the destination of a move until it is the disk's store, and for its source from then on.
	InService func() bool
	Log       logrus.FieldLogger
}

// FirstUse reports whether a store of this size may hold something other than what the
// disk's hosts wrote, and so must be checked for a container format.
func (r Request) FirstUse(size int64) bool {
	switch {
	case r.Entry.Raw:
		return false
	case !r.Record.HasStore:
		return true
	}
	return r.Adoption != nil && (*r.Adoption == state.NewIdentity || size != r.Record.Store.Size)
}

// SharedStore is a store that other targets serve too, and that holds the disk's identity
// and reservations for them all. A disk finds it with backing.As, so it may be wrapped.
type SharedStore interface {
	// Reservations also returns the DiskConfig.MaxAge that goes with them.
	Reservations() (store scsi.ReservationStore, maxAge time.Duration)
	Identity() (state.Identity, error)
	// CheckIdentity says why hosts must not be shown the disk like this.
	CheckIdentity(scsi.DiskConfig) error
	// CheckAlone says which other target serves the store, or has done and may come back.
	CheckAlone() error
	// MarkElsewhere has every target refuse the store, since its disk is about to go to that path, and
	// Unmark takes that back. So does an Open whose Record names the store. Both may block.
	MarkElsewhere(path string) error
	Unmark(path string) error
}

// Watcher is a Provider whose open store can be moved or deleted. Its methods are called
// under the disk's lock, while the store is open.
type Watcher interface {
	// Watch looks whether the path still leads to the store. The entry says where a rescued copy should go.
	Watch(config.Disk) Whereabouts
	// CheckCopy says why the store that an entry leads to is not a true copy of the open one.
	CheckCopy(config.Disk) error
}

// Whereabouts is what a Watcher found.
type Whereabouts struct {
	// Problem says what is wrong and what to do. It is empty for a store that is in place.
	Problem string
	// Displaced says that the path leads to another store, or to none.
	Displaced bool
	// Deleted says that no path leads to the store, so its data lasts only while it is open.
	Deleted bool
}
