// Package lend lets a READ be sent straight from a store's own memory, with no copy.
// It holds the three interfaces by which a store, the device server and a transport
// agree on that.
package lend

// Memory is the bytes of a store. Any goroutine may call its methods, and none blocks.
// Its values are comparable.
type Memory interface {
	// Size never changes.
	Size() int64
	// Written reports whether the whole range takes up memory already, so that an
	// adapter can lock it without making the store any larger. The store must be open.
	Written(offset, length int64) bool
	// Pin returns a range, whose pages then stay in place and show every change until
	// Unpin, even if the store is closed. It returns nil if it cannot promise that now.
	Pin(offset, length int64) []byte
	Unpin(offset, length int64)
}

// Store is a backing.Store that need not see the reads of its memory. Only the
// outermost store of a disk is asked, so no wrapper is passed by.
type Store interface {
	Lendable() Memory
}

// Transport is a scsi.Transport that can send from a store's memory.
type Transport interface {
	// Borrow takes the place of Acquire. It returns the range, to be sent as the task's
	// data-in, or nil if that must be copied to a buffer as usual.
	Borrow(from Memory, offset int64, length int) []byte
	// Recall says that others are waiting for the borrowed range. The transport must
	// end the task soon, even if its host is dead.
	Recall()
}
