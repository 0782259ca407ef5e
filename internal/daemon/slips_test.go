package daemon_test

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/daemon/state"
)

func (r *rig) shell(script string) {
	r.Helper()
	command := exec.CommandContext(r.ctx, "sh", "-ec", script)
	command.Dir = r.dir
	if out, err := command.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (r *rig) awaitProblem(name, part string) string {
	r.Helper()
	r.await("a problem with "+part, func() bool { return strings.Contains(r.disk(name).Problem, part) })
	return r.disk(name).Problem
}

// commandIn returns the command in a piece of advice that starts with program.
func (r *rig) commandIn(advice, program string) string {
	r.Helper()
	match := regexp.MustCompile("`(" + program + " [^`]*)`").FindStringSubmatch(advice)
	if match == nil {
		r.Fatalf("%q has no %s command", advice, program)
	}
	return match[1]
}

func TestDeletedFileIsReportedKeptAndRescued(t *testing.T) {
	for name, slip := range map[string]string{"removed": "rm a.img", "replaced": "cp a.img n; mv n a.img"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, oneDisk).start()
			h := r.login(11)
			r.shell(slip)
			r.equal("a write", h.write(0, 0xa2), "good")
			rescue := r.commandIn(r.awaitProblem("a", "is deleted"), "cp")
			r.mentions(r.reasons(), rescue)

			r.failsWith(r.act(admin.Reopen, "a"), rescue)
			r.failsWith(r.act(admin.Adopt, "a"), rescue, "--force")
			r.refuses("", "would lose its data", rescue)
			r.refuses(strings.Replace(oneDisk, small, small+"\n"+writeback, 1), "is being served")
			report, err := r.reload(oneDisk)
			r.must(err)
			r.mentions(strings.Join(report.Warnings, "\n"), rescue)
			h.expect(0, "good")

			r.must(r.act(admin.TakeOffline, "a"))
			r.must(r.act(admin.PutOnline, "a"))
			h.attentions(0)
			h.expectData(0, 0xa2)

			r.must(r.act(admin.TakeOffline, "a"))
			r.failsWith(r.act(admin.Adopt, "a"), "not a copy")
			r.shell(rescue)
			r.must(r.act(admin.Adopt, "a"))
			r.must(r.act(admin.PutOnline, "a"))
			r.equal("the problems", r.problems(), "")
			r.restart()
			r.login(11).expectData(0, 0xa2)
		})
	}
}

func TestDeletedFileIsKeptThoughNoCheckupHasSeenIt(t *testing.T) {
	r := newRig(t, oneDisk).start()
	r.equal("a write", r.login(11).write(0, 0xa2), "good")
	r.shell("rm a.img")
	report, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: "a", Action: admin.TakeOffline})
	r.must(err)
	rescue := r.commandIn(strings.Join(report.Warnings, "\n"), "cp")

	// The operator rescues it to another place, and forgets to adopt.
	r.mentions(rescue, "a.img")
	report, err = r.reload(strings.Replace(oneDisk, "a.img", "new.img", 1))
	r.must(err)
	r.shell(r.commandIn(strings.Join(report.Warnings, "\n"), "cp"))
	r.failsWith(r.act(admin.PutOnline, "a"), "still open")
	r.must(r.act(admin.Adopt, "a"))
	r.login(11).expectData(0, 0xa2)
}

func TestStopSaysThatADeletedFileIsLost(t *testing.T) {
	r := newRig(t, oneDisk).start()
	r.shell("rm a.img")
	r.failsWith(r.daemon.Stop(time.Minute), "deleted", "lost")
}

func TestMovedFileIsReportedUntilItIsFoundAgain(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	r.shell("mv a.img b.img")
	r.mentions(r.awaitProblem("a", "is gone"), r.path("b.img"))
	r.shell("mv b.img a.img")
	r.await("the problem to clear", func() bool { return r.problems() == "" })

	r.shell("mv a.img b.img")
	r.equal("a write", h.write(0, 3), "good")
	r.mustReload(strings.Replace(oneDisk, "a.img", "b.img", 1))
	h.attentions(0)
	h.expectData(0, 3)
}

// inMemory returns a folder whose files have no fingerprint.
func (r *rig) inMemory() string {
	dir, err := os.MkdirTemp("/dev/shm", "srptd") //nolint:usetesting // it must be on tmpfs
	r.must(err)
	r.Cleanup(func() {
		r.stop()
		r.must(os.RemoveAll(dir))
	})
	return dir
}

func TestStoreWithoutAFingerprintIsNotTakenForAnother(t *testing.T) {
	for name, c := range map[string]struct{ first, whileServed, whileStopped string }{
		"after one with":  {"truncate -s 1M real; ln -s real a.img", "", "truncate -s 2M $M/x; ln -sf $M/x a.img"},
		"before one with": {"truncate -s 1M $M/x; ln -s $M/x a.img", "", "truncate -s 2M real; ln -sf real a.img"},
		"replaced in use": {"truncate -s 1M $M/x; ln -s $M/x a.img", "mv $M/x $M/old; cp $M/old $M/x", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, oneDisk)
			memory := "M=" + r.inMemory() + "\n"
			r.shell(memory + c.first)
			r.start().shell(memory + c.whileServed)
			r.stop()
			r.shell(memory + c.whileStopped)
			r.equal("the state", string(r.start().disk("a").State), "different")
			r.must(r.act(admin.Adopt, "a"))
			r.restart()
			r.equal("the problems", r.problems(), "")
		})
	}
}

func TestMistypedPathLeavesTheDiskServed(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	r.equal("a write", h.write(0, 0xa1), "good")
	r.shell("cp a.img copy.img; mkdir folder")
	for path, mention := range map[string]string{"a.imh": "missing", "copy.img": "srptd disk offline a", "folder": "not a regular file"} {
		r.refuses(strings.Replace(oneDisk, "a.img", path, 1), "disk a is being served", mention)
		h.expect(0, "good")
		h.expectData(0, 0xa1)
	}

	r.configure(oneDisk + diskTable("new", ""))
	for _, dryRun := range []bool{true, false} {
		report, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: dryRun})
		r.must(err)
		r.mentions(strings.Join(report.Warnings, "\n"), "disk new", "no such file")
	}
	r.mentions(r.force(strings.Replace(oneDisk, "a.img", "a.imh", 1)).Warnings[0], "missing")
	h.expect(0, "2/0401")
}

func TestDiskThatCannotBeOpenedAnewIsServedAsBefore(t *testing.T) {
	r := newRig(t, fileAs("a", "read_only = true"))
	r.shell("truncate -s 1M a.img")
	h := r.start().login(11)
	reader, err := backing.Open(r.path("a.img"), backing.Options{ReadOnly: true})
	r.must(err)
	report, err := r.reload(fileAs("a", ""))
	r.must(err)
	r.mentions(strings.Join(report.Warnings, "\n"), "served as before", "locked")
	r.mentions(r.problems(), "served as before")
	h.attentions(0)
	h.expectData(0, 0)
	r.equal("a write", h.write(0, 1), "7/2700")

	r.must(reader.Close())
	r.mustReload(fileAs("a", ""))
	h.attentions(0)
	r.equal("a write", h.write(0, 1), "good")
}

func TestFileCutShortIsReportedWithoutARequest(t *testing.T) {
	r := newRig(t, oneDisk).start()
	r.must(os.Truncate(r.path("a.img"), 4096))
	r.awaitProblem("a", "cut short")
}

func TestContainerIsRefusedAtFirstUseOnly(t *testing.T) {
	r := newRig(t, diskTable("a", "size = '8MiB'")+hostTable("h1", "192.0.2.11", "0 = 'a'"))
	r.shell(`head -c 1048576 /dev/zero | tr '\0' '\7' >raw; qemu-img convert -O qcow2 raw a.img; cp a.img before`)
	h := r.start().login(11)
	r.equal("a write", h.write(0, 1), "2/0401")
	r.failsWith(r.act(admin.Adopt, "a"), "qcow2")
	r.shell("cmp a.img before; " + r.commandIn(r.disk("a").Problem, "qemu-img"))
	converted := strings.Replace(oneDisk, "a.img", "a.img.raw", 1)
	r.mustReload(converted)
	h.attentions(0)
	h.expectData(0, 7)

	// Its host keeps a qcow2 image on it.
	r.stop()
	r.shell("dd if=before of=a.img.raw conv=notrunc bs=64k count=1; cp a.img.raw n; mv n a.img.raw")
	r.must(r.start().act(admin.Adopt, "a"))
	r.restart()
	r.equal("the problems", r.problems(), "")

	r.mustReload(converted + "[[disk]]\nname = 'bytes'\npath = '$D/before'\nformat = 'raw'\n")
	before, err := os.ReadFile(r.path("before"))
	r.must(err)
	if !bytes.HasPrefix(before, []byte("QFI")) {
		t.Error("the sample is no qcow2 image")
	}
}

func TestHalfACopyIsAdoptedOnlyByForce(t *testing.T) {
	r, _ := served(t)
	r.shell("head -c 4096 a.img >n; mv n a.img")
	r.mentions(r.start().disk("a").Problem, "only 4096 of 1048576 bytes")
	r.failsWith(r.act(admin.Adopt, "a"), "not a whole copy", "--force")
	_, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: "a", Action: admin.Adopt, Force: true})
	r.must(err)
}

func TestRescueGoesWhereALinkLeads(t *testing.T) {
	r := newRig(t, oneDisk)
	r.shell("mkdir volume; truncate -s 1M volume/a; ln -s volume/a a.img")
	r.start().shell("rm volume/a")
	report, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: true})
	r.must(err)
	r.equal("the dry run's changes", strings.Join(report.Changes, "\n"), "")
	r.must(r.act(admin.TakeOffline, "a"))
	r.shell(r.commandIn(strings.Join(report.Warnings, "\n"), "cp") + "; test -L a.img; test -f volume/a")
	r.must(r.act(admin.Adopt, "a"))
}

func TestRemovedStateIsReportedAndWrittenAgainByAReload(t *testing.T) {
	for name, slip := range map[string]string{"all": "rm -r state", "reservations": "rm state/disks/*.reservations"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, oneDisk).start()
			r.login(11).reserve(0)
			serial := r.disk("a").Serial
			r.await("the LUNs to be saved", func() bool {
				saved, err := os.ReadFile(r.path("state/luns"))
				return err == nil && strings.Contains(string(saved), `"channels":8`) // The last that a login changes.
			})
			r.shell(slip)
			r.await("a problem", func() bool { return strings.Contains(r.problems(), "srptd reload") })
			r.mustReload(oneDisk)
			r.equal("the problems", r.problems(), "")
			_, err := state.Open(r.path("state"))
			r.failsWith(err, "in use")
			r.restart()
			r.equal("the disk", r.disk("a").Serial+" "+r.disk("a").Reservation, serial+" write exclusive")
			r.shell(slip)
			r.failsWith(r.daemon.Stop(time.Minute), "has lost")
		})
	}
}

func TestPathOnTheCommandLineHasAWayOut(t *testing.T) {
	r := newRig(t, "")
	flags := config.Flags{Paths: []string{r.path("a.img")}, Size: "1MiB", Allow: []string{"any"}, StateDir: r.path("state"), Socket: r.path("admin.sock")}
	cfg, err := flags.Config()
	r.must(err)
	adopt := false
	r.options = func(opts *daemon.Options) { opts.Config, opts.Adopt = cfg, adopt }
	serial := r.start().disk("a.img").Serial
	for _, slip := range []func(){
		func() { r.must(r.act(admin.TakeOffline, "a.img")); r.stop() },
		func() { r.stop(); r.shell("cp a.img n; mv n a.img") },
	} {
		slip()
		adopt = false
		r.failsWith(r.tryStart(), "add --adopt once")
		adopt = true
		r.equal("the serial", r.start().disk("a.img").Serial, serial)
		r.equal("the problems", r.problems(), "")
	}
}

func TestDiskThatCannotGrowIsAProblemUntilItNeedNot(t *testing.T) {
	inMemory := strings.Replace(oneDisk, "$D/a.img", "ram:", 1)
	r := newRig(t, inMemory).start()
	_, err := r.reload(strings.Replace(inMemory, "1MiB", "2MiB", 1))
	r.must(err)
	r.mentions(r.problems(), "cannot grow to 2MiB", "keeps its size")
	r.mustReload(inMemory)
	r.equal("the problems", r.problems(), "")
}
