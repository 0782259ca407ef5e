package daemon_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/scsitest"
)

const (
	trayOpen, trayEmpty, diskOut = "2/3a02", "2/3a01", "2/3a00"
	anotherDisc                  = "6/2800 good"
)

var (
	hostEject = scsitest.Request{CDB: scsitest.Hex("1b 000000 02 00")}
	hostLoad  = scsitest.Request{CDB: scsitest.Hex("1b 000000 03 00")}
	hostLock  = scsitest.Request{CDB: scsitest.Hex("1e 000000 01 00")}
)

// driveWith is a drive, and a host that sees it. Its path is left out if it is empty.
func driveWith(path string) string {
	if path != "" {
		path = fmt.Sprintf("path = '%s'\n", path)
	}
	return "[[disk]]\nname = 'cd'\ntype = 'cdrom'\n" + path + hostTable("all", "any", "0 = 'cd'")
}

// burn makes n.iso, of n blocks that are filled with n, for each n.
func (r *rig) burn(numbers ...byte) *rig {
	for _, n := range numbers {
		r.must(os.WriteFile(r.path(fmt.Sprint(n, ".iso")), bytes.Repeat([]byte{n}, 2048*int(n)), 0o400))
	}
	return r
}

func (r *rig) medium(action admin.DiskAction, name, file string, force bool) error {
	request := admin.DiskRequest{Name: name, Action: action, Force: force}
	if file != "" {
		request.Path = r.path(file)
	}
	_, err := r.client.Disk(r.ctx, request)
	return err
}

func (h host) expectDisc(n byte) {
	h.r.Helper()
	outcome, data := h.ask(scsitest.Request{CDB: []byte{0x28, 5: n - 1, 8: 1}, In: 2048})
	_, size := h.ask(scsitest.Request{CDB: []byte{0x25}, In: 8})
	h.r.equal("the disc", fmt.Sprint(outcome, data[0], size[3]+1), fmt.Sprint("good", n, n))
}

func TestDiscStaysUntilTheFilesPathChanges(t *testing.T) {
	r := newRig(t, driveWith("$D/1.iso")).burn(1, 2, 3).start()
	h := r.login(11)
	h.expectDisc(1)
	r.must(r.medium(admin.Insert, "cd", "2.iso", false))
	h.expect(0, anotherDisc)
	r.must(os.Rename(r.path("1.iso"), r.path("away")))
	r.mustReload(driveWith("$D/1.iso"))
	h.expect(0, "good")
	r.restart()
	h = r.login(11)
	h.expectDisc(2)
	r.mentions(r.disk("cd").Path, "2.iso")

	r.must(os.Rename(r.path("away"), r.path("1.iso")))
	for _, n := range []byte{3, 1} {
		r.mustReload(driveWith(fmt.Sprintf("$D/%d.iso", n)))
		h.expect(0, anotherDisc)
		h.expectDisc(n)
	}
	h.answers("an eject", hostEject, "good")
	r.restart()
	h = r.login(11)
	h.expect(0, trayOpen)
	r.equal("the medium", string(r.disk("cd").Drive.Medium), "ejected")
	h.answers("a load", hostLoad, "good")
	h.expectDisc(1)

	r.must(r.medium(admin.Eject, "cd", "", false))
	r.restart()
	h = r.login(11)
	h.expect(0, trayEmpty)
	r.equal("the problems", r.problems(), "")
	r.must(r.medium(admin.Insert, "cd", "", false))
	h.expectDisc(1)
}

func TestSlipsLeaveTheDiscIn(t *testing.T) {
	others := diskTable("a", small) + "[[disk]]\nname = 'twin'\ntype = 'cdrom'\npath = '$D/1.iso'\n"
	r := newRig(t, others+driveWith("")).burn(1, 2).start()
	h := r.login(11)
	h.expect(0, trayEmpty)
	r.failsWith(r.medium(admin.Insert, "cd", "", false), "name an ISO file")
	r.must(r.medium(admin.Insert, "cd", "1.iso", false))
	h.expect(0, anotherDisc)
	r.equal("the problems", r.problems(), "")

	r.must(os.WriteFile(r.path("short"), make([]byte, 1024), 0o600))
	for file, why := range map[string]string{"absent": "absent", "short": "has 1024 bytes", "a.img": "the store of disk", "state": "state"} {
		r.failsWith(r.medium(admin.Insert, "cd", file, true), why)
	}
	r.failsWith(r.medium(admin.Eject, "a", "", true), "no medium to change")
	r.failsWith(r.act(admin.Adopt, "cd"), "disk insert")

	h.answers("a lock", hostLock, "good")
	status := r.status()
	r.mentions(status.Text(), "LOCKED BY")
	r.failsWith(r.medium(admin.Insert, "cd", "2.iso", false), "locked in by host all", "--force")
	r.failsWith(r.medium(admin.Eject, "cd", "", false), "locked in by host all")
	r.refuses(others+driveWith("$D/2.iso"), "locked in by host all")

	// A directory in the way makes the record unwritable.
	blocked := r.path("state/disks/name-cd.medium.tmp/x")
	r.must(os.MkdirAll(blocked, 0o700))
	r.failsWith(r.medium(admin.Insert, "cd", "2.iso", true), "saving state")
	h.expectDisc(1)
	r.must(os.RemoveAll(strings.TrimSuffix(blocked, "/x")))
	r.must(r.medium(admin.Insert, "cd", "2.iso", true))
	h.expectDisc(2)
}

func TestMissingImageIsAnEmptyDriveUntilItComes(t *testing.T) {
	r := newRig(t, driveWith("$D/1.iso")).start()
	h := r.login(11)
	h.expect(0, trayEmpty)
	r.mentions(r.problems(), "1.iso")
	r.burn(1).awaitState("cd", admin.DiskOnline)
	h.expectDisc(1)
}

func TestUpgradeKeepsTheDiscAndItsLock(t *testing.T) {
	u := newUpgrading(t, "[[disk]]\nname = 'empty'\ntype = 'cdrom'\n"+driveWith("$D/gone.iso"))
	u.burn(2).start()
	u.must(u.medium(admin.Insert, "cd", "2.iso", false))
	u.login(11).answers("a lock", hostLock, "good")
	u.mustUpgrade()
	h := u.relogin(11)
	h.expect(0, "good")
	h.expectDisc(2)
	h.answers("an eject", hostEject, "5/5302")
	u.equal("the problems", u.problems(), "")
}

func TestFailoverKeepsTheDisc(t *testing.T) {
	a, b := newMachines(t, "")
	for _, m := range []*machine{a, b} {
		m.configure(driveWith(a.path("1.iso")))
	}
	a.burn(1, 2)
	a.startPair(b)
	viaA, viaB := a.login(11), b.login(11)
	_, data := viaB.ask(scsitest.Request{CDB: scsitest.Hex("12 0000 0002 00"), In: 2})
	a.equal("the standby's device type", fmt.Sprintf("%x", data), "0580")
	a.must(a.medium(admin.Insert, "cd", "2.iso", false))
	viaA.answers("an eject", hostEject, "good")
	a.await("the standby to show the open tray", func() bool { return b.disk("cd").Drive.Medium == admin.MediumEjected })
	a.switchTo(b)
	viaB.answers("TEST UNIT READY", scsitest.TestUnitReady(), trayOpen)
	viaB.answers("a load", hostLoad, "good")
	viaB.expectDisc(2)
	b.switchTo(a)
	viaA.expectDisc(2)
}

func TestRemovableDiskKeepsItsDataAndItsTray(t *testing.T) {
	r := newRig(t, diskTable("a", small+"\nremovable = true")+hostTable("all", "any", "0 = 'a'")).burn(1).start()
	h := r.login(11)
	r.equal("a write", h.write(0, 7), "good")
	r.must(r.medium(admin.Eject, "a", "", false))
	r.equal("a write", h.write(0, 8), diskOut)
	r.restart()
	h = r.login(11)
	h.answers("a load", hostLoad, "good")
	h.expect(0, diskOut)
	r.failsWith(r.medium(admin.Insert, "a", "1.iso", false), "has one medium")
	r.must(r.medium(admin.Insert, "a", "", false))
	h.expect(0, anotherDisc)
	h.expectData(0, 7)
}

func TestAtomicSizeThatTheStoreLacksIsAProblem(t *testing.T) {
	r := newRig(t, diskTable("a", small+"\natomic_write_size = '16KiB'")).start()
	r.mentions(r.problems(), "hosts are offered no atomic writes")
}
