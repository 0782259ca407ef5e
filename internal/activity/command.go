// Package activity carries what hosts do from the pollers to people: each command to a trace,
// a disk's failed commands to status, and changes of shared state to the log. Nothing that
// a poller calls here waits for a reader, and nothing here ever holds a host's data.
package activity

import (
	"sync"
	"sync/atomic"
	"time"
)

// Feed joins the lanes of one device server to those who watch it. The zero value has no watcher.
type Feed struct {
	journal atomic.Pointer[Journal]

	mu     sync.Mutex
	taps   []*Tap
	traces []*Trace
}

// Source is a path of a host. It is never changed once it is shared.
type Source struct {
	// Host is empty if it is not known.
	Host, Initiator string
	Port            uint16
}

// Device is a peripheral device type, which decides what an operation code means.
type Device uint8

// The types whose commands differ.
const (
	Disk    Device = 0x00
	Tape    Device = 0x01
	Optical Device = 0x05
	Changer Device = 0x08
	// Unknown is a device that is passed through and is not there.
	Unknown Device = 0x1f
)

// Status is the status byte of a command, or the Response of a Function.
type Status uint8

// The statuses that this package tells apart.
const (
	Good           Status = 0x00
	CheckCondition Status = 0x02
)

// Function is a task management function. The zero value stands for a command.
type Function uint8

// The functions, numbered as in package scsi.
const (
	AbortTask Function = iota + 1
	AbortTaskSet
	ClearTaskSet
	LogicalUnitReset
	OtherFunction
)

// Sense is the gist of sense data: 0xFFKKAAQQ, for a tape's flags, the key, the code and its qualifier.
type Sense uint32

// The flags of a tape's sense data.
const (
	Filemark    Sense = 0x80 << 24
	EndOfMedium Sense = 0x40 << 24
	WrongLength Sense = 0x20 << 24
)

// Key returns the sense key.
func (s Sense) Key() uint8 { return uint8(s>>16) & 0x0f }

// Code returns the additional sense code, then its qualifier.
func (s Sense) Code() uint16 { return uint16(s) }

// SenseOf reads sense data in either format (SPC-4 4.5). What is missing counts as zero.
func SenseOf(data []byte) Sense {
	const descriptorFormat, streamDescriptor, flagBits = 0x72, 0x04, 0xe0
	var b [14]byte
	copy(b[:], data)
	if b[0]&0x7e != descriptorFormat {
		return Sense(b[2]&flagBits)<<24 | Sense(b[2]&0x0f)<<16 | Sense(b[12])<<8 | Sense(b[13])
	}
	s := Sense(b[1]&0x0f)<<16 | Sense(b[2])<<8 | Sense(b[3])
	for at := 8; at+3 < len(data); at += 2 + int(data[at+1]) {
		if data[at] == streamDescriptor {
			s |= Sense(data[at+3]&flagBits) << 24
		}
	}
	return s
}

// Command is a command or task management function that has ended.
type Command struct {
	From *Source
	// Disk is the disk's name, or nil if the LUN is not mapped.
	Disk *string
	// Ended is on the lanes' clock.
	Ended, Took time.Duration
	// Tag is the command's own, or that of the command which AbortTask names.
	Tag      uint64
	CDB      [16]byte
	Sense    Sense
	Bytes    uint32
	LUN      uint16
	Status   Status
	Device   Device
	Function Function
	// Silent says that the host was sent no answer.
	Silent bool
}
