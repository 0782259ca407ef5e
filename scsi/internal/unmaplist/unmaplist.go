// Package unmaplist reads the parameter list of UNMAP (SBC-3 5.28.2).
package unmaplist

import (
	"encoding/binary"

	"github.com/srptd/srptd/scsi/internal/sense"
)

const (
	// MaxBlocks is the most that all descriptors together may name.
	MaxBlocks = 1 << 20
	// MaxDescriptors is the most in one list.
	MaxDescriptors = 256
	// LengthField is where the CDB has the list's length.
	LengthField = 7
	// HeaderLength is that of a list with no descriptor.
	HeaderLength = 8

	descriptorLength = 16
)

// Range is a run of blocks.
type Range struct{ LBA, Blocks uint64 }

// Parse reads a list of at least HeaderLength bytes for a disk of that many blocks.
// It ignores an incomplete last descriptor, as the standard asks.
func Parse(list []byte, diskBlocks uint64) (ranges []Range, problem sense.Data) {
	be := binary.BigEndian
	dataEnd, end := 2+int(be.Uint16(list)), HeaderLength+int(be.Uint16(list[2:]))
	switch {
	case dataEnd > len(list) || end > len(list):
		return nil, sense.BadListLength(LengthField)
	case end > dataEnd:
		return nil, sense.BadParameter(0, sense.WholeByte)
	case (end-HeaderLength)/descriptorLength > MaxDescriptors:
		return nil, sense.BadParameter(2, sense.WholeByte)
	}
	var total uint64
	for at := HeaderLength; at+descriptorLength <= end; at += descriptorLength {
		r := Range{LBA: be.Uint64(list[at:]), Blocks: uint64(be.Uint32(list[at+8:]))}
		total += r.Blocks
		switch {
		case r.LBA > diskBlocks || r.Blocks > diskBlocks-r.LBA:
			return nil, sense.Data{Code: sense.LBAOutOfRange}
		case total > MaxBlocks:
			return nil, sense.BadParameter(at+8, sense.WholeByte)
		}
		ranges = append(ranges, r)
	}
	return ranges, sense.Data{}
}
