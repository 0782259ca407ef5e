package daemon_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/host/initiator"
)

func TestManagedDiskFromCreateToDelete(t *testing.T) {
	r := newPoolRig(t, "").start()
	first := r.create("DB1")
	r.createHost("h1", 11)
	mapped := r.mapDisk("db1", "h1")
	if !first.Changed || mapped.LUN != 0 || mapped.WWID != "3"+r.disk("db1").NAA || len(mapped.Logins) == 0 {
		t.Fatalf("got %+v and %+v", first, mapped)
	}
	r.equal("a write", r.login(11).write(0, 7), "good")
	if r.create("db1").Changed || r.mapDisk("db1", "h1").Changed {
		t.Error("a repeat changed something")
	}
	r.refusedAs(api.Conflict, errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "db1", Pool: "p", Size: 2 * mib})), "has a size of 1MiB")
	r.refusedAs(api.Conflict, errOf(r.api().DeleteDisk(r.ctx, operator, "db1", true)), "srptd unmap db1 h1")
	r.refusedAs(api.Conflict, errOf(r.api().ForgetDisk(r.ctx, operator, "db1")), "srptd unmap db1 h1")
	r.refusedAs(api.Conflict, errOf(r.api().DeleteHost(r.ctx, operator, "h1")), "srptd unmap db1 h1")

	r.restart()
	h := r.login(11)
	h.expectData(0, 7)
	r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "db1", 3*mib)))
	h.expect(0, "6/2a09 good")
	r.refusedAs(api.Invalid, errOf(r.api().ResizeDisk(r.ctx, operator, "db1", 2*mib)), "shrink")
	r.mustReload(poolTable)
	h.expectData(0, 7)

	r.unmap("db1", "h1")
	r.mentions(h.attentions(0), "5/2500")
	r.must(errOf(r.api().DeleteDisk(r.ctx, operator, "db1", false)))
	if again, err := r.api().DeleteDisk(r.ctx, operator, "db1", false); err != nil || again.Changed {
		t.Errorf("a repeat gives %+v, %v", again, err)
	}
	r.agree()
	second := r.create("db1")
	if second.Disk.WWID == first.Disk.WWID || len(second.Warnings) > 0 {
		t.Errorf("the name's second disk is %+v", second)
	}
	r.equal("the next LUN", fmt.Sprint(r.mapDisk("db1", "h1").LUN), "1")
	h.attentions(1)
	h.expectData(1, 0)
	r.equal("the problems", r.problems(), "")
	for _, entry := range r.logged.AllEntries() {
		if entry.Message == "changed by command" && entry.Data["by"] == operator.Name {
			return
		}
	}
	t.Error("no change was logged with its maker")
}

func TestLUNIsReusedOnlyOnTheCallersWord(t *testing.T) {
	r := newPoolRig(t, oneDisk).start()
	h := r.login(11)
	r.mustReload(poolTable + hostTable("h1", "192.0.2.11", ""))
	r.create("b")
	r.create("c")
	request := api.CreateMap{Disk: "b", Host: "h1", LUN: new(0)}
	r.refusedAs(api.Conflict, errOf(r.api().Map(r.ctx, operator, request)), "has had a disk at LUN 0", "--force")
	r.equal("the LUN after one from a file", fmt.Sprint(r.mapDisk("c", "h1").LUN), "1")
	request.OldDeviceDeleted = true
	r.must(errOf(r.api().Map(r.ctx, operator, request)))
	h.attentions(0)
	r.equal("a write", h.write(0, 1), "good")
	r.unmap("c", "h1")
	r.refusedAs(api.Conflict, errOf(r.api().Map(r.ctx, operator, api.CreateMap{Disk: "c", Host: "h1", LUN: new(0), OldDeviceDeleted: true})), "is taken")
	r.restart()
	r.equal("the LUN after a restart", fmt.Sprint(r.mapDisk("c", "h1").LUN), "2")
	r.equal("the problems", r.problems(), "")
}

func TestWindowsGetsNoLUNAbove255(t *testing.T) {
	var toml, luns strings.Builder
	for i := range 256 {
		fmt.Fprintf(&toml, "[[disk]]\nname = 'n%d'\npath = 'null:1MiB'\n", i)
		fmt.Fprintf(&luns, "%d = 'n%[1]d',", i)
	}
	r := newPoolRig(t, toml.String()+hostTable("w", "any", strings.TrimSuffix(luns.String(), ","))).start()
	r.must(errOf(r.tryLogin(11, initiator.Windows())))
	r.create("b")
	r.refusedAs(api.Full, errOf(r.api().Map(r.ctx, operator, api.CreateMap{Disk: "b", Host: "w"})), "up to 255")
}

func TestFilesAndCatalogAreOneConfiguration(t *testing.T) {
	r := newPoolRig(t, oneDisk).start()
	r.create("b")
	r.createHost("h2", 12)
	r.mapDisk("a", "h2")
	r.mapDisk("b", "h1")
	for _, err := range []error{
		errOf(r.api().DeleteDisk(r.ctx, operator, "a", false)), errOf(r.api().ResizeDisk(r.ctx, operator, "a", 2*mib)),
		errOf(r.api().ForgetDisk(r.ctx, operator, "a")), errOf(r.api().DeleteHost(r.ctx, operator, "h1")), errOf(r.api().Unmap(r.ctx, operator, "a", "h1")),
		errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "a", Pool: "p", Size: mib})),
	} {
		r.refusedAs(api.Conflict, err, "srptd.toml:")
	}
	r.refuses(oneDisk, "pool p", "still holds")
	r.refuses(poolTable+oneDisk+diskTable("b", small), "a command has made a disk b")
	r.refuses(poolTable+oneDisk+hostTable("h3", "192.0.2.12", ""), "managed host h2")
	r.refuses(poolTable+oneDisk+"[[map]]\ndisk='b'\nhost='h2'\nlun=0\n", "srptd unmap a h2")
	r.refuses(poolTable+oneDisk+"[[map]]\ndisk='bb'\nhost='h2'\nlun=1\n", `no disk is named "bb"`)

	// A command goes by the running configuration, not by a half-edited file.
	r.configure("[[disk")
	r.create("c")
	r.mustReload(poolTable + oneDisk + "[[map]]\ndisk='c'\nhost='h2'\nlun=7\n")
	r.equal("a write through a [[map]]", r.login(12).write(7, 1), "good")
	r.refusedAs(api.Conflict, errOf(r.api().DeleteDisk(r.ctx, operator, "c", false)), "srptd.toml:")

	// A map outlasts a slip in the file.
	r.must(errOf(r.reload(poolTable + diskTable("a", small))))
	r.mentions(r.problems(), "srptd unmap b h1")
	r.mustReload(poolTable + oneDisk)
	r.equal("a write", r.login(11).write(1, 1), "good")
}

func TestDiskAtAPath(t *testing.T) {
	r := newPoolRig(t, oneDisk).start()
	was := r.disk("a").NAA
	at := func(name, path string) (api.DiskOutcome, error) {
		return r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: name, Path: r.path(path)})
	}
	r.refusedAs(api.Conflict, errOf(at("b", "a.img")), "store of disk a")
	r.refusedAs(api.Invalid, errOf(at("b", "typo.img")), "nothing is at")
	r.must(os.Symlink(r.path("a.img"), r.path("link")))
	r.failsWith(errOf(at("b", "link")), "disk b")
	if left, _ := filepath.Glob(r.path("state/*/*-b.*")); len(left) > 0 {
		t.Errorf("failures have left %v", left)
	}

	r.mustReload(poolTable)
	r.must(errOf(at("a", "a.img")))
	r.equal("the identity of a disk that came from a file", r.disk("a").NAA, was)
	r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "a", 2*mib)))
	r.equal("the size", fmt.Sprint(r.disk("a").Size), fmt.Sprint(2*mib))
	r.refusedAs(api.Conflict, errOf(r.api().DeleteDisk(r.ctx, operator, "a", true)), "does not delete")
	r.must(errOf(r.api().ForgetDisk(r.ctx, operator, "a")))

	r.must(os.WriteFile(r.path("other.img"), make([]byte, 2*mib), 0o600))
	other, err := at("a", "other.img")
	r.must(err)
	if r.disk("a").NAA == was || len(other.Warnings) != 1 {
		t.Errorf("another store under the name gives %+v", other)
	}
}

func TestVolumeOfALostCatalogComesBack(t *testing.T) {
	r := newPoolRig(t, hostTable("h1", "192.0.2.11", "")).start()
	was := r.create("b").Disk
	r.mapDisk("b", "h1")
	r.equal("a write", r.login(11).write(0, 9), "good")
	r.stop()
	r.must(os.RemoveAll(r.path("state/catalog")))
	r.start()
	r.refusedAs(api.Conflict, errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "b", Path: was.Path})), "--pool p")
	back, err := r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "b", Pool: "p", Path: was.Path})
	r.must(err)
	r.equal("its WWID", back.Disk.WWID, was.WWID)
	lun := r.mapDisk("b", "h1").LUN
	r.login(11).expectData(lun, 9)
	r.agree()
}

func TestDamagedRecordStopsOnlyItsDisk(t *testing.T) {
	r := newPoolRig(t, hostTable("h1", "192.0.2.11", "")).start()
	for _, name := range []string{"b", "c"} {
		r.create(name)
		r.mapDisk(name, "h1")
	}
	r.stop()
	file := r.path("state/catalog/disk-b.entry")
	good, err := os.ReadFile(file)
	r.must(err)
	r.must(os.WriteFile(file, good[:len(good)/2], 0o600))
	r.start()
	r.mentions(r.problems(), "disk-b.entry is damaged")
	r.equal("a write to the other disk", r.login(11).write(1, 1), "good")
	r.failsWith(errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "b", Pool: "p", Size: mib})), "damaged")
	r.must(os.WriteFile(file, good, 0o600))
	r.mustReload(poolTable + hostTable("h1", "192.0.2.11", ""))
	r.equal("a write to the mended one", r.login(11).write(0, 1), "good")
}

func TestPoolThatIsAwayLeavesNothing(t *testing.T) {
	r := newPoolRig(t, "").start()
	r.create("b")
	r.must(os.Rename(r.path("pool"), r.path("away")))
	r.refusedAs(api.Unavailable, errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "c", Pool: "p", Size: mib})), "cannot be reached")
	r.must(os.Rename(r.path("away"), r.path("pool")))
	r.create("c")
	r.agree()
}

func TestNewHostTakesNoMachineFromItsDisks(t *testing.T) {
	r := newPoolRig(t, diskTable("a", small)+hostTable("all", "192.0.2.0/24", "0 = 'a'")).start()
	r.login(11)
	r.refusedAs(api.Conflict, errOf(r.api().CreateHost(r.ctx, operator, api.CreateHost{Name: "h1", Allow: []string{"192.0.2.11"}})), "logged in as host all")
	r.createHost("h2", 12)
}

func TestTokenIsConfined(t *testing.T) {
	r := newPoolRig(t, oneDisk+hostTable("h2", "192.0.2.12", "")+"[[pool]]\nname='q'\npath='$D/q'\n").start()
	r.login(11)
	r.create("theirs")
	s := r.api()
	token := api.Caller{Name: "token t", Grant: &api.Grant{Owner: "t", Pools: []string{"p"}, Quota: 3 * mib, Hosts: []string{"h2"}}}
	create := func(name, pool string, size int64) error {
		return errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: name, Pool: pool, Size: size}))
	}
	host := func(allow string) error {
		return errOf(s.CreateHost(r.ctx, token, api.CreateHost{Name: "mine", Allow: []string{allow}}))
	}
	r.must(create("ours", "p", 2*mib))
	r.refusedAs(api.Full, create("more", "p", 2*mib), "quota")
	r.refusedAs(api.Full, errOf(s.ResizeDisk(r.ctx, token, "ours", 4*mib)), "quota")
	r.refusedAs(api.NotFound, create("more", "q", mib))
	r.refusedAs(api.Conflict, create("theirs", "p", mib), "taken")
	r.refusedAs(api.Forbidden, errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: "x", Path: r.path("x")})))
	r.refusedAs(api.Forbidden, errOf(s.ForgetDisk(r.ctx, token, "ours")))
	for _, name := range []string{"theirs", "a"} {
		r.refusedAs(api.NotFound, errOf(s.Disk(r.ctx, token, name)))
		r.refusedAs(api.NotFound, errOf(s.Map(r.ctx, token, api.CreateMap{Disk: name, Host: "h2"})))
		r.must(errOf(s.DeleteDisk(r.ctx, token, name, true)))
		r.must(errOf(s.Disk(r.ctx, operator, name)))
	}
	r.refusedAs(api.NotFound, errOf(s.Map(r.ctx, token, api.CreateMap{Disk: "ours", Host: "h1"})))
	r.must(errOf(s.Map(r.ctx, token, api.CreateMap{Disk: "ours", Host: "h2"})))
	for _, allow := range []string{"any", "192.0.2.0/24", "192.0.2.11", r.status().Hosts[0].Channels[0].Initiator} {
		r.refusedAs(api.Forbidden, host(allow))
	}
	r.must(host("192.0.2.13"))
	r.must(errOf(s.Map(r.ctx, token, api.CreateMap{Disk: "ours", Host: "mine"})))
	if disks, err := s.Disks(r.ctx, token); err != nil || len(disks) != 1 || disks[0].Path != "" {
		t.Errorf("the token sees %+v, %v", disks, err)
	}

	reader := api.Caller{Name: "token r", Grant: &api.Grant{Owner: "r", ReadOnly: true}}
	if disks, err := s.Disks(r.ctx, reader); err != nil || len(disks) != 3 || disks[0].Path != "" {
		t.Errorf("a read-only token sees %+v, %v", disks, err)
	}
	r.refusedAs(api.Forbidden, errOf(s.DeleteDisk(r.ctx, reader, "theirs", true)))
	r.refusedAs(api.Forbidden, errOf(s.Unmap(r.ctx, reader, "ours", "h2")))
}

func TestTwentyClientsLeaveCatalogAndPoolInAgreement(t *testing.T) {
	r := newPoolRig(t, oneDisk).start()
	r.login(11)
	var clients sync.WaitGroup
	for client := range 20 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for range 25 {
				name, s := fmt.Sprint("d", random.IntN(5)), r.api()
				err := []func() error{
					func() error {
						return errOf(s.CreateDisk(r.ctx, operator, api.CreateDisk{Name: name, Pool: "p", Size: mib}))
					},
					func() error { return errOf(s.ResizeDisk(r.ctx, operator, name, 2*mib)) },
					func() error { return errOf(s.Map(r.ctx, operator, api.CreateMap{Disk: name, Host: "h1"})) },
					func() error { return errOf(s.Unmap(r.ctx, operator, name, "h1")) },
					func() error { return errOf(s.DeleteDisk(r.ctx, operator, name, true)) },
					func() error { return errOf(r.daemon.Reload(r.ctx, admin.ReloadRequest{})) },
				}[random.IntN(6)]()
				if coded, _ := errors.AsType[*api.Error](err); err != nil && (coded == nil || coded.Code != api.Conflict && coded.Code != api.NotFound) {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	r.agree()
	before := r.status().Hosts[0].LUNs
	r.restart()
	r.agree()
	r.equal("the LUNs after a restart", fmt.Sprint(r.status().Hosts[0].LUNs), fmt.Sprint(before))
	r.equal("the problems", r.problems(), "")
}
