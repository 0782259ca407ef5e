package initiator

import (
	"errors"
	"fmt"

	"github.com/srptd/srptd/srp/wire"
)

var (
	// ErrBusy is from Submit: there is no credit or no room until Poll has
	// finished a task, or the login is not yet complete.
	ErrBusy = errors.New("no credit or queue slot is free")
	// ErrDisconnected ends a channel whose connection broke or was ended by the target.
	ErrDisconnected = errors.New("the connection ended")
	// ErrClosed ends a channel that this side closed.
	ErrClosed = errors.New("the channel is closed")
	// ErrReconnect ends a channel where Windows would drop it and log in again.
	ErrReconnect = errors.New("the initiator would reconnect")
	// ErrAborted is the error of a command that was Aborted or Forgotten.
	ErrAborted = errors.New("the command was aborted")
	// ErrOverrun is Windows's view of a good status with an overflow.
	ErrOverrun = errors.New("data overrun")
)

// RejectError is a target's refusal of a login.
type RejectError struct{ wire.LoginReject }

func (e *RejectError) Error() string {
	return fmt.Sprintf("the target rejected the login: %v (reason 0x%08x)", e.Reason, uint32(e.Reason))
}

// LogoutError ends a channel that the target logged out.
type LogoutError struct{ Reason wire.LogoutReason }

func (e *LogoutError) Error() string { return "the target logged out: " + e.Reason.String() }

// ConductError ends a channel whose target broke the protocol, or did what the
// profile's initiator cannot bear.
type ConductError struct{ text string }

func (e *ConductError) Error() string { return "the target misbehaved: " + e.text }

func misconduct(format string, args ...any) error { return &ConductError{fmt.Sprintf(format, args...)} }

// CodeError is a response code other than "function complete".
type CodeError struct{ Code wire.ResponseCode }

func (e *CodeError) Error() string { return "the target answered: " + e.Code.String() }

// StatusError is a SCSI status other than GOOD.
type StatusError struct {
	Status Status
	Sense  Sense
}

func (e *StatusError) Error() string {
	if e.Status == CheckCondition {
		return fmt.Sprintf("%v: %v", e.Status, e.Sense)
	}
	return e.Status.String()
}
