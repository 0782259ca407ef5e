package scsitest

import (
	"encoding/binary"
	"fmt"

	"github.com/srptd/srptd/scsi"
)

var be = binary.BigEndian

// Result is a copy of a task's result.
type Result scsi.Result

// Good reports whether GOOD was sent.
func (r Result) Good() bool { return !r.Silent && r.Status == scsi.StatusGood }

// Code returns the result's sense code, or 0.
func (r Result) Code() Code { return ParseSense(r.Sense).Code }

func (r Result) String() string {
	switch {
	case r.Silent:
		return "no answer"
	case r.Status == scsi.StatusCheckCondition:
		return fmt.Sprintf("CHECK CONDITION %+v", ParseSense(r.Sense))
	default:
		return fmt.Sprintf("status %#02x with %d bytes", uint8(r.Status), len(r.Data))
	}
}

// Code is a sense key, additional sense code and qualifier: 0xKKAAQQ.
type Code uint32

// Key is a sense key.
type Key uint8

// KeyUnitAttention is the key of every unit attention.
const KeyUnitAttention Key = 0x06

// Key returns the sense key.
func (c Code) Key() Key { return Key(c >> 16) }

func (c Code) String() string { return fmt.Sprintf("%02x/%02x/%02x", byte(c>>16), byte(c>>8), byte(c)) }

// Sense is decoded sense data.
type Sense struct {
	Code           Code
	Descriptor     bool // the format it came in
	HasInformation bool
	Information    uint64
	HasPointer     bool
	InCDB          bool // else in the parameter list
	Byte           int
	Bit            int // -1 if the pointer names none
}

// ParseSense decodes either format (SPC-4 4.5). Anything else gives the zero Sense.
func ParseSense(b []byte) Sense {
	const fixed, descriptor, informationType, specificType = 0x70, 0x72, 0x00, 0x02
	var s Sense
	switch {
	case len(b) >= 18 && b[0]&0x7f == fixed:
		s.Code = Code(b[2]&0x0f)<<16 | Code(be.Uint16(b[12:]))
		s.HasInformation, s.Information = b[0]&0x80 != 0, uint64(be.Uint32(b[3:]))
		s.setPointer(b[15:])
	case len(b) >= 8 && b[0] == descriptor:
		s.Code, s.Descriptor = Code(be.Uint32(b)&0x0fffff), true
		for d := b[8:]; len(d) >= 2 && len(d) >= 2+int(d[1]); d = d[2+int(d[1]):] {
			if d[0] == informationType && d[1] == 10 {
				s.HasInformation, s.Information = d[2]&0x80 != 0, be.Uint64(d[4:])
			} else if d[0] == specificType && d[1] == 6 {
				s.setPointer(d[4:])
			}
		}
	}
	return s
}

func (s *Sense) setPointer(b []byte) {
	if b[0]&0x80 == 0 {
		return
	}
	s.HasPointer, s.InCDB, s.Byte, s.Bit = true, b[0]&0x40 != 0, int(be.Uint16(b[1:])), -1
	if b[0]&0x08 != 0 {
		s.Bit = int(b[0] & 0x07)
	}
}
