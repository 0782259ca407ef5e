// Package mode writes the mode parameters for MODE SENSE, and reads those of MODE
// SELECT (SPC-4 7.5). Of all their bits only the Settings and a threshold ever vary.
package mode

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/srptd/srptd/scsi/internal/field"
)

var be = binary.BigEndian

// PageCode names a mode page.
type PageCode uint8

// The pages, and the code that asks for all of them.
const (
	RecoveryPage   PageCode = 0x01
	CachingPage    PageCode = 0x08
	ControlPage    PageCode = 0x0a
	ExceptionsPage PageCode = 0x1c
	AllPages       PageCode = 0x3f
)

// Values is the PC field, which selects the values that MODE SENSE returns.
type Values uint8

// The kinds of values.
const (
	Current Values = iota
	Changeable
	Default
	Saved
)

// Settings is a set of the mode bits that vary.
type Settings uint8

// The bits WCE, D_SENSE and SWP, and LBPERE, which no host can change.
const (
	WriteCache Settings = 1 << iota
	DescriptorSense
	WriteProtect
	ThresholdReports
)

// When returns s if on is true, and otherwise the empty set.
func (s Settings) When(on bool) Settings { return Settings(field.Flag(on, byte(s))) }

// settingBits says where each setting is.
var settingBits = []struct {
	setting Settings
	page    PageCode
	offset  int
	mask    byte
}{
	{ThresholdReports, RecoveryPage, 7, 0x80},
	{WriteCache, CachingPage, 2, 0x04},
	{DescriptorSense, ControlPage, 2, 0x04},
	{WriteProtect, ControlPage, 4, 0x08},
}

// page is a mode page as it is with every setting off.
type page []byte

func (p page) code() PageCode { return PageCode(p[0]) }

// pages is in ascending order.
var pages = []page{
	{byte(RecoveryPage), 10, 11: 0},
	{byte(CachingPage), 18, 19: 0},
	// A task set for each nexus, no implicit saving of logs, unrestricted
	// reordering, TASK ABORTED status, and no time limit on BUSY.
	{byte(ControlPage), 10, 0x22, 0x10, 0, 0x40, 0, 0, 0xff, 0xff, 0, 0},
	{byte(ExceptionsPage), 10, 0, 0x06, 11: 0}, // MRIE: informational exceptions only on request
}

func (p page) render(values Values, on Settings) []byte {
	out := slices.Clone(p)
	if values == Changeable {
		clear(out[2:])
	}
	for _, bit := range settingBits {
		if bit.page == p.code() && on&bit.setting != 0 {
			out[bit.offset] |= bit.mask
		}
	}
	return out
}

// Pages returns the pages that code asks for, with the given settings on, or nil if there is no such page.
func Pages(code PageCode, values Values, on Settings) (out []byte) {
	for _, p := range pages {
		if code == p.code() || code == AllPages {
			out = append(out, p.render(values, on)...)
		}
	}
	return out
}

// Medium is what a block descriptor says.
type Medium struct {
	Blocks    uint64
	BlockSize int
}

// Descriptor returns the block descriptor in its short or long form (SBC-3 6.5.2).
func (m Medium) Descriptor(long bool) []byte {
	if long {
		return be.AppendUint64(be.AppendUint64(nil, m.Blocks), uint64(m.BlockSize))
	}
	return be.AppendUint32(be.AppendUint32(nil, uint32(min(m.Blocks, math.MaxUint32))), uint32(m.BlockSize))
}

// List returns the answer to MODE SENSE(6), or with ten to MODE SENSE(10). The descriptor may be empty.
func List(ten, protected bool, descriptor, pages []byte) []byte {
	const writeProtected, supportsFUA, longLBA = 0x80, 0x10, 0x01
	specific, length := supportsFUA|field.Flag(protected, writeProtected), len(descriptor)+len(pages)
	header := []byte{byte(3 + length), 0, specific, byte(len(descriptor))}
	if ten {
		header = be.AppendUint16(nil, uint16(6+length))
		header = append(header, 0, specific, field.Flag(len(descriptor) == 16, longLBA), 0, 0, byte(len(descriptor)))
	}
	return slices.Concat(header, descriptor, pages)
}
