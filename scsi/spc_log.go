package scsi

import (
	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

type logCode uint8

const (
	logSupportedPages logCode = 0x00
	logWriteErrors    logCode = 0x02
	logReadErrors     logCode = 0x03
)

// logSense is SPC-4 6.8. The counters are the store's failures since the disk was made.
func logSense(t *Task) {
	const allSubpages, subpageFormat, cumulative, uncorrectedErrors = 0xff, 0x40, 1, 0x0006
	code, subpage, first := logCode(t.CDB[2]&0x3f), t.CDB[3], be.Uint16(t.CDB[5:])
	var count uint64
	switch code {
	case logSupportedPages:
	case logWriteErrors:
		count = t.unit.disk.writeErrors.Load()
	case logReadErrors:
		count = t.unit.disk.readErrors.Load()
	default:
		t.fail(sense.BadField(2, 5))
		return
	}
	if t.CDB[2]>>6 != cumulative {
		count = 0 // thresholds and defaults
	}
	var body []byte
	switch {
	case code == logSupportedPages && subpage == 0:
		body = []byte{byte(logSupportedPages), byte(logWriteErrors), byte(logReadErrors)}
	case code == logSupportedPages && subpage == allSubpages:
		body = []byte{byte(logSupportedPages), 0, byte(logSupportedPages), allSubpages, byte(logWriteErrors), 0, byte(logReadErrors), 0}
	case subpage != 0:
		t.fail(sense.BadField(3, sense.WholeByte))
		return
	case first > uncorrectedErrors:
		t.fail(sense.BadField(5, sense.WholeByte))
		return
	default:
		const neverSaved = 0x20
		body = be.AppendUint64([]byte{0, uncorrectedErrors, neverSaved, 8}, count)
	}
	header := []byte{byte(code) | field.Flag(subpage != 0, subpageFormat), subpage, 0, byte(len(body))}
	t.reply(append(header, body...), int(be.Uint16(t.CDB[7:])))
}
