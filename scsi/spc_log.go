package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

type logCode uint8

const (
	logSupportedPages logCode = 0x00
	logWriteErrors    logCode = 0x02
	logReadErrors     logCode = 0x03
	logProvisioning   logCode = 0x0c
)

// The codes of log parameters.
const (
	availableResources, usedResources = 0x0001, 0x0002
	uncorrectedErrors                 = 0x0006
)

const allLogSubpages = 0xff

func (s *diskState) logPages() []logCode {
	pages := []logCode{logSupportedPages, logWriteErrors, logReadErrors}
	if s.thresholdShift != 0 {
		pages = append(pages, logProvisioning)
	}
	return pages
}

// logSense is SPC-4 6.8.
func logSense(t *Task) {
	const neverSaved, subpageFormat, cumulative = 0x80, 0x40, 1
	code, subpage, first := logCode(t.CDB[2]&0x3f), t.CDB[3], be.Uint16(t.CDB[5:])
	current := t.CDB[2]>>6 == cumulative // Thresholds and defaults are 0.
	var body []byte
	switch {
	case !slices.Contains(t.state.logPages(), code):
		t.fail(sense.BadField(2, 5))
		return
	case code == logSupportedPages && (subpage == 0 || subpage == allLogSubpages):
		body = listLogPages(t.state.logPages(), subpage != 0)
	case subpage != 0:
		t.fail(sense.BadField(3, sense.WholeByte))
		return
	case first > uncorrectedErrors, code == logProvisioning && first > usedResources:
		t.fail(sense.BadField(5, sense.WholeByte))
		return
	case code == logProvisioning:
		body = t.spaceParameters(first, current)
	default:
		body = t.errorParameter(code, current)
	}
	flags := field.Flag(subpage != 0, subpageFormat) | field.Flag(code == logProvisioning, neverSaved)
	t.reply(append([]byte{byte(code) | flags, subpage, 0, byte(len(body))}, body...), int(be.Uint16(t.CDB[7:])))
}

func listLogPages(pages []logCode, withSubpages bool) (body []byte) {
	for _, page := range pages {
		body = append(body, byte(page))
		if withSubpages {
			body = append(body, 0)
		}
		if withSubpages && page == logSupportedPages {
			body = append(body, byte(page), allLogSubpages)
		}
	}
	return body
}

// errorParameter counts the store's failures since the disk was made.
func (t *Task) errorParameter(page logCode, current bool) []byte {
	const neverSaved = 0x20
	var count uint64
	switch {
	case !current:
	case page == logWriteErrors:
		count = t.unit.disk.writeErrors.Load()
	default:
		count = t.unit.disk.readErrors.Load()
	}
	return be.AppendUint64([]byte{0, uncorrectedErrors, neverSaved, 8}, count)
}
