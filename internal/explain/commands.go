package explain

import "github.com/srptd/srptd/internal/activity"

var (
	lba32, lba64                 = number("lba", 2, 4), number("lba", 2, 8)
	blocks10, blocks12, blocks16 = number("blocks", 7, 2), number("blocks", 6, 4), number("blocks", 10, 4)
	length6, length10            = number("length", 4, 1), number("length", 7, 2)
	length12, length16           = number("length", 6, 4), number("length", 10, 4)

	fua, unmaps     = flag("fua", 1, 0x08), flag("unmap", 1, 0x08)
	immediate       = flag("immed", 1, 0x01)
	page, subpage   = code("page", 2, 0x3f), when(3, 0xff, code("subpage", 3, 0xff))
	reservationType = code("type", 2, 0x0f)
	fixedBlocks     = flag("fixed", 1, 0x01)
)

// primary has the commands of every type of device (SPC-4).
var primary = map[byte]command{
	0x00: is("TEST UNIT READY"),
	0x03: is("REQUEST SENSE", length6),
	0x12: is("INQUIRY", when(1, 0x01, code("page", 2, 0xff)), number("length", 3, 2)),
	0x15: is("MODE SELECT(6)", length6),
	0x16: is("RESERVE(6)"),
	0x17: is("RELEASE(6)"),
	0x1a: is("MODE SENSE(6)", page, subpage, length6),
	0x1c: is("RECEIVE DIAGNOSTIC RESULTS", code("page", 2, 0xff)),
	0x1d: is("SEND DIAGNOSTIC", flag("selftest", 1, 0xe4)),
	0x1e: is("PREVENT ALLOW MEDIUM REMOVAL", code("prevent", 4, 0x03)),
	0x3b: is("WRITE BUFFER", code("mode", 1, 0x1f), number("length", 6, 3)),
	0x3c: is("READ BUFFER", code("mode", 1, 0x1f), number("length", 6, 3)),
	0x4c: is("LOG SELECT", page, subpage),
	0x4d: is("LOG SENSE", page, subpage, length10),
	0x55: is("MODE SELECT(10)", length10),
	0x56: is("RESERVE(10)"),
	0x57: is("RELEASE(10)"),
	0x5a: is("MODE SENSE(10)", page, subpage, length10),
	0x8c: is("READ ATTRIBUTE", code("action", 1, 0x1f)),
	0x8d: is("WRITE ATTRIBUTE", length16),
	0xa0: is("REPORT LUNS", length12),
	0xa2: is("SECURITY PROTOCOL IN", code("protocol", 1, 0xff)),
	0xb5: is("SECURITY PROTOCOL OUT", code("protocol", 1, 0xff)),
}

// withAction has those that share an operation code, by that and their service action.
var withAction = map[[2]byte]command{
	{0x5e, 0x00}: is("PERSISTENT RESERVE IN: READ KEYS"),
	{0x5e, 0x01}: is("PERSISTENT RESERVE IN: READ RESERVATION"),
	{0x5e, 0x02}: is("PERSISTENT RESERVE IN: REPORT CAPABILITIES"),
	{0x5e, 0x03}: is("PERSISTENT RESERVE IN: READ FULL STATUS"),
	{0x5f, 0x00}: is("PERSISTENT RESERVE OUT: REGISTER"),
	{0x5f, 0x01}: is("PERSISTENT RESERVE OUT: RESERVE", reservationType),
	{0x5f, 0x02}: is("PERSISTENT RESERVE OUT: RELEASE", reservationType),
	{0x5f, 0x03}: is("PERSISTENT RESERVE OUT: CLEAR"),
	{0x5f, 0x04}: is("PERSISTENT RESERVE OUT: PREEMPT", reservationType),
	{0x5f, 0x05}: is("PERSISTENT RESERVE OUT: PREEMPT AND ABORT", reservationType),
	{0x5f, 0x06}: is("PERSISTENT RESERVE OUT: REGISTER AND IGNORE EXISTING KEY"),
	{0x5f, 0x07}: is("PERSISTENT RESERVE OUT: REGISTER AND MOVE"),
	{0x83, 0x00}: is("EXTENDED COPY(LID1)", length16),
	{0x83, 0x10}: is("POPULATE TOKEN"),
	{0x83, 0x11}: is("WRITE USING TOKEN"),
	{0x84, 0x00}: is("RECEIVE COPY STATUS(LID1)", number("list", 2, 1)),
	{0x84, 0x03}: is("RECEIVE COPY OPERATING PARAMETERS"),
	{0x9e, 0x10}: is("READ CAPACITY(16)"),
	{0x9e, 0x12}: is("GET LBA STATUS", lba64),
	{0xa3, 0x0a}: is("REPORT TARGET PORT GROUPS"),
	{0xa3, 0x0c}: is("REPORT SUPPORTED OPERATION CODES", when(2, 0x07, code("opcode", 3, 0xff))),
	{0xa3, 0x0d}: is("REPORT SUPPORTED TASK MANAGEMENT FUNCTIONS"),
	{0xa3, 0x0f}: is("REPORT TIMESTAMP"),
	{0xa4, 0x0a}: is("SET TARGET PORT GROUPS"),
}

// block has those of disks (SBC-3), most of which an optical drive has too.
var block = map[byte]command{
	0x04: is("FORMAT UNIT"),
	0x08: is("READ(6)", shortRange),
	0x0a: is("WRITE(6)", shortRange),
	0x1b: is("START STOP UNIT", flag("start", 4, 0x01), flag("loej", 4, 0x02), when(4, 0xf0, code("power", 4, 0xf0))),
	0x25: is("READ CAPACITY(10)"),
	0x28: is("READ(10)", lba32, blocks10, fua),
	0x2a: is("WRITE(10)", lba32, blocks10, fua),
	0x2b: is("SEEK(10)", lba32),
	0x2e: is("WRITE AND VERIFY(10)", lba32, blocks10),
	0x2f: is("VERIFY(10)", lba32, blocks10),
	0x34: is("PRE-FETCH(10)", lba32, blocks10),
	0x35: is("SYNCHRONIZE CACHE(10)", lba32, blocks10),
	0x37: is("READ DEFECT DATA(10)"),
	0x41: is("WRITE SAME(10)", lba32, blocks10, unmaps),
	0x42: is("UNMAP", length10),
	0x48: is("SANITIZE"),
	0x85: is("ATA PASS-THROUGH(16)"),
	0x88: is("READ(16)", lba64, blocks16, fua),
	0x89: is("COMPARE AND WRITE", lba64, number("blocks", 13, 1), fua),
	0x8a: is("WRITE(16)", lba64, blocks16, fua),
	0x8b: is("ORWRITE(16)", lba64, blocks16, fua),
	0x8e: is("WRITE AND VERIFY(16)", lba64, blocks16),
	0x8f: is("VERIFY(16)", lba64, blocks16),
	0x90: is("PRE-FETCH(16)", lba64, blocks16),
	0x91: is("SYNCHRONIZE CACHE(16)", lba64, blocks16),
	0x93: is("WRITE SAME(16)", lba64, blocks16, unmaps),
	0x9c: is("WRITE ATOMIC(16)", lba64, number("blocks", 12, 2), fua),
	0xa1: is("ATA PASS-THROUGH(12)"),
	0xa8: is("READ(12)", lba32, blocks12, fua),
	0xaa: is("WRITE(12)", lba32, blocks12, fua),
	0xae: is("WRITE AND VERIFY(12)", lba32, blocks12),
	0xaf: is("VERIFY(12)", lba32, blocks12),
	0xb7: is("READ DEFECT DATA(12)"),
}

// ofDevice has those of one type of device (SSC-4, SMC-3, MMC-6), which come before all others.
var ofDevice = map[activity.Device]map[byte]command{
	activity.Tape: {
		0x01: is("REWIND", immediate),
		0x04: is("FORMAT MEDIUM"),
		0x05: is("READ BLOCK LIMITS"),
		0x08: is("READ(6)", number("length", 2, 3), fixedBlocks),
		0x0a: is("WRITE(6)", number("length", 2, 3), fixedBlocks),
		0x0b: is("SET CAPACITY"),
		0x0f: is("READ REVERSE(6)", number("length", 2, 3), fixedBlocks),
		0x10: is("WRITE FILEMARKS(6)", number("count", 2, 3), immediate),
		0x11: is("SPACE(6)", code("code", 1, 0x0f), signed("count", 2, 3)),
		0x13: is("VERIFY(6)", number("length", 2, 3), fixedBlocks),
		0x14: is("RECOVER BUFFERED DATA"),
		0x19: is("ERASE(6)", flag("long", 1, 0x01)),
		0x1b: is("LOAD UNLOAD", code("load", 4, 0x01), immediate),
		0x2b: is("LOCATE(10)", number("position", 3, 4), immediate),
		0x34: is("READ POSITION", code("form", 1, 0x1f)),
		0x44: is("REPORT DENSITY SUPPORT"),
		0x80: is("WRITE FILEMARKS(16)", number("count", 12, 3)),
		0x82: is("ALLOW OVERWRITE"),
		0x88: is("READ(16)", number("length", 12, 3), fixedBlocks),
		0x8a: is("WRITE(16)", number("length", 12, 3), fixedBlocks),
		0x91: is("SPACE(16)", code("code", 1, 0x0f), signed("count", 4, 8)),
		0x92: is("LOCATE(16)", number("position", 4, 8), immediate),
		0x93: is("ERASE(16)"),
	},
	activity.Changer: {
		0x07: is("INITIALIZE ELEMENT STATUS"),
		0x1b: is("OPEN/CLOSE IMPORT/EXPORT ELEMENT", number("element", 2, 2)),
		0x2b: is("POSITION TO ELEMENT", number("to", 4, 2)),
		0x37: is("INITIALIZE ELEMENT STATUS WITH RANGE", number("first", 2, 2), number("count", 6, 2)),
		0xa5: is("MOVE MEDIUM", number("from", 4, 2), number("to", 6, 2)),
		0xa6: is("EXCHANGE MEDIUM", number("from", 4, 2), number("to", 6, 2), number("then", 8, 2)),
		0xb5: is("REQUEST VOLUME ELEMENT ADDRESS"),
		0xb6: is("SEND VOLUME TAG"),
		0xb8: is("READ ELEMENT STATUS", code("type", 1, 0x0f), number("first", 2, 2), number("count", 4, 2)),
	},
	activity.Optical: {
		0x23: is("READ FORMAT CAPACITIES"),
		0x42: is("READ SUB-CHANNEL"),
		0x43: is("READ TOC/PMA/ATIP", code("format", 2, 0x0f), number("track", 6, 1)),
		0x46: is("GET CONFIGURATION", number("feature", 2, 2)),
		0x4a: is("GET EVENT STATUS NOTIFICATION", code("classes", 4, 0xff)),
		0x51: is("READ DISC INFORMATION"),
		0x52: is("READ TRACK INFORMATION", number("address", 2, 4)),
		0x53: is("RESERVE TRACK"),
		0x5b: is("CLOSE TRACK/SESSION"),
		0x5c: is("READ BUFFER CAPACITY"),
		0xa1: is("BLANK"),
		0xa4: is("REPORT KEY"),
		0xa7: is("SET READ AHEAD"),
		0xac: is("GET PERFORMANCE"),
		0xad: is("READ DISC STRUCTURE", code("format", 7, 0xff)),
		0xb6: is("SET STREAMING"),
		0xb9: is("READ CD MSF"),
		0xbb: is("SET CD SPEED"),
		0xbd: is("MECHANISM STATUS"),
		0xbe: is("READ CD", lba32, number("blocks", 6, 3)),
	},
}
