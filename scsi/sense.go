package scsi

import (
	"encoding/binary"
	"math"
)

// Status is the status byte that ends a command.
type Status uint8

// The statuses that the server returns (SAM-5 5.3.1).
const (
	StatusGood                Status = 0x00
	StatusCheckCondition      Status = 0x02
	StatusBusy                Status = 0x08
	StatusReservationConflict Status = 0x18
	StatusTaskAborted         Status = 0x40
)

// MaxSense is the greatest length of sense data.
const MaxSense = 48

// senseCode is a sense key, additional sense code and qualifier: 0xKKAAQQ.
type senseCode uint32

const (
	senseNone senseCode = 0x000000

	senseBecomingReady      senseCode = 0x020401
	senseInterventionNeeded senseCode = 0x020403
	senseUnreachable        senseCode = 0x020800

	senseReadError senseCode = 0x031100

	senseSelfTestFailed senseCode = 0x043e03
	senseTargetFailure  senseCode = 0x044400

	senseInProgress         senseCode = 0x050016
	senseInvalidFieldInIU   senseCode = 0x050e03
	senseListLength         senseCode = 0x051a00
	senseInvalidOpcode      senseCode = 0x052000
	senseLBAOutOfRange      senseCode = 0x052100
	senseInvalidFieldInCDB  senseCode = 0x052400
	senseLUNNotSupported    senseCode = 0x052500
	senseInvalidFieldInList senseCode = 0x052600
	senseInvalidRelease     senseCode = 0x052604
	senseTooManyTargets     senseCode = 0x052606
	senseUnknownTargetType  senseCode = 0x052607
	senseTooManySegments    senseCode = 0x052608
	senseUnknownSegmentType senseCode = 0x052609
	senseInlineData         senseCode = 0x05260b
	senseSavingUnsupported  senseCode = 0x053900
	senseInvalidMessage     senseCode = 0x054900
	senseNoRegistrations    senseCode = 0x055504

	senseWriteProtected    senseCode = 0x072700
	senseSoftwareProtected senseCode = 0x072702
	senseAllocationFailed  senseCode = 0x072707

	senseCopyAborted       senseCode = 0x0a0000
	senseNoSuchTarget      senseCode = 0x0a0804
	senseCopyWriteError    senseCode = 0x0a0c00
	senseTargetUnreachable senseCode = 0x0a0d02
	senseCopyReadError     senseCode = 0x0a1100
	senseInexactSegment    senseCode = 0x0a260a

	senseMiscompare senseCode = 0x0e1d00
)

func (c senseCode) key() byte       { return byte(c >> 16) }
func (c senseCode) asc() byte       { return byte(c >> 8) }
func (c senseCode) qualifier() byte { return byte(c) }

// alwaysFixed reports whether the code tells a host that D_SENSE may have changed (SPC-4 4.5.1).
func (c senseCode) alwaysFixed() bool {
	return c&^0xff == attentionSense[attentionPowerOn] || c == attentionSense[attentionModes]
}

// sense is the content of sense data, in neither format.
type sense struct {
	code           senseCode
	specific       [3]byte // valid if the top bit is set
	information    uint64
	hasInformation bool
	segment        uint16 // of a copy, as command-specific information
}

// wholeByte, as a bit number, says that a field starts at the top of its byte and fills it.
const wholeByte = -1

// pointingAt adds a field pointer into the CDB or the parameter list (SPC-4 4.5.2.4.2).
func (s sense) pointingAt(inCDB bool, offset, bit int) sense {
	s.specific[0] = 0x80
	if inCDB {
		s.specific[0] |= 0x40
	}
	if bit != wholeByte {
		s.specific[0] |= 0x08 | byte(bit)
	}
	binary.BigEndian.PutUint16(s.specific[1:], uint16(offset))
	return s
}

func (s sense) withInformation(value uint64) sense {
	s.information, s.hasInformation = value, true
	return s
}

// badField blames the CDB field whose most significant bit is given.
func badField(offset, bit int) sense {
	return sense{code: senseInvalidFieldInCDB}.pointingAt(true, offset, bit)
}

// badParameter is badField for the parameter list.
func badParameter(offset, bit int) sense {
	return sense{code: senseInvalidFieldInList}.pointingAt(false, offset, bit)
}

// badListLength blames the CDB's parameter list length for cutting the list or being too long.
func badListLength(field int) sense {
	return sense{code: senseListLength}.pointingAt(true, field, wholeByte)
}

// isError tells the result of a failed check from the zero sense.
func (s sense) isError() bool { return s.code != senseNone }

func (s sense) appendTo(b []byte, descriptorFormat bool) []byte {
	if descriptorFormat {
		return s.appendDescriptors(b)
	}
	fixed := [18]byte{0: 0x70, 2: s.code.key(), 7: 10, 12: s.code.asc(), 13: s.code.qualifier()}
	if s.hasInformation && s.information <= math.MaxUint32 {
		fixed[0] |= 0x80
		binary.BigEndian.PutUint32(fixed[3:], uint32(s.information))
	}
	binary.BigEndian.PutUint16(fixed[10:], s.segment)
	copy(fixed[15:], s.specific[:])
	return append(b, fixed[:]...)
}

func (s sense) appendDescriptors(b []byte) []byte {
	start := len(b)
	b = append(b, 0x72, s.code.key(), s.code.asc(), s.code.qualifier(), 0, 0, 0, 0)
	if s.hasInformation {
		b = binary.BigEndian.AppendUint64(append(b, 0x00, 0x0a, 0x80, 0), s.information)
	}
	if s.code.key() == senseCopyAborted.key() {
		b = binary.BigEndian.AppendUint64(append(b, 0x01, 0x0a, 0, 0), uint64(s.segment))
	}
	if s.specific[0] != 0 {
		b = append(b, 0x02, 0x06, 0, 0, s.specific[0], s.specific[1], s.specific[2], 0)
	}
	b[start+7] = byte(len(b) - start - 8)
	return b
}
