package initiator

import (
	"encoding/binary"
	"fmt"
)

// Status is a SCSI status.
type Status uint8

// The statuses of SAM.
const (
	Good                Status = 0x00
	CheckCondition      Status = 0x02
	Busy                Status = 0x08
	ReservationConflict Status = 0x18
	TaskSetFull         Status = 0x28
	TaskAborted         Status = 0x40
)

var statusNames = map[Status]string{
	Good: "GOOD", CheckCondition: "CHECK CONDITION", Busy: "BUSY",
	ReservationConflict: "RESERVATION CONFLICT", TaskSetFull: "TASK SET FULL", TaskAborted: "TASK ABORTED",
}

func (s Status) String() string {
	if name, ok := statusNames[s]; ok {
		return name
	}
	return fmt.Sprintf("status 0x%02x", uint8(s))
}

// SenseKey is the class of a sense report.
type SenseKey uint8

// The usual sense keys.
const (
	NoSense        SenseKey = 0x0
	NotReady       SenseKey = 0x2
	MediumError    SenseKey = 0x3
	HardwareError  SenseKey = 0x4
	IllegalRequest SenseKey = 0x5
	UnitAttention  SenseKey = 0x6
	DataProtect    SenseKey = 0x7
	AbortedCommand SenseKey = 0xB
	Miscompare     SenseKey = 0xE
)

var keyNames = map[SenseKey]string{
	NoSense: "NO SENSE", NotReady: "NOT READY", MediumError: "MEDIUM ERROR", HardwareError: "HARDWARE ERROR",
	IllegalRequest: "ILLEGAL REQUEST", UnitAttention: "UNIT ATTENTION", DataProtect: "DATA PROTECT",
	AbortedCommand: "ABORTED COMMAND", Miscompare: "MISCOMPARE",
}

func (k SenseKey) String() string {
	if name, ok := keyNames[k]; ok {
		return name
	}
	return fmt.Sprintf("sense key 0x%x", uint8(k))
}

// SenseCode is the additional sense code, then its qualifier.
type SenseCode uint16

const communicationFailure SenseCode = 0x0800

// Sense is the gist of sense data.
type Sense struct {
	Key  SenseKey
	Code SenseCode
	// Descriptor is set if the data was in descriptor format.
	Descriptor bool
	// Information is that field of fixed-format data.
	Information uint32
}

// ParseSense reads either format. Missing fields are zero.
func ParseSense(data []byte) Sense {
	if len(data) == 0 {
		return Sense{}
	}
	var b [14]byte
	copy(b[:], data)
	be := binary.BigEndian
	if b[0]&0x7E == 0x72 {
		return Sense{Key: SenseKey(b[1] & 0x0F), Code: SenseCode(be.Uint16(b[2:])), Descriptor: true}
	}
	return Sense{Key: SenseKey(b[2] & 0x0F), Code: SenseCode(be.Uint16(b[12:])), Information: be.Uint32(b[3:])}
}

// Is reports whether the sense has that key and code.
func (s Sense) Is(key SenseKey, code SenseCode) bool { return s.Key == key && s.Code == code }

func (s Sense) String() string {
	return fmt.Sprintf("%v, %02X/%02X", s.Key, uint8(s.Code>>8), uint8(s.Code))
}
