package backing

import (
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/sys"
)

// describeAtomic adds the writes that Linux promises not to tear. It promises that only for
// direct I/O, from 6.11 for block devices and from 6.13 for files.
func (f *file) describeAtomic(info *Info) {
	var st unix.Statx_t
	if !f.direct || unix.Statx(f.fd, "", unix.AT_EMPTY_PATH, unix.STATX_WRITE_ATOMIC, &st) != nil ||
		st.Mask&unix.STATX_WRITE_ATOMIC == 0 || st.Attributes&unix.STATX_ATTR_WRITE_ATOMIC == 0 {
		return
	}
	least, most := max(int(st.Atomic_write_unit_min), info.LogicalBlock), int(st.Atomic_write_unit_max)
	if least <= most && bits.OnesCount(uint(least)) == 1 && bits.OnesCount(uint(most)) == 1 {
		info.Features |= CanWriteAtomic
		info.AtomicMin, info.AtomicMax = least, most
	}
}

// writesAtomically reports whether a range is one that OpWriteAtomic takes.
func (i *Info) writesAtomically(offset, length int64) bool {
	return length >= int64(i.AtomicMin) && length <= int64(i.AtomicMax) && length&(length-1) == 0 && offset&(length-1) == 0
}

// writeAtomicCopy is transferBounced for a write that must not go in pieces.
func (f *file) writeAtomicCopy(r *Request) {
	call := f.callOf(r)
	call.Data = sys.AlignedBuffer(len(r.Data), bounceAlign)
	copy(call.Data, r.Data)
	for !f.account(r, call.Make()) {
		continue
	}
}
