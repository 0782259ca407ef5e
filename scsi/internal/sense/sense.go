// Package sense has the codes by which a command says why it failed, and writes
// them as sense data in either format (SPC-4 4.5).
package sense

import (
	"encoding/binary"
	"math"
)

// Code is a sense key, additional sense code and qualifier: 0xKKAAQQ.
type Code uint32

// The codes that the server gives, grouped by sense key.
const (
	None          Code = 0x000000
	MediumFailing Code = 0x005d01
	UnitFailing   Code = 0x005d02

	BecomingReady        Code = 0x020401
	InterventionNeeded   Code = 0x020403
	OperationInProgress  Code = 0x020407
	PortInTransition     Code = 0x02040a
	PortInStandby        Code = 0x02040b
	PortUnavailable      Code = 0x02040c
	CommunicationFailure Code = 0x020800
	NoMedium             Code = 0x023a00
	NoMediumTrayClosed   Code = 0x023a01
	NoMediumTrayOpen     Code = 0x023a02

	ReadError Code = 0x031100

	DeviceLost        Code = 0x040800
	SelfTestFailed    Code = 0x043e03
	TargetFailure     Code = 0x044400
	LoadOrEjectFailed Code = 0x045300

	InProgress         Code = 0x050016
	InvalidFieldInIU   Code = 0x050e03
	ListLength         Code = 0x051a00
	InvalidOpcode      Code = 0x052000
	LBAOutOfRange      Code = 0x052100
	InvalidFieldInCDB  Code = 0x052400
	LUNNotSupported    Code = 0x052500
	InvalidFieldInList Code = 0x052600
	InvalidRelease     Code = 0x052604
	TooManyTargets     Code = 0x052606
	UnknownTargetType  Code = 0x052607
	TooManySegments    Code = 0x052608
	UnknownSegmentType Code = 0x052609
	InlineData         Code = 0x05260b
	SequenceError      Code = 0x052c00
	IncompatibleFormat Code = 0x053002
	SavingUnsupported  Code = 0x053900
	InvalidMessage     Code = 0x054900
	RemovalPrevented   Code = 0x055302
	NoRegistrations    Code = 0x055504
	IllegalTrackMode   Code = 0x056400

	BecameReady            Code = 0x062800
	PowerOn                Code = 0x062900
	UnitReset              Code = 0x062903
	NexusLoss              Code = 0x062907
	ModesChanged           Code = 0x062a01
	ReservationsPreempted  Code = 0x062a03
	ReservationsReleased   Code = 0x062a04
	RegistrationsPreempted Code = 0x062a05
	AccessChanged          Code = 0x062a06
	CapacityChanged        Code = 0x062a09
	ThresholdReached       Code = 0x063807
	InquiryChanged         Code = 0x063f03
	LUNsChanged            Code = 0x063f0e

	WriteProtected    Code = 0x072700
	SoftwareProtected Code = 0x072702
	AllocationFailed  Code = 0x072707

	CopyAborted       Code = 0x0a0000
	NoSuchTarget      Code = 0x0a0804
	CopyWriteError    Code = 0x0a0c00
	TargetUnreachable Code = 0x0a0d02
	CopyReadError     Code = 0x0a1100
	InexactSegment    Code = 0x0a260a

	Miscompare Code = 0x0e1d00
)

func (c Code) key() byte       { return byte(c >> 16) }
func (c Code) asc() byte       { return byte(c >> 8) }
func (c Code) qualifier() byte { return byte(c) }

// AlwaysFixed reports whether the code must be sent in the fixed format, because
// it tells a host that its choice of format may have been undone (SPC-4 4.5.1).
func (c Code) AlwaysFixed() bool { return c&^0xff == PowerOn || c == ModesChanged }

// Data is the content of sense data, in neither format. Parsers return the zero Data for "no problem".
type Data struct {
	Code Code
	// Segment is the number of the segment at which a copy stopped.
	Segment uint16

	pointer        [3]byte // to the field at fault; valid if the top bit is set
	hasInformation bool
	information    uint64
}

// Failed reports whether d is not the zero Data.
func (d Data) Failed() bool { return d.Code != None }

// WholeByte, as a bit number, says that a field starts at the top of its byte and fills it.
const WholeByte = -1

// InCDB blames the field of the CDB whose most significant bit is given (SPC-4 4.5.2.4.2).
func (c Code) InCDB(offset, bit int) Data {
	const inCDB = 0x40
	d := c.InList(offset, bit)
	d.pointer[0] |= inCDB
	return d
}

// InList is InCDB for a field of the parameter list.
func (c Code) InList(offset, bit int) Data {
	const valid, bitValid = 0x80, 0x08
	d := Data{Code: c, pointer: [3]byte{valid}}
	if bit != WholeByte {
		d.pointer[0] |= bitValid | byte(bit)
	}
	binary.BigEndian.PutUint16(d.pointer[1:], uint16(offset))
	return d
}

// At fills the INFORMATION field: the first block of a failed request, or the offset of a miscompare.
func (c Code) At(information uint64) Data {
	return Data{Code: c, information: information, hasInformation: true}
}

// BadField is INVALID FIELD IN CDB.
func BadField(offset, bit int) Data { return InvalidFieldInCDB.InCDB(offset, bit) }

// BadParameter is INVALID FIELD IN PARAMETER LIST.
func BadParameter(offset, bit int) Data { return InvalidFieldInList.InList(offset, bit) }

// BadListLength blames the CDB's parameter list length for cutting the list or being too long.
func BadListLength(field int) Data { return ListLength.InCDB(field, WholeByte) }

// BadOpcode is INVALID COMMAND OPERATION CODE.
func BadOpcode() Data { return InvalidOpcode.InCDB(0, WholeByte) }

// AppendTo appends d in the fixed or the descriptor format.
func (d Data) AppendTo(b []byte, descriptorFormat bool) []byte {
	if descriptorFormat {
		return d.appendDescriptors(b)
	}
	fixed := [18]byte{0: 0x70, 2: d.Code.key(), 7: 10, 12: d.Code.asc(), 13: d.Code.qualifier()}
	if d.hasInformation && d.information <= math.MaxUint32 {
		fixed[0] |= 0x80
		binary.BigEndian.PutUint32(fixed[3:], uint32(d.information))
	}
	binary.BigEndian.PutUint16(fixed[10:], d.Segment)
	copy(fixed[15:], d.pointer[:])
	return append(b, fixed[:]...)
}

func (d Data) appendDescriptors(b []byte) []byte {
	const information, commandSpecific, keySpecific = 0x00, 0x01, 0x02
	start := len(b)
	b = append(b, 0x72, d.Code.key(), d.Code.asc(), d.Code.qualifier(), 0, 0, 0, 0)
	if d.hasInformation {
		b = binary.BigEndian.AppendUint64(append(b, information, 10, 0x80, 0), d.information)
	}
	if d.Code.key() == CopyAborted.key() {
		b = binary.BigEndian.AppendUint64(append(b, commandSpecific, 10, 0, 0), uint64(d.Segment))
	}
	if d.pointer[0] != 0 {
		b = append(b, keySpecific, 6, 0, 0, d.pointer[0], d.pointer[1], d.pointer[2], 0)
	}
	b[start+7] = byte(len(b) - start - 8)
	return b
}
