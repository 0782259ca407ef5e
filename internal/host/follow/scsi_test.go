package follow

import (
	"bytes"
	"testing"

	"github.com/srptd/srptd/internal/host/bsg"
	"github.com/srptd/srptd/internal/testing/scsitest"
)

func TestLUNsAreSpelledAsInLinux(t *testing.T) {
	luns, err := parseLUNs(scsitest.Hex("00000018 00000000 0005000000000000 412c000000000000 0001000200000000"))
	if err != nil || len(luns) != 3 || !luns[5] || !luns[16684] || !luns[0x20001] {
		t.Errorf("%v, %v", luns, err)
	}
}

func TestOnlyTheBestDesignatorIsTheIdentity(t *testing.T) {
	got, err := parseIdentity(scsitest.Hex("0083 001c 0201 0004 41424344 0103 0008 5000000000000001 4193 0004 00000001"))
	if err != nil || !bytes.Equal(got, scsitest.Hex("03 5000000000000001")) {
		t.Errorf("%x, %v", got, err)
	}
}

func FuzzAnswers(f *testing.F) {
	for _, seed := range []string{
		"00000008 00000000 0005000000000000", "0083 000c 0103 0008 5000000000000001", "00d5 000d 7372707464 01 ffffffff 0001 64",
		"00000000000007ff 00000200", "70 00 06 00000000 0a 00000000 2a09", "72 05 25 00",
	} {
		f.Add(scsitest.Hex(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fromSrptd(data)
		_, _ = parseModes(data)
		senseOf(bsg.CheckCondition{Sense: data})
		if luns, err := parseLUNs(data); err == nil {
			if _, err := parseLUNs(data[:len(data)-8]); err == nil || len(luns) >= len(data)/8 {
				t.Error("a part of a list passed for the whole")
			}
		}
		if id, err := parseIdentity(data); err == nil && (len(id) < 2 || !bytes.Contains(data, id[1:])) {
			t.Errorf("the identity is %x", id)
		}
		if l, err := parseLabel(data); err == nil && (l.failoverWait < 0 || l.failoverWait >= maxBlocked || !bytes.Contains(data, []byte(l.name))) {
			t.Errorf("the label is %+v", l)
		}
		if size, err := parseCapacity(data); err == nil && size <= be.Uint64(data) {
			t.Errorf("the size is %d", size)
		}
	})
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"7:0:0:16684", "7:0:1:0", "+7:0:0:1/.."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, ok := parseAddress(text); ok && len(bytes.Trim([]byte(text), "0123456789:-")) > 0 {
			t.Errorf("%q passed", text)
		}
	})
}
