// Package inquiry writes what INQUIRY returns: the standard data (SPC-4 6.6.2) and
// the pages of vital product data. A page's function returns what follows its header.
package inquiry

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/scsi/internal/field"
)

var be = binary.BigEndian

const (
	// absentUnit is peripheral qualifier 3 and the unknown device type.
	absentUnit = 0x7f
	// revision is constant, because some hosts take a new one for a new disk.
	revision = "0001"
	// headerLength is that of every page.
	headerLength = 4
	// signature tells a host that the target is srptd, whatever vendor the disk has.
	signature = "srptd"
)

// versionDescriptors claim SAM-5, SRP, SPC-4 and SBC-3.
var versionDescriptors = [...]uint16{0x00a0, 0x0940, 0x0460, 0x04c0}

// Standard returns the standard data of a disk or, if absent is set, of a LUN that has none.
func Standard(absent bool, vendor, model string) []byte {
	const (
		spc4, hiSup, responseFormat  = 0x06, 0x10, 0x02
		implicitALUA, thirdPartyCopy = 0x10, 0x08
		multiPort, commandQueuing    = 0x10, 0x02
	)
	data := make([]byte, 96)
	data[0], data[2], data[3], data[4] = field.Flag(absent, absentUnit), spc4, hiSup|responseFormat, byte(len(data)-5)
	data[5], data[6], data[7] = implicitALUA|thirdPartyCopy, multiPort, commandQueuing
	copy(data[8:], padded(vendor, 8)+padded(model, 16)+revision+signature)
	for i, version := range versionDescriptors {
		be.PutUint16(data[58+2*i:], version)
	}
	return data
}

// MarkRemovable says in a disk's standard data that its medium can be ejected.
func MarkRemovable(data []byte) { data[1] |= 0x80 }

// OpticalType is the peripheral device type of a CD-ROM drive.
const OpticalType = 0x05

// MarkOptical makes the standard data claim MMC-6 in place of SBC-3, and no copies.
func MarkOptical(data []byte) {
	const thirdPartyCopy, mmc6 = 0x08, 0x04e0
	data[5] &^= thirdPartyCopy
	be.PutUint16(data[58+2*(len(versionDescriptors)-1):], mmc6)
}

func padded(text string, width int) string { return text + strings.Repeat(" ", width-len(text)) }

// PageCode names a page of vital product data.
type PageCode uint8

// The pages that the server has.
const (
	SupportedPages      PageCode = 0x00
	SerialNumberPage    PageCode = 0x80
	IdentificationPage  PageCode = 0x83
	ExtendedPage        PageCode = 0x86
	ThirdPartyCopyPage  PageCode = 0x8f
	BlockLimitsPage     PageCode = 0xb0
	CharacteristicsPage PageCode = 0xb1
	ProvisioningPage    PageCode = 0xb2
	LabelPage           PageCode = 0xd5 // vendor specific
)

// Page puts the header before a page's body.
func Page(absent bool, code PageCode, body []byte) []byte {
	header := be.AppendUint16([]byte{field.Flag(absent, absentUnit), byte(code)}, uint16(len(body)))
	return append(header, body...)
}

// DesignatorKind is the first two bytes of a designation descriptor: protocol
// and code set, then association and type (SPC-4 7.8.6.1).
type DesignatorKind uint16

// The designators of a disk, and of the target port through which it is asked.
const (
	T10   DesignatorKind = 0x0201
	EUI64 DesignatorKind = 0x0102
	NAA   DesignatorKind = 0x0103

	relativePort DesignatorKind = 0x4194
	portGroup    DesignatorKind = 0x4195
)

// Designator is one of a disk's names.
type Designator struct {
	Kind DesignatorKind
	Name string
}

// VendorID returns the name of the T10 designator that a vendor and a serial number make.
func VendorID(vendor, serial string) string { return padded(vendor, 8) + serial }

// Identification is SPC-4 7.8.6. Each target port is a group with the port's number.
func Identification(names []Designator, port uint16) (body []byte) {
	number := string(be.AppendUint32(nil, uint32(port)))
	for _, d := range slices.Concat(names, []Designator{{relativePort, number}, {portGroup, number}}) {
		body = append(append(be.AppendUint16(body, uint16(d.Kind)), 0, byte(len(d.Name))), d.Name...)
	}
	return body
}

// Extended is SPC-4 7.8.7.
func Extended(hasWriteCache bool) []byte {
	const allAttributes, volatileCache, clearsLUNsChanged = 0x07, 0x01, 0x01
	page := make([]byte, 64)
	page[5], page[6], page[7] = allAttributes, field.Flag(hasWriteCache, volatileCache), clearsLUNsChanged
	return page[headerLength:]
}

// BlockLimits is the content of SBC-3 6.6.3. Lengths are in blocks.
type BlockLimits struct {
	MaxCompare                    uint8
	Granularity                   uint16
	MaxTransfer, OptimalTransfer  uint32
	MaxUnmap, MaxUnmapDescriptors uint32
	UnmapUnit, UnmapStart         uint32
	UnmapStartValid               bool
	MaxWriteSame                  uint64
	// AtomicUnit is both the alignment and the granularity of WRITE ATOMIC.
	MaxAtomic, AtomicUnit uint32
}

// Body returns the page, which also says that WRITE SAME refuses a length of 0.
func (l BlockLimits) Body() []byte {
	const writeSameNonZero, alignmentValid = 0x01, 0x80
	page := make([]byte, 64)
	page[4], page[5] = writeSameNonZero, l.MaxCompare
	be.PutUint16(page[6:], l.Granularity)
	be.PutUint32(page[8:], l.MaxTransfer)
	be.PutUint32(page[12:], l.OptimalTransfer)
	be.PutUint32(page[20:], l.MaxUnmap)
	be.PutUint32(page[24:], l.MaxUnmapDescriptors)
	be.PutUint32(page[28:], l.UnmapUnit)
	be.PutUint32(page[32:], l.UnmapStart)
	page[32] |= field.Flag(l.UnmapStartValid, alignmentValid)
	be.PutUint64(page[36:], l.MaxWriteSame)
	be.PutUint32(page[44:], l.MaxAtomic)
	be.PutUint32(page[48:], l.AtomicUnit)
	be.PutUint32(page[52:], l.AtomicUnit)
	return page[headerLength:]
}

// Characteristics is SBC-3 6.6.2. The speed of a rotating store is not known, and so not reported.
func Characteristics(solidState bool) []byte {
	const nonRotating = 1
	page := make([]byte, 64)
	page[5] = field.Flag(solidState, nonRotating)
	return page[headerLength:]
}

// Provisioning is SBC-3 6.6.4. WRITE SAME may unmap only if unmapped blocks read as
// zeros, since its blocks must afterwards read as what it wrote.
func Provisioning(thin, unmapsToZeros bool, thresholdExponent uint8) []byte {
	const byUnmap, byWriteSame16, byWriteSame10, readsZeros, thinType = 0x80, 0x40, 0x20, 0x04, 0x02
	abilities := field.Flag(thin, byUnmap) | field.Flag(unmapsToZeros, byWriteSame16|byWriteSame10|readsZeros)
	return []byte{thresholdExponent, abilities, field.Flag(thin, thinType), 0}
}

// Label is srptd's own page: the disk's name, and how long a host must wait before it
// retries a write through another target. A name is no designator, so it stays out of
// page 83, from which hosts make the WWID. One of more than 255 bytes is left out.
func Label(name string, failoverWait time.Duration) []byte {
	const version, maxName = 1, 255
	if len(name) > maxName {
		name = ""
	}
	body := append([]byte(signature), version)
	body = be.AppendUint32(body, uint32((failoverWait+time.Second-1)/time.Second))
	return append(be.AppendUint16(body, uint16(len(name))), name...)
}
