// Package api is how commands and other programs manage pools, disks, snapshots, hosts and maps.
// Service is what the daemon does; package rest carries it over HTTP.
package api

import (
	"context"
	"io"
)

// Service is all that can be done to managed disks. Each method checks that the caller may.
// A change that has been made already succeeds, with Changed false.
type Service interface {
	Pools(ctx context.Context, by Caller) ([]Pool, error)
	// ForgetGateway takes the operator's word that a gateway of a Ceph pool is gone for good. Its maps
	// then stop no deletion or rollback, and the operations that it had begun are finished or undone.
	ForgetGateway(ctx context.Context, by Caller, pool string, gateway int) (Outcome, error)

	Disks(ctx context.Context, by Caller) ([]Disk, error)
	Disk(ctx context.Context, by Caller, name string) (Disk, error)
	CreateDisk(ctx context.Context, by Caller, request CreateDisk) (DiskOutcome, error)
	ResizeDisk(ctx context.Context, by Caller, name string, size int64) (DiskOutcome, error)
	// DeleteDisk destroys a pool's disk. With snapshots set, it destroys those too; otherwise they stop it.
	DeleteDisk(ctx context.Context, by Caller, name string, snapshots bool) (Outcome, error)
	// ForgetDisk drops all that srptd knows of a disk, and leaves its data.
	ForgetDisk(ctx context.Context, by Caller, name string) (Outcome, error)

	// MoveDisk starts a move, whose progress is in Disk.Move.
	MoveDisk(ctx context.Context, by Caller, name string, request MoveDisk) (DiskOutcome, error)
	CancelMove(ctx context.Context, by Caller, name string) (Outcome, error)

	// Snapshots lists those of one disk, or of all if the name is empty.
	Snapshots(ctx context.Context, by Caller, disk string) ([]Snapshot, error)
	CreateSnapshots(ctx context.Context, by Caller, request CreateSnapshots) (SnapshotsOutcome, error)
	DeleteSnapshot(ctx context.Context, by Caller, snapshot SnapshotName) (Outcome, error)
	Rollback(ctx context.Context, by Caller, snapshot SnapshotName) (DiskOutcome, error)
	// Export writes a backup stream: whole, or what changed since an older snapshot of the same disk.
	Export(ctx context.Context, by Caller, snapshot SnapshotName, since string, to io.Writer) error
	// Import reads a backup stream from body, or an image from request.Image.
	Import(ctx context.Context, by Caller, request Import, body io.Reader) (DiskOutcome, error)

	Hosts(ctx context.Context, by Caller) ([]Host, error)
	CreateHost(ctx context.Context, by Caller, request CreateHost) (HostOutcome, error)
	DeleteHost(ctx context.Context, by Caller, name string) (Outcome, error)
	Map(ctx context.Context, by Caller, request CreateMap) (MapOutcome, error)
	Unmap(ctx context.Context, by Caller, disk, host string) (Outcome, error)
}

// Caller is who asks.
type Caller struct {
	// Name is for the log: "uid 0" on the socket, and "token NAME" over TCP.
	Name string
	// Grant is nil on the socket, where everything is allowed.
	Grant *Grant
}

// Owner says which token made a thing. No two tokens have the same one, and it is empty for the socket.
type Owner string

// Grant is what a token may do.
type Grant struct {
	Owner Owner `json:"-"`
	// ReadOnly sees everything but paths, and changes nothing. It excludes the rest.
	ReadOnly bool `json:"read_only,omitempty"`
	// Pools are where it may make disks.
	Pools []string `json:"pools,omitempty"`
	// Quota bounds the sum of the sizes of its disks and their snapshots, in bytes.
	Quota int64 `json:"quota_bytes,omitempty"`
	// Hosts are those that it may map to, besides the ones that it made.
	Hosts []string `json:"hosts,omitempty"`
}
