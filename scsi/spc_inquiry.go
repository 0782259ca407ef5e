package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/copylist"
	"github.com/srptd/srptd/scsi/internal/inquiry"
	"github.com/srptd/srptd/scsi/internal/sense"
	"github.com/srptd/srptd/scsi/internal/unmaplist"
)

// inquire is INQUIRY (SPC-4 6.6), which is answered on every LUN, mapped or not.
func inquire(t *Task) {
	vital, code, allocation := t.CDB[1]&0x01 != 0, inquiry.PageCode(t.CDB[2]), int(be.Uint16(t.CDB[3:]))
	switch {
	case !vital && code != 0:
		t.fail(sense.BadField(2, sense.WholeByte))
	case t.unit == nil && !vital:
		t.reply(inquiry.Standard(true, "", ""), allocation)
	case t.unit == nil && code == inquiry.SupportedPages:
		t.reply(inquiry.Page(true, code, []byte{byte(code)}), allocation)
	case t.unit == nil:
		t.failWith(sense.LUNNotSupported)
	case !vital:
		t.reply(t.qualified(t.state.standardData()), allocation)
	default:
		vitalProductData(t, code, allocation)
	}
}

func (s *diskState) standardData() []byte {
	data := inquiry.Standard(false, s.Identity.Vendor, s.Identity.Model)
	if s.Drive != Fixed {
		inquiry.MarkRemovable(data)
	}
	if s.Drive == Optical {
		inquiry.MarkOptical(data)
	}
	return data
}

// qualified gives a disk's INQUIRY data its device type, and marks it if its port is unavailable (SPC-4 5.15.2.4.5).
func (t *Task) qualified(data []byte) []byte {
	const notConnected = 0x20
	if t.access() == AccessUnavailable {
		data[0] |= notConnected
	}
	if t.state.Drive == Optical {
		data[0] |= inquiry.OpticalType
	}
	return data
}

// vpdPage is a page of vital product data other than the list of pages.
type vpdPage struct {
	code inquiry.PageCode
	body func(*Task) []byte
	// ofIdentity and ofStore say what the page describes, if that can be missing.
	ofIdentity, ofStore bool
}

// vpdPages is in ascending order.
var vpdPages = []vpdPage{
	{code: inquiry.SerialNumberPage, ofIdentity: true, body: func(t *Task) []byte { return []byte(t.state.Identity.Serial) }},
	{code: inquiry.IdentificationPage, ofIdentity: true, body: func(t *Task) []byte {
		return inquiry.Identification(t.state.Identity.designators(), uint16(t.session.nexus.id.Port))
	}},
	{code: inquiry.ExtendedPage, body: func(t *Task) []byte { return inquiry.Extended(t.state.Writeback) }},
	{code: inquiry.ThirdPartyCopyPage, body: func(t *Task) []byte { return copylist.Page(t.state.shift) }},
	{code: inquiry.BlockLimitsPage, ofStore: true, body: func(t *Task) []byte { return t.state.blockLimits().Body() }},
	{code: inquiry.CharacteristicsPage, ofStore: true, body: func(t *Task) []byte { return inquiry.Characteristics(t.state.solidState) }},
	{code: inquiry.ProvisioningPage, ofStore: true, body: func(t *Task) []byte {
		return inquiry.Provisioning(t.state.thin, t.state.unmapsToZeros, t.state.thresholdShift)
	}},
	{code: inquiry.LabelPage, ofStore: true, body: func(t *Task) []byte {
		return inquiry.Label(t.unit.disk.name, failoverAges*t.state.MaxAge)
	}},
}

// failoverAges is how many times MaxAge a host must wait before it gives up on a target
// of a shared store; see "No stale write" in docs/ceph.md.
const failoverAges = 3

// pages returns the disk's pages. One without a serial number lacks that page, since a blank one would fit other disks too.
func (s *diskState) pages() []vpdPage {
	return slices.DeleteFunc(slices.Clone(vpdPages), func(page vpdPage) bool {
		if s.Drive == Optical && page.code >= inquiry.ThirdPartyCopyPage && page.code <= inquiry.ProvisioningPage {
			return true // These are a block device's.
		}
		return page.code == inquiry.SerialNumberPage && s.Identity.known() && s.Identity.Serial == ""
	})
}

func vitalProductData(t *Task, code inquiry.PageCode, allocation int) {
	pages := t.state.pages()
	at := slices.IndexFunc(pages, func(page vpdPage) bool { return page.code == code })
	switch {
	case code == inquiry.SupportedPages:
		codes := []byte{byte(code)}
		for _, page := range pages {
			codes = append(codes, byte(page.code))
		}
		t.reply(t.qualified(inquiry.Page(false, code, codes)), allocation)
	case at < 0:
		t.fail(sense.BadField(2, sense.WholeByte))
	case pages[at].ofIdentity && !t.state.Identity.known():
		t.failWith(t.state.notReady())
	default:
		if pages[at].ofStore && !t.state.described() && t.state.Drive != Optical {
			t.unit.owe(1 << attentionInquiry)
		}
		t.reply(t.qualified(inquiry.Page(false, code, pages[at].body(t))), allocation)
	}
}

func (s *diskState) blockLimits() inquiry.BlockLimits {
	limits := inquiry.BlockLimits{
		MaxCompare: uint8(s.maxCompare), MaxTransfer: MaxTransfer >> s.shift, MaxWriteSame: maxSameBlocks,
		Granularity: s.granularity, OptimalTransfer: s.optimal, MaxAtomic: s.atomic.most, AtomicUnit: s.atomic.least,
	}
	if s.thin {
		limits.MaxUnmap, limits.MaxUnmapDescriptors = unmaplist.MaxBlocks, unmaplist.MaxDescriptors
		limits.UnmapUnit, limits.UnmapStart, limits.UnmapStartValid = s.unmapUnit, s.unmapStart, s.unmapAligned
	}
	return limits
}
