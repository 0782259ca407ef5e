package explain

import (
	"fmt"

	"github.com/srptd/srptd/internal/activity"
)

var statuses = map[activity.Status]string{
	0x00: "GOOD", 0x02: "CHECK CONDITION", 0x04: "CONDITION MET", 0x08: "BUSY",
	0x18: "RESERVATION CONFLICT", 0x28: "TASK SET FULL", 0x30: "ACA ACTIVE", 0x40: "TASK ABORTED",
}

// Status names the status of a command.
func Status(s activity.Status) string {
	if name, known := statuses[s]; known {
		return name
	}
	return fmt.Sprintf("STATUS 0x%02x", uint8(s))
}

// Response names the outcome of a task management function, numbered as in package scsi.
func Response(s activity.Status) string {
	if names := []string{"FUNCTION COMPLETE", "FUNCTION REJECTED", "INCORRECT LUN"}; int(s) < len(names) {
		return names[s]
	}
	return fmt.Sprintf("RESPONSE 0x%02x", uint8(s))
}

var keys = [16]string{
	"NO SENSE", "RECOVERED ERROR", "NOT READY", "MEDIUM ERROR", "HARDWARE ERROR", "ILLEGAL REQUEST", "UNIT ATTENTION", "DATA PROTECT",
	"BLANK CHECK", "VENDOR SPECIFIC", "COPY ABORTED", "ABORTED COMMAND", "SENSE KEY 0xc", "VOLUME OVERFLOW", "MISCOMPARE", "COMPLETED",
}

// SenseCode gives the numbers of a sense, such as "03/11/00".
func SenseCode(s activity.Sense) string {
	return fmt.Sprintf("%02X/%02X/%02X", s.Key(), s.Code()>>8, s.Code()&0xff)
}

// Sense gives its words, such as "MEDIUM ERROR: unrecovered read error". A code that is not known has only its key.
func Sense(s activity.Sense) string {
	text := keys[s.Key()]
	if words, known := codes[s.Code()]; known {
		text += ": " + words
	}
	for i, name := range []string{"filemark", "end of medium", "block of another length"} {
		if s&(activity.Filemark>>i) != 0 {
			text += ", " + name
		}
	}
	return text
}

// codes has all that srptd gives, and the usual ones of tapes, changers and optical drives.
var codes = map[uint16]string{
	0x0001: "filemark detected",
	0x0002: "end of partition or medium detected",
	0x0004: "beginning of partition or medium detected",
	0x0005: "end of data detected",
	0x0016: "operation in progress",
	0x0017: "cleaning requested",
	0x0400: "logical unit not ready",
	0x0401: "logical unit is becoming ready",
	0x0402: "initializing command required",
	0x0403: "manual intervention required",
	0x0407: "operation in progress",
	0x040a: "target port is changing its state",
	0x040b: "target port is in standby",
	0x040c: "target port is unavailable",
	0x0800: "logical unit communication failure",
	0x0801: "logical unit communication timeout",
	0x0804: "unreachable copy target",
	0x0c00: "write error",
	0x0d02: "copy target not reachable",
	0x0e03: "invalid field in command information unit",
	0x1100: "unrecovered read error",
	0x1400: "recorded entity not found",
	0x1403: "end of data not found",
	0x1501: "mechanical positioning error",
	0x1a00: "parameter list length error",
	0x1d00: "miscompare during verify",
	0x2000: "invalid command operation code",
	0x2100: "logical block address out of range",
	0x2101: "invalid element address",
	0x2400: "invalid field in CDB",
	0x2500: "logical unit not supported",
	0x2600: "invalid field in parameter list",
	0x2604: "invalid release of persistent reservation",
	0x2606: "too many target descriptors",
	0x2607: "unsupported target descriptor type",
	0x2608: "too many segment descriptors",
	0x2609: "unsupported segment descriptor type",
	0x260a: "unexpected inexact segment",
	0x260b: "inline data length exceeded",
	0x2700: "write protected",
	0x2701: "hardware write protected",
	0x2702: "software write protected",
	0x2707: "space allocation failed",
	0x2800: "became ready, medium may have changed",
	0x2801: "import or export element accessed",
	0x2900: "power on or reset occurred",
	0x2901: "power on occurred",
	0x2902: "bus reset occurred",
	0x2903: "logical unit reset occurred",
	0x2907: "I_T nexus loss occurred",
	0x2a01: "mode parameters changed",
	0x2a03: "reservations preempted",
	0x2a04: "reservations released",
	0x2a05: "registrations preempted",
	0x2a06: "asymmetric access state changed",
	0x2a09: "capacity data has changed",
	0x2c00: "command sequence error",
	0x3000: "incompatible medium installed",
	0x3001: "cannot read medium, unknown format",
	0x3002: "cannot read medium, incompatible format",
	0x3003: "cleaning cartridge installed",
	0x3100: "medium format corrupted",
	0x3807: "thin provisioning soft threshold reached",
	0x3900: "saving parameters not supported",
	0x3a00: "medium not present",
	0x3a01: "medium not present, tray closed",
	0x3a02: "medium not present, tray open",
	0x3b00: "sequential positioning error",
	0x3b0d: "destination element is full",
	0x3b0e: "source element is empty",
	0x3e03: "logical unit failed self-test",
	0x3f03: "inquiry data has changed",
	0x3f0e: "reported LUNs data has changed",
	0x4400: "internal target failure",
	0x4900: "invalid message",
	0x5000: "write append error",
	0x5100: "erase failure",
	0x5300: "medium load or eject failed",
	0x5302: "medium removal prevented",
	0x5504: "insufficient registration resources",
	0x5d00: "failure prediction threshold exceeded",
	0x5d01: "media failure prediction threshold exceeded",
	0x5d02: "logical unit failure prediction threshold exceeded",
	0x6400: "illegal mode for this track",
}
