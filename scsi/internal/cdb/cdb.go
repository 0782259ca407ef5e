// Package cdb describes the layout of command descriptor blocks, and reads the
// fields that many commands have in common.
package cdb

import (
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strings"

	"github.com/srptd/srptd/scsi/internal/sense"
)

// CDB is a command descriptor block, padded with zeros.
type CDB = [16]byte

// Action is a service action, which tells apart commands of one operation code.
type Action uint8

const actionMask = 0x1f

// Layout says which CDBs are one command, and which of their bits may be set.
type Layout struct {
	// Usage is the CDB usage data of SPC-4 6.35.3: the operation code and any
	// service action in place, and elsewhere the bits that may be set.
	Usage     []byte
	HasAction bool

	refused [2]uint64 // the CDB's other bits
}

// Plain returns the layout of a command without a service action. The usage data
// is written in hex, with spaces between fields.
func Plain(usage string) Layout { return newLayout(usage, false) }

// WithAction is Plain for a command that has a service action.
func WithAction(usage string) Layout { return newLayout(usage, true) }

func newLayout(text string, hasAction bool) Layout {
	const vendorControlBits = 0xc0 // ignored
	usage, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	l := Layout{Usage: usage, HasAction: hasAction}
	for offset := 1; offset < len(usage); offset++ {
		takes := usage[offset]
		if offset == 1 && hasAction {
			takes |= actionMask
		}
		if offset == len(usage)-1 {
			takes |= vendorControlBits
		}
		l.refused[offset/8] |= uint64(^takes) << (56 - offset%8*8)
	}
	return l
}

// Len returns the length of the CDB in bytes.
func (l *Layout) Len() int { return len(l.Usage) }

// Opcode returns the operation code.
func (l *Layout) Opcode() byte { return l.Usage[0] }

// Action returns the service action, or 0 if there is none.
func (l *Layout) Action() Action {
	if !l.HasAction {
		return 0
	}
	return Action(l.Usage[1] & actionMask)
}

// Matches reports whether a CDB with the layout's operation code is this command.
func (l *Layout) Matches(c *CDB) bool { return !l.HasAction || (l.Usage[1]^c[1])&actionMask == 0 }

// BadAction blames the service action.
func BadAction() sense.Data { return sense.BadField(1, 4) }

// HasStrayBits reports whether c sets a bit that the command does not take.
func (l *Layout) HasStrayBits(c *CDB) bool {
	return binary.BigEndian.Uint64(c[:8])&l.refused[0]|binary.BigEndian.Uint64(c[8:])&l.refused[1] != 0
}

// BlameStrayBits points at the first such bit. A run of refused bits counts as one field, whose
// most significant bit is named (SPC-4 4.5.2.4.2), except in the control byte, which holds flags.
func (l *Layout) BlameStrayBits(c *CDB) sense.Data {
	for offset, b := range c {
		refused := byte(l.refused[offset/8] >> (56 - offset%8*8))
		if b&refused == 0 {
			continue
		}
		bit, isControl := bits.Len8(b&refused)-1, offset == l.Len()-1
		for !isControl && bit < 7 && refused>>(bit+1)&1 != 0 {
			bit++
		}
		return sense.BadField(offset, bit)
	}
	panic("cdb: no stray bit to blame")
}

// BlockRange reads the LBA and length fields where READ and WRITE have them, and
// gives the offset of the second.
func (l *Layout) BlockRange(c *CDB) (lba, blocks uint64, lengthField int) {
	be := binary.BigEndian
	switch l.Len() {
	case 6:
		// A length of 0 means 256 here, and only here.
		return uint64(be.Uint32(c[:]) & 0x1fffff), uint64(c[4]-1) + 1, 4
	case 10:
		return uint64(be.Uint32(c[2:])), uint64(be.Uint16(c[7:])), 7
	case 12:
		return uint64(be.Uint32(c[2:])), uint64(be.Uint32(c[6:])), 6
	default:
		return be.Uint64(c[2:]), uint64(be.Uint32(c[10:])), 10
	}
}

// ForceUnitAccess reads the FUA bit, which 6-byte CDBs lack.
func (l *Layout) ForceUnitAccess(c *CDB) bool { return l.Len() > 6 && c[1]&0x08 != 0 }
