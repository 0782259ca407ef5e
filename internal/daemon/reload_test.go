package daemon_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
)

func TestReloadTellsOnlyTheHostsThatItTouches(t *testing.T) {
	second := hostTable("h2", "192.0.2.12", "0 = 'a'")
	r := newRig(t, oneDisk+second).start()
	h1, h2 := r.login(11), r.login(12)
	withB := func(size, mapping string) string {
		return diskTable("a", small) + diskTable("b", "size = '"+size+"'") + hostTable("h1", "192.0.2.11", "0 = 'a', 300 = "+mapping) + second
	}

	r.mustReload(withB("1MiB", "'b'"))
	h1.expect(0, "6/3f0e good")
	h1.expect(300, "6/2900 good")
	r.equal("a write", h1.write(300, 0xb1), "good")

	r.mustReload(withB("3MiB", "'b'"))
	h1.expect(300, "6/2a09 good")
	capacity, err := h1.Capacity(r.ctx, initiator.LUN(300))
	r.must(err)
	r.equal("the capacity", fmt.Sprint(capacity.Blocks), "6144")

	r.mustReload(withB("1MiB", "{ disk = 'b', read_only = true }"))
	h1.expect(300, "6/2a01 good")
	r.equal("a write", h1.write(300, 0xff), "7/2700")
	h1.expectData(300, 0xb1)

	r.mustReload(oneDisk + second)
	h1.expect(300, "5/2500")
	h1.expect(0, "6/3f0e good")
	h2.expect(0, "good")
	info, err := os.Stat(r.path("b.img"))
	r.must(err)
	r.equal("the removed disk's size", fmt.Sprint(info.Size()), fmt.Sprint(3<<20))
}

func TestEveryReloadRereadsSizes(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	r.must(os.Truncate(r.path("a.img"), 2<<20))
	for _, dryRun := range []bool{true, false} {
		h.expect(0, "good")
		report, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: dryRun})
		r.must(err)
		r.equal("the changes", strings.Join(report.Changes, "\n"), "disk a: capacity changes from 1MiB to 2MiB")
	}
	h.expect(0, "6/2a09 good")
	r.equal("the size", fmt.Sprint(r.disk("a").Size), fmt.Sprint(2<<20))
}

func TestHostThatLosesAccessIsDroppedAndARenamedOneIsNot(t *testing.T) {
	r := newRig(t, oneDisk+hostTable("h2", "192.0.2.12", "0 = 'a'")).start()
	h1, h2 := r.login(11), r.login(12)
	report, err := r.reload(diskTable("a", small) + hostTable("renamed", "192.0.2.11", "0 = 'a'"))
	r.must(err)
	r.equal("the last change and the warnings", fmt.Sprint(report.Changes[len(report.Changes)-1], report.Warnings), "host h2: 192.0.2.12 is logged in, and is cut off[]")
	if _, told := errors.AsType[*initiator.LogoutError](h2.AwaitEnd(r.ctx)); !told {
		t.Errorf("the dropped host saw %v, want a logout", h2.Err())
	}
	h1.expect(0, "good")
	r.equal("the renamed host's channels", fmt.Sprint(len(r.status().Hosts[0].Channels)), "1")
}

func TestRefusedReloadChangesNothing(t *testing.T) {
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = taken.Close() })
	grown := diskTable("a", "size = '2MiB'") + hostTable("h1", "192.0.2.11", "0 = 'a', 1 = 'b'")
	for name, c := range map[string]struct {
		toml, mentions string
		rejected       bool
	}{
		"typo":          {grown + diskTable("b", "sise = '1MiB'"), "size", true},
		"restart key":   {"log_format = 'json'\n" + grown + diskTable("b", small), "log_format", true},
		"same identity": {grown + diskTable("b", small+"\nserial = '$SERIAL'"), "serial", true},
		"port taken":    {grown + diskTable("b", small) + fmt.Sprintf("[target]\nlisten = [':%d']", takenPort), "in use", false},
		"metrics taken": {fmt.Sprintf("metrics = '%s'\n", taken.Addr()) + grown + diskTable("b", small), "metrics", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, oneDisk).start()
			h := r.login(11)
			r.configure(strings.ReplaceAll(c.toml, "$SERIAL", r.disk("a").Serial))
			_, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: true})
			r.failsWith(err, c.mentions)
			_, err = r.client.Reload(r.ctx, admin.ReloadRequest{Force: true})
			r.failsWith(err, c.mentions)
			if _, rejected := errors.AsType[*admin.RejectedError](err); rejected != c.rejected {
				t.Errorf("blames the configuration: %t, want %t", rejected, c.rejected)
			}
			h.expect(0, "good")
			h.expect(1, "5/2500")
			if _, err := os.Stat(r.path("b.img")); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("the new disk's file: %v, want none", err)
			}
			r.mentions(strings.Join(r.status().Problems, "\n"), "last reload was refused")

			r.mustReload(grown + diskTable("b", small))
			h.expect(0, "6/2a09 6/3f0e good")
			r.equal("the problems", strings.Join(r.status().Problems, "\n"), "")
		})
	}
}

func TestDryRunOnlyPrints(t *testing.T) {
	r := newRig(t, oneDisk).start()
	r.configure(oneDisk + diskTable("b", small))
	report, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: true})
	r.must(err)
	r.mentions(strings.Join(report.Changes, "\n"), "disk b")
	r.equal("the number of disks", fmt.Sprint(len(r.status().Disks)), "1")
	for _, name := range []string{"b.img", "state/disks/name-b.disk"} {
		if _, err := os.Stat(r.path(name)); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s: %v, want no such file", name, err)
		}
	}
}

// fileAs serves a.img to anyone, under a name.
func fileAs(name, extra string) string {
	return fmt.Sprintf("[[disk]]\nname = '%s'\npath = '$D/a.img'\n%s\n%s\n", name, small, extra) + hostTable("all", "any", "0 = '"+name+"'")
}

func TestRenamedDiskIsANewOneOnTheSameFile(t *testing.T) {
	r := newRig(t, fileAs("old", "")).start()
	h, serial := r.login(11), r.disk("old").Serial
	r.equal("a write", h.write(0, 7), "good")
	r.refuses(fileAs("new", ""), "from disk old to disk new")
	r.equal("the warnings", strings.Join(r.force(fileAs("new", "")).Warnings, "\n"), "")
	h.attentions(0)
	h.expectData(0, 7)
	if r.disk("new").Serial == serial {
		t.Error("the new disk has the old one's serial")
	}
}

func TestPinnedDiskIsRenamedOnlyWithItsReservations(t *testing.T) {
	const pin = "serial = 'kept'"
	conflict := initiator.ReservationConflict.String()
	r := newRig(t, fileAs("old", pin)).start()
	r.login(11).reserve(0)
	fenced := r.login(12)
	_, err := r.reload(fileAs("new", pin))
	r.failsWith(err, "kept", r.path("state/disks/name-old.*"), r.path("state/disks/name-new.*"))
	r.equal("the fenced host's write", fenced.write(0, 1), conflict)

	r.stop()
	r.failsWith(r.tryStart(), "rename those files")
	for _, ending := range []string{".disk", ".reservations"} {
		r.must(os.Rename(r.path("state/disks/name-old"+ending), r.path("state/disks/name-new"+ending)))
	}
	r.equal("the fenced host's write", r.start().login(12).write(0, 1), conflict)
}

func TestNoWriteSlipsBetweenTwoConfigurationsThatForbidIt(t *testing.T) {
	r := newRig(t, fileAs("a", "")).start()
	r.mustReload(fileAs("a", "read_only = true"))
	h := r.login(11)
	next := []string{diskTable("a", small), hostTable("all", "any", "0 = { disk = 'a', read_only = true }")}
	for i := range 20 { // These keep the new policy waiting.
		next = append(next, diskTable(fmt.Sprint("slow", i), small))
	}
	reloaded := make(chan error, 1)
	go func() {
		_, err := r.reload(strings.Join(next, ""))
		reloaded <- err
	}()
	for len(reloaded) == 0 {
		if h.write(0, 0xee) == "good" {
			t.Error("a write succeeded")
		}
	}
	r.must(<-reloaded)
	h.attentions(0)
	h.expectData(0, 0)
}

func TestChangeOfCacheModeKeepsTheData(t *testing.T) {
	for _, path := range []string{"$D/a.img", "ram:"} {
		t.Run(path[:3], func(t *testing.T) {
			cached := func(mode string) string {
				return fmt.Sprintf("[[disk]]\nname = 'a'\npath = '%s'\n%s\ncache = '%s'\n", path, small, mode) + hostTable("h1", "192.0.2.11", "0 = 'a'")
			}
			r := newRig(t, cached("writeback")).start()
			h := r.login(11)
			r.equal("a write", h.write(0, 9), "good")
			r.mustReload(cached("writethrough"))
			r.mentions(h.attentions(0), "6/2a01", "good")
			h.expectData(0, 9)
		})
	}
}

func TestNewListenerGetsItsOwnLine(t *testing.T) {
	r := newRig(t, oneDisk).start()
	first := r.status().AddTarget
	r.equal("the lines", strings.Join(first, "\n"), "id_ext=0002c90300a1b2c3,ioc_guid=0002c90300a1b2c3,dest=192.0.2.1:5555")
	r.mustReload(oneDisk + "[target]\nlisten = [':5554', ':5555']")
	lines := r.status().AddTarget
	r.mentions(lines[0], ":5554", "initiator_ext=")
	r.equal("the old listener's line", lines[1], first[0])
}
