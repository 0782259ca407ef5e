package verbs

// #include "glue.h"
import "C"

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Access is a set of rights to a region. The local adapter may always read and write.
type Access uint

// The rights that a peer can be given.
const (
	RemoteWrite Access = C.IBV_ACCESS_REMOTE_WRITE
	RemoteRead  Access = C.IBV_ACCESS_REMOTE_READ
)

// hugeEnough is the size from which a region holds a huge page of 2 MiB, however it is aligned.
// Direct I/O pins and maps such a page in one piece.
const hugeEnough = 4 << 20

// Region is registered memory outside the Go heap.
type Region struct {
	bytes  []byte
	mr     *C.struct_ibv_mr
	mapped bool // by Register
}

// Register maps size bytes, zeroed and page-aligned, and registers them. It is
// safe for concurrent use.
func (d *Device) Register(size int, access Access) (*Region, error) {
	what := fmt.Sprintf("register %d KiB", (size+1023)>>10)
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	// After a fork, copy-on-write could leave the adapter with the child's pages.
	if err := unix.Madvise(bytes, unix.MADV_DONTFORK); err != nil {
		_ = unix.Munmap(bytes)
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	if size >= hugeEnough {
		_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) // A kernel without huge pages refuses.
	}
	mr, err := C.glue_register(d.pd, unsafe.Pointer(&bytes[0]), C.size_t(size), C.uint(access|C.IBV_ACCESS_LOCAL_WRITE))
	if mr == nil {
		_ = unix.Munmap(bytes)
		return nil, d.pinError(what, err)
	}
	return &Region{bytes: bytes, mr: mr, mapped: true}, nil
}

// RegisterInPlace registers the caller's memory, and gives peers no right to it. The memory
// must lie outside the Go heap, be kept from child processes with MADV_DONTFORK, and
// keep its pages until Close. It is safe for concurrent use.
func (d *Device) RegisterInPlace(bytes []byte) (*Region, error) {
	// Without the right to write, the kernel could pin a shared page that the next write replaces.
	mr, err := C.glue_register(d.pd, unsafe.Pointer(&bytes[0]), C.size_t(len(bytes)), C.IBV_ACCESS_LOCAL_WRITE)
	if mr == nil {
		return nil, d.pinError(fmt.Sprintf("register %d KiB", (len(bytes)+1023)>>10), err)
	}
	return &Region{bytes: bytes, mr: mr}, nil
}

// Bytes returns the memory, which is valid until Close.
func (r *Region) Bytes() []byte { return r.bytes }

// Addr is the address of the first byte in work requests.
func (r *Region) Addr() uint64 { return uint64(uintptr(unsafe.Pointer(&r.bytes[0]))) }

// LocalKey names the region in our own work requests.
func (r *Region) LocalKey() uint32 { return uint32(r.mr.lkey) }

// RemoteKey names the region in a peer's work requests.
func (r *Region) RemoteKey() uint32 { return uint32(r.mr.rkey) }

// Close deregisters the memory, and unmaps it if Register mapped it.
func (r *Region) Close() {
	if r.mr == nil {
		return
	}
	// Should this fail, the kernel keeps the pages pinned, and so out of other use.
	C.ibv_dereg_mr(r.mr)
	if r.mapped {
		_ = unix.Munmap(r.bytes)
	}
	r.mr, r.bytes = nil, nil
}
