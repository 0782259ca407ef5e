// Package passthru holds what the device server and the driver of a real SCSI device agree on,
// so that hosts' commands can be passed through to it.
package passthru

import (
	"fmt"
	"time"
)

// Type is a peripheral device type (SPC-4 6.6.2).
type Type uint8

// The types that can be passed through.
const (
	Tape    Type = 0x01
	Optical Type = 0x05
	Changer Type = 0x08
)

func (t Type) String() string {
	switch t {
	case Tape:
		return "tape drive"
	case Optical:
		return "optical drive"
	case Changer:
		return "changer"
	}
	return fmt.Sprintf("device of type %#02x", uint8(t))
}

// Description is what a device said when it was opened. It never changes.
type Description struct {
	Type Type
	// MaxTransfer is the most data that one command can move, in bytes.
	MaxTransfer int
	// Inquiry is the standard INQUIRY data, and Pages the vital product data by page code.
	Inquiry []byte
	Pages   map[byte][]byte
	// Empty says that it held no medium.
	Empty bool
}

// Command is one command. Data is its data-out, or else the room for its data-in.
type Command struct {
	CDB     []byte
	Data    []byte
	Out     bool
	Timeout time.Duration
}

// Reply is a device's own answer.
type Reply struct {
	Status byte
	Sense  []byte
	// Moved is how many bytes of Command.Data the device took or filled.
	Moved int
}

// The statuses that decide what becomes of a Reply.
const (
	Good           = 0x00
	CheckCondition = 0x02
	TaskAborted    = 0x40
)

// Device is a store that takes SCSI commands. The device server finds it with backing.As.
type Device interface {
	Description() *Description
	// Do sends a command, exactly once, and waits for its answer or for the closing of the store.
	// After an error nobody knows how much of it was done. Only one call may run at a time.
	Do(Command) (Reply, error)
}

// Sense is the part of sense data that says what has happened.
type Sense struct {
	Key, Code, Qualifier byte
	// Deferred says that it is about an earlier command, such as a buffered write.
	Deferred bool
}

// ParseSense reads either format (SPC-4 4.5). Anything else gives the zero Sense.
func ParseSense(data []byte) Sense {
	var b [14]byte
	copy(b[:], data)
	switch format := b[0] & 0x7f; format {
	case 0x70, 0x71:
		return Sense{Key: b[2] & 0x0f, Code: b[12], Qualifier: b[13], Deferred: format == 0x71}
	case 0x72, 0x73:
		return Sense{Key: b[1] & 0x0f, Code: b[2], Qualifier: b[3], Deferred: format == 0x73}
	}
	return Sense{}
}

// Attention reports whether s is a UNIT ATTENTION.
func (s Sense) Attention() bool { return s.Key == 0x06 }

// Reset reports whether the device says that it was reset or switched on.
func (s Sense) Reset() bool { return s.Attention() && s.Code == 0x29 }

// NewMedium reports whether the device says that a medium has been loaded.
func (s Sense) NewMedium() bool { return s.Attention() && s.Code == 0x28 && s.Qualifier == 0 }

// NoMedium reports whether the device says that it is empty.
func (s Sense) NoMedium() bool { return s.Key == 0x02 && s.Code == 0x3a }
