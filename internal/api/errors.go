package api

import "fmt"

// Code sorts failures, for programs.
type Code string

// The codes.
const (
	Invalid     Code = "invalid"     // the request is malformed, or can never succeed
	NotFound    Code = "not-found"   // also for what the caller may not see
	Conflict    Code = "conflict"    // the thing exists with other values, or its state forbids the change
	Forbidden   Code = "forbidden"   // the token's grant does not cover it
	Full        Code = "full"        // the pool or the quota has no room
	Unavailable Code = "unavailable" // a pool, tool or store is missing or does not answer; try again later
	Failed      Code = "failed"      // anything else
)

// These codes are only given over TCP, before a request reaches the Service.
const (
	Unauthorized Code = "unauthorized" // the token is missing, wrong or revoked
	TooMany      Code = "too-many"     // the caller is past a rate; try again later
)

// Error is a failure with a code. Any other error counts as Failed.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error with this code.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Message: fmt.Sprintf(format, args...)}
}
