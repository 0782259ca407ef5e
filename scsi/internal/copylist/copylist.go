// Package copylist reads the parameter list of EXTENDED COPY(LID1) (SPC-4 6.4), and
// writes the reports that go with that command. What it reads keeps the offsets of
// its fields, so that the caller can blame one that does not fit the disks.
package copylist

import (
	"encoding/binary"

	"github.com/srptd/srptd/scsi/internal/inquiry"
	"github.com/srptd/srptd/scsi/internal/sense"
)

var be = binary.BigEndian

const (
	// LengthField is where the CDB has the list's length.
	LengthField = 10
	// HeaderLength and MaxLength bound a list.
	HeaderLength, MaxLength = 16, HeaderLength + maxDescriptors
	// MaxSegmentBytes is the most that one segment copies.
	MaxSegmentBytes = 32 << 20

	maxTargets, targetLength   = 16, 32
	maxSegments, segmentLength = 64, 28
	maxDescriptors             = maxTargets*targetLength + maxSegments*segmentLength

	// The only types of descriptor: a disk by its designator, and blocks to blocks.
	identificationTarget, blockSegment = 0xe4, 0x02
)

// ID is a host's name for a copy.
type ID uint8

// Usage is the LIST ID USAGE field.
type Usage uint8

// A Held copy leaves its status for RECEIVE COPY STATUS. One that is NotHeld has a
// status only while it runs, and an Unnamed one never.
const (
	Held Usage = iota
	reservedUsage
	NotHeld
	Unnamed
)

// ParseName reads the start of a list of at least HeaderLength bytes.
func ParseName(list []byte) (id ID, usage Usage, problem sense.Data) {
	id, usage = ID(list[0]), Usage(list[1]>>3&0x03)
	switch {
	case usage == reservedUsage:
		problem = sense.BadParameter(1, 4)
	case usage == Unnamed && id != 0:
		problem = sense.BadParameter(0, sense.WholeByte)
	}
	return id, usage, problem
}

// Target is a disk as the list names it.
type Target struct {
	inquiry.Designator
	// Null is the NUL bit, which says that the target is not to be used.
	Null bool
	// BlockSize is what the host takes it to be, or 0.
	BlockSize int

	Offset, BlockSizeField int
}

// Side is the source or the destination of a segment.
type Side struct {
	// Target is nil if the list has none at the index given.
	Target *Target
	LBA    uint64

	TargetField, LBAField int
}

// Segment is a range to copy.
type Segment struct {
	From, To Side
	// Blocks are those of the source, unless CountsDestination is set.
	Blocks            uint16
	CountsDestination bool

	BlocksField int
}

// Parse reads the descriptors of a list of at least HeaderLength bytes.
func Parse(list []byte) ([]Segment, sense.Data) {
	const inlineField = 12
	targetsEnd := HeaderLength + int(be.Uint16(list[2:]))
	end := targetsEnd + int(be.Uint32(list[8:]))
	switch {
	case end > len(list):
		return nil, sense.BadListLength(LengthField)
	case be.Uint32(list[inlineField:]) != 0:
		return nil, sense.InlineData.InList(inlineField, sense.WholeByte)
	}
	targets, problem := parseTargets(list[:targetsEnd])
	if problem.Failed() {
		return nil, problem
	}
	return parseSegments(list[:end], targetsEnd, targets)
}

func parseTargets(list []byte) (targets []Target, problem sense.Data) {
	const deviceTypeMask, null, kindMask, maxDesignator = 0x1f, 0x20, 0x0f3f, 20
	for at := HeaderLength; at < len(list); at += targetLength {
		d := list[at:]
		switch {
		case len(targets) == maxTargets:
			return nil, sense.TooManyTargets.InList(2, sense.WholeByte)
		case d[0] != identificationTarget:
			return nil, sense.UnknownTargetType.InList(at, sense.WholeByte)
		case len(d) < targetLength:
			return nil, sense.BadParameter(2, sense.WholeByte)
		case d[1]&deviceTypeMask != 0:
			return nil, sense.BadParameter(at+1, 4)
		case d[7] > maxDesignator:
			return nil, sense.BadParameter(at+7, sense.WholeByte)
		}
		targets = append(targets, Target{
			Designator: inquiry.Designator{Kind: inquiry.DesignatorKind(be.Uint16(d[4:]) & kindMask), Name: string(d[8 : 8+d[7]])},
			Null:       d[1]&null != 0,
			BlockSize:  int(be.Uint32(d[28:]) & 0xffffff),
			Offset:     at, BlockSizeField: at + 29,
		})
	}
	return targets, sense.Data{}
}

func parseSegments(list []byte, start int, targets []Target) (segments []Segment, problem sense.Data) {
	const countsDestination = 0x02
	side := func(targetField, lbaField int) Side {
		s := Side{LBA: be.Uint64(list[lbaField:]), TargetField: targetField, LBAField: lbaField}
		if index := int(be.Uint16(list[targetField:])); index < len(targets) {
			s.Target = &targets[index]
		}
		return s
	}
	for at := start; at < len(list); at += segmentLength {
		d := list[at:]
		switch {
		case len(segments) == maxSegments:
			return nil, sense.TooManySegments.InList(8, sense.WholeByte)
		case d[0] != blockSegment:
			return nil, sense.UnknownSegmentType.InList(at, sense.WholeByte)
		case len(d) < segmentLength:
			return nil, sense.BadParameter(8, sense.WholeByte)
		case be.Uint16(d[2:]) != segmentLength-4:
			return nil, sense.BadParameter(at+2, sense.WholeByte)
		}
		segments = append(segments, Segment{
			From: side(at+4, at+12), To: side(at+6, at+20),
			Blocks: be.Uint16(d[10:]), CountsDestination: d[1]&countsDestination != 0, BlocksField: at + 10,
		})
	}
	return segments, sense.Data{}
}
