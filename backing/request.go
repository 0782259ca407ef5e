package backing

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/srptd/srptd/internal/fifo"
)

// list holds requests in order, and never allocates. A request is in at most one.
type list = fifo.Queue[Request]

var (
	errRange    = fmt.Errorf("request is misaligned or lies outside the store: %w", syscall.EINVAL)
	errOverlap  = fmt.Errorf("source and destination of a copy overlap: %w", syscall.EINVAL)
	errData     = fmt.Errorf("the data of a request does not fit its length: %w", syscall.EINVAL)
	errReadOnly = fmt.Errorf("store is read-only: %w", syscall.EROFS)
)

// changes reports whether op alters a store.
func (op Op) changes() bool {
	return op.writes() || op == OpDiscard || op == OpZero || op == OpCopy || op == OpWriteSame || op == OpCompareAndWrite
}

// writes reports whether op stores a request's Data as it is.
func (op Op) writes() bool { return op == OpWrite || op == OpWriteAtomic }

// span returns the number of bytes that r covers.
func (r *Request) span() int64 {
	if r.Op == OpRead || r.Op.writes() {
		return int64(len(r.Data))
	}
	return r.Length
}

// holds reports whether a range is whole blocks within the store.
func (i *Info) holds(offset, length int64) bool {
	return offset|length >= 0 && length <= i.Size-offset && (offset|length)&int64(i.LogicalBlock-1) == 0
}

// Check returns why s cannot start r, or nil. It is for the Submit of stores in other packages.
func Check(s Store, r *Request) error {
	info := s.Info()
	return info.check(s, r)
}

// check returns why the store s, which i describes, cannot start r.
func (i *Info) check(s Store, r *Request) error {
	var need Features
	switch r.Op {
	case OpFlush:
		return nil
	case OpRead, OpWrite:
	case OpDiscard:
		need = CanDiscard
	case OpZero:
		need = CanZero
	case OpCopy:
		need = CanCopy
	case OpExtent:
		need = CanMapExtents
	case OpPrefetch:
		need = CanPrefetch
	case OpWriteSame:
		need = CanWriteSame
	case OpCompareAndWrite:
		need = CanCompareAndWrite
	case OpWriteAtomic:
		need = CanWriteAtomic
	default:
		return errors.ErrUnsupported
	}
	switch {
	case i.ReadOnly && r.Op.changes():
		return errReadOnly
	case !i.Features.Has(need):
		return errors.ErrUnsupported
	case !i.holds(r.Offset, r.span()):
		return errRange
	case need == 0:
	case r.Op == OpWriteAtomic && !i.writesAtomically(r.Offset, r.span()):
		return errRange
	case r.Op == OpCopy:
		return checkSource(s, r)
	case r.Op == OpWriteSame && (len(r.Data) == 0 || len(r.Data)%i.LogicalBlock != 0 || r.Length%int64(len(r.Data)) != 0),
		r.Op == OpCompareAndWrite && (r.Length > int64(i.MaxCompare) || int64(len(r.Data)) != 2*r.Length):
		return errData
	}
	return nil
}

func checkSource(s Store, r *Request) error {
	if r.Source == nil {
		return errRange
	}
	if source := r.Source.Info(); !source.holds(r.SourceOffset, r.Length) {
		return errRange
	}
	self := CopyOrigin(s)
	if CopyOrigin(r.Source) == self && r.SourceOffset < r.Offset+r.Length && r.Offset < r.SourceOffset+r.Length {
		return errOverlap
	}
	if r.Destination != nil && CopyOrigin(r.Destination) != self {
		return errors.ErrUnsupported
	}
	return nil
}
