// Package relay knows as much of the commands of tape drives (SSC-4), changers (SMC-3) and
// optical drives (MMC-6) as it takes to pass them on to a real device safely.
package relay

import (
	"fmt"
	"slices"
	"time"

	"github.com/srptd/srptd/internal/passthru"
)

// Effect is the most that a command can do to a device.
type Effect uint8

// The effects. Those from Spaces on are about a tape's position; an optical drive has only Reads.
const (
	// Changes is for all that is not known to do less, such as a vendor's own commands.
	Changes Effect = iota
	// Observes changes nothing.
	Observes
	// Sets changes a setting, and neither data nor position.
	Sets
	// Spaces moves the tape from wherever it is. Reads and Writes do so too.
	Spaces
	Reads
	Writes
	// Locates moves the tape to a place that does not depend on where it was. Rewinds and Unloads do so too.
	Locates
	Rewinds
	Unloads
)

// Alters reports whether a host that may only read must be refused.
func (e Effect) Alters() bool { return e == Changes || e == Writes }

// Rule is what is known of a command.
type Rule struct {
	Name   string
	Effect Effect
	// Timeout is longer than any host's, since the kernel resets a device that misses it.
	Timeout time.Duration
}

const (
	quick = time.Hour
	slow  = 4 * time.Hour
	// wholeTape is for a command that may pass over all of a tape.
	wholeTape = 48 * time.Hour
)

// The operation codes that get more than a Rule.
const (
	TestUnitReady   = 0x00
	RequestSense    = 0x03
	readBlockLimits = 0x05
	read6           = 0x08
	write6          = 0x0a
	writeFilemarks  = 0x10
	space6          = 0x11
	modeSelect6     = 0x15
	modeSense6      = 0x1a
	loadUnload      = 0x1b
	preventAllow    = 0x1e
	read10          = 0x28
	readPosition    = 0x34
	modeSelect10    = 0x55
	modeSense10     = 0x5a
	space16         = 0x91
	read12          = 0xa8
)

var common = map[byte]Rule{
	TestUnitReady: {"TEST UNIT READY", Observes, quick},
	RequestSense:  {"REQUEST SENSE", Observes, quick},
	modeSelect6:   {"MODE SELECT(6)", Sets, slow},
	modeSense6:    {"MODE SENSE(6)", Observes, quick},
	0x1c:          {"RECEIVE DIAGNOSTIC RESULTS", Observes, quick},
	0x1d:          {"SEND DIAGNOSTIC", Changes, wholeTape},
	preventAllow:  {"PREVENT ALLOW MEDIUM REMOVAL", Sets, quick},
	0x3b:          {"WRITE BUFFER", Changes, slow},
	0x4c:          {"LOG SELECT", Changes, quick},
	0x4d:          {"LOG SENSE", Observes, quick},
	modeSelect10:  {"MODE SELECT(10)", Sets, slow},
	modeSense10:   {"MODE SENSE(10)", Observes, quick},
	0x8c:          {"READ ATTRIBUTE", Observes, quick},
	0x8d:          {"WRITE ATTRIBUTE", Changes, quick},
	0xa2:          {"SECURITY PROTOCOL IN", Observes, quick},
	0xb5:          {"SECURITY PROTOCOL OUT", Changes, quick},
}

var byType = map[passthru.Type]map[byte]Rule{
	passthru.Tape: {
		0x01:            {"REWIND", Rewinds, slow},
		0x04:            {"FORMAT MEDIUM", Changes, wholeTape},
		readBlockLimits: {"READ BLOCK LIMITS", Observes, quick},
		read6:           {"READ(6)", Reads, quick},
		write6:          {"WRITE(6)", Writes, quick},
		0x0f:            {"READ REVERSE(6)", Reads, quick},
		writeFilemarks:  {"WRITE FILEMARKS(6)", Writes, slow},
		space6:          {"SPACE(6)", Spaces, wholeTape},
		0x13:            {"VERIFY(6)", Reads, wholeTape},
		0x19:            {"ERASE(6)", Writes, wholeTape},
		loadUnload:      {"LOAD UNLOAD", Rewinds, slow},
		0x2b:            {"LOCATE(10)", Locates, wholeTape},
		readPosition:    {"READ POSITION", Observes, quick},
		0x44:            {"REPORT DENSITY SUPPORT", Observes, quick},
		0x80:            {"WRITE FILEMARKS(16)", Writes, slow},
		0x88:            {"READ(16)", Reads, quick},
		0x8a:            {"WRITE(16)", Writes, quick},
		0x8f:            {"VERIFY(16)", Reads, wholeTape},
		space16:         {"SPACE(16)", Spaces, wholeTape},
		0x92:            {"LOCATE(16)", Locates, wholeTape},
		0x93:            {"ERASE(16)", Writes, wholeTape},
		0xa3:            {"MAINTENANCE IN", Observes, quick},
	},
	passthru.Changer: {
		0x07: {"INITIALIZE ELEMENT STATUS", Sets, slow},
		0x2b: {"POSITION TO ELEMENT", Changes, slow},
		0x37: {"INITIALIZE ELEMENT STATUS WITH RANGE", Sets, slow},
		0xa3: {"MAINTENANCE IN", Observes, quick},
		0xa5: {"MOVE MEDIUM", Changes, slow},
		0xa6: {"EXCHANGE MEDIUM", Changes, slow},
		0xb8: {"READ ELEMENT STATUS", Observes, slow},
	},
	passthru.Optical: {
		loadUnload: {"START STOP UNIT", Sets, quick},
		0x25:       {"READ CAPACITY", Observes, quick},
		read10:     {"READ(10)", Reads, quick},
		0x42:       {"READ SUB-CHANNEL", Observes, quick},
		0x43:       {"READ TOC/PMA/ATIP", Observes, quick},
		0x46:       {"GET CONFIGURATION", Observes, quick},
		0x4a:       {"GET EVENT STATUS NOTIFICATION", Observes, quick},
		0x51:       {"READ DISC INFORMATION", Observes, quick},
		0x52:       {"READ TRACK INFORMATION", Observes, quick},
		read12:     {"READ(12)", Reads, quick},
		0xac:       {"GET PERFORMANCE", Observes, quick},
		0xad:       {"READ DISC STRUCTURE", Observes, quick},
		0xbb:       {"SET CD SPEED", Sets, quick},
		0xbe:       {"READ CD", Reads, quick},
	},
}

// RuleFor returns the rule for a command to a device of that type.
func RuleFor(kind passthru.Type, cdb *[16]byte) Rule {
	rule, known := byType[kind][cdb[0]]
	if !known {
		rule, known = common[cdb[0]]
	}
	const toEndOfData, load = 0x03, 0x01
	switch op := cdb[0]; {
	case !known:
		return Rule{fmt.Sprintf("operation code %#02x", op), Changes, wholeTape}
	case op == preventAllow && cdb[4]&0x03 == 0: // Hosts allow removal even after they have unloaded.
		rule.Effect = Observes
	case kind != passthru.Tape:
	case (op == space6 || op == space16) && cdb[1]&0x0f == toEndOfData:
		rule.Effect = Locates
	case op == loadUnload && cdb[4]&load == 0:
		rule.Effect = Unloads
	case op == writeFilemarks && count(cdb) == 0: // It only empties the drive's buffer.
		rule.Effect = Sets
	}
	return rule
}

// count is the length field of a tape's six-byte commands.
func count(cdb *[16]byte) int { return int(cdb[2])<<16 | int(cdb[3])<<8 | int(cdb[4]) }

// BlockLength returns the length of the one block that a tape command reads or writes, or else 0.
func BlockLength(kind passthru.Type, cdb *[16]byte) (in, out int) {
	const fixed = 0x01
	switch {
	case kind != passthru.Tape || cdb[1]&fixed != 0:
	case cdb[0] == read6:
		in = count(cdb)
	case cdb[0] == write6:
		out = count(cdb)
	}
	return in, out
}

// Length returns the length of a CDB, which SRP does not carry, or 0 for one of more than 16 bytes.
// standard says that its last byte is known to be the CONTROL byte.
func Length(cdb *[16]byte) (length int, standard bool) {
	if group := cdb[0] >> 5; group < 6 {
		return [...]int{6, 10, 10, 0, 16, 12}[group], true
	}
	for _, length := range []int{10, 12} { // Linux too takes a vendor's command to have 10 bytes.
		if !slices.ContainsFunc(cdb[length:], func(b byte) bool { return b != 0 }) {
			return length, false
		}
	}
	return 16, false
}
