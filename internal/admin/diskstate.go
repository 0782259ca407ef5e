// Package admin is the protocol of the admin socket: JSON over HTTP on a Unix
// socket that only its owner can open. Routes and field names never change.
package admin

// DiskState says whether a disk is served, and if not, why.
type DiskState string

// The states of a disk. In all but DiskOnline it answers NOT READY.
const (
	DiskOnline  DiskState = "online"
	DiskOpening DiskState = "opening"
	DiskMissing DiskState = "missing"
	DiskBusy    DiskState = "busy"
	// DiskFailed is any other failure to open the store.
	DiskFailed    DiskState = "failed"
	DiskShrunk    DiskState = "shrunk"
	DiskDifferent DiskState = "different"
	// DiskBadState means that a state file of the disk is damaged or too new.
	DiskBadState DiskState = "bad-state"
	DiskOffline  DiskState = "offline"
	// DiskStandby is every disk of the standby machine of a pair.
	DiskStandby DiskState = "standby"
)

// Retried reports whether the daemon keeps trying to open a disk in this state.
func (s DiskState) Retried() bool {
	return s == DiskOpening || s == DiskMissing || s == DiskBusy || s == DiskFailed
}
