package scsitest

import (
	"encoding/hex"
	"slices"
	"strings"
)

// Hex decodes bytes written in hex, with any spaces.
func Hex(text string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// TestUnitReady is TEST UNIT READY.
func TestUnitReady() Request { return Request{CDB: make([]byte, 6)} }

// Inquiry asks for a page of vital product data.
func Inquiry(page byte) Request { return Request{CDB: []byte{0x12, 1, page, 0x10, 0, 0}, In: 0x1000} }

// BlockCDB lays out the usual CDB of a block command, in the size that its operation code implies.
func BlockCDB(opcode, flags byte, lba uint64, blocks uint32) []byte {
	cdb := []byte{opcode, flags}
	switch opcode >> 5 {
	case 0:
		return []byte{opcode, byte(lba >> 16), byte(lba >> 8), byte(lba), byte(blocks), 0}
	case 1, 2:
		return append(be.AppendUint16(append(be.AppendUint32(cdb, uint32(lba)), 0), uint16(blocks)), 0)
	case 5:
		return append(be.AppendUint32(be.AppendUint32(cdb, uint32(lba)), blocks), 0, 0)
	default:
		return append(be.AppendUint32(be.AppendUint64(cdb, lba), blocks), 0, 0)
	}
}

// BlockSize builds the commands of a disk with blocks of that many bytes.
type BlockSize int

// Sector builds the commands of a disk made with Config.
const Sector BlockSize = 512

func (s BlockSize) blocks(data []byte) uint32 { return uint32(len(data) / int(s)) }

// Fill returns blocks that hold only value.
func (s BlockSize) Fill(value byte, blocks int) []byte {
	return slices.Repeat([]byte{value}, blocks*int(s))
}

// Read is READ(16).
func (s BlockSize) Read(lba uint64, blocks uint32) Request {
	return Request{CDB: BlockCDB(0x88, 0, lba, blocks), In: int(blocks) * int(s)}
}

// Write is WRITE(16).
func (s BlockSize) Write(lba uint64, data []byte) Request {
	return Request{CDB: BlockCDB(0x8a, 0, lba, s.blocks(data)), Out: data}
}

// ORWrite is ORWRITE(16).
func (s BlockSize) ORWrite(lba uint64, data []byte) Request {
	return Request{CDB: BlockCDB(0x8b, 0, lba, s.blocks(data)), Out: data}
}

// Verify is VERIFY(16), comparing with data.
func (s BlockSize) Verify(lba uint64, data []byte) Request {
	return Request{CDB: BlockCDB(0x8f, 0x02, lba, s.blocks(data)), Out: data}
}

// CompareAndWrite is COMPARE AND WRITE.
func (s BlockSize) CompareAndWrite(lba uint64, want, data []byte) Request {
	return Request{CDB: BlockCDB(0x89, 0, lba, s.blocks(data)), Out: slices.Concat(want, data)}
}

// WriteSame is WRITE SAME(16).
func WriteSame(lba uint64, blocks uint32, block []byte, unmap bool) Request {
	var flags byte
	if unmap {
		flags = 0x08
	}
	return Request{CDB: BlockCDB(0x93, flags, lba, blocks), Out: block}
}

// SynchronizeCache is SYNCHRONIZE CACHE(10) of the whole disk.
func SynchronizeCache() Request { return Request{CDB: BlockCDB(0x35, 0, 0, 0)} }

// Range is a run of blocks.
type Range struct {
	LBA    uint64
	Blocks uint32
}

// Unmap is UNMAP.
func Unmap(ranges ...Range) Request {
	list := make([]byte, 8)
	for _, r := range ranges {
		list = append(be.AppendUint32(be.AppendUint64(list, r.LBA), r.Blocks), 0, 0, 0, 0)
	}
	be.PutUint16(list, uint16(len(list)-2))
	be.PutUint16(list[2:], uint16(len(list)-8))
	return Request{CDB: BlockCDB(0x42, 0, 0, uint32(len(list))), Out: list}
}

// GetLBAStatus is GET LBA STATUS, with room for that many descriptors.
func GetLBAStatus(lba uint64, descriptors int) Request {
	size := 8 + 16*descriptors
	return Request{CDB: BlockCDB(0x9e, 0x12, lba, uint32(size)), In: size}
}

// Segment is one block-to-block copy.
type Segment struct {
	From, To uint64
	Blocks   uint16
}

// ExtendedCopy is EXTENDED COPY(LID1) between the disks with those NAA designators.
func (s BlockSize) ExtendedCopy(from, to []byte, segments ...Segment) Request {
	const identification, binaryCode, naaType, blockToBlock, noListID = 0xe4, 0x01, 0x03, 0x02, 0x18
	list := []byte{1: noListID, 15: 0}
	for _, naa := range [][]byte{from, to} {
		target := []byte{identification, 4: binaryCode, naaType, 0, byte(len(naa)), 31: 0}
		copy(target[8:], naa)
		be.PutUint16(target[30:], uint16(s))
		list = append(list, target...)
	}
	be.PutUint16(list[2:], 64)
	be.PutUint32(list[8:], uint32(28*len(segments)))
	for _, segment := range segments {
		list = be.AppendUint16(append(list, blockToBlock, 0, 0, 24, 0, 0, 0, 1, 0, 0), segment.Blocks)
		list = be.AppendUint64(be.AppendUint64(list, segment.From), segment.To)
	}
	return Request{CDB: BlockCDB(0x83, 0, 0, uint32(len(list))), Out: list}
}

// ReserveAction is a service action of PERSISTENT RESERVE OUT.
type ReserveAction uint8

// The service actions that take the basic parameter list.
const (
	Register ReserveAction = iota
	Reserve
	Release
	Clear
	Preempt
	PreemptAndAbort
	RegisterAndIgnore
)

// ReserveType is a type of persistent reservation.
type ReserveType uint8

// The types of SPC-4 6.15.3.4.
const (
	WriteExclusive             ReserveType = 1
	ExclusiveAccess            ReserveType = 3
	WriteExclusiveRegistrants  ReserveType = 5
	ExclusiveAccessRegistrants ReserveType = 6
	WriteExclusiveAll          ReserveType = 7
	ExclusiveAccessAll         ReserveType = 8
)

// ReserveOut is PERSISTENT RESERVE OUT. Byte 20 of Out holds the flags.
func ReserveOut(action ReserveAction, kind ReserveType, key, actionKey uint64) Request {
	list := make([]byte, 24)
	be.PutUint64(list, key)
	be.PutUint64(list[8:], actionKey)
	return Request{CDB: []byte{0x5f, byte(action), byte(kind), 8: 24, 0}, Out: list}
}

// ReserveIn is PERSISTENT RESERVE IN.
func ReserveIn(action byte) Request {
	return Request{CDB: BlockCDB(0x5e, action, 0, 0x2000), In: 0x2000}
}
