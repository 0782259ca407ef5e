package scsi

import (
	"slices"
	"time"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

type logCode uint8

const (
	logSupportedPages logCode = 0x00
	logWriteErrors    logCode = 0x02
	logReadErrors     logCode = 0x03
	logProvisioning   logCode = 0x0c
	logSelfTests      logCode = 0x10
	logBackgroundScan logCode = 0x15
	logExceptions     logCode = 0x2f
)

// The codes of log parameters.
const (
	availableResources, usedResources = 0x0001, 0x0002
	bytesProcessed, uncorrectedErrors = 0x0005, 0x0006
	selfTestResults                   = 20
)

// The control bytes of log parameters, none of which is ever saved.
const logCounter, logList = 0x20, 0x23

const allLogSubpages = 0xff

// lastParameters has the greatest parameter code of each page that has more than the code 0.
var lastParameters = map[logCode]uint16{
	logWriteErrors: uncorrectedErrors, logReadErrors: uncorrectedErrors, logProvisioning: usedResources, logSelfTests: selfTestResults,
}

func (s *diskState) logPages() []logCode {
	pages := []logCode{logSupportedPages, logWriteErrors, logReadErrors}
	if s.thresholdShift != 0 {
		pages = append(pages, logProvisioning)
	}
	return append(pages, logSelfTests, logBackgroundScan, logExceptions)
}

// logSense is SPC-4 6.8.
func logSense(t *Task) {
	code, subpage := t.logCode(), t.CDB[3]
	switch {
	case !slices.Contains(t.state.logPages(), code):
		t.fail(sense.BadField(2, 5))
	case code == logSupportedPages && (subpage == 0 || subpage == allLogSubpages):
		t.replyLog(listLogPages(t.state.logPages(), subpage != 0))
	case subpage != 0:
		t.fail(sense.BadField(3, sense.WholeByte))
	case t.firstParameter() > lastParameters[code]:
		t.fail(sense.BadField(5, sense.WholeByte))
	case code == logProvisioning:
		t.replyLog(t.spaceParameters(t.firstParameter(), t.wantsCurrentLog()))
	case code == logSelfTests:
		t.replyLog(t.noSelfTests())
	case code == logBackgroundScan:
		t.replyLog(t.noScans())
	case code == logExceptions:
		t.reportHealth()
	default:
		t.gatherBytes(func(t *Task) { t.replyLog(t.errorCounters()) })
	}
}

func (t *Task) logCode() logCode       { return logCode(t.CDB[2] & 0x3f) }
func (t *Task) firstParameter() uint16 { return be.Uint16(t.CDB[5:]) }

// wantsCurrentLog is false for thresholds and defaults, which are 0.
func (t *Task) wantsCurrentLog() bool {
	const cumulative = 1
	return t.CDB[2]>>6 == cumulative
}

func (t *Task) replyLog(body []byte) {
	const neverSaved, subpageFormat = 0x80, 0x40
	code, subpage := t.logCode(), t.CDB[3]
	flags := field.Flag(subpage != 0, subpageFormat) | field.Flag(code >= logProvisioning, neverSaved)
	header := be.AppendUint16([]byte{byte(code) | flags, subpage}, uint16(len(body)))
	t.reply(append(header, body...), int(be.Uint16(t.CDB[7:])))
}

// appendParameter adds a log parameter, unless the host has asked for later ones.
func (t *Task) appendParameter(body []byte, code uint16, control byte, value []byte) []byte {
	if code < t.firstParameter() {
		return body
	}
	return append(append(be.AppendUint16(body, code), control, byte(len(value))), value...)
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

// errorCounters has the bytes moved and the store's failures since the disk was made (SPC-4 7.3.15, 7.3.24).
func (t *Task) errorCounters() []byte {
	var bytes, failures uint64
	switch d := t.unit.disk; {
	case !t.wantsCurrentLog():
	case t.logCode() == logWriteErrors:
		bytes, failures = d.bytesWritten.Load(), d.writeErrors.Load()
	default:
		bytes, failures = d.bytesRead.Load(), d.readErrors.Load()
	}
	body := t.appendParameter(nil, bytesProcessed, logCounter, be.AppendUint64(nil, bytes))
	return t.appendParameter(body, uncorrectedErrors, logCounter, be.AppendUint64(nil, failures))
}

// noSelfTests is a log of self-tests with every entry unused (SPC-4 7.3.17). The default self-test is never logged.
func (t *Task) noSelfTests() (body []byte) {
	for entry := range uint16(selfTestResults) {
		body = t.appendParameter(body, entry+1, logList, make([]byte, 16))
	}
	return body
}

// noScans says for how long the target has run, and that it has never scanned the medium (SBC-3 6.4.2).
func (t *Task) noScans() []byte {
	status := make([]byte, 12)
	if t.wantsCurrentLog() {
		be.PutUint32(status, uint32(t.lane.Now()/time.Minute))
	}
	return t.appendParameter(nil, 0, logList, status)
}
