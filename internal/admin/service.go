package admin

import (
	"context"
	"fmt"
)

// Service is what the admin socket offers. The daemon and Client both implement it.
type Service interface {
	Status(ctx context.Context) (Status, error)
	Reload(ctx context.Context, request ReloadRequest) (Report, error)
	Upgrade(ctx context.Context, request UpgradeRequest) (Report, error)
	Disk(ctx context.Context, request DiskRequest) (Report, error)
	Disconnect(ctx context.Context, request DisconnectRequest) (Report, error)
	Unblock(ctx context.Context, request UnblockRequest) (Report, error)
	Promote(ctx context.Context, request PromoteRequest) (Report, error)
	Demote(ctx context.Context, request DemoteRequest) (Report, error)
}

const (
	routeStatus     = "/v1/status"
	routeReload     = "/v1/reload"
	routeUpgrade    = "/v1/upgrade"
	routeDisk       = "/v1/disk"
	routeDisconnect = "/v1/disconnect"
	routeUnblock    = "/v1/unblock"
	routePromote    = "/v1/promote"
	routeDemote     = "/v1/demote"
)

// ReloadRequest is the body of POST /v1/reload.
type ReloadRequest struct {
	DryRun bool `json:"dry_run"`
	// Force applies changes that are refused because they may hurt a host.
	Force bool `json:"force,omitempty"`
}

// UpgradeRequest is the body of POST /v1/upgrade.
type UpgradeRequest struct{}

// DiskAction is something that an operator does to a disk.
type DiskAction string

// The actions on a disk.
const (
	TakeOffline       DiskAction = "offline"
	PutOnline         DiskAction = "online"
	Reopen            DiskAction = "reopen"
	Adopt             DiskAction = "adopt"
	ClearReservations DiskAction = "clear-reservations"
	Insert            DiskAction = "insert"
	Eject             DiskAction = "eject"
)

// DiskRequest is the body of POST /v1/disk.
type DiskRequest struct {
	Name   string     `json:"name"`
	Action DiskAction `json:"action"`
	// NewIdentity makes Adopt show hosts another disk.
	NewIdentity bool `json:"new_identity"`
	// Force makes Adopt, Insert or Eject go ahead although it may lose data or hurt a host.
	Force bool `json:"force,omitempty"`
	// Path is the ISO file for Insert.
	Path string `json:"path,omitempty"`
}

// DisconnectRequest is the body of POST /v1/disconnect.
type DisconnectRequest struct {
	// Host is the name of a host entry, or anything that its allow list takes.
	Host  string `json:"host"`
	Block bool   `json:"block"`
}

// UnblockRequest is the body of POST /v1/unblock.
type UnblockRequest struct {
	Host string `json:"host"`
}

// Report is the answer to a POST, also beside an error.
type Report struct {
	// Changes has a line for each thing that was done, or would be.
	Changes []string `json:"changes"`
	// Warnings name what is still not as it should be.
	Warnings []string `json:"warnings"`
}

// RejectedError says that the request or the configuration is at fault, and not
// the machine. It travels as HTTP status 400.
type RejectedError struct{ Err error }

// Reject returns a *RejectedError, formatted as by fmt.Errorf.
func Reject(format string, args ...any) error {
	return &RejectedError{Err: fmt.Errorf(format, args...)}
}

func (e *RejectedError) Error() string { return e.Err.Error() }
func (e *RejectedError) Unwrap() error { return e.Err }

// failure is the body of every answer other than 200.
type failure struct {
	Report
	Error string `json:"error"`
}

type request interface {
	ReloadRequest | UpgradeRequest | DiskRequest | DisconnectRequest | UnblockRequest | PromoteRequest | DemoteRequest
}
