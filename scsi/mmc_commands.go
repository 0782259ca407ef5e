package scsi

import (
	"slices"

	"github.com/srptd/srptd/scsi/internal/cdb"
	"github.com/srptd/srptd/scsi/internal/mmc"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// opticalCommands are all those of a CD-ROM drive (MMC-6). It shares the first with disks.
func opticalCommands() []spec {
	shared := []string{
		"TEST UNIT READY", "REQUEST SENSE", "INQUIRY", "SEND DIAGNOSTIC", "REPORT LUNS", "REPORT TARGET PORT GROUPS",
		"REPORT SUPPORTED OPERATION CODES", "REPORT SUPPORTED TASK MANAGEMENT FUNCTIONS",
		"READ CAPACITY(10)", "READ CAPACITY(16)", "READ(6)", "READ(10)", "READ(12)", "READ(16)", "SYNCHRONIZE CACHE(10)",
	}
	rows := slices.DeleteFunc(slices.Concat(primaryCommands(), blockCommands()), func(s spec) bool { return !slices.Contains(shared, s.name) })
	// A host polls with the commands that have these needs, and must not lose a unit attention to them.
	const polls = needUnit | needAvailable
	const inquires, controls = needsDevice | classRead, needsDevice | classWrite
	return slices.Concat(rows, reservationCommands(), []spec{
		{name: "MODE SELECT(6)", Layout: cdb.Plain("15 10 0000 ff 00"), needs: controls, start: driveModeSelect},
		{name: "MODE SENSE(6)", Layout: cdb.Plain("1a 08 ff ff ff 00"), needs: inquires, start: driveModeSense},
		{name: "START STOP UNIT", Layout: cdb.Plain("1b 01 00 00 f3 00"), needs: needsDevice | needActive, start: startStopDrive},
		{name: "PREVENT ALLOW MEDIUM REMOVAL", Layout: cdb.Plain("1e 000000 03 00"), needs: needsDevice | needActive, start: lockDrive},
		{name: "READ FORMAT CAPACITIES", Layout: cdb.Plain("23 000000000000 ffff 00"), needs: needsRead, start: ofDisc(mmc.Disc.Capacities, 7)},
		{name: "SEEK(10)", Layout: cdb.Plain("2b 00 ffffffff 000000 00"), needs: needsRead, start: seek},
		{name: "READ SUB-CHANNEL", Layout: cdb.Plain("42 02 40 ff 0000 ff ffff 00"), needs: needsRead, start: ofDisc(mmc.Disc.SubChannel, 7)},
		{name: "READ TOC/PMA/ATIP", Layout: cdb.Plain("43 02 0f 000000 ff ffff 00"), needs: needsRead, start: ofDisc(mmc.Disc.Contents, 7)},
		{name: "GET CONFIGURATION", Layout: cdb.Plain("46 03 ffff 000000 ffff 00"), needs: polls, start: ofDrive(mmc.Drive.Configuration, 7)},
		{name: "GET EVENT STATUS NOTIFICATION", Layout: cdb.Plain("4a 01 0000 ff 0000 ffff 00"), needs: polls, start: getEvent},
		{name: "READ DISC INFORMATION", Layout: cdb.Plain("51 00 0000000000 ffff 00"), needs: needsRead, start: ofDisc(mmc.Disc.Information, 7)},
		{name: "READ TRACK INFORMATION", Layout: cdb.Plain("52 03 ffffffff 00 ffff 00"), needs: needsRead, start: ofDisc(mmc.Disc.Track, 7)},
		{name: "MODE SELECT(10)", Layout: cdb.Plain("55 10 0000000000 ffff 00"), needs: controls, start: driveModeSelect},
		{name: "MODE SENSE(10)", Layout: cdb.Plain("5a 18 ff ff 000000 ffff 00"), needs: inquires, start: driveModeSense},
		{name: "GET PERFORMANCE", Layout: cdb.Plain("ac 1f ffffffff 0000 ffff ff 00"), needs: inquires, start: getPerformance},
		{name: "READ DISC STRUCTURE", Layout: cdb.Plain("ad 00 ffffffff ff ff ffff c0 00"), needs: needsRead, start: ofDisc(mmc.Disc.Structure, 8)},
		// A drive picks the nearest speed that it has, and this has one.
		{name: "SET CD SPEED", Layout: cdb.Plain("bb 03 ffff ffff 0000000000 00"), needs: inquires, start: (*Task).succeed},
		{name: "MECHANISM STATUS", Layout: cdb.Plain("bd 00000000000000 ffff 00 00"), needs: inquires, start: ofDrive(mmc.Drive.Mechanism, 8)},
		{name: "READ CD", Layout: cdb.Plain("be 1e ffffffff ffffff 10 00 00"), needs: needsRead, kind: KindRead, start: readCD},
	})
}

// drive returns the drive as it is now, which may be later than the task's state.
func (t *Task) drive() mmc.Drive {
	d := t.unit.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.driveLocked()
}

func (d *Disk) driveLocked() mmc.Drive {
	s := d.state.Load()
	drive := mmc.Drive{Open: s.tray.Open, Locked: len(d.lockersLocked()) != 0}
	if s.loaded() {
		drive.Disc = mmc.DiscOf(s.blocks)
	}
	return drive
}

func (t *Task) replyOrFail(data []byte, problem sense.Data, allocation int) {
	if problem.Failed() {
		t.fail(problem)
	} else {
		t.reply(data, allocation)
	}
}

// ofDisc returns the start of a command that describes the disc, and has two bytes of allocation length at that offset.
func ofDisc(answer func(mmc.Disc, *cdb.CDB) ([]byte, sense.Data), allocationField int) stage {
	return func(t *Task) {
		data, problem := answer(mmc.DiscOf(t.state.blocks), &t.CDB)
		t.replyOrFail(data, problem, int(be.Uint16(t.CDB[allocationField:])))
	}
}

// ofDrive is ofDisc for a command that describes the drive.
func ofDrive(answer func(mmc.Drive, *cdb.CDB) ([]byte, sense.Data), allocationField int) stage {
	return func(t *Task) {
		data, problem := answer(t.drive(), &t.CDB)
		t.replyOrFail(data, problem, int(be.Uint16(t.CDB[allocationField:])))
	}
}

// getPerformance has a count of descriptors in place of an allocation length.
func getPerformance(t *Task) {
	data, problem := t.drive().Performance(&t.CDB)
	t.replyOrFail(data, problem, len(data))
}

func driveModeSense(t *Task) {
	allocation, ten := t.modeLength()
	data, problem := t.drive().ModeSense(&t.CDB, ten)
	t.replyOrFail(data, problem, allocation)
}

func driveModeSelect(t *Task) {
	length, ten := t.modeLength()
	t.receive(length, length, func(t *Task) {
		if problem := t.drive().CheckSelect(t.dataOut(), ten); length != 0 && problem.Failed() {
			t.fail(problem)
		} else {
			t.succeed()
		}
	})
}

// getEvent (MMC-6 6.7) reports the nexus's last media event, and forgets it once the host has had room for it.
func getEvent(t *Task) {
	const polled = 0x01
	allocation := int(be.Uint16(t.CDB[7:]))
	switch {
	case t.CDB[1]&polled == 0:
		t.fail(sense.BadField(1, 0))
	case t.CDB[4]&mmc.MediaClass == 0:
		t.reply(mmc.NoEvents(), allocation)
	default:
		d := t.unit.disk
		d.mu.Lock()
		data := d.driveLocked().Notification(t.unit.mediaEvent)
		if min(allocation, t.InLength) >= mmc.EventLength {
			t.unit.mediaEvent = mmc.NoChange
		}
		d.mu.Unlock()
		t.reply(data, allocation)
	}
}

func seek(t *Task) {
	if t.state.contains(uint64(be.Uint32(t.CDB[2:])), 1) {
		t.succeed()
	} else {
		t.failWith(sense.LBAOutOfRange)
	}
}

// readCD (MMC-6 6.20) gives only the user data. An image has no headers, error correction or sub-channels.
func readCD(t *Task) {
	const anyType, mode1, userData, lengthField = 0, 2, 0x10, 6
	lba, blocks := uint64(be.Uint32(t.CDB[2:])), uint64(be.Uint32(t.CDB[5:])&0xffffff)
	switch sectorType := t.CDB[1] >> 2; {
	case sectorType != anyType && sectorType != mode1:
		t.failWith(sense.IllegalTrackMode)
	case !t.aimWithin(lba, blocks, MaxTransfer, lengthField):
	case t.CDB[9]&userData == 0:
		t.succeed()
	default:
		t.readExtent()
	}
}
