package copylist

import "slices"

// maxNamed is reported as the number of named copies that a nexus may run at once.
// There are 256 IDs, but one of the fields is a single byte.
const maxNamed = 255

// State is the COPY COMMAND STATUS field.
type State uint8

// The states of a copy.
const (
	Running State = iota
	Succeeded
	Failed
)

// Status returns the answer to RECEIVE COPY STATUS(LID1).
func Status(state State, segments uint16, bytes uint32) []byte {
	data := []byte{3: 8, 4: byte(state), 11: 0}
	be.PutUint16(data[5:], segments)
	be.PutUint32(data[8:], bytes)
	return data
}

// OperatingParameters returns the answer to RECEIVE COPY OPERATING PARAMETERS for
// a disk whose blocks have 1<<shift bytes.
func OperatingParameters(shift int) []byte {
	const takesUnnamedLists = 0x01
	data := []byte{4: takesUnnamedLists, 43: 2, blockSegment, identificationTarget}
	be.PutUint32(data, uint32(len(data)-4))
	putLimits(data[8:])
	be.PutUint32(data[16:], MaxSegmentBytes)
	be.PutUint16(data[34:], maxNamed)
	data[36], data[37] = maxNamed, byte(shift)
	return data
}

// Page says the same as the body of the third-party copy page of vital product data
// (SPC-4 7.8.17). Each descriptor has a type and a length, and is padded to four bytes.
func Page(shift int) []byte {
	supportedCommands := []byte{0x00, 0x01, 0, 8, 7, 0x83, 1, 0x00, 0x84, 2, 0x00, 0x03}
	parameterData := []byte{0x00, 0x04, 0, 28, 31: 0}
	putLimits(parameterData[8:])
	supportedDescriptors := []byte{0x00, 0x08, 0, 4, 2, blockSegment, identificationTarget, 0}
	general := []byte{0x80, 0x01, 0, 32, 7: maxNamed, 11: maxNamed, 16: byte(shift), 35: 0}
	be.PutUint32(general[12:], MaxSegmentBytes)
	return slices.Concat(supportedCommands, parameterData, supportedDescriptors, general)
}

func putLimits(b []byte) {
	be.PutUint16(b, maxTargets)
	be.PutUint16(b[2:], maxSegments)
	be.PutUint32(b[4:], maxDescriptors)
}
