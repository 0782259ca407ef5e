package scsi

import (
	"math"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// startStopUnit (SBC-3 5.25) flushes when asked to stop or to save power. The
// disk stays ready, since other hosts may be using it.
func startStopUnit(t *Task) {
	const (
		start, loadEject, noFlush = 0x01, 0x02, 0x04

		startValid, active, idle, standby, unitControl = 0, 1, 2, 3, 7
	)
	flags, stopping := t.CDB[4], false
	switch flags >> 4 {
	case startValid:
		if flags&loadEject != 0 {
			t.fail(sense.BadField(4, 1))
			return
		}
		stopping = flags&start == 0
	case idle, standby:
		stopping = true
	case active, unitControl:
	default:
		t.fail(sense.BadField(4, 7))
		return
	}
	if starts := flags>>4 == startValid && !stopping; !starts && t.refused(t.unit, t.state, classWrite) {
		return
	}
	if stopping && flags&noFlush == 0 {
		flush(t)
	} else {
		t.succeed()
	}
}

func readCapacity10(t *Task) {
	if t.CDB[8] == 0 && be.Uint32(t.CDB[2:]) != 0 {
		t.fail(sense.BadField(2, sense.WholeByte))
		return
	}
	data := be.AppendUint32(nil, uint32(min(t.state.blocks-1, math.MaxUint32)))
	t.reply(be.AppendUint32(data, uint32(t.state.BlockSize)), 8)
}

func readCapacity16(t *Task) {
	if t.CDB[14] == 0 && be.Uint64(t.CDB[2:]) != 0 {
		t.fail(sense.BadField(2, sense.WholeByte))
		return
	}
	data := make([]byte, 32)
	be.PutUint64(data, t.state.blocks-1)
	be.PutUint32(data[8:], uint32(t.state.BlockSize))
	data[13] = byte(t.state.physicalShift)
	be.PutUint16(data[14:], t.state.lowestAligned)
	const provisioningEnabled, readsZeros = 0x80, 0x40
	data[14] |= field.Flag(t.state.thin, provisioningEnabled) | field.Flag(t.state.unmapsToZeros, readsZeros)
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
	flagsField, data, allocation := 2, make([]byte, 4), int(be.Uint16(t.CDB[7:]))
	if t.spec.Len() == 12 {
		flagsField, data, allocation = 1, make([]byte, 8), int(be.Uint32(t.CDB[6:]))
	}
	data[1] = t.CDB[flagsField]
	if data[1]&formatMask == reservedFormat {
		t.fail(sense.BadField(flagsField, 2))
		return
	}
	t.reply(data, allocation)
}
