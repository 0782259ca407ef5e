package prdata_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi/internal/cdb"
	"github.com/srptd/srptd/scsi/internal/prdata"
	"github.com/srptd/srptd/scsi/internal/reserve"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// FuzzOut checks that an accepted list asks for nothing that the disk cannot do, and that
// each initiator in it can be blamed.
func FuzzOut(f *testing.F) {
	const basicLength, flagsField, specifiesPorts, onAllPorts, aptpl = 24, 20, 0x08, 0x04, 0x01
	other := scsitest.TransportID("b")
	f.Add([]byte{flagsField: onAllPorts | aptpl, basicLength - 1: 0})
	f.Add(append([]byte{flagsField: specifiesPorts, basicLength + 3: 24}, other...))
	f.Add(append([]byte{19: 2, 23: 24}, other...))
	sender := prdata.Sender{Nexus: reserve.Nexus{Initiator: reserve.TransportID(scsitest.TransportID("a")), Port: 1}, Ports: []uint16{1, 2}}
	f.Fuzz(func(t *testing.T, list []byte) {
		if len(list) < basicLength || len(list) > 8192 {
			return
		}
		for _, parse := range []func(*prdata.Out) sense.Data{(*prdata.Out).ParseKeys, (*prdata.Out).ParseRegister, (*prdata.Out).ParseRegisterAndIgnore, (*prdata.Out).ParseMove} {
			o := prdata.NewOut(&cdb.CDB{}, list, sender)
			if parse(o).Failed() {
				continue
			}
			if o.Persist || slices.ContainsFunc(o.Ports, func(port uint16) bool { return !slices.Contains(sender.Ports, port) }) {
				t.Errorf("%+v is accepted", o.Request)
			}
			for i, n := range o.Others {
				if at := scsitest.ParseSense(o.Blame(reserve.OtherError(i)).AppendTo(nil, false)).Byte; !bytes.HasPrefix(list[at:], []byte(n.Initiator)) {
					t.Errorf("initiator %d is not at %d", i, at)
				}
			}
		}
	})
}
