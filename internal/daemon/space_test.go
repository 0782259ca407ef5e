package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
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

// The pool is as full as the machine's disk, so the test moves the threshold past it.
func TestAPoolPastItsThresholdWarnsItsHosts(t *testing.T) {
	const off = "space_threshold = 'off'\n" + poolTable
	r := newRig(t, off)
	r.must(os.Mkdir(r.path("pool"), 0o700))
	r.start()
	pools := func(by api.Caller) api.Pool {
		r.Helper()
		list, err := r.api().Pools(r.ctx, by)
		r.must(err)
		return list[0]
	}
	before := pools(operator)
	if before.Allocated*100 < before.Size*11 {
		t.Skip("the machine's disk is below the lowest threshold")
	}
	r.create("a")
	r.must(errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "huge", Pool: "p", Size: (before.Size/mib + 1) * mib})))
	r.createHost("h1", 11)
	r.mapDisk("a", "h1")
	h := r.login(11)
	if p := pools(operator); p.Promised <= before.Size || p.Disks != 2 || p.Kind != "directory" || p.Low || p.Problem != "" {
		t.Errorf("just after two disks were made: %+v", p)
	}
	if places := r.status().Space; len(places) != 1 || places[0].Name != "p" || places[0].Disks != 2 {
		t.Errorf("%+v", places)
	}

	r.mustReload("space_threshold = 10\n" + poolTable)
	h.expect(0, "6/3807 good")
	r.mentions(r.problems(), "pool p: it is", "promised to disks", "delete snapshots")
	if p := pools(operator); !p.Low || !strings.Contains(r.problems(), "pool p") || strings.Count(r.reasons(), "promised to disks") != 1 {
		t.Errorf("%+v, with the log %q", p, r.reasons())
	}
	h.expect(0, "good")
	r.mustReload(off)
	r.equal("the problems", r.problems(), "")

	r.must(os.Rename(r.path("pool"), r.path("away")))
	r.mentions(pools(operator).Problem, "cannot be measured", "s old", r.dir)
	if p := pools(api.Caller{Name: "token t", Grant: &api.Grant{ReadOnly: true}}); p.Problem == "" || strings.Contains(fmt.Sprint(p), r.dir) {
		t.Errorf("a token is told %+v", p)
	}
	r.must(os.Rename(r.path("away"), r.path("pool")))
	r.equal("the problem", pools(operator).Problem, "")
}
