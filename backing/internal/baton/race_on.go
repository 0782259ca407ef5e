//go:build race

package baton

import (
	"runtime"
	"unsafe"
)

// The baton changes hands in C memory, where the race detector does not look. These tell it.

func raceRelease(b *Baton) { runtime.RaceReleaseMerge(unsafe.Pointer(b)) }
func raceAcquire(b *Baton) { runtime.RaceAcquire(unsafe.Pointer(b)) }
