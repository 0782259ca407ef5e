package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// The helper's protocol. A connection carries one call: the client sends a request in JSON, and
// the server one byte, with a descriptor for opOpen, and then a reply in JSON. A client gives
// a call up by closing the connection. There is no way to name a program, a path or an option.
//
// A package upgrade replaces the helper before the daemon, so a helper must go on taking the last release's version.
const protocolVersion = 1

// maxRequest is ample for MaxAtOnce IDs and a pool's place.
const maxRequest = 16 << 10

type operation string

const (
	opSpace          operation = "space"
	opList           operation = "list"
	opCreate         operation = "create"
	opGrow           operation = "grow"
	opDelete         operation = "delete"
	opPath           operation = "path"
	opSnapshot       operation = "snapshot"
	opDeleteSnapshot operation = "delete-snapshot"
	opRollback       operation = "rollback"
	opClone          operation = "clone"
	opOpen           operation = "open"
	opChanges        operation = "changes"
	opIdle           operation = "idle"
)

type request struct {
	Version   int
	Pool      string // as Spec.String spells it, so that configurations which disagree cannot mix pools up
	Operation operation
	Timeout   time.Duration
	ID        ID    `json:",omitzero"`
	Ref       Ref   `json:",omitzero"`
	Volumes   []ID  `json:",omitzero"`
	Size      int64 `json:",omitzero"`
}

type reply struct {
	Error   *remoteError    `json:",omitzero"`
	Space   Space           `json:",omitzero"`
	Volumes []Volume        `json:",omitzero"`
	Path    string          `json:",omitzero"`
	Extents []stream.Extent `json:",omitzero"`
}

type errorCode string

var errorCodes = map[errorCode]error{
	"invalid": ErrInvalid, "not-found": ErrNotFound, "exists": ErrExists, "foreign": ErrForeign,
	"in-use": ErrInUse, "unfinished": ErrUnfinished, "full": ErrFull, "unsafe": ErrUnsafe,
	"unsupported": ErrUnsupported, "no-change-list": ErrNoChangeList, "unavailable": ErrUnavailable,
	"timeout": ErrTimeout, "canceled": context.Canceled,
}

// remoteError is an error that has crossed the socket.
type remoteError struct {
	Message string
	Codes   []errorCode
}

func newRemoteError(err error) *remoteError {
	e := &remoteError{Message: err.Error()}
	for code, known := range errorCodes {
		if errors.Is(err, known) {
			e.Codes = append(e.Codes, code)
		}
	}
	return e
}

func (e *remoteError) Error() string { return e.Message }

func (e *remoteError) Is(target error) bool {
	return slices.ContainsFunc(e.Codes, func(code errorCode) bool { return errorCodes[code] == target })
}
