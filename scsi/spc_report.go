package scsi

import (
	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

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
		t.fail(sense.BadField(2, sense.WholeByte))
		return
	}
	data := make([]byte, 8, 8+8*len(units))
	be.PutUint32(data, uint32(8*len(units)))
	for _, u := range units {
		data = be.AppendUint64(data, u.lun.field())
	}
	t.reply(data, int(be.Uint32(t.CDB[6:])))
}

// offers reports whether the disk performs c.
func (s *diskState) offers(c *spec) bool { return !s.lacks(c.needs) }

// commandTimeouts is the descriptor of SPC-4 6.35.4. It gives none: they depend on the store.
var commandTimeouts = [12]byte{1: 10}

// reportOpcodes is SPC-4 6.35.
func reportOpcodes(t *Task) {
	const (
		withTimeouts                                  = 0x80
		allCommands, byOpcode, byAction, byEitherKind = 0, 1, 2, 3
	)
	var timeouts []byte
	if t.CDB[2]&withTimeouts != 0 {
		timeouts = commandTimeouts[:]
	}
	option, rows, allocation := t.CDB[2]&0x07, t.state.table[t.CDB[3]], int(be.Uint32(t.CDB[6:]))
	switch {
	case option == allCommands:
		t.reply(t.state.listCommands(timeouts), allocation)
	case option > byEitherKind,
		len(rows) != 0 && (option == byOpcode && rows[0].HasAction || option == byAction && !rows[0].HasAction):
		t.fail(sense.BadField(2, 2))
	default:
		action := be.Uint16(t.CDB[4:])
		for _, c := range rows {
			if t.state.offers(c) && (option == byOpcode || action == uint16(c.Action())) {
				t.reply(c.describe(timeouts), allocation)
				return
			}
		}
		const notSupported = 0x01
		t.reply([]byte{0, notSupported, 0, 0}, allocation)
	}
}

func (s *diskState) listCommands(timeouts []byte) []byte {
	const hasTimeouts, hasAction = 0x02, 0x01
	data := []byte{3: 0} // room for the length
	for _, rows := range s.table {
		for _, c := range rows {
			if s.offers(c) {
				data = be.AppendUint16(append(data, c.Opcode(), 0), uint16(c.Action()))
				data = append(data, 0, field.Flag(timeouts != nil, hasTimeouts)|field.Flag(c.HasAction, hasAction), 0, byte(c.Len()))
				data = append(data, timeouts...)
			}
		}
	}
	be.PutUint32(data, uint32(len(data)-4))
	return data
}

func (c *spec) describe(timeouts []byte) []byte {
	const hasTimeouts, supported = 0x80, 0x03
	data := []byte{0, field.Flag(timeouts != nil, hasTimeouts) | supported, 0, byte(c.Len())}
	return append(append(data, c.Usage...), timeouts...)
}

// reportFunctions (SPC-4 6.36) lists what Session.Manage performs.
func reportFunctions(t *Task) {
	const extended, abortTask, abortTaskSet, clearTaskSet, unitReset = 0x80, 0x80, 0x40, 0x10, 0x08
	data := make([]byte, 4, 16)
	if t.CDB[2]&extended != 0 {
		data = data[:16]
	}
	data[0], data[3] = abortTask|abortTaskSet|clearTaskSet|unitReset, byte(len(data)-4)
	t.reply(data, int(be.Uint32(t.CDB[6:])))
}
