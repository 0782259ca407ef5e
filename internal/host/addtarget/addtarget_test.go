package addtarget

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"pgregory.net/rapid"
)

const (
	ids    = "id_ext=0002c90300a1b2c3,ioc_guid=0002c90300a1b2c4"
	ipLine = ids + ",dest=192.0.2.1:5555"
	ibLine = ids + ",dgid=fe800000000000000002c90300a1b2c5,pkey=ffff,service_id=00000000013f15b3"
)

var spellings = map[string]string{
	ipLine:                  ipLine,
	ibLine + "\r\n":         ibLine,
	strings.ToUpper(ibLine): ibLine,
	"dest = 192.0.2.1:5555 , ID_EXT=0X2C90300A1B2C3\tioc_guid=0002:c903:00a1:b2c4,": ipLine,
	ids + ",dgid=fe80::2:c903:a1:b2c5,pkey=0xFFFF,service_id=13f15b3":               ibLine,
	ids + ",dest=[::ffff:192.0.2.1]:5555,initiator_ext=0":                           ipLine,
	ids + ",dest=[FE80::1%enP1s0]:1,src=fe80::2":                                    ids + ",dest=[fe80::1%enP1s0]:1,src=[fe80::2]",
	ipLine + ",queue_size=010,io_class=100,max_sect=0x800,initiator_ext=a": ipLine +
		",initiator_ext=000000000000000a,queue_size=10,io_class=0100,max_sect=2048",
}

func mustParse(t *testing.T, text string) Line {
	t.Helper()
	l, err := Parse(text)
	if err != nil {
		t.Fatalf("Parse(%q): %v", text, err)
	}
	return l
}

func TestSpellingsGiveTheKernelsForm(t *testing.T) {
	for text, want := range spellings {
		if got := mustParse(t, text).String(); got != want {
			t.Errorf("Parse(%q) = %s, want %s", text, got, want)
		}
	}
}

func TestBadLinesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "missing id_ext, ioc_guid, dest",
		ids + ",pkey=ffff":             "missing dgid, service_id",
		ids + ",dest=192.0.2.1":        "address and a port",
		ids + ",dest=storage:5555":     "address and a port",
		ids + ",dest=0.0.0.0:5555":     "target's own addresses",
		ids + ",dgid=fe80":             "32 hex digits",
		ids + ",pkey=8000":             "no partition",
		"id_ext=2:c903:a1:b2c3":        "16 hex digits",
		"id_ext=10002c90300a1b2c3":     "16 hex digits",
		ipLine + " " + ipLine:          "id_ext is given twice",
		ipLine + ",pkey=ffff":          "one kind of address",
		ipLine + ",src=::1":            "both IPv4",
		ipLine + ",tl_retry_count=1":   "from 2 to 7",
		ipLine + ",io_class=1":         "0100 or ff00",
		ipLine + ",quue_size=1":        "unknown parameter",
		ipLine + ",\x1b[2J":            `"\x1b[2J" is not of the form`,
		strings.Repeat(" ", maxLine+1): "longer than",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.80q) = %v, want an error with %q", text, err, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []Line{mustParse(t, ipLine), mustParse(t, ibLine)}
	typed := "\ufeff# storage\r\n\r\n  " + strings.ToUpper(ipLine) + "  # first\r\n" + ibLine + "\r" + ipLine
	little, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(typed)))
	big, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(typed)))
	for _, file := range []string{typed, string(little), string(big)} {
		if got, err := Read(strings.NewReader(file)); err != nil || !slices.Equal(got, want) {
			t.Errorf("Read(%.20q) = %v, %v", file, got, err)
		}
	}
}

func TestBadLineLeavesTheOthers(t *testing.T) {
	got, err := Read(strings.NewReader(ipLine + "\r\noops\r\n" + ibLine))
	if len(got) != 2 || err == nil || !strings.HasPrefix(err.Error(), "line 2:") {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestFileLimits(t *testing.T) {
	var many strings.Builder
	for i := range maxLogins + 1 {
		fmt.Fprintf(&many, "%s,initiator_ext=%x\n", ipLine, i)
	}
	for _, file := range []string{many.String(), strings.Repeat("\n", maxFile+1)} {
		if got, err := Read(strings.NewReader(file)); got != nil || err == nil {
			t.Errorf("a file past the limits gave %d lines and %v", len(got), err)
		}
	}
}

// Hosts keep these values in their files, and reservations are bound to them.
func TestDistinctNeverChanges(t *testing.T) {
	if got := mustParse(t, ipLine).Distinct().InitiatorExt; got != 0x2d96f261807207fe {
		t.Errorf("initiator_ext = %016x", got)
	}
}

func TestDistinguishedLinesAllLogIn(t *testing.T) {
	path := rapid.Custom(func(t *rapid.T) Line {
		l := Line{IDExt: 1, IOCGUID: 2}
		if n := rapid.Byte().Draw(t, "host"); n%2 == 0 {
			l.Dest = netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, n}), 5555)
		} else {
			l.DGID[15], l.PKey = n, rapid.Uint16Range(0x8001, 0xffff).Draw(t, "pkey")
		}
		return l
	})
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.SliceOfNDistinct(path, 1, 20, rapid.ID).Draw(t, "lines")
		out := Distinguish(slices.Concat(in, in))
		exts := map[uint64]bool{}
		for _, l := range out {
			exts[l.InitiatorExt] = true
			if back, err := Parse(l.String()); err != nil || back != l {
				t.Fatalf("%s reads back as %s, %v", l, back, err)
			}
		}
		if len(out) != len(in) || len(exts) != len(in) || out[0] != in[0] {
			t.Fatalf("%v became %v", in, out)
		}
	})
}

func FuzzRead(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, file string) {
		lines, err := Read(strings.NewReader(file))
		if err != nil && strings.ContainsFunc(err.Error(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("control character in %q", err)
		}
		for _, l := range lines {
			if back := mustParse(t, l.String()); back != l {
				t.Errorf("%s reads back as %s", l, back)
			}
		}
	})
}
