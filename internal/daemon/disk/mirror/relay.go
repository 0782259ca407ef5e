package mirror

import (
	"errors"

	"github.com/srptd/srptd/backing"
)

// relay is the source as hosts use it. It offloads no copy, in either direction: such a
// request names stores, which must not be closed under it.
type relay struct {
	backing.Wrapper
	mirror *Mirror
}

func (r *relay) Info() backing.Info { return withoutCopy(r.Wrapper.Info()) }

func (r *relay) Refresh() (backing.Info, error) {
	info, err := r.Wrapper.Refresh()
	return withoutCopy(info), err
}

func withoutCopy(info backing.Info) backing.Info {
	info.Features &^= backing.CanCopy
	info.Volume = 0
	return info
}

// Mirror implements backing.CopySource.
func (*relay) Mirror() backing.Store { return nil }

// Submit also notes a change that has failed, since a part of it may have landed.
func (r *relay) Submit(q *backing.Queue, request *backing.Request) bool {
	switch request.Op {
	case backing.OpRead, backing.OpFlush, backing.OpExtent, backing.OpPrefetch:
		return r.Store.Submit(q, request)
	case backing.OpCopy:
		request.Err = errors.ErrUnsupported
		return true
	case backing.OpWrite, backing.OpWriteAtomic, backing.OpDiscard, backing.OpZero, backing.OpWriteSame, backing.OpCompareAndWrite:
	}
	inner := &backing.Request{Op: request.Op, Durable: request.Durable, Offset: request.Offset, Length: request.Length, Data: request.Data}
	changed := change{span: span{inner.Offset, inner.Offset + inner.Length}, op: inner.Op}
	// An atomic write is one in the source. The copy may tear it, but is not the disk until it is whole and flushed.
	if inner.Op == backing.OpWrite || inner.Op == backing.OpWriteAtomic {
		changed.op, changed.end = backing.OpWrite, inner.Offset+int64(len(inner.Data))
	}
	ended := func() (answered bool) {
		request.Err = inner.Err
		putOff, err := r.mirror.backlog.add(changed, answer{queue: q, request: request})
		if err != nil {
			r.mirror.opts.Fail(err)
		}
		return !putOff
	}
	inner.Done = func() {
		if ended() {
			request.Done()
		}
	}
	return r.Store.Submit(q, inner) && ended()
}
