// Package explain puts SCSI commands and their outcomes into words. It takes any bytes, and gives printable ASCII.
package explain

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/activity"
)

// command is how one kind of CDB is shown.
type command struct {
	name   string
	fields []field
}

// field returns a part of a CDB as "name=value", as the name of a flag that is set, or as nothing.
type field func(cdb *[16]byte) string

func read(cdb *[16]byte, offset, length int) (value uint64) {
	for _, b := range cdb[offset : offset+length] {
		value = value<<8 | uint64(b)
	}
	return value
}

func number(name string, offset, length int) field {
	return func(cdb *[16]byte) string { return name + "=" + strconv.FormatUint(read(cdb, offset, length), 10) }
}

// signed is a number in two's complement, such as a count that moves a tape backwards.
func signed(name string, offset, length int) field {
	spare := 64 - 8*length
	return func(cdb *[16]byte) string {
		return name + "=" + strconv.FormatInt(int64(read(cdb, offset, length)<<spare)>>spare, 10)
	}
}

func code(name string, offset int, mask byte) field {
	return func(cdb *[16]byte) string { return fmt.Sprintf("%s=0x%02x", name, cdb[offset]&mask) }
}

func flag(name string, offset int, mask byte) field {
	return when(offset, mask, func(*[16]byte) string { return name })
}

// when shows a field only if one of those bits is set.
func when(offset int, mask byte, shown field) field {
	return func(cdb *[16]byte) string {
		if cdb[offset]&mask == 0 {
			return ""
		}
		return shown(cdb)
	}
}

// shortRange is that of a disk's READ(6) and WRITE(6), where a length of 0 means 256.
func shortRange(cdb *[16]byte) string {
	return fmt.Sprintf("lba=%d blocks=%d", read(cdb, 1, 3)&0x1fffff, int(cdb[4]-1)+1)
}

func is(name string, fields ...field) command { return command{name, fields} }

// CDB returns the name of a command to that type of device, and its chief fields, such as "lba=8 blocks=1 fua".
func CDB(device activity.Device, cdb *[16]byte) (name, fields string) {
	found, known := withAction[[2]byte{cdb[0], cdb[1] & 0x1f}]
	if own, ok := ofDevice[device][cdb[0]]; ok {
		found, known = own, true
	}
	if !known {
		found, known = primary[cdb[0]]
	}
	if !known && (device == activity.Disk || device == activity.Optical) {
		found, known = block[cdb[0]]
	}
	if !known {
		return fmt.Sprintf("OPCODE 0x%02x", cdb[0]), fmt.Sprintf("cdb=%x", Trim(cdb))
	}
	var parts []string
	for _, f := range found.fields {
		if part := f(cdb); part != "" {
			parts = append(parts, part)
		}
	}
	return found.name, strings.Join(parts, " ")
}

// Trim returns a CDB without its padding. The group of the operation code gives its length (SPC-4 4.2.5.1).
func Trim(cdb *[16]byte) []byte { return cdb[:[8]int{6, 10, 10, 16, 16, 12, 16, 16}[cdb[0]>>5]] }

// Function returns the name of a task management function.
func Function(f activity.Function) string {
	switch f {
	case activity.AbortTask:
		return "ABORT TASK"
	case activity.AbortTaskSet:
		return "ABORT TASK SET"
	case activity.ClearTaskSet:
		return "CLEAR TASK SET"
	case activity.LogicalUnitReset:
		return "LOGICAL UNIT RESET"
	default:
		return "UNSUPPORTED TASK MANAGEMENT"
	}
}
