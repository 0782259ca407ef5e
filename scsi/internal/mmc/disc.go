// Package mmc writes what a drive says of itself and of its disc (MMC-6), and reads its MODE SELECT.
// The disc is always a pressed one, with one session of one data track that starts at block 0.
package mmc

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/srptd/srptd/scsi/internal/sense"
)

var be = binary.BigEndian

// BlockSize is that of every disc.
const BlockSize = 2048

const (
	framesPerSecond = 75
	// pregap is how many frames come before block 0.
	pregap = 2 * framesPerSecond
	// longestCD is the blocks of 80 minutes. A larger image is shown as a DVD.
	longestCD = 80 * 60 * framesPerSecond

	// dataTrack is the ADR and CONTROL fields of a data track.
	dataTrack = 0x14
	leadOut   = 0xaa
)

// Disc is a disc of that many blocks. Zero is none.
type Disc uint32

// DiscOf returns the disc with as many of the blocks as can be addressed.
func DiscOf(blocks uint64) Disc { return Disc(min(blocks, math.MaxUint32)) }

// IsDVD reports whether the disc is too large for a CD.
func (d Disc) IsDVD() bool { return d > longestCD }

// IsCD reports whether there is a disc, and it is no DVD.
func (d Disc) IsCD() bool { return d != 0 && !d.IsDVD() }

// address returns a block's number, or its minute, second and frame. Those stop at their greatest value.
func address(block Disc, asTime bool) []byte {
	if !asTime {
		return be.AppendUint32(nil, uint32(block))
	}
	frames := min(uint64(block)+pregap, 256*60*framesPerSecond-1)
	return []byte{0, byte(frames / framesPerSecond / 60), byte(frames / framesPerSecond % 60), byte(frames % framesPerSecond)}
}

// sized puts before body the two bytes that give its length.
func sized(body ...[]byte) []byte {
	all := slices.Concat(body...)
	return append(be.AppendUint16(nil, uint16(len(all))), all...)
}

// Contents answers READ TOC/PMA/ATIP.
func (d Disc) Contents(cdb *[16]byte) ([]byte, sense.Data) {
	const formatted, sessions, raw = 0, 1, 2
	asTime, format, from := cdb[1]&0x02 != 0, cdb[2]&0x0f, cdb[6]
	if format == formatted {
		format = cdb[9] >> 6 // Linux and old firmware name it in the control byte.
	}
	track := func(number byte, start Disc) []byte {
		return append([]byte{0, dataTrack, number, 0}, address(start, asTime)...)
	}
	point := func(name byte, value []byte) []byte { return append([]byte{1, dataTrack, 0, name, 0, 0, 0}, value...) }
	firstAndLast := []byte{1, 1}
	switch {
	case format > raw, format == raw && d.IsDVD():
		return nil, sense.BadField(2, 3)
	case format == sessions:
		return sized(firstAndLast, track(1, 0)), sense.Data{}
	case format == formatted && from == leadOut:
		return sized(firstAndLast, track(leadOut, d)), sense.Data{}
	case from > 1:
		return nil, sense.BadField(6, sense.WholeByte)
	case format == formatted:
		return sized(firstAndLast, track(1, 0), track(leadOut, d)), sense.Data{}
	}
	const firstTrack, lastTrack, end = 0xa0, 0xa1, 0xa2
	trackOne := []byte{0, 1, 0, 0}
	return sized(firstAndLast, point(firstTrack, trackOne), point(lastTrack, trackOne), point(end, address(d, true)), point(1, address(0, true))), sense.Data{}
}

// Information answers READ DISC INFORMATION.
func (d Disc) Information(*[16]byte) ([]byte, sense.Data) {
	const complete, unrestricted = 0x0e, 0x20
	body := []byte{complete, 1, 1, 1, 1, unrestricted, 31: 0}
	if d.IsCD() {
		be.PutUint64(body[14:], math.MaxUint64) // There is no room for another session.
	}
	return sized(body), sense.Data{}
}

// Track answers READ TRACK INFORMATION.
func (d Disc) Track(cdb *[16]byte) ([]byte, sense.Data) {
	const byBlock, byTrack, bySession = 0, 1, 2
	switch kind, number := cdb[1]&0x03, be.Uint32(cdb[2:]); {
	case kind > bySession:
		return nil, sense.BadField(1, 1)
	case kind == byBlock && number >= uint32(d):
		return nil, sense.Data{Code: sense.LBAOutOfRange}
	case kind >= byTrack && number != 1:
		return nil, sense.BadField(2, sense.WholeByte)
	}
	const data, mode1 = 0x04, 0x01
	body := []byte{1, 1, 0, data, mode1, 33: 0}
	be.PutUint32(body[22:], uint32(d))
	return sized(body), sense.Data{}
}

// SubChannel answers READ SUB-CHANNEL: nothing is playing, and the disc has no catalog number or recording code.
func (d Disc) SubChannel(cdb *[16]byte) ([]byte, sense.Data) {
	const noAudioStatus, wanted, position, catalogNumber, recordingCode = 0x15, 0x40, 1, 2, 3
	var body []byte
	switch format := cdb[3]; {
	case cdb[2]&wanted == 0:
	case format == position:
		body = slices.Concat([]byte{position, dataTrack, 1, 1}, address(0, cdb[1]&0x02 != 0), make([]byte, 4))
	case format == catalogNumber, format == recordingCode:
		body = []byte{format, 19: 0}
	default:
		return nil, sense.BadField(3, sense.WholeByte)
	}
	return append([]byte{0, noAudioStatus}, sized(body)...), sense.Data{}
}

// Structure answers READ DISC STRUCTURE, for a DVD of one layer without copy protection.
func (d Disc) Structure(cdb *[16]byte) ([]byte, sense.Data) {
	const (
		physical, copyright, list = 0x00, 0x01, 0xff
		firstSector, lastSector   = 0x030000, 0xffffff
		version, anyRate, pressed = 0x01, 0x0f, 0x01
		readable                  = 0x40
	)
	var body []byte
	switch format := cdb[7]; {
	case format == list:
		body = []byte{physical, readable, 0x08, 0x04, copyright, readable, 0, 8, list, readable, 0, 16}
	case !d.IsDVD():
		return nil, sense.Data{Code: sense.IncompatibleFormat}
	case cdb[6] != 0:
		return nil, sense.BadField(6, sense.WholeByte)
	case format == physical:
		body = []byte{version, anyRate, pressed, BlockSize - 1: 0}
		be.PutUint32(body[4:], firstSector)
		be.PutUint32(body[8:], uint32(min(firstSector+uint64(d)-1, lastSector)))
	case format == copyright:
		body = make([]byte, 4)
	default:
		return nil, sense.BadField(7, sense.WholeByte)
	}
	return sized([]byte{0, 0}, body), sense.Data{}
}

// Capacities answers READ FORMAT CAPACITIES.
func (d Disc) Capacities(*[16]byte) ([]byte, sense.Data) {
	const formatted = 0x02
	return be.AppendUint32(be.AppendUint32([]byte{0, 0, 0, 8}, uint32(d)), formatted<<24|BlockSize), sense.Data{}
}
