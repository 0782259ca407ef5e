package daemon_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
)

var twoDisks = diskTable("a", small) + diskTable("b", small) + hostTable("h1", "192.0.2.11", "0 = 'a', 1 = 'b'")

// served returns a stopped rig whose disk a has been served, and starts with a block of 0xa1.
func served(t *testing.T) (r *rig, before admin.Disk) {
	t.Helper()
	r = newRig(t, twoDisks).start()
	r.equal("a write", r.login(11).write(0, 0xa1), "good")
	before = r.disk("a")
	r.stop()
	return r, before
}

func TestLateDiskIsRetriedAndNeverMadeAnew(t *testing.T) {
	r, before := served(t)
	r.must(os.Rename(r.path("a.img"), r.path("away")))
	h := r.start().login(11)
	h.expect(0, "2/0401")
	h.expect(1, "good")
	r.equal("the serial while away", r.disk("a").Serial, before.Serial)
	r.mentions(r.status().Problems[0], "disk a", "mount its volume")

	r.must(os.Rename(r.path("away"), r.path("a.img")))
	r.awaitState("a", admin.DiskOnline)
	h.expect(0, "6/2800 6/2a09 good")
	h.expectData(0, 0xa1)
}

func TestBusyDiskIsRetried(t *testing.T) {
	r, _ := served(t)
	holder, err := backing.Open(r.path("a.img"), backing.Options{})
	r.must(err)
	r.start()
	r.equal("the state", string(r.disk("a").State), "busy")
	r.must(holder.Close())
	r.awaitState("a", admin.DiskOnline)
}

func TestShrunkDiskWaitsForTheOperator(t *testing.T) {
	r, before := served(t)
	r.must(os.Truncate(r.path("a.img"), 4096))
	h := r.start().login(11)
	h.expect(0, "2/0403")
	r.mentions(r.disk("a").Problem, "shrunk", "srptd disk adopt a")
	info, err := os.Stat(r.path("a.img"))
	r.must(err)
	r.equal("the file's size, which size must not have restored,", fmt.Sprint(info.Size()), "4096")
	r.failsWith(r.act(admin.Reopen, "a"), "shrunk")

	r.must(r.act(admin.Adopt, "a"))
	h.attentions(0)
	h.expectData(0, 0xa1)
	r.equal("the NAA", r.disk("a").NAA, before.NAA)
}

func TestCloneWaitsForTheOperator(t *testing.T) {
	r, before := served(t)
	if id, err := backing.Identify(r.path("a.img")); err != nil || id.Fingerprint == "" {
		t.Fatalf("the file system of %s cannot tell a file from its copy (%v)", r.dir, err)
	}
	r.must(os.WriteFile(r.path("clone"), bytes.Repeat([]byte{0xc1}, 1<<20), 0o600))
	r.must(os.Rename(r.path("clone"), r.path("a.img")))
	h := r.start().login(11)
	h.expect(0, "2/0403")
	r.equal("the state", string(r.disk("a").State), "different")

	_, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: "A", Action: admin.Adopt, NewIdentity: true})
	r.failsWith(err, "192.0.2.11", "--force")
	h.expect(0, "2/0403")
	_, err = r.client.Disk(r.ctx, admin.DiskRequest{Name: "A", Action: admin.Adopt, NewIdentity: true, Force: true})
	r.must(err)
	r.mentions(h.attentions(0), "6/3f03", "good")
	h.expectData(0, 0xc1)
	adopted := r.disk("a")
	if adopted.NAA == before.NAA || adopted.Serial == before.Serial {
		t.Errorf("the identity is still %s, %s", adopted.NAA, adopted.Serial)
	}
	r.restart()
	r.equal("the NAA after a restart", r.disk("a").NAA, adopted.NAA)
}

func TestOfflineDiskIsClosedAndStaysSo(t *testing.T) {
	r, _ := served(t)
	h := r.start().login(11)
	r.must(r.act(admin.TakeOffline, "a"))
	r.equal("a write", h.write(0, 0xff), "2/0403")
	free, err := backing.Open(r.path("a.img"), backing.Options{LockWait: -1})
	r.must(err)
	r.must(free.Close())
	report, err := r.reload(twoDisks)
	r.must(err)
	r.mentions(report.Warnings[0], "srptd disk online a")

	r.restart()
	h = r.login(11)
	h.expect(0, "2/0403")
	r.must(r.act(admin.PutOnline, "a"))
	h.attentions(0)
	h.expectData(0, 0xa1)
	r.failsWith(r.act(admin.PutOnline, "c"), `no disk "c"`)
}

// reserve registers key 0xfe with APTPL, and takes a write-exclusive reservation.
func (h host) reserve(lun int) {
	h.r.Helper()
	const register, reserve, writeExclusive = 0, 1, 1
	for _, c := range []struct {
		action, kind byte
		list         [24]byte
	}{{register, 0, [24]byte{15: 0xfe, 20: 1}}, {reserve, writeExclusive, [24]byte{7: 0xfe}}} {
		request := initiator.Write16(initiator.LUN(lun), 0, 1, len(c.list))
		request.CDB = [16]byte{0x5f, c.action, c.kind, 8: byte(len(c.list))}
		h.r.equal("PERSISTENT RESERVE OUT", h.do(request, c.list[:]), "good")
	}
}

func TestReservationsOutlastReopenAndRestartUntilCleared(t *testing.T) {
	r := newRig(t, diskTable("a", small)+hostTable("all", "any", "0 = 'a'")).start()
	r.login(11).reserve(0)
	r.must(r.act(admin.Reopen, "a"))
	r.equal("the reservation", r.disk("a").Reservation, "write exclusive")
	r.restart()
	other := r.login(12)
	r.equal("another host's write", other.write(0, 1), initiator.ReservationConflict.String())
	r.equal("the key", r.disk("a").Registrations[0].Key, "0xfe")

	r.must(r.act(admin.ClearReservations, "a"))
	r.equal("another host's write", other.write(0, 1), "good")
	r.restart()
	r.equal("the reservation", r.disk("a").Reservation, "")
}

func TestDamagedStateFileStopsOnlyItsDiskAndIsKept(t *testing.T) {
	r := newRig(t, twoDisks).start()
	r.login(11).reserve(0)
	r.stop()
	files, err := filepath.Glob(r.path("state/disks/name-a.*"))
	r.must(err)
	if len(files) != 2 {
		t.Fatalf("disk a has the files %q, want its record and its reservations", files)
	}
	for _, file := range files {
		good, err := os.ReadFile(file)
		r.must(err)
		torn := good[:len(good)/2]
		r.must(os.WriteFile(file, torn, 0o600))
		h := r.start().login(11)
		h.expect(0, "2/0403")
		h.expect(1, "good")
		r.equal("RESERVE", h.do(initiator.Request{CDB: [16]byte{0x16}}, nil), "2/0403")
		r.mentions(r.disk("a").Problem, file, "damaged")
		for _, action := range []admin.DiskAction{admin.Reopen, admin.Adopt} {
			r.failsWith(r.act(action, "a"), "damaged")
		}
		now, err := os.ReadFile(file)
		r.must(err)
		r.equal(file, string(now), string(torn))

		r.must(os.WriteFile(file, good, 0o600))
		r.must(r.act(admin.Reopen, "a"))
		r.equal("the reservation", r.disk("a").Reservation, "write exclusive")
		r.stop()
	}
}

func TestAdoptAfterAMendedRecordMakesNoBlankFile(t *testing.T) {
	r, _ := served(t)
	record := r.path("state/disks/name-a.disk")
	good, err := os.ReadFile(record)
	r.must(err)
	r.must(os.WriteFile(record, good[:20], 0o600))
	r.must(os.Rename(r.path("a.img"), r.path("away")))
	r.start()
	r.must(os.WriteFile(record, good, 0o600))
	r.failsWith(r.act(admin.Adopt, "a"), "not made anew")
}

func TestDiskWithDataNeverBecomesOneInMemory(t *testing.T) {
	for _, path := range []string{"null:", "ram:"} {
		t.Run(path[:3], func(t *testing.T) {
			r := newRig(t, oneDisk).start()
			h := r.login(11)
			r.equal("a write", h.write(0, 1), "good")
			inMemory := strings.Replace(oneDisk, "$D/a.img", path, 1)
			r.refuses(inMemory, "another name")
			report := r.force(inMemory)
			r.mentions(strings.Join(report.Warnings, "\n"), "another name")
			h.attentions(0)
			r.equal("a write", h.write(0, 2), "2/0401")
			r.mustReload(oneDisk)
			h.attentions(0)
			h.expectData(0, 1)
		})
	}
}
