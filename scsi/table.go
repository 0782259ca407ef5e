package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/reserve"
)

// commands drives dispatch and the checks before it. It is set in init only
// because rows may refer to it.
var commands *commandIndex

func init() { //nolint:gochecknoinits // an initializer would be a cycle
	commands = newCommandIndex(slices.Concat(primaryCommands(), blockCommands(), reservationCommands()))
}

// primaryCommands are those of SPC-4, but for reservations.
func primaryCommands() []command {
	const inquires, controls = needsDevice | classRead, needsDevice | classWrite
	return []command{
		{name: "TEST UNIT READY", usage: cdb("00 00000000 00"), needs: needsReady | classProbe, run: (*Task).succeed},
		{name: "REQUEST SENSE", usage: cdb("03 01 0000 ff 00"), run: requestSense},
		{name: "INQUIRY", usage: cdb("12 01 ff ffff 00"), run: inquiry},
		{name: "MODE SELECT(6)", usage: cdb("15 10 0000 ff 00"), needs: controls | needShared, run: modeSelect},
		{name: "MODE SENSE(6)", usage: cdb("1a 08 ff ff ff 00"), needs: inquires | tellsCache, run: modeSense},
		{name: "SEND DIAGNOSTIC", usage: cdb("1d 17 00 0000 00"), needs: controls | needMedium, run: sendDiagnostic},
		{name: "LOG SENSE", usage: cdb("4d 00 ff ff 00 ffff ffff 00"), needs: needsDevice, run: logSense},
		{name: "MODE SELECT(10)", usage: cdb("55 10 0000000000 ffff 00"), needs: controls | needShared, run: modeSelect},
		{name: "MODE SENSE(10)", usage: cdb("5a 18 ff ff 000000 ffff 00"), needs: inquires | tellsCache, run: modeSense},
		{name: "EXTENDED COPY(LID1)", usage: cdb("83 00 0000000000000000 ffffffff 00 00"), hasAction: true, needs: controls, run: extendedCopy},
		{name: "RECEIVE COPY STATUS(LID1)", usage: cdb("84 00 ff 00000000000000 ffffffff 00 00"), hasAction: true, needs: controls, run: copyStatus},
		{name: "RECEIVE COPY OPERATING PARAMETERS", usage: cdb("84 03 ff 00000000000000 ffffffff 00 00"), hasAction: true, needs: controls, run: copyParameters},
		{name: "REPORT LUNS", usage: cdb("a0 00 ff 000000 ffffffff 00 00"), run: reportLUNs},
		{name: "REPORT TARGET PORT GROUPS", usage: cdb("a3 ea 00000000 ffffffff 00 00"), hasAction: true, needs: needsDevice, run: reportPortGroups},
		{name: "REPORT SUPPORTED OPERATION CODES", usage: cdb("a3 0c 87 ff ffff ffffffff 00 00"), hasAction: true, needs: inquires, run: reportOpcodes},
		{name: "REPORT SUPPORTED TASK MANAGEMENT FUNCTIONS", usage: cdb("a3 0d 80 000000 ffffffff 00 00"), hasAction: true, needs: inquires, run: reportFunctions},
	}
}

// blockCommands are those of SBC-3. The class of START STOP UNIT and of PREVENT
// ALLOW MEDIUM REMOVAL depends on the CDB.
func blockCommands() []command {
	const flushes = needsReady | classWrite
	return []command{
		{name: "READ(6)", usage: cdb("08 1fffff ff 00"), needs: needsRead, kind: KindRead, run: read},
		{name: "WRITE(6)", usage: cdb("0a 1fffff ff 00"), needs: needsWrite, kind: KindWrite, run: write},
		{name: "START STOP UNIT", usage: cdb("1b 01 00 0f f7 00"), needs: needsReady, run: startStopUnit},
		{name: "PREVENT ALLOW MEDIUM REMOVAL", usage: cdb("1e 000000 01 00"), needs: needsDevice, run: preventAllow},
		{name: "READ CAPACITY(10)", usage: cdb("25 00 ffffffff 0000 01 00"), needs: needsReady | tellsCapacity, run: readCapacity10},
		{name: "READ(10)", usage: cdb("28 1e ffffffff 1f ffff 00"), needs: needsRead, kind: KindRead, run: read},
		{name: "WRITE(10)", usage: cdb("2a 1a ffffffff 1f ffff 00"), needs: needsWrite, kind: KindWrite, run: write},
		{name: "WRITE AND VERIFY(10)", usage: cdb("2e 12 ffffffff 1f ffff 00"), needs: needsWrite, kind: KindWrite, run: writeAndVerify},
		{name: "VERIFY(10)", usage: cdb("2f 16 ffffffff 1f ffff 00"), needs: needsRead, run: verify},
		{name: "PRE-FETCH(10)", usage: cdb("34 02 ffffffff 1f ffff 00"), needs: needsRead, run: prefetch},
		{name: "SYNCHRONIZE CACHE(10)", usage: cdb("35 06 ffffffff 1f ffff 00"), needs: flushes, kind: KindFlush, run: synchronizeCache},
		{name: "READ DEFECT DATA(10)", usage: cdb("37 00 1f 00000000 ffff 00"), needs: needsRead, run: readDefectData},
		{name: "WRITE SAME(10)", usage: cdb("41 08 ffffffff 1f ffff 00"), needs: needsWrite, run: writeSame},
		{name: "UNMAP", usage: cdb("42 00 00000000 1f ffff 00"), needs: needsWrite | needThin, run: unmap},
		{name: "READ(16)", usage: cdb("88 1e ffffffffffffffff ffffffff 1f 00"), needs: needsRead, kind: KindRead, run: read},
		{name: "COMPARE AND WRITE", usage: cdb("89 1a ffffffffffffffff 000000ff 1f 00"), needs: needsWrite | needCompare, run: compareAndWrite},
		{name: "WRITE(16)", usage: cdb("8a 1a ffffffffffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, run: write},
		{name: "ORWRITE(16)", usage: cdb("8b 1a ffffffffffffffff ffffffff 1f 00"), needs: needsWrite | needLock, kind: KindWrite, run: orWrite},
		{name: "WRITE AND VERIFY(16)", usage: cdb("8e 12 ffffffffffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, run: writeAndVerify},
		{name: "VERIFY(16)", usage: cdb("8f 16 ffffffffffffffff ffffffff 1f 00"), needs: needsRead, run: verify},
		{name: "PRE-FETCH(16)", usage: cdb("90 02 ffffffffffffffff ffffffff 1f 00"), needs: needsRead, run: prefetch},
		{name: "SYNCHRONIZE CACHE(16)", usage: cdb("91 06 ffffffffffffffff ffffffff 1f 00"), needs: flushes, kind: KindFlush, run: synchronizeCache},
		{name: "WRITE SAME(16)", usage: cdb("93 09 ffffffffffffffff ffffffff 1f 00"), needs: needsWrite, run: writeSame},
		{name: "READ CAPACITY(16)", usage: cdb("9e 10 ffffffffffffffff ffffffff 01 00"), hasAction: true, needs: needsReady | tellsCapacity, run: readCapacity16},
		{name: "GET LBA STATUS", usage: cdb("9e 12 ffffffffffffffff ffffffff 00 00"), hasAction: true, needs: needsRead, run: getLBAStatus},
		{name: "READ(12)", usage: cdb("a8 1e ffffffff ffffffff 1f 00"), needs: needsRead, kind: KindRead, run: read},
		{name: "WRITE(12)", usage: cdb("aa 1a ffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, run: write},
		{name: "WRITE AND VERIFY(12)", usage: cdb("ae 12 ffffffff ffffffff 1f 00"), needs: needsWrite, kind: KindWrite, run: writeAndVerify},
		{name: "VERIFY(12)", usage: cdb("af 16 ffffffff ffffffff 1f 00"), needs: needsRead, run: verify},
		{name: "READ DEFECT DATA(12)", usage: cdb("b7 1f ffffffff ffffffff 00 00"), needs: needsRead, run: readDefectData},
	}
}

// reservationCommands leave most conflicts to package reserve.
func reservationCommands() []command {
	type (
		change = reserve.Change
		list   = reserveList
	)
	const needs = needsDevice | needShared
	in := func(name, action string, report func(*Task, *reserve.State) []byte) command {
		return command{
			name: "PERSISTENT RESERVE IN: " + name, usage: cdb("5e" + action + "0000000000 ffff 00"),
			hasAction: true, needs: needs | classPersistent, run: reserveIn(report),
		}
	}
	out := func(name, action string, do func(*change, reserve.Request) error, parse reserveParser) command {
		return command{
			name: "PERSISTENT RESERVE OUT: " + name, usage: cdb("5f" + action + "ff 0000 ffffffff 00"),
			hasAction: true, needs: needs | classPersistent, run: reserveOut(do, parse),
		}
	}
	return []command{
		{name: "RESERVE(6)", usage: cdb("16 00000000 00"), needs: needs | classProbe, run: reserveUnit((*change).ReserveUnit)},
		{name: "RELEASE(6)", usage: cdb("17 00000000 00"), needs: needs, run: reserveUnit((*change).ReleaseUnit)},
		{name: "RESERVE(10)", usage: cdb("56 0000000000000000 00"), needs: needs | classProbe, run: reserveUnit((*change).ReserveUnit)},
		{name: "RELEASE(10)", usage: cdb("57 0000000000000000 00"), needs: needs, run: reserveUnit((*change).ReleaseUnit)},
		in("READ KEYS", "00", readKeys),
		in("READ RESERVATION", "01", readReservation),
		in("REPORT CAPABILITIES", "02", reportCapabilities),
		in("READ FULL STATUS", "03", readFullStatus),
		out("REGISTER", "00", (*change).Register, (*list).parseRegister),
		out("RESERVE", "01", (*change).Reserve, (*list).parseKeys),
		out("RELEASE", "02", (*change).Release, (*list).parseKeys),
		out("CLEAR", "03", (*change).Clear, (*list).parseKeys),
		out("PREEMPT", "04", (*change).Preempt, (*list).parseKeys),
		out("PREEMPT AND ABORT", "05", (*change).PreemptAndAbort, (*list).parseKeys),
		out("REGISTER AND IGNORE EXISTING KEY", "06", (*change).RegisterAndIgnore, (*list).parseRegisterAndIgnore),
		out("REGISTER AND MOVE", "07", (*change).RegisterAndMove, (*list).parseMove),
	}
}
