package backing

import "github.com/srptd/srptd/backing/internal/sys"

type null struct{ info Info }

// NewNull returns a store of size bytes, rounded down to 512, that drops what is
// written and reads as zeros. It completes every request inline.
func NewNull(size int64) Store {
	return &null{Info{
		Size:          sys.RoundDown(max(size, 0), sys.Sector),
		LogicalBlock:  sys.Sector,
		PhysicalBlock: sys.Sector,
		DiscardUnit:   sys.Sector,
		Features:      CanDiscard | DiscardZeroes | CanZero,
	}}
}

func (n *null) Info() Info             { return n.info }
func (n *null) Refresh() (Info, error) { return n.info, nil }
func (n *null) Close() error           { return nil }

func (n *null) Submit(_ *Queue, r *Request) bool {
	r.Err = n.info.check(n, r)
	if r.Err == nil && r.Op == OpRead {
		clear(r.Data)
	}
	return true
}
