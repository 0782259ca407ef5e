package scsi

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/lend"
)

// A READ of a store that is plain memory can be sent from that memory. The adapter then
// reads the store after the task has finished, so such a task leaves the store only at
// its End. Until then it keeps COMPARE AND WRITE off its blocks, and a host that is being
// fenced is sent nothing that is written afterwards.

func lendableOf(store backing.Store) lend.Memory {
	if lender, ok := store.(lend.Store); ok {
		return lender.Lendable()
	}
	return nil
}

// mayLend reports whether a READ can do without the store's Submit. The barrier of a
// task attribute is lifted when the task finishes, which would be too early.
func (t *Task) mayLend() bool {
	return t.state.lendable != nil && t.Attribute == Simple && !t.forceUnitAccess() && !t.unit.disk.health.failing()
}

// readInPlace is READ past the checkpoint and without a buffer. If the transport
// declines, the task gets one and comes to the checkpoint again.
func readInPlace(t *Task) {
	e := &t.extent
	// A barrier that already awaits the task expects it to leave without the host's help.
	if borrower, ok := t.Transport.(lend.Transport); ok && len(t.awaited[leftStore]) == 0 {
		if data := borrower.Borrow(e.state.lendable, e.offset, int(e.length)); data != nil {
			t.borrower, t.Result.Data = borrower, data
			t.succeed()
			return
		}
	}
	t.leave()
	t.borrow(int(e.length), func(t *Task) {
		t.extent.unit = t.unit
		t.enter(readBlocks)
	})
}

// hurryFromStore returns the milestone at which a task that a barrier awaits will have left the store.
func (t *Task) hurryFromStore() milestone {
	if t.borrower == nil {
		return leftStore
	}
	t.borrower.Recall()
	return ended
}
