//go:build go1.27 || plaincgo

package baton

import "runtime"

// yield is what yield_direct.go describes, but may wake an idle thread.
func yield() { runtime.Gosched() }
