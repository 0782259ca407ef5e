package scsi

import (
	"math"

	"github.com/srptd/srptd/backing"
)

// requestSense reports what the next command would (SPC-4 6.39). All other sense
// data has been delivered with its command.
func requestSense(t *Task) {
	code := senseLUNNotSupported
	if t.unit != nil {
		if code = t.unit.takeAttention(anyAttention); code == senseNone && t.state.Store == nil {
			code = t.state.notReady()
		}
	}
	t.reply(sense{code: code}.appendTo(nil, t.CDB[1]&0x01 != 0), int(t.CDB[4]))
}

// reportLUNs (SPC-4 6.33) is answered on every LUN, mapped or not.
func reportLUNs(t *Task) {
	const ordinary, wellKnown, all = 0, 1, 2
	nexus := t.session.nexus
	var units unitTable
	switch t.CDB[2] {
	case ordinary, all:
		nexus.pending.clear(attentionLUNs)
		units = *nexus.units.Load()
	case wellKnown:
	default:
		t.fail(badField(2, wholeByte))
		return
	}
	data := make([]byte, 8, 8+8*len(units))
	be.PutUint32(data, uint32(8*len(units)))
	for _, u := range units {
		data = be.AppendUint64(data, u.lun.field())
	}
	t.reply(data, int(be.Uint32(t.CDB[6:])))
}

// startStopUnit (SBC-3 5.25) flushes when asked to stop or to save power. The
// disk stays ready, since other hosts may be using it.
func startStopUnit(t *Task) {
	const (
		start, loadEject, noFlush = 0x01, 0x02, 0x04

		startValid, active, idle, standby, unitControl = 0, 1, 2, 3, 7
	)
	flags, winding := t.CDB[4], false
	switch flags >> 4 {
	case startValid:
		if flags&loadEject != 0 {
			t.fail(badField(4, 1))
			return
		}
		winding = flags&start == 0
	case idle, standby:
		winding = true
	case active, unitControl:
	default:
		t.fail(badField(4, 7))
		return
	}
	if starts := flags>>4 == startValid && !winding; !starts && t.refused(t.unit, t.state, classWrite) {
		return
	}
	if winding && flags&noFlush == 0 {
		flush(t)
	} else {
		t.succeed()
	}
}

func readCapacity10(t *Task) {
	if t.CDB[8] == 0 && be.Uint32(t.CDB[2:]) != 0 {
		t.fail(badField(2, wholeByte))
		return
	}
	data := be.AppendUint32(nil, uint32(min(t.state.blocks-1, math.MaxUint32)))
	t.reply(be.AppendUint32(data, uint32(t.state.BlockSize)), 8)
}

func readCapacity16(t *Task) {
	if t.CDB[14] == 0 && be.Uint64(t.CDB[2:]) != 0 {
		t.fail(badField(2, wholeByte))
		return
	}
	data := make([]byte, 32)
	be.PutUint64(data, t.state.blocks-1)
	be.PutUint32(data[8:], uint32(t.state.BlockSize))
	data[13] = byte(t.state.physicalShift)
	be.PutUint16(data[14:], t.state.lowestAligned)
	const provisioningEnabled, readsZeros = 0x80, 0x40
	data[14] |= flag(t.state.thin, provisioningEnabled) | flag(t.state.unmapsToZeros, readsZeros)
	t.reply(data, int(be.Uint32(t.CDB[10:])))
}

// preventAllow (SBC-3 5.10) has nothing to lock, since the medium cannot be removed.
func preventAllow(t *Task) {
	if prevent := t.CDB[4] != 0; !prevent || !t.refused(t.unit, t.state, classWrite) {
		t.succeed()
	}
}

// readDefectData (SBC-3 5.17 and 5.18) returns the lists asked for, which are empty.
func readDefectData(t *Task) {
	const formatMask, reservedFormat = 0x07, 0x07
	field, data, allocation := 2, make([]byte, 4), int(be.Uint16(t.CDB[7:]))
	if len(t.command.usage) == 12 {
		field, data, allocation = 1, make([]byte, 8), int(be.Uint32(t.CDB[6:]))
	}
	if data[1] = t.CDB[field]; data[1]&formatMask == reservedFormat {
		t.fail(badField(field, 2))
		return
	}
	t.reply(data, allocation)
}

// sendDiagnostic (SPC-4 6.42) has the default self-test, which reads the last block.
func sendDiagnostic(t *Task) {
	const selfTest = 0x04
	if t.CDB[1]&selfTest == 0 {
		t.succeed()
		return
	}
	t.aim(t.state.blocks-1, 1)
	t.borrow(t.state.BlockSize, func(t *Task) {
		t.enter(func(t *Task) {
			t.prepare(backing.OpRead, t.buffer)
			t.submit(concludeSelfTest)
		})
	})
}

func concludeSelfTest(t *Task) {
	if t.requestFailed() {
		t.failWith(senseSelfTestFailed)
	} else {
		t.succeed()
	}
}

// flag returns mask if on is true.
func flag(on bool, mask byte) byte {
	if on {
		return mask
	}
	return 0
}
