package scsi

import (
	"errors"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// maxCompareBlocks is all that the CDB of COMPARE AND WRITE can ask for.
const maxCompareBlocks = 255

// compareAndWrite is SBC-3 5.2.
func compareAndWrite(t *Task) {
	const blocksField = 13
	if !t.aimAtCDB(uint64(t.state.maxCompare) << t.state.shift) {
		return
	}
	// With any other amount of data, the half to be written is not where the host put it.
	switch length := int(t.extent.length); {
	case t.OutLength != 2*length:
		t.fail(sense.BadField(blocksField, sense.WholeByte))
	case length == 0:
		t.succeed()
	case t.state.info.Shared:
		t.receive(2*length, 2*length, func(t *Task) { t.enter(compareInStore) })
	default:
		t.receiveWithScratch(2*length, int64(length), func(t *Task) {
			t.readModifyWrite(compareStored, t.dataOut()[length:])
		})
	}
}

// compareInStore is COMPARE AND WRITE on a shared store.
func compareInStore(t *Task) {
	if !t.extent.state.info.Shared { // The disk has moved, and the command needs a larger buffer there.
		t.finish(StatusBusy)
		return
	}
	r := t.prepare(backing.OpCompareAndWrite, t.dataOut())
	r.Durable = r.Durable || t.forceUnitAccess()
	t.submit(func(t *Task) {
		if at, differs := errors.AsType[backing.MiscompareError](t.request.Err); differs {
			t.fail(sense.Miscompare.At(uint64(at)))
			return
		}
		t.conclude()
	})
}

// orWrite is SBC-3 5.7.
func orWrite(t *Task) {
	if length, ok := t.aimAtBlocks(); ok {
		t.shape = divisible
		t.receiveWithScratch(length, int64(length), func(t *Task) { t.readModifyWrite(mergeStored, t.dataOut()) })
	}
}

func mergeStored(t *Task, offset int, stored []byte) bool {
	sent := t.buffer[offset : offset+len(stored)]
	for i := 0; i < len(stored); i += 8 {
		be.PutUint64(sent[i:], be.Uint64(sent[i:])|be.Uint64(stored[i:]))
	}
	return true
}

// readModifyWrite shows the extent to visit and then writes data, with every other access kept out.
func (t *Task) readModifyWrite(visit visitor, data []byte) {
	t.lock(func(t *Task) {
		t.scan(0, t.forceUnitAccess(), visit, func(t *Task) { t.store(data) })
	})
}
