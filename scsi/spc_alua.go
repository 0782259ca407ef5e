package scsi

import (
	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// refusals says, for each state of the server's ports, which needs it does not meet (SPC-4 5.15.2.4
// and 5.15.2.5). Beyond what those demand, standby and transitioning ports answer READ CAPACITY and
// MODE SENSE. Linux would otherwise make a disk of no size, or take the write cache to be off.
var refusals = [AccessUnknown]struct {
	needs need
	code  sense.Code
}{
	AccessStandby:       {needMedium | needActive, sense.PortInStandby},
	AccessTransitioning: {needMedium | needActive | needShared, sense.PortInTransition},
	AccessUnavailable:   {needMedium | needActive | needShared | needAvailable, sense.PortUnavailable},
}

// access returns the state of the server's ports, leaving their marks aside.
func (t *Task) access() AccessState { return t.lane.server.ports.Load().access }

// barred ends the task, and returns true, unless the state of its port meets needs.
func (t *Task) barred(needs need) bool {
	access := t.access()
	return access != AccessOptimized && t.barredIn(access, needs)
}

func (t *Task) barredIn(access AccessState, needs need) bool {
	refusal := refusals[access]
	if needs&refusal.needs == 0 {
		return false
	}
	if needs&tellsCache != 0 {
		t.unit.refuseCache(t.unit.disk.state.Load())
	}
	if t.copy != nil && t.copy.written {
		// A host would send the copy again, and might copy from blocks that it has already overwritten.
		t.failWith(sense.CopyAborted)
	} else {
		t.failWith(refusal.code)
	}
	return true
}

// accessCodes are the values of the field ASYMMETRIC ACCESS STATE.
var accessCodes = [AccessUnknown]byte{
	AccessOptimized: 0x0, AccessNonOptimized: 0x1, AccessStandby: 0x2, AccessUnavailable: 0x3, AccessTransitioning: 0xf,
}

// reportPortGroups (SPC-4 6.37) makes each port a group with the port's number, so
// that gateways agree on groups without knowing of each other.
func reportPortGroups(t *Task) {
	const (
		plainHeader, extendedHeader    = 0, 1
		supportsOptimized, supportsAll = 0x01, 0x8f
		preferred, changedImplicitly   = 0x80, 0x02
		transitionSeconds              = 60
	)
	ports := t.lane.server.ports.Load()
	data := []byte{3: 0} // room for the length
	switch t.CDB[1] >> 5 {
	case plainHeader:
	case extendedHeader:
		data = append(data, extendedHeader<<4, field.Flag(ports.asymmetric, transitionSeconds), 0, 0)
	default:
		t.fail(sense.BadField(1, 7))
		return
	}
	for _, port := range ports.reported() {
		data = append(data, field.Flag(port.Preferred, preferred)|accessCodes[port.State], supportsOptimized|field.Flag(ports.asymmetric, supportsAll))
		data = be.AppendUint16(data, uint16(port.ID))
		data = be.AppendUint32(append(data, 0, field.Flag(ports.asymmetric, changedImplicitly), 0, 1), uint32(port.ID))
	}
	be.PutUint32(data, uint32(len(data)-4))
	t.reply(data, int(be.Uint32(t.CDB[6:])))
}
