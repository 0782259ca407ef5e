// Package prdata is the wire format of persistent reservations. It writes the
// answers to PERSISTENT RESERVE IN (SPC-4 6.15), and reads the parameter lists of
// PERSISTENT RESERVE OUT (SPC-4 6.16) into requests for package reserve.
package prdata

import (
	"encoding/binary"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/reserve"
)

var be = binary.BigEndian

// Report is what PERSISTENT RESERVE IN can tell. Each method answers one service action.
type Report struct {
	reserve.State
	// CanPersist says that the disk takes APTPL, and Persists that its reservations would survive a restart.
	CanPersist, Persists bool
}

func (r *Report) withGeneration(body []byte) []byte {
	return append(be.AppendUint32(be.AppendUint32(nil, r.Generation), uint32(len(body))), body...)
}

// Keys answers READ KEYS.
func (r *Report) Keys() []byte {
	var body []byte
	for _, known := range r.Registrations {
		body = be.AppendUint64(body, uint64(known.Key))
	}
	return r.withGeneration(body)
}

// Reservation answers READ RESERVATION.
func (r *Report) Reservation() []byte {
	if r.Type == reserve.None {
		return r.withGeneration(nil)
	}
	body := make([]byte, 16)
	be.PutUint64(body, uint64(r.HolderKey()))
	body[13] = byte(r.Type)
	return r.withGeneration(body)
}

// Capabilities answers REPORT CAPABILITIES.
func (r *Report) Capabilities() []byte {
	const (
		compatibleHandling, specifyPorts, allPorts, canPersist = 0x10, 0x08, 0x04, 0x01
		// ALLOW COMMANDS is 011b: commands that only inquire pass the write exclusive types.
		typeMaskValid, allowCommands, persisting = 0x80, 0x30, 0x01
	)
	return []byte{
		0, 8,
		compatibleHandling | specifyPorts | allPorts | field.Flag(r.CanPersist, canPersist),
		typeMaskValid | allowCommands | field.Flag(r.Persists, persisting),
		0xea, 0x01, // all six types
		0, 0,
	}
}

// FullStatus answers READ FULL STATUS.
func (r *Report) FullStatus() []byte {
	const isHolder = 0x01
	var body []byte
	for _, known := range r.Registrations {
		var head [24]byte
		be.PutUint64(head[:], uint64(known.Key))
		head[12], head[13] = field.Flag(known.Holder, isHolder), field.Flag(known.Holder, byte(r.Type))
		be.PutUint16(head[18:], known.Port)
		be.PutUint32(head[20:], uint32(len(known.Initiator)))
		body = append(append(body, head[:]...), known.Initiator...)
	}
	return r.withGeneration(body)
}
