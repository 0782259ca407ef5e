//go:build !go1.27 && !plaincgo

package verbs

import "C"

import "unsafe"

// run calls a C function that never waits, without telling the Go scheduler.
//
// An ordinary cgo call counts as a system call. If the kernel sets the thread aside
// in one, the runtime gives its processor away, and its monitor then wakes every
// 20 µs for a while, which costs about 4% of small I/O in the benchmark's guest.
// asmcgocall is the runtime's own way into C, which it does not promise to keep,
// so only Go releases that have been tested use it.
func run(function unsafe.Pointer, c *call) C.int {
	return C.int(asmcgocall(function, unsafe.Pointer(c)))
}

//go:linkname asmcgocall runtime.asmcgocall
//go:noescape
func asmcgocall(function, argument unsafe.Pointer) int32
