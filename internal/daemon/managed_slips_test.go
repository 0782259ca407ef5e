package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/host/initiator"
)

// unmountPool leaves an empty directory in the place of the pool p.
func (r *rig) unmountPool() {
	r.must(os.Rename(r.path("pool"), r.path("away")))
	r.must(os.Mkdir(r.path("pool"), 0o700))
}

func (r *rig) pool() api.Pool {
	r.Helper()
	pools, err := r.api().Pools(r.ctx, operator)
	r.must(err)
	return pools[0]
}

func TestEmptyMountPointIsNotTakenForThePool(t *testing.T) {
	r := newPoolRig(t, oneDisk).startCopying()
	r.create("d")
	r.snapshot("d@s")
	backup := r.export("d@s", "")
	r.unmountPool()
	for range 2 {
		for _, err := range []error{
			errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "e", Pool: "p", Size: mib})),
			errOf(r.api().MoveDisk(r.ctx, operator, "a", api.MoveDisk{Pool: "p"})),
			errOf(r.tryImport("e", backup)), r.deleteSnapshot("d@s"), r.rollback("d@s"),
		} {
			r.refusedAs(api.Unavailable, err, "not mounted", "truncate --size 0")
		}
		r.mentions(r.pool().Problem, "not mounted")
		r.restart()
	}
	if files, _ := os.ReadDir(r.path("pool")); len(files) > 0 {
		t.Fatalf("the mount point has %v", files)
	}

	r.must(os.WriteFile(r.path("pool/.srptd-pool"), nil, 0o600))
	r.create("e")
	r.refusedAs(api.Conflict, errOf(r.api().DeleteDisk(r.ctx, operator, "d", true)), "srptd disk forget d")
	r.must(os.Rename(r.path("pool"), r.path("anew")))
	r.must(os.Rename(r.path("away"), r.path("pool")))
	r.refusedAs(api.Unavailable, r.deleteSnapshot("d@s"), "is another")
}

func TestLostCatalogIsReportedAndItsPoolGuardedAgain(t *testing.T) {
	r := newPoolRig(t, oneDisk).start()
	lost := r.create("d").Disk.Path
	r.move("a", api.MoveDisk{Pool: "p"})
	r.equal("the unused volumes", fmt.Sprint(r.pool().Unused), "[]")
	r.stop()
	r.must(os.RemoveAll(r.path("state/catalog")))
	r.start()
	r.await("the log has the volume", func() bool {
		for _, entry := range r.logged.AllEntries() {
			if strings.Contains(entry.Message, "no disk uses") && entry.Data["volumes"] == 1 {
				return true
			}
		}
		return false
	})
	r.equal("the unused volumes", strings.Join(r.pool().Unused, " "), lost)
	r.must(errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "d", Pool: "p", Path: lost})))
	r.equal("the unused volumes", fmt.Sprint(r.pool().Unused), "[]")
	r.unmountPool()
	r.refusedAs(api.Unavailable, errOf(r.api().ResizeDisk(r.ctx, operator, "d", 2*mib)), "not mounted")
}

func TestNoDataIsDestroyedWhileTheRecordOfALUNIsDamaged(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.createHost("h1", 11)
	r.create("d")
	r.snapshot("d@old")
	r.mustImport("e", r.export("d@old", ""))
	r.snapshot("d@new")
	increment := r.export("d@new", "old")
	r.mapDisk("e", "h1")
	r.stop()
	r.must(os.Truncate(r.path("state/catalog/lun-0-h1.entry"), 20))
	r.startCopying()
	for _, err := range []error{errOf(r.api().DeleteDisk(r.ctx, operator, "e", true)), r.rollback("e@old"), errOf(r.tryImport("e", increment))} {
		r.refusedAs(api.Conflict, err, "may be mapped", "lun-0-h1.entry")
	}
	r.agree()
}

func TestUnmapTellsASlipFromARepeat(t *testing.T) {
	r := newPoolRig(t, "").start()
	r.createHost("h1", 11)
	r.create("d")
	r.mapDisk("d", "h1")
	r.refusedAs(api.Invalid, errOf(r.api().Unmap(r.ctx, operator, "h1", "d")), "srptd unmap d h1")
	r.refusedAs(api.NotFound, errOf(r.api().Unmap(r.ctx, operator, "d", "h2")), "no host h2")
	r.refusedAs(api.NotFound, errOf(r.api().Unmap(r.ctx, operator, "e", "h1")), "no disk e")
	r.unmap("d", "h1")
	r.unmap("d", "h1")
	r.must(errOf(r.api().DeleteDisk(r.ctx, operator, "d", false)))
	r.unmap("d", "h1")
}

func TestStaleCopyOfAMovedDiskIsNotTakenForIt(t *testing.T) {
	r := newPoolRig(t, diskTable("a", small)).start()
	moved := r.move("a", api.MoveDisk{Pool: "p"})
	report, err := r.reload(poolTable)
	r.must(err)
	r.mentions(fmt.Sprint(report.Changes), "its data stays on "+moved.Path)
	r.refusedAs(api.Conflict, errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "a", Path: r.path("a.img")})), "out of date", "--pool p", moved.Path)
	back, err := r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "a", Pool: "p", Path: moved.Path})
	r.must(err)
	r.equal("the WWID", back.Disk.WWID, moved.WWID)
}

func TestSlipsAreNamed(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.equal("the warnings of a small disk", fmt.Sprint(r.create("d").Warnings), "[]")
	large := r.pool().Size + 1<<30
	made, err := r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "e", Pool: "p", Size: large})
	r.must(err)
	r.mentions(fmt.Sprint(made.Warnings), "larger than the whole of pool p")
	taken := r.snapshot("d@s").Snapshots[0].Created
	r.mentions(r.snapshot("d@s").Message, taken.Format("taken at 2006-01-02 15:04:05 UTC"))
	grown, err := r.api().ResizeDisk(r.ctx, operator, "d", large)
	r.must(err)
	r.mentions(fmt.Sprint(grown.Warnings), "larger than the whole of pool p")

	r.refusedAs(api.Invalid, errOf(r.tryImport("f", make([]byte, mib))), "name the file")
	report, err := r.reload(poolTable + "[[pool]]\nname='q'\npath='$D/none'\n[[pool]]\nname='r'\npath='$D/srptd.toml'\n")
	r.must(err)
	r.mentions(fmt.Sprint(report.Warnings), "pool q can hold no disk", "pool r can hold no disk")
}

func TestManagedHostHasNoLimitOfAnEarlierOne(t *testing.T) {
	const size = 512 << 10
	r := newPoolRig(t, oneDisk+"max_bandwidth = '1MiB/s'\n").start()
	r.mustReload(poolTable + diskTable("a", small))
	r.createHost("h1", 11)
	r.mapDisk("a", "h1")
	h := r.login(11)
	for range 6 {
		task, err := h.Start(r.ctx, initiator.Read16(initiator.LUN(0), 0, size/512, 512), make([]byte, size))
		r.must(err)
		r.must(errOf(h.Await(r.ctx, task)))
	}
	r.equal("the commands that waited", fmt.Sprint(r.throttled()), "0")
}
