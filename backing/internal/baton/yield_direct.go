//go:build !go1.27 && !plaincgo

package baton

import _ "unsafe" // for linkname

// yield passes through the Go scheduler without waking another thread.
//
// The runtime's monitor takes the processor from a goroutine that has run for 10 ms
// and is in a system call, and then wakes every 20 µs for a while. A loop that yields
// more often than that is left alone. goyield is a part of the runtime that is not
// promised, so only Go releases that have been tested use it.
//
//go:linkname yield runtime.goyield
func yield()
