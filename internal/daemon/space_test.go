package daemon_test

import (
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/scsitest"
)

var senseSpace = scsitest.Request{CDB: scsitest.Hex("4d 00 4c00 00 0000 00ff 00"), In: 255}

func (h host) thresholdExponent() byte {
	h.r.Helper()
	outcome, page := h.ask(scsitest.Inquiry(0xb2))
	if len(page) < 5 {
		h.r.Fatalf("page B2: %s", outcome)
	}
	return page[4]
}

func TestStatusHasTheSpaceOfPlainFiles(t *testing.T) {
	ram := "[[disk]]\nname = 'ram'\npath = 'ram:'\nsize = '1MiB'\n" + hostTable("h2", "192.0.2.12", "0 = 'ram'")
	r := newRig(t, "space_threshold = 'off'\n"+diskTable("a", small)+diskTable("b", "size = '3MiB'")+ram+hostTable("h1", "192.0.2.11", "0 = 'a'")).start()
	h := r.login(11)
	h.write(0, 1)
	r.await("the write to be counted", func() bool { return r.disk("a").Allocated != nil && *r.disk("a").Allocated > 0 })
	status := r.status()
	if len(status.Space) != 1 || r.disk("ram").Allocated != nil {
		t.Fatalf("%+v", status)
	}
	if s := status.Space[0]; s.Kind != admin.SpaceOfFiles || s.Disks != 2 || s.Promised != 4<<20 || s.Free <= 0 || s.Size != s.Allocated+s.Free {
		t.Errorf("%+v", s)
	}
	r.mentions(status.Text(), "PROMISED", status.Space[0].Name, "4 MiB")
	if file, ram := h.thresholdExponent(), r.login(12).thresholdExponent(); file != 11 || ram != 0 {
		t.Errorf("the threshold exponent is %d for a file, and %d for a RAM disk", file, ram)
	}

	r.force(ram)
	if space := r.status().Space; len(space) != 0 {
		t.Errorf("without files: %+v", space)
	}
}

func TestOnlyTheActiveMachineMeasuresSpace(t *testing.T) {
	a, b := newPair(t, sharedDisk("a", small)+hostTable("h1", "192.0.2.11", "0 = 'a'"))
	hosts := map[*machine]host{a: a.login(11), b: b.login(11)}
	for _, turn := range [][2]*machine{{a, b}, {b, a}} {
		active, standby := turn[0], turn[1]
		for m, want := range map[*machine]int{active: 2, standby: 0} {
			m.await("the log page to follow the role", func() bool {
				_, page := hosts[m].ask(senseSpace)
				return len(page) >= 4 && int(page[3]) == 12*want && len(m.status().Space) == want/2
			})
			if got := hosts[m].thresholdExponent(); got != 11 {
				t.Errorf("the threshold exponent is %d", got)
			}
		}
		active.switchTo(standby)
	}
}
