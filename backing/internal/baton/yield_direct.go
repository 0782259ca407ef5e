//go:build !go1.27 && !plaincgo

package baton

import _ "unsafe" // for linkname

// yield passes through the Go scheduler without waking another thread.
// goyield is a part of the runtime that is not promised, so only Go releases that
// have been tested use it.
//
//go:linkname yield runtime.goyield
func yield()
