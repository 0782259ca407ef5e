package initiator

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/srptd/srptd/srp/wire"
)

const (
	opTestUnitReady   = 0x00
	opInquiry         = 0x12
	opSynchronize     = 0x35
	opRead16          = 0x88
	opWrite16         = 0x8A
	opServiceActionIn = 0x9E
	opReportLUNs      = 0xA0

	actionReadCapacity = 0x10

	flatAddressing = 0x4000
	// maxAttentions bounds the unit attentions that one command works through.
	maxAttentions = 16
)

// LUN returns the field that addresses logical unit n, which is below 16384.
func LUN(n int) wire.LUN {
	if n > 0xFF {
		n |= flatAddressing
	}
	return wire.LUN(n) << 48
}

// LUNNumber undoes LUN. It also reads what LIO reports for numbers above 255.
func LUNNumber(lun wire.LUN) int { return int(lun>>48) & (flatAddressing - 1) }

// Read16 is a READ (16) of whole blocks.
func Read16(lun wire.LUN, lba uint64, blocks, blockSize int) Request {
	r := Request{LUN: lun, CDB: [16]byte{opRead16}, Direction: DataIn, Length: blocks * blockSize}
	binary.BigEndian.PutUint64(r.CDB[2:], lba)
	binary.BigEndian.PutUint32(r.CDB[10:], uint32(blocks))
	return r
}

// Write16 is a WRITE (16) of whole blocks.
func Write16(lun wire.LUN, lba uint64, blocks, blockSize int) Request {
	r := Read16(lun, lba, blocks, blockSize)
	r.CDB[0], r.Direction = opWrite16, DataOut
	return r
}

// Read fills data, which is whole blocks, with one command.
func (c *Channel) Read(ctx context.Context, lun wire.LUN, lba uint64, blockSize int, data []byte) error {
	return c.transfer(ctx, Read16(lun, lba, len(data)/blockSize, blockSize), data)
}

// Write stores data, which is whole blocks, with one command.
func (c *Channel) Write(ctx context.Context, lun wire.LUN, lba uint64, blockSize int, data []byte) error {
	return c.transfer(ctx, Write16(lun, lba, len(data)/blockSize, blockSize), data)
}

func (c *Channel) transfer(ctx context.Context, r Request, data []byte) error {
	result, err := c.run(ctx, r, data)
	if err == nil && result.Residual != 0 {
		return fmt.Errorf("a transfer of %d bytes left a residual of %d", len(data), result.Residual)
	}
	return err
}

// Flush is SYNCHRONIZE CACHE for a whole logical unit.
func (c *Channel) Flush(ctx context.Context, lun wire.LUN) error {
	_, err := c.run(ctx, Request{LUN: lun, CDB: [16]byte{opSynchronize}}, nil)
	return err
}

// query repeats a command past any unit attentions, and returns its data, of
// which there must be at least least bytes.
func (c *Channel) query(ctx context.Context, r Request, size, least int) ([]byte, error) {
	data := make([]byte, size)
	result, err := c.run(ctx, r, data)
	for range maxAttentions {
		if status := (*StatusError)(nil); !errors.As(err, &status) || status.Sense.Key != UnitAttention {
			break
		}
		result, err = c.run(ctx, r, data)
	}
	if err != nil {
		return nil, err
	}
	if result.Moved < least {
		return nil, fmt.Errorf("command 0x%02x returned %d bytes, not the %d or more expected", r.CDB[0], result.Moved, least)
	}
	return data[:result.Moved], nil
}

// Ready clears a logical unit's unit attentions with TEST UNIT READY.
func (c *Channel) Ready(ctx context.Context, lun wire.LUN) error {
	_, err := c.query(ctx, Request{LUN: lun, CDB: [16]byte{opTestUnitReady}}, 0, 0)
	return err
}

// ReportLUNs lists the logical units that this initiator may use.
func (c *Channel) ReportLUNs(ctx context.Context) ([]wire.LUN, error) {
	const entry = 8
	for size := pageSize; ; {
		r := Request{CDB: [16]byte{opReportLUNs}, Direction: DataIn}
		binary.BigEndian.PutUint32(r.CDB[6:], uint32(size))
		data, err := c.query(ctx, r, size, entry)
		if err != nil {
			return nil, err
		}
		need := entry + int64(binary.BigEndian.Uint32(data))
		if need > int64(size) && need <= int64(c.grant.MaxTransfer) {
			size = int(need)
			continue
		}
		if need > int64(len(data)) {
			return nil, fmt.Errorf("the list of LUNs has %d bytes, of which %d came", need, len(data))
		}
		var luns []wire.LUN
		for list := data[entry:need]; len(list) >= entry; list = list[entry:] {
			luns = append(luns, wire.LUN(binary.BigEndian.Uint64(list)))
		}
		return luns, nil
	}
}

// Identity is standard INQUIRY data. Its text is printable ASCII.
type Identity struct {
	// Peripheral is the qualifier and device type: 0 for a disk that is present.
	Peripheral                uint8
	Vendor, Product, Revision string
}

// Inquiry reads a logical unit's standard INQUIRY data.
func (c *Channel) Inquiry(ctx context.Context, lun wire.LUN) (Identity, error) {
	const size = 36
	data, err := c.query(ctx, Request{LUN: lun, CDB: [16]byte{0: opInquiry, 4: size}, Direction: DataIn}, size, size)
	if err != nil {
		return Identity{}, err
	}
	return Identity{Peripheral: data[0], Vendor: text(data[8:16]), Product: text(data[16:32]), Revision: text(data[32:36])}, nil
}

// Serial reads a logical unit's serial number, as printable ASCII.
func (c *Channel) Serial(ctx context.Context, lun wire.LUN) (string, error) {
	const page, size, header = 0x80, 255, 4
	data, err := c.query(ctx, Request{LUN: lun, CDB: [16]byte{opInquiry, 1, page, 0, size}, Direction: DataIn}, size, header)
	if err != nil {
		return "", err
	}
	return text(data[header:min(len(data), header+int(data[3]))]), nil
}

func text(field []byte) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, strings.Trim(string(field), " \x00"))
}

// Capacity is the size of a logical unit.
type Capacity struct {
	Blocks    uint64
	BlockSize int
}

// Capacity performs READ CAPACITY (16).
func (c *Channel) Capacity(ctx context.Context, lun wire.LUN) (Capacity, error) {
	const size, least = 32, 12
	r := Request{LUN: lun, CDB: [16]byte{0: opServiceActionIn, 1: actionReadCapacity, 13: size}, Direction: DataIn}
	data, err := c.query(ctx, r, size, least)
	if err != nil {
		return Capacity{}, err
	}
	capacity := Capacity{Blocks: binary.BigEndian.Uint64(data) + 1, BlockSize: int(binary.BigEndian.Uint32(data[8:]))}
	if capacity.BlockSize <= 0 {
		return Capacity{}, fmt.Errorf("the target reports a block size of %d", capacity.BlockSize)
	}
	return capacity, nil
}
