package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/cdb"
	"github.com/srptd/srptd/scsi/internal/prdata"
	"github.com/srptd/srptd/scsi/internal/reserve"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// specs is the command table, which drives dispatch and the checks before it. To add a
// command, add a row below and write its start in the file of its standard. The table
// is set in init only because REPORT SUPPORTED OPERATION CODES, which is in it, reads it.
// A removable disk and a CD-ROM drive each have a table of their own.
var specs, removableSpecs, opticalSpecs *specIndex

func init() { //nolint:gochecknoinits // an initializer would be a cycle
	rows := slices.Concat(primaryCommands(), blockCommands(), reservationCommands())
	specs, removableSpecs, opticalSpecs = newSpecIndex(rows), newSpecIndex(removableCommands(rows)), newSpecIndex(opticalCommands())
}

// primaryCommands are those of SPC-4, but for reservations.
func primaryCommands() []spec {
	const inquires, controls = needsDevice | classRead, needsDevice | classWrite
	return []spec{
		{name: "TEST UNIT READY", Layout: cdb.Plain("00 00000000 00"), needs: needsReady | classProbe, start: (*Task).succeed},
		{name: "REQUEST SENSE", Layout: cdb.Plain("03 01 0000 ff 00"), start: requestSense},
		// Until a target has answered, Linux puts the LUN in the top bits of byte 1, as SCSI-2 did. They are ignored.
		{name: "INQUIRY", Layout: cdb.Plain("12 e1 ff ffff 00"), start: inquire},
		{name: "MODE SELECT(6)", Layout: cdb.Plain("15 10 0000 ff 00"), needs: controls | needShared, start: modeSelect},
		{name: "MODE SENSE(6)", Layout: cdb.Plain("1a 08 ff ff ff 00"), needs: inquires | tellsCache, start: modeSense},
		{name: "SEND DIAGNOSTIC", Layout: cdb.Plain("1d 17 00 0000 00"), needs: controls | needDescribed, start: sendDiagnostic},
		{name: "LOG SENSE", Layout: cdb.Plain("4d 00 ff ff 00 ffff ffff 00"), needs: needsDevice, start: logSense},
		{name: "MODE SELECT(10)", Layout: cdb.Plain("55 10 0000000000 ffff 00"), needs: controls | needShared, start: modeSelect},
		{name: "MODE SENSE(10)", Layout: cdb.Plain("5a 18 ff ff 000000 ffff 00"), needs: inquires | tellsCache, start: modeSense},
		{name: "EXTENDED COPY(LID1)", Layout: cdb.WithAction("83 00 0000000000000000 ffffffff 00 00"), needs: controls | needActive, start: extendedCopy},
		{name: "RECEIVE COPY STATUS(LID1)", Layout: cdb.WithAction("84 00 ff 00000000000000 ffffffff 00 00"), needs: controls | needActive, start: copyStatus},
		{name: "RECEIVE COPY OPERATING PARAMETERS", Layout: cdb.WithAction("84 03 ff 00000000000000 ffffffff 00 00"), needs: controls | needActive, start: copyParameters},
		{name: "REPORT LUNS", Layout: cdb.Plain("a0 00 ff 000000 ffffffff 00 00"), start: reportLUNs},
		{name: "REPORT TARGET PORT GROUPS", Layout: cdb.WithAction("a3 ea 00000000 ffffffff 00 00"), needs: needUnit | needNoAttention, start: reportPortGroups},
		{name: "REPORT SUPPORTED OPERATION CODES", Layout: cdb.WithAction("a3 0c 87 ff ffff ffffffff 00 00"), needs: inquires, start: reportOpcodes},
		{name: "REPORT SUPPORTED TASK MANAGEMENT FUNCTIONS", Layout: cdb.WithAction("a3 0d 80 000000 ffffffff 00 00"), needs: inquires, start: reportFunctions},
	}
}

// blockCommands are those of SBC-3. The class of START STOP UNIT and of PREVENT
// ALLOW MEDIUM REMOVAL depends on the CDB.
func blockCommands() []spec {
	const flushes = needsReady | classWrite
	return []spec{
		{name: "READ(6)", Layout: cdb.Plain("08 1fffff ff 00"), needs: needsRead, kind: KindRead, start: read},
		{name: "WRITE(6)", Layout: cdb.Plain("0a 1fffff ff 00"), needs: needsWrite, kind: KindWrite, start: write},
		{name: "START STOP UNIT", Layout: cdb.Plain("1b 01 00 0f f7 00"), needs: needsReady, start: startStopUnit},
		{name: "PREVENT ALLOW MEDIUM REMOVAL", Layout: cdb.Plain("1e 000000 01 00"), needs: needsDevice | needActive, start: preventAllow},
		{name: "READ CAPACITY(10)", Layout: cdb.Plain("25 00 ffffffff 0000 01 00"), needs: needsSize, start: readCapacity10},
		{name: "READ(10)", Layout: cdb.Plain("28 1e ffffffff 1f ffff 00"), needs: needsRead, kind: KindRead, start: read},
		{name: "WRITE(10)", Layout: cdb.Plain("2a 1a ffffffff 1f ffff 00"), needs: needsWrite, kind: KindWrite, start: write},
		{name: "WRITE AND VERIFY(10)", Layout: cdb.Plain("2e 12 ffffffff 1f ffff 00"), needs: needsWrite, kind: KindWrite, start: writeAndVerify},
		{name: "VERIFY(10)", Layout: cdb.Plain("2f 16 ffffffff 1f ffff 00"), needs: needsRead, start: verify},
		{name: "PRE-FETCH(10)", Layout: cdb.Plain("34 02 ffffffff 1f ffff 00"), needs: needsRead, start: prefetch},
		{name: "SYNCHRONIZE CACHE(10)", Layout: cdb.Plain("35 06 ffffffff 1f ffff 00"), needs: flushes, kind: KindFlush, start: synchronizeCache},
		{name: "READ DEFECT DATA(10)", Layout: cdb.Plain("37 00 1f 00000000 ffff 00"), needs: needsRead, start: readDefectData},
		{name: "WRITE SAME(10)", Layout: cdb.Plain("41 08 ffffffff 1f ffff 00"), needs: needsWrite, start: writeSame},
		{name: "UNMAP", Layout: cdb.Plain("42 00 00000000 1f ffff 00"), needs: needsWrite | needThin, start: unmap},
		{name: "READ(16)", Layout: cdb.Plain("88 1e ffffffffffffffff ffffffff 1f 00"), needs: needsRead, kind: KindRead, start: read},
		{name: "COMPARE AND WRITE", Layout: cdb.Plain("89 1a ffffffffffffffff 000000ff 1f 00"), needs: needsWrite | needCompare, start: compareAndWrite},
		{name: "WRITE(16)", Layout: cdb.Plain("8a 1a ffffffffffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, start: write},
		{name: "ORWRITE(16)", Layout: cdb.Plain("8b 1a ffffffffffffffff ffffffff 1f 00"), needs: needsWrite | needLock, kind: KindWrite, start: orWrite},
		{name: "WRITE AND VERIFY(16)", Layout: cdb.Plain("8e 12 ffffffffffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, start: writeAndVerify},
		{name: "VERIFY(16)", Layout: cdb.Plain("8f 16 ffffffffffffffff ffffffff 1f 00"), needs: needsRead, start: verify},
		{name: "PRE-FETCH(16)", Layout: cdb.Plain("90 02 ffffffffffffffff ffffffff 1f 00"), needs: needsRead, start: prefetch},
		{name: "SYNCHRONIZE CACHE(16)", Layout: cdb.Plain("91 06 ffffffffffffffff ffffffff 1f 00"), needs: flushes, kind: KindFlush, start: synchronizeCache},
		{name: "WRITE SAME(16)", Layout: cdb.Plain("93 09 ffffffffffffffff ffffffff 1f 00"), needs: needsWrite, start: writeSame},
		{name: "WRITE ATOMIC(16)", Layout: cdb.Plain("9c 18 ffffffffffffffff 0000 ffff 1f 00"), needs: needsWrite | needAtomic, kind: KindWrite, start: writeAtomic},
		{name: "READ CAPACITY(16)", Layout: cdb.WithAction("9e 10 ffffffffffffffff ffffffff 01 00"), needs: needsSize, start: readCapacity16},
		{name: "GET LBA STATUS", Layout: cdb.WithAction("9e 12 ffffffffffffffff ffffffff 00 00"), needs: needsRead, start: getLBAStatus},
		{name: "READ(12)", Layout: cdb.Plain("a8 1e ffffffff ffffffff 1f 00"), needs: needsRead, kind: KindRead, start: read},
		{name: "WRITE(12)", Layout: cdb.Plain("aa 1a ffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, start: write},
		{name: "WRITE AND VERIFY(12)", Layout: cdb.Plain("ae 12 ffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, start: writeAndVerify},
		{name: "VERIFY(12)", Layout: cdb.Plain("af 16 ffffffff ffffffff 1f 00"), needs: needsRead, start: verify},
		{name: "READ DEFECT DATA(12)", Layout: cdb.Plain("b7 1f ffffffff ffffffff 00 00"), needs: needsRead, start: readDefectData},
	}
}

// reservationCommands leave most conflicts to package reserve.
func reservationCommands() []spec {
	type (
		change = reserve.Change
		list   = prdata.Out
		report = prdata.Report
	)
	const needs = needsDevice | needShared
	in := func(name, action string, answer func(*report) []byte) spec {
		return spec{
			name: "PERSISTENT RESERVE IN: " + name, Layout: cdb.WithAction("5e" + action + "0000000000 ffff 00"),
			needs: needs | classPersistent, start: reserveIn(answer),
		}
	}
	out := func(name, action string, do func(*change, reserve.Request) error, parse func(*list) sense.Data) spec {
		return spec{
			name: "PERSISTENT RESERVE OUT: " + name, Layout: cdb.WithAction("5f" + action + "ff 0000 ffffffff 00"),
			needs: needs | classPersistent, start: reserveOut(parse, do),
		}
	}
	return []spec{
		{name: "RESERVE(6)", Layout: cdb.Plain("16 00000000 00"), needs: needs | needActive | classProbe, start: reserveUnit((*change).ReserveUnit)},
		{name: "RELEASE(6)", Layout: cdb.Plain("17 00000000 00"), needs: needs | needActive, start: reserveUnit((*change).ReleaseUnit)},
		{name: "RESERVE(10)", Layout: cdb.Plain("56 0000000000000000 00"), needs: needs | needActive | classProbe, start: reserveUnit((*change).ReserveUnit)},
		{name: "RELEASE(10)", Layout: cdb.Plain("57 0000000000000000 00"), needs: needs | needActive, start: reserveUnit((*change).ReleaseUnit)},
		in("READ KEYS", "00", (*report).Keys),
		in("READ RESERVATION", "01", (*report).Reservation),
		in("REPORT CAPABILITIES", "02", (*report).Capabilities),
		in("READ FULL STATUS", "03", (*report).FullStatus),
		out("REGISTER", "00", (*change).Register, (*list).ParseRegister),
		out("RESERVE", "01", (*change).Reserve, (*list).ParseKeys),
		out("RELEASE", "02", (*change).Release, (*list).ParseKeys),
		out("CLEAR", "03", (*change).Clear, (*list).ParseKeys),
		out("PREEMPT", "04", (*change).Preempt, (*list).ParseKeys),
		out("PREEMPT AND ABORT", "05", (*change).PreemptAndAbort, (*list).ParseKeys),
		out("REGISTER AND IGNORE EXISTING KEY", "06", (*change).RegisterAndIgnore, (*list).ParseRegisterAndIgnore),
		out("REGISTER AND MOVE", "07", (*change).RegisterAndMove, (*list).ParseMove),
	}
}
