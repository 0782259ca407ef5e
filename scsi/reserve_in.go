package scsi

import "github.com/srptd/srptd/scsi/internal/reserve"

// reserveIn is the step of a service action of PERSISTENT RESERVE IN (SPC-4 6.15).
func reserveIn(report func(*Task, *reserve.State) []byte) step {
	return func(t *Task) {
		var state reserve.State
		t.consult(func(c *reserve.Change) error {
			if state = c.State; state.Reserver != nil {
				return reserve.ErrConflict
			}
			return nil
		}, func(t *Task, err error) {
			if err != nil {
				t.concludeChange(err)
				return
			}
			t.reply(report(t, &state), int(be.Uint16(t.CDB[7:])))
		})
	}
}

func withGeneration(s *reserve.State, body []byte) []byte {
	return append(be.AppendUint32(be.AppendUint32(nil, s.Generation), uint32(len(body))), body...)
}

func readKeys(_ *Task, s *reserve.State) []byte {
	var body []byte
	for _, r := range s.Registrations {
		body = be.AppendUint64(body, uint64(r.Key))
	}
	return withGeneration(s, body)
}

func readReservation(_ *Task, s *reserve.State) []byte {
	if s.Type == reserve.None {
		return withGeneration(s, nil)
	}
	body := make([]byte, 16)
	be.PutUint64(body, uint64(s.HolderKey()))
	body[13] = byte(s.Type)
	return withGeneration(s, body)
}

func reportCapabilities(t *Task, s *reserve.State) []byte {
	const (
		compatibleHandling, specifyPorts, allPorts, canPersist = 0x10, 0x08, 0x04, 0x01
		// ALLOW COMMANDS is 011b: inquiring commands pass write exclusive types.
		typeMaskValid, allowCommands, persisting = 0x80, 0x30, 0x01
	)
	return []byte{
		0, 8,
		compatibleHandling | specifyPorts | allPorts | flag(t.state.Reservations != nil, canPersist),
		typeMaskValid | allowCommands | flag(t.unit.disk.persists(s), persisting),
		0xea, 0x01, // all six types
		0, 0,
	}
}

func readFullStatus(_ *Task, s *reserve.State) []byte {
	const isHolder = 0x01
	var body []byte
	for _, r := range s.Registrations {
		var head [24]byte
		be.PutUint64(head[:], uint64(r.Key))
		head[12], head[13] = flag(r.Holder, isHolder), flag(r.Holder, byte(s.Type))
		be.PutUint16(head[18:], r.Port)
		be.PutUint32(head[20:], uint32(len(r.Initiator)))
		body = append(append(body, head[:]...), r.Initiator...)
	}
	return withGeneration(s, body)
}
