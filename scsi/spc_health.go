package scsi

import "github.com/srptd/srptd/scsi/internal/sense"

// Ailment is what is wrong with a disk, as SMART tools are told.
type Ailment uint8

// The ailments.
const (
	NoAilment Ailment = iota
	// FlushFailed says that acknowledged writes may have been lost.
	FlushFailed
	// StoreLost says that the store has vanished, or is no longer whole.
	StoreLost
)

// exception returns the disk's informational exception, or sense.None.
func (s *diskState) exception() sense.Code {
	if s.Ailment == nil {
		return sense.None
	}
	switch s.Ailment() {
	case FlushFailed:
		return sense.MediumFailing
	case StoreLost:
		return sense.UnitFailing
	default:
		return sense.None
	}
}

// reportHealth answers with the Informational Exceptions log page (SPC-4 7.3.9). Where nothing
// is known of the store, as on a standby, it says NOT READY and not that all is well.
func (t *Task) reportHealth() {
	const noTemperature = 0xff
	exception := t.state.exception()
	switch {
	case exception != sense.None:
	case t.barred(needMedium):
		return
	case t.state.Store == nil && t.state.unloaded == 0:
		t.failWith(t.state.notReady())
		return
	}
	// Tools read a second temperature, the limit, after the standard's fields, and take a missing one for 0 °C.
	t.replyLog(t.appendParameter(nil, 0, logList, []byte{byte(exception >> 8), byte(exception), noTemperature, noTemperature}))
}

// volume counts the bytes of one flow by Kind. It fills a cache line.
type volume [8]uint64

// handOverBytes adds what the flow has moved to its disk's counts, which are too much shared for each command to add to.
func (f *flow) handOverBytes() {
	f.at.disk.bytesRead.Add(f.moved[KindRead])
	f.at.disk.bytesWritten.Add(f.moved[KindWrite])
	*f.moved = volume{}
}

// gatherBytes brings the disk's counts of bytes up to date on all lanes, and runs next.
func (t *Task) gatherBytes(next stage) {
	d, lane := t.unit.disk, t.lane
	t.wait(phaseStore, next)
	lane.server.raise(&barrier{
		matches: func(*Task) bool { return false },
		visit: func(l *Lane) {
			for at, f := range l.flows {
				if at.disk == d {
					f.handOverBytes()
				}
			}
		},
		drained: func() { lane.Post(t.stored) },
	})
}
