package explain_test

import (
	"encoding/hex"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/explain"
)

func unhex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestCDB(t *testing.T) {
	for _, c := range []struct {
		device    activity.Device
		cdb, want string
	}{
		{activity.Disk, "2a 08 00000100 00 0008 00", "WRITE(10) lba=256 blocks=8 fua"},
		{activity.Disk, "88 00 ffffffffffffffff 00000001 00 00", "READ(16) lba=18446744073709551615 blocks=1"},
		{activity.Disk, "08 e00010 00 00", "READ(6) lba=16 blocks=256"},
		{activity.Disk, "9c 00 0000000000000020 0000 0010 00 00", "WRITE ATOMIC(16) lba=32 blocks=16"},
		{activity.Disk, "12 01 83 00fe 00", "INQUIRY page=0x83 length=254"},
		{activity.Disk, "5f 05 05 0000 00000018 00", "PERSISTENT RESERVE OUT: PREEMPT AND ABORT type=0x05"},
		{activity.Disk, "5f 1f", "OPCODE 0x5f cdb=5f1f0000000000000000"},
		{activity.Tape, "08 00 010000 00", "READ(6) length=65536"},
		{activity.Tape, "11 01 ffffff 00", "SPACE(6) code=0x01 count=-1"},
		{activity.Changer, "a5 00 0001 0400 0100 0000 00 00", "MOVE MEDIUM from=1024 to=256"},
		{activity.Optical, "1b 00 0000 02 00", "START STOP UNIT loej"},
		{activity.Unknown, "08 00 010000 00", "OPCODE 0x08 cdb=080001000000"},
	} {
		var cdb [16]byte
		copy(cdb[:], unhex(t, c.cdb))
		if name, fields := explain.CDB(c.device, &cdb); name+" "+fields != c.want {
			t.Errorf("%s is %q %q, want %q", c.cdb, name, fields, c.want)
		}
	}
}

func TestSense(t *testing.T) {
	for data, want := range map[string]string{
		"f0 00 03 00000009 0a 00000000 11 00": "03/11/00 MEDIUM ERROR: unrecovered read error",
		"72 05 21 00":                         "05/21/00 ILLEGAL REQUEST: logical block address out of range",
		"70 00 20":                            "00/00/00 NO SENSE, block of another length",
		"72 00 00 01 000000 04 04 02 00 80":   "00/00/01 NO SENSE: filemark detected, filemark",
		"72 04 80 81":                         "04/80/81 HARDWARE ERROR",
	} {
		if s := activity.SenseOf(unhex(t, data)); explain.SenseCode(s)+" "+explain.Sense(s) != want {
			t.Errorf("%s is %s %s, want %s", data, explain.SenseCode(s), explain.Sense(s), want)
		}
	}
}

func TestEverySenseOfOursHasWords(t *testing.T) {
	source, err := os.ReadFile("../../scsi/internal/sense/sense.go")
	found := regexp.MustCompile(`Code = 0x([0-9a-f]{6})`).FindAllSubmatch(source, -1)
	if err != nil || len(found) < 50 {
		t.Fatalf("found %d codes: %v", len(found), err)
	}
	for _, match := range found {
		code, _ := strconv.ParseUint(string(match[1]), 16, 32)
		if s := activity.Sense(code); s.Code() != 0 && !strings.Contains(explain.Sense(s), ": ") {
			t.Errorf("%s has no words", explain.SenseCode(s))
		}
	}
}

func FuzzExplain(f *testing.F) {
	for _, device := range []activity.Device{activity.Disk, activity.Tape, activity.Optical, activity.Changer} {
		f.Add(byte(device), unhex(f, "ff1f ffffffffffffffffffffffffffff"), unhex(f, "72 03 11 00 000000 ff 04 ff 00 80"))
	}
	printable := regexp.MustCompile(`^[ -~]{0,200}$`)
	f.Fuzz(func(t *testing.T, device byte, data, sense []byte) {
		var cdb [16]byte
		copy(cdb[:], data)
		for opcode := range 256 { // so that every row of the tables meets these bytes
			cdb[0] = byte(opcode)
			name, fields := explain.CDB(activity.Device(device), &cdb)
			if name == "" || !printable.MatchString(name+fields) {
				t.Fatalf("%x is %q %q", cdb, name, fields)
			}
		}
		if words := explain.Sense(activity.SenseOf(sense)); words == "" || !printable.MatchString(words) {
			t.Fatalf("%x is %q", sense, words)
		}
	})
}
