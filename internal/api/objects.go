package api

import "time"

// Outcome is the answer to a change.
type Outcome struct {
	// Changed is false if all was as asked already.
	Changed bool `json:"changed"`
	// Message says in one sentence what was done, or that nothing needed doing.
	Message  string   `json:"message"`
	Warnings []string `json:"warnings,omitempty"`
}

// Pool is a place for disks.
type Pool struct {
	Name string `json:"name"`
	// Kind is "directory", "lvm", "zfs" or "rbd".
	Kind string `json:"kind"`
	// Path is left out for tokens.
	Path      string `json:"path,omitempty"`
	Disks     int    `json:"disks"`
	Size      int64  `json:"size_bytes"`
	Allocated int64  `json:"allocated_bytes"`
	Free      int64  `json:"free_bytes"`
	// Promised is the sum of its disks' sizes.
	Promised int64 `json:"promised_bytes"`
	// Low is set past the pool's threshold.
	Low bool `json:"low"`
	// Problem says why the figures are missing or old, or what else is wrong.
	Problem string `json:"problem,omitempty"`
	// Unused has the paths of the volumes that no disk has, such as forgotten ones. It is left out for tokens.
	Unused []string `json:"unused_volumes,omitempty"`
}

// Disk is a managed disk, or one from a configuration file.
type Disk struct {
	Name string `json:"name"`
	// Managed is false for a disk from a file, and Source then has the file and line.
	Managed bool   `json:"managed"`
	Source  string `json:"source,omitempty"`
	Pool    string `json:"pool,omitempty"`
	// Path is left out for tokens, as Source is.
	Path      string `json:"path,omitempty"`
	Size      int64  `json:"size_bytes"`
	BlockSize int    `json:"block_size,omitempty"`
	Cache     string `json:"cache"`
	// WWID is what multipathd calls the disk.
	WWID string `json:"wwid,omitempty"`
	// State is as in status, or the operation that is unfinished, such as "creating".
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
	// Origin is the snapshot that it was cloned from, as DISK@SNAP. That may be gone.
	Origin    string     `json:"origin,omitempty"`
	Created   time.Time  `json:"created,omitzero"`
	CreatedBy string     `json:"created_by,omitempty"`
	Maps      []Map      `json:"maps"`
	Snapshots []Snapshot `json:"snapshots"`
	// Move is the one that runs, or else the last since the daemon started.
	Move *Move `json:"move,omitempty"`
}

// DiskOutcome is the answer to a change of a disk.
type DiskOutcome struct {
	Outcome
	Disk Disk `json:"disk"`
}

// CreateDisk has Pool and Size, or Pool and From, or Path.
type CreateDisk struct {
	Name string `json:"name"`
	Pool string `json:"pool,omitempty"`
	// Size is rounded up to what the pool can make. With From, it may be more than the snapshot's.
	Size int64 `json:"size_bytes,omitempty"`
	// From is a snapshot to clone, as DISK@SNAP.
	From string `json:"from,omitempty"`
	// Path is a file, device or image that exists, and that srptd will never delete.
	Path string `json:"path,omitempty"`
	// Raw serves a Path as it is, even if it looks like a container such as qcow2.
	Raw bool `json:"raw,omitempty"`
	// BlockSize is 512 or 4096. A clone has its origin's.
	BlockSize int `json:"block_size,omitempty"`
	// Cache is "writethrough", the default, or "writeback".
	Cache string `json:"cache,omitempty"`
}

// MoveDisk has Pool or Path.
type MoveDisk struct {
	Pool string `json:"pool,omitempty"`
	Path string `json:"path,omitempty"`
	// Rate bounds the copying, in bytes a second. Zero is no limit.
	Rate int64 `json:"rate_bytes,omitempty"`
	// Overwrite destroys what a Path holds. Without it, the store must be missing or hold only zeros.
	Overwrite bool `json:"overwrite,omitempty"`
	// Grow accepts a destination that is larger than the disk, which then has that size.
	Grow bool `json:"grow,omitempty"`
}

// MoveState says how far a move is.
type MoveState string

// The states of a move.
const (
	MoveCopying  MoveState = "copying"
	MoveDone     MoveState = "done"
	MoveCanceled MoveState = "canceled"
	MoveFailed   MoveState = "failed"
)

// Move is a disk's way to another place.
type Move struct {
	State MoveState `json:"state"`
	// To is a pool's name or a path.
	To     string `json:"to"`
	Copied int64  `json:"copied_bytes"`
	Total  int64  `json:"total_bytes"`
	// Message says why it failed, or what is left for the operator to do.
	Message string `json:"message,omitempty"`
}

// SnapshotName names a snapshot.
type SnapshotName struct {
	Disk string `json:"disk"`
	Name string `json:"name"`
}

func (n SnapshotName) String() string { return n.Disk + "@" + n.Name }

// Snapshot is a disk as it once was.
type Snapshot struct {
	SnapshotName
	// ID is never used for another, and is the same in a copy made by export and import.
	ID      string    `json:"id"`
	Size    int64     `json:"size_bytes"`
	Created time.Time `json:"created"`
}

// CreateSnapshots asks for snapshots of one instant.
type CreateSnapshots struct {
	Snapshots []SnapshotName `json:"snapshots"`
}

// SnapshotsOutcome is the answer to CreateSnapshots.
type SnapshotsOutcome struct {
	Outcome
	Snapshots []Snapshot `json:"snapshots"`
}

// Import makes a disk from an image or a whole stream, or brings one up to date from an incremental stream.
type Import struct {
	Name string `json:"name"`
	// Pool may be empty for a disk that exists.
	Pool string `json:"pool,omitempty"`
	// Image is the absolute path of an image on the target. If it is empty, a stream is read.
	Image string `json:"image,omitempty"`
	// Format is "raw", "qcow2", "vhdx" or "vmdk". If it is empty, the image's first bytes decide.
	Format string `json:"format,omitempty"`
	// Unchecked accepts a stream without a trailer, as "rbd export-diff" writes.
	Unchecked bool `json:"unchecked,omitempty"`
	// BlockSize is for a new disk, since a stream does not carry one.
	BlockSize int `json:"block_size,omitempty"`
}

// Host is a managed host, or one from a configuration file.
type Host struct {
	Name    string   `json:"name"`
	Managed bool     `json:"managed"`
	Source  string   `json:"source,omitempty"`
	Allow   []string `json:"allow"`
	Maps    []Map    `json:"maps"`
}

// HostOutcome is the answer to CreateHost.
type HostOutcome struct {
	Outcome
	Host Host `json:"host"`
}

// CreateHost has the values of a [[host]] table.
type CreateHost struct {
	Name  string   `json:"name"`
	Allow []string `json:"allow"`
}

// Map shows a disk to a host.
type Map struct {
	Disk     string `json:"disk"`
	Host     string `json:"host"`
	LUN      int    `json:"lun"`
	ReadOnly bool   `json:"read_only"`
	Managed  bool   `json:"managed"`
}

// CreateMap asks for a map.
type CreateMap struct {
	Disk string `json:"disk"`
	Host string `json:"host"`
	// LUN is by default the lowest that the host has never had.
	LUN      *int `json:"lun,omitempty"`
	ReadOnly bool `json:"read_only,omitempty"`
	// OldDeviceDeleted is the caller's word that the host has deleted the device that it once had
	// at the LUN, or at every LUN that is free if none is named. The command's flag is --force.
	OldDeviceDeleted bool `json:"old_device_deleted,omitempty"`
}

// MapOutcome has all that a host needs to find the disk.
type MapOutcome struct {
	Outcome
	Map
	WWID string `json:"wwid"`
	// Logins has an add_target line for each address of the target.
	Logins []string `json:"logins"`
}
