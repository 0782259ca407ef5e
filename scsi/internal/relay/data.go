package relay

import (
	"encoding/binary"
	"slices"

	"github.com/srptd/srptd/internal/passthru"
)

var be = binary.BigEndian

// Inquiry returns a device's standard INQUIRY data without the features that do not pass through:
// ACA, and the device's own port groups.
func Inquiry(device []byte) []byte {
	const normalACA, portGroups = 0x20, 0x30
	data := slices.Clone(device)
	if len(data) > 5 {
		data[3] &^= normalACA
		data[5] &^= portGroups
	}
	return data
}

// AmendTape makes a tape drive's data-in true of what a host can do through the target.
func AmendTape(cdb *[16]byte, data []byte, maxTransfer int, readOnly bool) {
	const otherFormat, writeProtected = 0x01, 0x80
	switch {
	case cdb[0] == readBlockLimits && cdb[1]&otherFormat == 0 && len(data) >= 4:
		const mask = 1<<24 - 1
		word := be.Uint32(data)
		if longest := word & mask; longest == 0 || longest > uint32(maxTransfer) { // 0 is no limit.
			be.PutUint32(data, word&^mask|uint32(maxTransfer))
		}
	case cdb[0] == modeSense6 && readOnly && len(data) > 2:
		data[2] |= writeProtected
	case cdb[0] == modeSense10 && readOnly && len(data) > 3:
		data[3] |= writeProtected
	}
}

// SelectsPages reports whether a command is a MODE SELECT of more than a block length and a density.
// A mode page can partition a tape, which erases it.
func SelectsPages(cdb *[16]byte, list []byte) bool {
	var header [8]byte
	copy(header[:], list)
	switch cdb[0] {
	case modeSelect6:
		return len(list) > 4+int(header[3])
	case modeSelect10:
		return len(list) > 8+int(be.Uint16(header[6:]))
	}
	return false
}

// CutSense returns at most limit bytes of sense data, which is at least 8, and keeps its length field true.
func CutSense(sense []byte, limit int) []byte {
	const header = 8
	if len(sense) <= limit {
		return sense
	}
	end := limit
	if sense[0]&0x7e == 0x72 { // Only whole descriptors are kept.
		for end = header; end+2 <= limit && end+2+int(sense[end+1]) <= limit; {
			end += 2 + int(sense[end+1])
		}
	}
	sense[7] = byte(end - header)
	return sense[:end]
}

// AskPosition returns the command whose answer AtBeginning reads.
func AskPosition() passthru.Command {
	return passthru.Command{CDB: []byte{readPosition, 9: 0}, Data: make([]byte, 20), Timeout: quick}
}

// AtBeginning reports whether the answer to AskPosition says that the tape is at its very beginning.
func AtBeginning(data []byte) bool {
	const beginningOfPartition, unknown = 0x80, 0x04
	return len(data) >= 2 && data[0]&(beginningOfPartition|unknown) == beginningOfPartition && data[1] == 0
}

const opticalBlock = 2048

// Divisible reports whether Send can pass on a command that is longer than the device's largest transfer.
// That is so for reads of an optical drive, which has no way to tell hosts its limit.
func Divisible(kind passthru.Type, cdb []byte, length int) bool {
	return kind == passthru.Optical && length > 0 &&
		(cdb[0] == read10 && int(be.Uint16(cdb[7:]))*opticalBlock == length ||
			cdb[0] == read12 && int64(be.Uint32(cdb[6:]))*opticalBlock == int64(length))
}

// Send has the device do a command, in pieces if it must. It stops at the first that falls short.
func Send(device passthru.Device, c passthru.Command) (passthru.Reply, error) {
	about := device.Description()
	if len(c.Data) <= about.MaxTransfer || c.Out || !Divisible(about.Type, c.CDB, len(c.Data)) {
		return device.Do(c)
	}
	done, piece := 0, c
	for {
		blocks := min(len(c.Data)-done, about.MaxTransfer) / opticalBlock
		piece.CDB, piece.Data = slices.Clone(c.CDB), c.Data[done:][:blocks*opticalBlock]
		be.PutUint32(piece.CDB[2:], be.Uint32(c.CDB[2:])+uint32(done/opticalBlock))
		if c.CDB[0] == read10 {
			be.PutUint16(piece.CDB[7:], uint16(blocks))
		} else {
			be.PutUint32(piece.CDB[6:], uint32(blocks))
		}
		reply, err := device.Do(piece)
		whole := err == nil && reply.Status == passthru.Good && reply.Moved == len(piece.Data)
		done += reply.Moved
		if !whole || done == len(c.Data) {
			reply.Moved = done
			return reply, err
		}
	}
}
