package scsi

import (
	"github.com/srptd/srptd/internal/passthru"
	"github.com/srptd/srptd/scsi/internal/inquiry"
	"github.com/srptd/srptd/scsi/internal/relay"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// ownAnswer returns the stage by which the server itself answers a command to a pass-through disk, or nil.
// Those are the commands about the target, its ports and its hosts, of which the device knows nothing,
// and those of a scan, which must not wait for the device. held says that another nexus has the tape.
func (t *Task) ownAnswer(held bool) stage {
	const (
		inquire, reportLUNs, maintenanceIn, maintenanceOut = 0x12, 0xa0, 0xa3, 0xa4
		reserve6, release6, reserve10, release10           = 0x16, 0x17, 0x56, 0x57
		persistentIn, persistentOut                        = 0x5e, 0x5f
		releaseAction, portGroups, taskFunctions           = 0x02, 0x0a, 0x0d
	)
	device := t.state.device()
	// Optical drives have other commands at the codes of MAINTENANCE IN and OUT.
	optical := device != nil && device.Description().Type == passthru.Optical
	switch op, action := t.CDB[0], t.CDB[1]&0x1f; {
	case op == inquire:
		return inquireOfDevice
	case (op == reserve6 || op == reserve10) && held:
		return func(t *Task) { t.finish(StatusReservationConflict) }
	case op == release6, op == release10, op == persistentOut && action == releaseAction:
		return func(t *Task) {
			t.unit.disk.device.release(t.unit.attachment)
			t.admit()
		}
	case op == reportLUNs, op == reserve6, op == reserve10, op == persistentIn, op == persistentOut,
		op == relay.RequestSense && (held || device == nil),
		op == maintenanceIn && !optical && (action == portGroups || action == taskFunctions),
		op == maintenanceOut && !optical && action == portGroups:
		return (*Task).admit
	}
	return nil
}

// inquireOfDevice answers INQUIRY with what the device said when it was opened.
func inquireOfDevice(t *Task) {
	const notConnected = 0x3f // of no known type, for which a host makes no device
	t.spec = specs.find(&t.CDB)
	vital, code, allocation := t.CDB[1]&0x01 != 0, t.CDB[2], int(be.Uint16(t.CDB[3:]))
	switch device := t.state.device(); {
	case !vital && code != 0:
		t.fail(sense.BadField(2, sense.WholeByte))
	case device == nil && vital:
		t.failWith(t.state.notReady())
	case device == nil:
		data := inquiry.Standard(true, "", "")
		data[0] = notConnected
		t.reply(data, allocation)
	case !vital:
		t.reply(relay.Inquiry(device.Description().Inquiry), allocation)
	case device.Description().Pages[code] == nil:
		t.fail(sense.BadField(2, sense.WholeByte))
	default:
		t.reply(device.Description().Pages[code], allocation)
	}
}
