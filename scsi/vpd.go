package scsi

type vpdCode uint8

const (
	vpdSupportedPages vpdCode = 0x00
	vpdSerialNumber   vpdCode = 0x80
)

// vpdPage is a page of vital product data other than the list of pages.
type vpdPage struct {
	code vpdCode
	// body returns what follows the page's 4-byte header.
	body func(*Task) []byte
	// ofIdentity and ofStore say what the page describes, if that can be missing.
	ofIdentity, ofStore bool
}

// vpdPages is in ascending order.
var vpdPages = []vpdPage{
	{code: vpdSerialNumber, body: func(t *Task) []byte { return []byte(t.state.Identity.Serial) }, ofIdentity: true},
	{code: 0x83, body: deviceIdentification, ofIdentity: true},
	{code: 0x86, body: extendedInquiry},
	{code: 0x8f, body: thirdPartyCopyPage},
	{code: 0xb0, body: blockLimits, ofStore: true},
	{code: 0xb1, body: blockCharacteristics, ofStore: true},
	{code: 0xb2, body: provisioningPage, ofStore: true},
}

func vitalProductData(t *Task, code vpdCode, allocation int) {
	header, pages := []byte{0, byte(code)}, vpdPages
	if t.unit == nil {
		header[0], pages = absentUnit, nil
	}
	answer := func(body []byte) {
		t.reply(append(be.AppendUint16(header, uint16(len(body))), body...), allocation)
	}
	supported := []byte{byte(vpdSupportedPages)}
	for _, page := range pages {
		switch id := t.state.Identity; {
		case page.code == vpdSerialNumber && id.known() && id.Serial == "": // A blank one would be shared with other disks.
		case page.code != code:
			supported = append(supported, byte(page.code))
		case page.ofIdentity && !id.known():
			t.failWith(t.state.notReady())
			return
		default:
			if page.ofStore && t.state.Store == nil {
				t.unit.owe(1 << attentionInquiry)
			}
			answer(page.body(t))
			return
		}
	}
	switch {
	case code == vpdSupportedPages:
		answer(supported)
	case t.unit == nil:
		t.failWith(senseLUNNotSupported)
	default:
		t.fail(badField(2, wholeByte))
	}
}

// designatorKind is the first two bytes of a designation descriptor: protocol
// and code set, then association and type (SPC-4 7.8.6.1).
type designatorKind uint16

const (
	designatorT10          designatorKind = 0x0201
	designatorEUI64        designatorKind = 0x0102
	designatorNAA          designatorKind = 0x0103
	designatorRelativePort designatorKind = 0x4194
	designatorPortGroup    designatorKind = 0x4195
)

func appendDesignator(b []byte, kind designatorKind, value []byte) []byte {
	if len(value) == 0 {
		return b
	}
	return append(append(be.AppendUint16(b, uint16(kind)), 0, byte(len(value))), value...)
}

// designators returns the descriptors that name the logical unit.
func (id Identity) designators() []byte {
	b := appendDesignator(nil, designatorNAA, id.NAA)
	b = appendDesignator(b, designatorEUI64, id.EUI64)
	return appendDesignator(b, designatorT10, []byte(id.t10()))
}

func deviceIdentification(t *Task) []byte {
	port := be.AppendUint32(nil, uint32(t.session.nexus.id.Port))
	b := appendDesignator(t.state.Identity.designators(), designatorRelativePort, port)
	return appendDesignator(b, designatorPortGroup, port)
}

// extendedInquiry is SPC-4 7.8.7.
func extendedInquiry(t *Task) []byte {
	const allAttributes, volatileCache, clearsLUNsChanged = 0x07, 0x01, 0x01
	page := make([]byte, 64)
	page[5], page[6], page[7] = allAttributes, flag(t.state.Writeback, volatileCache), clearsLUNsChanged
	return page[4:]
}

// blockLimits is SBC-3 6.6.3.
func blockLimits(t *Task) []byte {
	page := make([]byte, 64)
	be.PutUint16(page[6:], t.state.granularity)
	be.PutUint32(page[8:], MaxTransfer>>t.state.shift)
	be.PutUint32(page[12:], t.state.optimal)
	const writeSameNonZero = 0x01
	page[4], page[5] = writeSameNonZero, byte(t.state.maxCompare)
	if t.state.thin {
		const alignmentValid = 0x80
		be.PutUint32(page[20:], maxUnmapBlocks)
		be.PutUint32(page[24:], maxUnmapDescriptors)
		be.PutUint32(page[28:], t.state.unmapUnit)
		be.PutUint32(page[32:], t.state.unmapStart)
		page[32] |= flag(t.state.unmapAligned, alignmentValid)
	}
	be.PutUint64(page[36:], maxSameBlocks)
	return page[4:]
}

// blockCharacteristics is SBC-3 6.6.2. The speed of a rotating store is not known.
func blockCharacteristics(t *Task) []byte {
	const nonRotating = 1
	page := make([]byte, 64)
	if t.state.solidState {
		be.PutUint16(page[4:], nonRotating)
	}
	return page[4:]
}

// provisioningPage is SBC-3 6.6.4. WRITE SAME can only unmap what then reads as it was written.
func provisioningPage(t *Task) []byte {
	const byUnmap, byWriteSame16, byWriteSame10, readsZeros, thinType = 0x80, 0x40, 0x20, 0x04, 0x02
	abilities := flag(t.state.thin, byUnmap) | flag(t.state.unmapsToZeros, byWriteSame16|byWriteSame10|readsZeros)
	return []byte{0, abilities, flag(t.state.thin, thinType), 0}
}
