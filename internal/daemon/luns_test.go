package daemon_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
)

const noSuchLUN = "5/2500"

var disksAB = diskTable("a", small) + diskTable("b", small)

func mapped(luns string) string { return disksAB + hostTable("h1", "192.0.2.11", luns) }

func (r *rig) firstByte(file string) string {
	r.Helper()
	data, err := os.ReadFile(r.path(file))
	r.must(err)
	return fmt.Sprintf("%#x", data[0])
}

func TestLUNPassesToAnotherDiskOnlyByForce(t *testing.T) {
	for name, c := range map[string]struct{ first, then string }{
		"at once":          {"", mapped("0 = 'b'")},
		"swapped":          {"", mapped("0 = 'b', 1 = 'a'")},
		"in two steps":     {mapped("1 = 'b'"), mapped("0 = 'b'")},
		"host renamed":     {"", disksAB + hostTable("other", "192.0.2.11", "0 = 'b'")},
		"host away a time": {disksAB + hostTable("h2", "192.0.2.12", "0 = 'b'"), mapped("0 = 'b'")},
		"a wider entry":    {"", disksAB + hostTable("all", "any", "0 = 'b'")},
		"a closer entry":   {"", disksAB + hostTable("h1", "192.0.2.0/24", "0 = 'a'") + hostTable("exact", "192.0.2.11", "0 = 'b'")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mapped("0 = 'a'")).start()
			r.equal("a write", r.login(11).write(0, 0xa1), "good")
			if c.first != "" {
				r.mustReload(c.first)
			}
			r.refuses(c.then, "LUN 0", "from disk a to disk b", "--force")
			r.mentions(strings.Join(r.force(c.then).Changes, "\n"), "forced: LUN 0")
			r.equal("a write", r.login(11).write(0, 0xb1), "good")
			r.equal("the disks' data", r.firstByte("a.img")+" "+r.firstByte("b.img"), "0xa1 0xb1")
			r.restart()
			r.login(11).expectData(0, 0xb1)
		})
	}
}

func TestLUNOfAHostThatNeverLoggedInPassesFreely(t *testing.T) {
	r := newRig(t, mapped("0 = 'a'")+hostTable("h2", "192.0.2.12", "0 = 'a'")).start()
	r.login(12)
	r.mustReload(mapped("0 = 'b'") + hostTable("h2", "192.0.2.12", "0 = 'a'"))
}

func TestLUNThatPassedDuringARestartIsWithheld(t *testing.T) {
	all := func(luns string) string { return disksAB + hostTable("all", "any", luns) }
	r := newRig(t, all("0 = 'a'")).start()
	r.login(11)
	r.configure(all("0 = 'b', 1 = 'a'"))
	r.restart()
	h := r.login(11)
	r.equal("the old host's write", h.write(0, 0xa1), noSuchLUN)
	h.expect(1, "good")
	r.mentions(r.problems(), "not shown disk b", "LUN 0 as disk a", "srptd reload --force")
	r.mentions(r.reasons(), "not shown disk b")
	r.equal("a new host's write", r.login(12).write(0, 0xb1), "good")

	report, err := r.reload(all("0 = 'b', 1 = 'a'") + diskTable("c", small))
	r.must(err)
	r.mentions(strings.Join(report.Warnings, "\n"), "not shown disk b")
	h.expect(0, noSuchLUN)
	r.mentions(strings.Join(r.force(all("0 = 'b', 1 = 'a'")).Changes, "\n"), "forced: LUN 0")
	h.attentions(0)
	h.expectData(0, 0xb1)
	r.equal("the problems", r.problems(), "")
}

func TestDiskWhoseRecordWasStartedAfreshIsAnother(t *testing.T) {
	r, _ := served(t)
	record := r.path("state/disks/name-a.disk")
	r.must(os.WriteFile(record, []byte("torn"), 0o600))
	h := r.start().login(11)
	r.must(os.Remove(record))
	r.must(r.act(admin.Reopen, "a"))
	r.equal("a write", h.write(0, 1), noSuchLUN)
	r.mentions(r.problems(), "an earlier disk of that name")
}

func TestDiskThatKeepsItsNameCanStillBeAnother(t *testing.T) {
	for name, c := range map[string]struct{ first, then string }{
		"memory to file": {strings.Replace(oneDisk, "$D/a.img", "ram:", 1), oneDisk},
		"block size":     {oneDisk, strings.Replace(oneDisk, small, small+"\nblock_size = 4096", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.first).start()
			r.login(11)
			r.mustReload(hostTable("h1", "192.0.2.11", ""))
			r.refuses(c.then, "LUN 0", "an earlier disk of that name")
			r.restart()
			h := r.login(11)
			h.expect(0, noSuchLUN)
			r.force(c.then)
			r.mentions(h.attentions(0), "good")
		})
	}
}

func TestDiskInMemoryIsEmptiedOnlyByForceThoughOffline(t *testing.T) {
	r := newRig(t, strings.Replace(oneDisk, "$D/a.img", "ram:", 1)).start()
	h := r.login(11)
	r.equal("a write", h.write(0, 5), "good")
	for _, action := range []admin.DiskAction{admin.TakeOffline, admin.PutOnline} {
		r.refuses(oneDisk, "LUN 0", "other data")
		r.must(r.act(action, "a"))
	}
	h.attentions(0)
	h.expectData(0, 5)
	r.must(r.act(admin.TakeOffline, "a"))
	r.force(oneDisk)
	r.must(r.act(admin.PutOnline, "a"))
	h.attentions(0)
	h.expectData(0, 0)
}

func TestDiskThatTakesAnothersFirstSerialIsNotThatDisk(t *testing.T) {
	pinned := func(name, serial string) string { return diskTable(name, small+"\nserial = '"+serial+"'") }
	r := newRig(t, pinned("a", "X")+hostTable("h1", "192.0.2.11", "0 = 'a'")).start()
	r.configure(pinned("a", "Y") + hostTable("h1", "192.0.2.11", "0 = 'a'"))
	r.restart()
	r.login(11)
	r.mustReload(pinned("a", "Y") + pinned("b", "X") + hostTable("h1", "192.0.2.11", "0 = 'a'"))
	r.refuses(pinned("a", "Y")+pinned("b", "X")+hostTable("h1", "192.0.2.11", "0 = 'b'"), "from disk a to disk b")
}

func TestNewIdentityForcedWhileOfflineIsShown(t *testing.T) {
	r := newRig(t, oneDisk).start()
	h := r.login(11)
	r.must(r.act(admin.TakeOffline, "a"))
	_, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: "a", Action: admin.Adopt, NewIdentity: true, Force: true})
	r.must(err)
	_, err = r.reload(oneDisk)
	r.must(err)
	r.must(r.act(admin.PutOnline, "a"))
	r.mentions(h.attentions(0), "good")
}

// Whatever the operator does short of --force, an initiator never finds another disk at a LUN.
func TestNoSequenceOfSlipsPassesALUN(t *testing.T) {
	const disks, luns, hosts = 3, 3, 3
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			toml := func() (text string) {
				for i := range disks {
					text += fmt.Sprintf("[[disk]]\nname = 'd%d'\npath = 'null:%dMiB'\n", i, i+1) // The size tells them apart.
				}
				for i, allow := range []string{"any", fmt.Sprint("192.0.2.", 1+random.IntN(hosts))} {
					text += hostTable(fmt.Sprintf("h%d-%d", i, random.IntN(2)), allow, fmt.Sprintf("%d = 'd%d'", random.IntN(luns), random.IntN(disks)))
				}
				return text
			}
			r := newRig(t, toml()).start()
			seen, refusals := map[[2]int]uint64{}, 0
			for range 12 {
				if random.IntN(3) == 0 {
					r.configure(toml())
					r.restart()
				} else if _, err := r.reload(toml()); err != nil {
					refusals++
				}
				n := 1 + random.IntN(hosts)
				h := r.login(byte(n))
				for lun := range luns {
					capacity, err := h.Capacity(r.ctx, initiator.LUN(lun))
					if old, known := seen[[2]int{n, lun}]; err == nil && known && old != capacity.Blocks {
						t.Fatalf("host %d found %d blocks at LUN %d, and now finds %d", n, old, lun, capacity.Blocks)
					} else if err == nil {
						seen[[2]int{n, lun}] = capacity.Blocks
					}
				}
			}
			if refusals == 0 || len(seen) == 0 {
				t.Errorf("%d refusals and %d LUNs seen prove nothing", refusals, len(seen))
			}
		})
	}
}
