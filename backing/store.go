// Package backing provides asynchronous block stores: files, block devices, RAM
// and null. It works in bytes and knows nothing of SCSI.
//
// A Store is shared by every poller. Each poller has one Queue, through which it
// submits to any store and collects the results.
//
// To write a store of your own, implement Store and start its Submit with Check. To add
// something to another store, embed a Wrapper. Package storetest checks either kind.
package backing

import "github.com/srptd/srptd/internal/fifo"

// Op says what a Request does.
type Op uint8

// Every store does OpRead, OpWrite and OpFlush. The others need the Features bit
// named beside them; a store that finds it cannot do one after all fails it with
// errors.ErrUnsupported and changes nothing.
const (
	// OpRead fills Data from Offset.
	OpRead Op = iota + 1
	// OpWrite stores Data at Offset.
	OpWrite
	// OpFlush makes every change that completed before it was submitted durable.
	OpFlush
	// OpDiscard gives up the space of Length bytes at Offset (CanDiscard). With
	// DiscardZeroes the whole range then reads as zeros, however it is aligned.
	OpDiscard
	// OpZero makes Length bytes at Offset read as zeros and keeps them allocated (CanZero).
	OpZero
	// OpCopy copies Length bytes from SourceOffset of Source to Offset (CanCopy).
	// The ranges must not overlap.
	OpCopy
	// OpExtent sets Mapped for the byte at Offset, and cuts Length to the run of
	// bytes that share that state (CanMapExtents).
	OpExtent
	// OpPrefetch starts reading Length bytes at Offset into the cache (CanPrefetch).
	OpPrefetch
	// OpWriteSame fills Length bytes at Offset with copies of Data, which is whole
	// blocks and divides Length (CanWriteSame).
	OpWriteSame
	// OpCompareAndWrite stores the second half of Data in the Length bytes at Offset if
	// they equal the first half, atomically for every user of the store. Otherwise
	// it fails with a MiscompareError. Length is at most Info.MaxCompare (CanCompareAndWrite).
	OpCompareAndWrite
	// OpWriteAtomic is an OpWrite of which all or nothing is there after a crash or a power cut
	// (CanWriteAtomic). The length of Data is a power of two from Info.AtomicMin to
	// Info.AtomicMax, and divides Offset. A wrapper must neither split it nor make it an OpWrite.
	OpWriteAtomic
)

// Request is one operation. The caller owns it and may reuse it; from Submit
// until completion it, and Data, belong to the store. Offsets and lengths are
// multiples of Info.LogicalBlock. Data may have any alignment, but page-aligned
// memory avoids a copy under direct I/O.
type Request struct {
	Op Op
	// Durable makes a change reach stable media before the request completes,
	// and makes a read return only what is on stable media.
	Durable bool
	Offset  int64
	Length  int64
	Data    []byte

	Source       Store
	SourceOffset int64
	// Destination, unless nil, is the store to which an OpCopy was first submitted.
	// The copy is then refused with errors.ErrUnsupported if it has passed a wrapper
	// that might have wanted to see its data; see Wrapper.Verbatim.
	Destination Store

	// Done is called by Queue.Poll, unless Submit completed the request inline.
	Done func()

	// Err is the result. A transfer is whole or it fails; a lack of space
	// matches syscall.ENOSPC.
	Err error
	// Mapped is the result of OpExtent.
	Mapped bool

	link fifo.Link[Request] // in the one list that holds the request
	progress
}

// Features lists the optional operations that a store really performs.
type Features uint32

// The optional abilities of a store.
const (
	CanDiscard Features = 1 << iota
	DiscardZeroes
	CanZero
	CanCopy
	CanMapExtents
	CanPrefetch
	CanWriteSame
	CanCompareAndWrite
	CanWriteAtomic
)

// Has reports whether all of want are present.
func (f Features) Has(want Features) bool { return f&want == want }

// VolumeID tells the file systems of this machine apart, for as long as they are mounted.
type VolumeID uint64

// Info describes a store. Sizes and offsets are in bytes.
type Info struct {
	// Size is the length in bytes.
	Size int64
	// LogicalBlock is the smallest unit that the store can read or write: 512 or more.
	LogicalBlock int
	// PhysicalBlock is the smallest unit that it writes without reading first.
	PhysicalBlock int
	// DiscardUnit is the smallest range whose space OpDiscard gives back.
	DiscardUnit int
	// AlignmentOffset is where the first whole physical block starts, and
	// DiscardAlignment where the first whole discard unit does.
	AlignmentOffset, DiscardAlignment int
	// MinimumIO is the smallest transfer that costs no extra work, such as a RAID
	// chunk, and OptimalIO the preferred one, such as a stripe. 0 means unknown.
	MinimumIO, OptimalIO int
	// MaxCompare is the longest range of an OpCompareAndWrite.
	MaxCompare int
	// AtomicMin and AtomicMax are the shortest and the longest OpWriteAtomic, if Features has it: powers of two.
	AtomicMin, AtomicMax int `json:",omitempty"`
	Features             Features
	// Volume, unless 0, is the same for stores on one local file system, which hang together if
	// at all. Only between such disks is a copy offloaded, since it holds both until it ends.
	Volume VolumeID
	// ReadOnly says that the store was opened so, or that its device is write-protected.
	ReadOnly   bool
	Rotational bool
	// Shared says that other processes use the store too, so no lock in this one keeps writers out.
	Shared bool
}

// Store is an array of bytes. Its methods may be called from any goroutine.
type Store interface {
	// Info returns what was true at opening or at the last Refresh.
	Info() Info
	// Refresh reads the size again. Its error matches ErrMissing if the store has
	// vanished. It may block.
	Refresh() (Info, error)
	// Submit starts r and never blocks; only the goroutine that owns q calls it
	// with q. It returns true if r is already complete, and then Done is not
	// called. Requests in flight together may take effect in any order.
	Submit(q *Queue, r *Request) (done bool)
	// Close flushes and releases the store. No request may be in flight. It may block.
	Close() error
}
