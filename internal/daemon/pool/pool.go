// Package pool makes, grows, snapshots, clones and deletes volumes in a directory, an LVM
// thin pool, a ZFS dataset or a Ceph pool. It keeps no records of its own: what it made
// has a name and a mark in the pool, and it changes nothing that lacks them.
//
//	New ─▶ manager ─▶ driver: directory, lvm, zfs, ceph
//	Dial ─▶ client ─ Unix socket ─▶ Helper ─▶ a Pool from New, in a process that may run lvm and zfs
//
// The manager holds the rules that all kinds share. A driver only looks and acts.
package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// Pool is a place for volumes. Its methods are safe for concurrent use, and calls that
// name the same volume take turns.
//
// Every call returns when its context ends, or after Options.Timeout if the context has no
// deadline. Delete, Rollback and Changes can take as long as reading the volume does.
//
// Repeating a call that succeeded changes nothing. After an error or a kill, either repeat
// the call, or undo it: Create and Clone by Delete, and Snapshot by DeleteSnapshot. A call
// that fails undoes its own work if the pool lets it, perhaps after it has returned.
type Pool interface {
	// Space says how full the pool is. It looks at every volume.
	Space(ctx context.Context) (Space, error)
	// List returns the volumes that srptd made, in the order of their IDs.
	List(ctx context.Context) ([]Volume, error)

	// Create makes a thin volume that reads as zeros. The size is a multiple of Space.Granule.
	Create(ctx context.Context, id ID, size int64) error
	// Grow adds zeros to a volume, also while it is served.
	Grow(ctx context.Context, id ID, size int64) error
	// Delete removes a volume, or what an unfinished call left of one. It refuses a volume
	// that has snapshots or is open. Clones of it are no obstacle.
	Delete(ctx context.Context, id ID) error
	// Path makes a volume ready to open, and returns it as a disk's path in the configuration.
	// The path never changes, but after a boot a device may be missing until this is called.
	Path(ctx context.Context, id ID) (string, error)

	// Snapshot gives each of the volumes a snapshot with this ID. They are of one instant
	// only if the caller holds all writes until it returns nil; the context's deadline
	// bounds that hold. It does nothing if all of them exist, and takes all again if some do.
	// So a caller that has let writes go without seeing nil must delete them, not repeat it.
	Snapshot(ctx context.Context, id ID, volumes ...ID) error
	// DeleteSnapshot removes a snapshot. Clones of it are no obstacle.
	DeleteSnapshot(ctx context.Context, s Ref) error
	// Rollback gives a volume the bytes and size of one of its snapshots, and keeps all its
	// snapshots. It refuses a volume that is open. The path may lead to a new file or device
	// afterwards. It cannot be undone, and one that was cut short must be repeated.
	Rollback(ctx context.Context, s Ref) error
	// Clone makes a volume that starts as a snapshot, and shares its space.
	Clone(ctx context.Context, id ID, from Ref) error

	// Open returns a snapshot's bytes. The context does not bound the reads.
	Open(ctx context.Context, s Ref) (Reader, error)
	// Changes returns, in order, extents that cover all that differs between a snapshot and
	// an earlier one of its volume, or a blank disk if since is empty. They may cover more.
	// It returns ErrNoChangeList where the pool has no list that can be trusted.
	Changes(ctx context.Context, s Ref, since ID) ([]stream.Extent, error)
}

// ID names a volume or a snapshot in its pool: 1 to 32 lower-case letters and digits.
// The caller chooses it, and never uses it for another.
type ID string

var idForm = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

func checkIDs(ids ...ID) error {
	for _, id := range ids {
		if !idForm.MatchString(string(id)) {
			return fmt.Errorf("%w: the ID %.64q is not 1 to 32 lower-case letters and digits", ErrInvalid, id)
		}
	}
	return nil
}

// Ref names a snapshot.
type Ref struct{ Volume, Snapshot ID }

func (r Ref) String() string { return string(r.Volume) + "@" + string(r.Snapshot) }

// Space is in bytes.
type Space struct {
	Size      int64 // Allocated and Free together
	Allocated int64 // by anyone, not only by srptd
	Free      int64
	Promised  int64 // the sizes of srptd's volumes, without their snapshots
	Granule   int64 // every volume's size is a multiple of this
	// MetadataUsed is the share in use, from 0 to 1, of an LVM thin pool's metadata, which can fill before its data.
	MetadataUsed float64
}

// State says whether a volume can be used.
type State string

const (
	Ready State = "ready"
	// Partial is what a Create, Clone or Delete left when it was cut short, or has made so far.
	Partial State = "partial"
	// RollingBack has no usable bytes until a Rollback succeeds. Its snapshots are whole.
	RollingBack State = "rolling-back"
)

// Volume is a disk's store in a pool.
type Volume struct {
	ID        ID
	State     State
	Size      int64
	Origin    Ref        // what it was cloned from, which may be gone; zero if it was created
	Snapshots []Snapshot // in the order of their IDs
}

// Snapshot is a volume as it once was.
type Snapshot struct {
	ID   ID
	Size int64
}

// Reader reads a snapshot. What was read counts only if Close returns nil, since
// Ceph lets another gateway delete a snapshot that is open.
type Reader interface {
	stream.Image
	io.Closer
}

// The errors that callers tell apart, with errors.Is. They pass through the helper's socket.
var (
	ErrInvalid      = errors.New("invalid request")
	ErrNotFound     = errors.New("not found")
	ErrExists       = errors.New("exists already")
	ErrForeign      = errors.New("not made by srptd")
	ErrInUse        = errors.New("in use")
	ErrUnfinished   = errors.New("unfinished")
	ErrFull         = errors.New("the pool is full")
	ErrUnsafe       = errors.New("the pool is not safe for hosts' disks")
	ErrUnsupported  = errors.New("not supported")
	ErrNoChangeList = errors.New("the pool has no list of changes that can be trusted")
	ErrUnavailable  = errors.New("the pool cannot be reached")
	ErrTimeout      = errors.New("the pool did not answer in time")
)
