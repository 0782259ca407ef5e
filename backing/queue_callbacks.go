package backing

import (
	"unsafe"

	"github.com/srptd/srptd/backing/internal/callback"
)

// This is how package rbd reaches a queue's tray, without an exported name for it.
func init() { //nolint:gochecknoinits // See above.
	callback.Expect = func(queue, request unsafe.Pointer, call callback.Call) uintptr {
		q := (*Queue)(queue)
		if q.noRing || !q.openBell() {
			return 0
		}
		return q.callbacks.Add((*Request)(request), call, q.bell)
	}
}

// reapCallbacks makes ready the requests that a C library has answered.
func (q *Queue) reapCallbacks() {
	for r := q.callbacks.Next(); r != nil; r = q.callbacks.Next() {
		q.ready.Push(r, &r.link)
	}
}
