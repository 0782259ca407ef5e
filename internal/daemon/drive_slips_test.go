package daemon_test

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/admin"
)

func TestInsertLooksForARemovableDisksFile(t *testing.T) {
	r := newRig(t, diskTable("a", small+"\nremovable = true")+hostTable("all", "any", "0 = 'a'")).start()
	h := r.login(11)
	r.must(r.medium(admin.Eject, "a", "", false))
	r.must(os.Remove(r.path("a.img")))
	r.failsWith(r.medium(admin.Insert, "a", "", false), "nothing was inserted", "is gone", "rescue")
	r.must(os.WriteFile(r.path("a.img"), make([]byte, 1<<20), 0o600))
	r.failsWith(r.medium(admin.Insert, "a", "", false), "another store", "--new-identity --force")
	h.expect(0, diskOut)
	_, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: "a", Action: admin.Adopt, NewIdentity: true, Force: true})
	r.must(err)
	r.must(r.medium(admin.Insert, "a", "", false))
	if !slices.ContainsFunc(r.logged.AllEntries(), func(e *logrus.Entry) bool {
		return e.Message == "medium inserted" && e.Data["path"] == r.path("a.img")
	}) {
		t.Error("the log does not name the inserted file")
	}
}

func TestUnfinishedImagesAreRefused(t *testing.T) {
	iso := make([]byte, 40*2048)
	copy(iso[16*2048:], "\x01CD001")
	iso[16*2048+80], iso[16*2048+129] = 40, 2048>>8
	r := newRig(t, driveWith("$D/half"))
	for name, data := range map[string][]byte{"half": iso[:20*2048], "gz": append([]byte("\x1f\x8b\x08"), make([]byte, 4096)...), "empty": nil} {
		r.must(os.WriteFile(r.path(name), data, 0o600))
	}
	r.start()
	for name, why := range map[string]string{"half": "only 40960 of the 81920", "gz": "gzip", "empty": "download it again", "typo": "no such file;"} {
		r.failsWith(r.medium(admin.Insert, "cd", name, false), why)
	}
	r.mentions(r.problems(), "download finish")
	r.equal("the medium", string(r.disk("cd").Drive.Medium), "none")
	r.must(os.WriteFile(r.path("half"), iso, 0o600))
	r.awaitState("cd", admin.DiskOnline)
	r.equal("the medium", string(r.disk("cd").Drive.Medium), "loaded")
}

func TestDriveAndDiskDoNotTurnIntoEachOther(t *testing.T) {
	drive, plain := driveWith("$D/2.iso"), diskTable("a", small)
	forgotten := strings.Replace(drive, "type = 'cdrom'\n", "", 1)
	r := newRig(t, plain+drive).burn(1, 2).start()
	if _, err := r.reload(plain + forgotten); err == nil || strings.Contains(err.Error(), "upgrade") {
		t.Errorf("the reload gave %v", err)
	}
	r.configure(diskTable("a", "type = 'cdrom'") + forgotten)
	r.restart()
	r.mentions(r.disk("cd").Problem, `put type = "cdrom" back`)
	r.failsWith(r.medium(admin.Insert, "a", "1.iso", false), `cannot have type = "cdrom"`)
	r.mentions(r.disk("a").Path, "a.img")
	r.configure(plain + drive)
	r.restart()
	r.equal("the problems", r.problems(), "")
	r.login(11).expectDisc(2)
}

func TestChangedImageIsAProblemUntilInsertedAgain(t *testing.T) {
	u := newUpgrading(t, driveWith("$D/2.iso"))
	u.burn(2, 3).start()
	image := u.path("2.iso")
	u.must(os.Chmod(image, 0o600))
	for want, slip := range map[string]func() error{
		"has changed":       func() error { return os.WriteFile(image, make([]byte, 8192), 0o600) },
		"has been replaced": func() error { return errors.Join(os.Remove(image), os.WriteFile(image, make([]byte, 4096), 0o600)) },
	} {
		u.must(slip())
		u.mustUpgrade()
		u.await(want, func() bool { return strings.Contains(u.problems(), want) })
		u.must(u.medium(admin.Insert, "cd", "", false))
		u.equal("the problems", u.problems(), "")
	}
	u.must(os.Truncate(image, 2048))
	u.await("a cut", func() bool { return strings.Contains(u.problems(), "when the file is whole, insert it again") })
	u.must(os.Remove(image))
	u.await("a loss", func() bool { return strings.Contains(u.problems(), "is gone") })
}

func TestEjectOfARealDeviceIsLeftToItsHost(t *testing.T) {
	r := newRig(t, "[[disk]]\nname = 'tape'\ntype = 'passthrough'\npath = '$D/absent'\n").start()
	r.failsWith(r.medium(admin.Eject, "tape", "", false), "mt offline")
}

func TestTraceTakesNamesInAnyCase(t *testing.T) {
	r := newRig(t, driveWith("")).start()
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	if err := r.daemon.Trace(ctx, activity.Filter{Host: "ALL", Disk: "CD"}, io.Discard); err != nil && !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
