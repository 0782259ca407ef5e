package mmc

import (
	"bytes"
	"slices"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/mode"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// Drive is a DVD-ROM drive with a tray, at one moment.
type Drive struct {
	// Disc is zero unless one can be read.
	Disc         Disc
	Open, Locked bool
}

const (
	// mechanism is a tray that hosts can eject and lock.
	mechanism = 0x29
	// speed is that of a 52x drive, in kB/s. Hosts only display it.
	speed = 52 * 176

	profileCD, profileDVD = 0x08, 0x10
)

// feature is a descriptor of GET CONFIGURATION (MMC-6 5.3).
type feature struct {
	code  uint16
	flags byte
	body  []byte
}

const current, persistent = 0x01, 0x02

// features returns them in ascending order.
func (d Drive) features() []feature {
	const always, version1, version2 = persistent | current, 1 << 2, 2 << 2
	cd, dvd := field.Flag(d.Disc.IsCD(), current), field.Flag(d.Disc.IsDVD(), current)
	blocking := byte(1)
	if d.Disc.IsDVD() {
		blocking = 16
	}
	return []feature{
		{0x0000, always, []byte{0, profileDVD, dvd, 0, 0, profileCD, cd, 0}},   // the profiles
		{0x0001, always | version2, []byte{0, 0, 0, 1, 1, 0, 0, 0}},            // core, on SCSI
		{0x0002, always | version1, []byte{0x02, 0, 0, 0}},                     // morphing, by polling
		{0x0003, always, []byte{mechanism, 0, 0, 0}},                           // removable medium
		{0x0010, cd | dvd, []byte{0, 0, BlockSize >> 8, 0, 0, blocking, 1, 0}}, // random readable
		{0x001d, cd, nil}, // multi-read
		{0x001e, cd | version2, []byte{0, 0, 0, 0}}, // CD read
		{0x001f, dvd, nil},                          // DVD read
		{0x0100, always, nil},                       // power management
		{0x0105, always, nil},                       // timeouts
	}
}

// Configuration answers GET CONFIGURATION.
func (d Drive) Configuration(cdb *[16]byte) ([]byte, sense.Data) {
	const all, onlyCurrent, one = 0, 1, 2
	which, first := cdb[1]&0x03, be.Uint16(cdb[2:])
	if which > one {
		return nil, sense.BadField(1, 1)
	}
	data := []byte{7: field.Flag(d.Disc.IsCD(), profileCD) | field.Flag(d.Disc.IsDVD(), profileDVD)}
	for _, f := range d.features() {
		if f.code >= first && (which == all || which == onlyCurrent && f.flags&current != 0 || which == one && f.code == first) {
			data = append(append(be.AppendUint16(data, f.code), f.flags, byte(len(f.body))), f.body...)
		}
	}
	be.PutUint32(data, uint32(len(data)-4))
	return data, sense.Data{}
}

// Mechanism answers MECHANISM STATUS, for a drive that is no changer.
func (d Drive) Mechanism(*[16]byte) ([]byte, sense.Data) {
	const doorOpen = 0x10
	return []byte{1: field.Flag(d.Open, doorOpen), 7: 0}, sense.Data{}
}

// Performance answers GET PERFORMANCE: reading is equally fast everywhere, and nothing is written.
func (d Drive) Performance(cdb *[16]byte) ([]byte, sense.Data) {
	const performance, writeSpeeds, writing, exceptions = 0, 3, 0x04, 0x03
	data := make([]byte, 8, 24)
	switch {
	case cdb[10] == writeSpeeds:
	case cdb[10] != performance:
		return nil, sense.BadField(10, sense.WholeByte)
	case cdb[1]&(writing|exceptions) != 0:
		data[4] = field.Flag(cdb[1]&writing != 0, 0x02) | field.Flag(cdb[1]&exceptions != 0, 0x01)
	default:
		for _, value := range []uint32{0, speed, uint32(max(d.Disc, 1) - 1), speed} {
			data = be.AppendUint32(data, value)
		}
	}
	be.PutUint32(data, uint32(len(data)-4))
	return data[:min(len(data), 8+16*int(be.Uint16(cdb[8:])))], sense.Data{}
}

// Event is a media event (MMC-6 6.7.2.5).
type Event uint8

// The events that the drive has.
const (
	NoChange     Event = 0
	NewMedia     Event = 2
	MediaRemoval Event = 3
)

// MediaClass is the bit of the one class of events that the drive has.
const MediaClass = 1 << 4

// EventLength is that of an answer with an event.
const EventLength = 8

// NoEvents is the answer to GET EVENT STATUS NOTIFICATION for any other class.
func NoEvents() []byte { return sized([]byte{0x80, MediaClass}) }

// Notification is the answer for MediaClass.
func (d Drive) Notification(event Event) []byte {
	const class, doorOpen, present = 4, 0x01, 0x02
	return sized([]byte{class, MediaClass, byte(event), field.Flag(d.Open, doorOpen) | field.Flag(d.Disc != 0, present), 0, 0})
}

// pages returns the mode pages, in ascending order. Hosts can change nothing in them.
func (d Drive) pages() [][]byte {
	const readsAllCDsAndDVDROM, lockState = 0x0b, 0x02
	capabilities := []byte{0x2a, 30, readsAllCDsAndDVDROM, 6: mechanism | field.Flag(d.Locked, lockState), 31: 0}
	be.PutUint16(capabilities[8:], speed)
	be.PutUint16(capabilities[14:], speed)
	return [][]byte{
		{0x01, 10, 11: 0},             // error recovery
		{0x1a, 10, 11: 0},             // power condition
		{0x1d, 8, 7: 30, 8: 0, 9: 30}, // timeouts, in seconds
		capabilities,
	}
}

// ModeSense answers MODE SENSE(6), or with ten MODE SENSE(10). A drive has no block descriptors.
func (d Drive) ModeSense(cdb *[16]byte, ten bool) ([]byte, sense.Data) {
	const allSubpages = 0xff
	values, code := mode.Values(cdb[2]>>6), mode.PageCode(cdb[2]&0x3f)
	var pages []byte
	for _, page := range d.pages() {
		if values == mode.Changeable {
			clear(page[2:])
		}
		if code == mode.PageCode(page[0]) || code == mode.AllPages {
			pages = append(pages, page...)
		}
	}
	switch {
	case pages == nil:
		return nil, sense.BadField(2, 5)
	case cdb[3] != 0 && cdb[3] != allSubpages:
		return nil, sense.BadField(3, sense.WholeByte)
	case values == mode.Saved:
		return nil, sense.SavingUnsupported.InCDB(2, 7)
	case ten:
		return sized(make([]byte, 6), pages), sense.Data{}
	}
	return append([]byte{byte(3 + len(pages)), 0, 0, 0}, pages...), sense.Data{}
}

// CheckSelect refuses the list of a MODE SELECT(6), or with ten of a MODE SELECT(10), unless it changes nothing.
func (d Drive) CheckSelect(list []byte, ten bool) sense.Data {
	const descriptorLength, blockSizeField = 8, 5
	at, lengthField := 4, 4
	if ten {
		at, lengthField = 8, 7
	}
	if len(list) < at {
		return sense.BadListLength(lengthField)
	}
	switch descriptors := int(list[at-1]); {
	case ten && list[at-2] != 0, descriptors != 0 && descriptors != descriptorLength:
		return sense.BadParameter(at-1, sense.WholeByte)
	case len(list) < at+descriptors:
		return sense.BadListLength(lengthField)
	case descriptors != 0 && be.Uint32(list[at+4:])&0xffffff != BlockSize:
		return sense.BadParameter(at+blockSizeField, sense.WholeByte)
	default:
		at += descriptors
	}
	pages := d.pages()
	for at < len(list) {
		i := slices.IndexFunc(pages, func(page []byte) bool { return page[0] == list[at]&0x7f })
		switch {
		case i < 0:
			return sense.BadParameter(at, 5)
		case len(list) < at+len(pages[i]):
			return sense.BadListLength(lengthField)
		case !bytes.Equal(list[at+1:at+len(pages[i])], pages[i][1:]):
			return sense.BadParameter(at+1, sense.WholeByte)
		}
		at += len(pages[i])
	}
	return sense.Data{}
}
