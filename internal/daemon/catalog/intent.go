package catalog

import "github.com/srptd/srptd/internal/daemon/pool"

// Intent is an operation on a disk that has begun and not ended. It is recorded before the pool
// is touched, so that after a kill the operation can be finished or undone. Zero is none.
type Intent struct {
	Kind IntentKind `json:"kind"`
	// Size is what Resizing grows the volume to.
	Size int64 `json:"size,omitempty"`
	// Snapshot is the one that is taken, deleted, rolled back to, compared or imported.
	Snapshot Snapshot `json:"snapshot,omitzero"`
	// First is the first of the disks that are Snapshotting together. Its record decides for them all.
	First string `json:"first,omitempty"`
	// Spool is a volume in the disk's pool that holds an incremental stream, and Base the snapshot that it starts from.
	Spool pool.ID `json:"spool,omitempty"`
	Base  pool.ID `json:"base,omitempty"`
}

// IntentKind names an operation. It is also the disk's state, while the disk is not served.
type IntentKind string

// The operations.
const (
	Idle     IntentKind = ""
	Creating IntentKind = "creating"
	Resizing IntentKind = "resizing"
	Deleting IntentKind = "deleting"

	Snapshotting IntentKind = "snapshotting"
	Pruning      IntentKind = "pruning" // deleting a snapshot
	RollingBack  IntentKind = "rolling-back"
	// An incremental import goes through these three, and through Receiving again to delete its spool.
	Receiving IntentKind = "receiving"
	Comparing IntentKind = "comparing"
	Updating  IntentKind = "updating"

	// Suspended is no operation of this gateway's: another one is deleting the disk, or replacing its data.
	Suspended IntentKind = "suspended"
)

// servedDuring says of each operation whether the disk is served meanwhile.
var servedDuring = map[IntentKind]bool{
	Idle:     true,
	Creating: false,
	Resizing: true,
	Deleting: false,

	Snapshotting: true,
	Pruning:      true,
	RollingBack:  false,
	Receiving:    true,
	Comparing:    false,
	Updating:     false,

	Suspended: false,
}

func (k IntentKind) served() bool { return servedDuring[k] }

func (k IntentKind) known() bool {
	_, known := servedDuring[k]
	return known
}
