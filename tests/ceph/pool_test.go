//go:build rbd

package ceph

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it waits for fences")
	}
	t.Parallel()
}

func TestEveryGatewayServesWhatOneHasMade(t *testing.T) {
	t.Parallel()
	a, b := members(t, cluster, setup{}, setup{})
	made := a.create("d")
	if listed := b.disks(); len(listed) == 1 && (listed[0].WWID != made.WWID || listed[0].State != "shared") {
		t.Errorf("the other gateway lists %+v", listed)
	}
	b.awaitList("d shared 1MiB")
	refused(t, api.Conflict, errOf(b.api.CreateDisk(t.Context(), operator, api.CreateDisk{Name: "d", Pool: "dir", Size: mib})), "taken")
	here, there := a.mapDisk("d"), b.mapDisk("d")
	if again, err := b.tryCreate("d"); err != nil || again.Changed || there.wwid != made.WWID || made.WWID == "" {
		t.Fatalf("the WWIDs are %q and %q, and a repeat gives %+v, %v", made.WWID, there.wwid, again, err)
	}
	refused(t, api.Conflict, errOf(b.api.CreateDisk(t.Context(), operator, api.CreateDisk{Name: "d", Pool: "ceph", Size: 2 * mib})), "size of 1MiB")
	here.write(0, 1)
	there.holds(0, 1)

	a.mustSnapshot("small", "d")
	must(t, errOf(b.api.ResizeDisk(t.Context(), operator, "d", 2*mib)))
	there.write(0, 2)
	b.mustSnapshot("large", "d")
	a.awaitList("d online 2MiB @small @large")
	here.write(2*mib/512-1, 3)

	// A map at any gateway stops all that would destroy data.
	a.unmap("d")
	refused(t, api.Conflict, a.delete("d"), "mapped at gateway 2", "forget-gateway ceph 2")
	refused(t, api.Conflict, a.rollback("d", "small"), "mapped at gateway 2")
	agree(a, b)
	a.awaitList("d online 2MiB @small @large")
	there.holds(0, 2)

	// One that only knows the disk stops nothing, and follows.
	b.unmap("d")
	must(t, a.rollback("d", "small"))
	b.awaitList("d online 1MiB @small @large")
	there = b.mapDisk("d")
	if there.wwid != made.WWID {
		t.Errorf("after a rollback the WWID is %s", there.wwid)
	}
	there.holds(0, 1)
	b.unmap("d")
	must(t, errOf(b.api.CreateDisk(t.Context(), operator, api.CreateDisk{Name: "c", Pool: "ceph", From: "d@large"})))
	a.mapDisk("c").holds(0, 2)
	must(t, a.delete("d"))
	b.awaitList("c online 2MiB")

	second := a.create("d")
	there = b.mapDisk("d")
	if there.wwid != second.WWID || second.WWID == made.WWID {
		t.Errorf("the name's first disk has the WWID %s, and its second %s and %s", made.WWID, second.WWID, there.wwid)
	}
	there.holds(0, 0)
	agree(a, b)
}

func TestGatewayThatIsDown(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{lease: shortLease}, setup{})
	for _, name := range []string{"deleted", "mapped", "reused", "rolled"} {
		a.create(name)
		a.mustSnapshot("s", name)
		must(t, errOf(a.api.ResizeDisk(t.Context(), operator, name, 2*mib)))
		b.mapDisk(name).write(0, 1)
		if name != "mapped" {
			b.unmap(name)
		}
	}
	forget := func() error { return errOf(a.api.ForgetGateway(t.Context(), operator, "ceph", 2)) }
	refused(t, api.Conflict, forget(), "is running")
	old := b.mapDisk("mapped")
	b.kill()

	refused(t, api.Conflict, a.delete("mapped"), "mapped at gateway 2")
	must(t, a.delete("deleted"))
	must(t, a.delete("reused"))
	reused := a.create("reused")
	must(t, a.rollback("rolled", "s"))
	a.mustSnapshot("t", "mapped")
	must(t, forget())
	must(t, a.rollback("mapped", "s"))

	// It was not gone after all. Its hosts may have cached what is no longer there.
	b.start()
	b.awaitList("mapped suspended 2MiB @s, reused shared 1MiB, rolled online 1MiB @s")
	eventually(t, "advice", func() bool { return strings.Contains(b.problems(), "srptd unmap mapped all") })
	if outcome := old.try(old.address(fill(0, 9))).Outcome; outcome == good {
		t.Error("a host can write to a disk that was rolled back behind it")
	}
	b.unmap("mapped")
	b.mapDisk("mapped").holds(0, 0)
	b.mapDisk("rolled").holds(0, 0)
	if got := b.mapDisk("reused").wwid; got != reused.WWID {
		t.Errorf("the name's new disk has the WWID %s here and %s there", reused.WWID, got)
	}
	agree(a, b)
}

func TestOperationBelongsToItsGatewayUntilThatIsForgotten(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{lease: shortLease}, setup{})
	a.create("d")
	u := b.mapDisk("d")
	u.write(0, 1)
	a.mustSnapshot("s", "d")
	u.write(0, 2)
	b.unmap("d")
	a.setTrap(Trap{Prefix: "roll back srptd.", Signal: syscall.SIGKILL})
	if a.rollback("d", "s") == nil {
		t.Fatal("the gateway was not killed")
	}
	a.kill()
	b.stop()
	b.start()
	refused(t, api.Conflict, errOf(b.tryMap("d")), "being rolled back at gateway 1", "forget-gateway ceph 1")
	b.awaitList("d suspended 1MiB @s")
	must(t, errOf(b.api.ForgetGateway(t.Context(), operator, "ceph", 1)))
	b.awaitList("d online 1MiB @s")
	u = b.mapDisk("d")
	u.holds(0, 1)
	u.write(0, 3)

	// The first must not repeat its rollback.
	a.start()
	agree(a, b)
	a.mapDisk("d").holds(0, 3)
}

func TestKillAtEachStep(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{lease: shortLease}, setup{})
	known := func() {
		a.create("d")
		b.create("d")
	}
	withSnapshot := func() {
		known()
		a.mustSnapshot("s", "d")
	}
	var skip int64
	for _, operation := range []struct {
		prepare func()
		run     func() error
	}{
		{func() { must(t, b.delete("d")) }, func() error { return errOf(a.tryCreate("d")) }},
		{known, func() error { return a.snapshot(fmt.Sprint("k", skip), "d") }},
		{withSnapshot, func() error { return a.rollback("d", "s") }},
		{withSnapshot, func() error { return a.delete("d") }},
	} {
		for skip = 0; ; skip++ {
			operation.prepare()
			a.setTrap(Trap{Skip: skip, Signal: syscall.SIGKILL})
			err := operation.run()
			if a.orders.Call("Hosts.SetTrap", Trap{Skip: -1}, new(struct{})) == nil {
				t.Logf("after %d steps: %v", skip, err)
				if err == nil {
					break
				}
				refused(t, api.Unavailable, err, "given up")
				continue
			}
			a.kill()
			a.start()
			agree(a, b)
		}
	}
	agree(a, b)
}

func TestClientsOfTwoGatewaysLeaveAllInAgreement(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{}, setup{})
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			random, m := rand.New(rand.NewPCG(1, uint64(client))), []member{a, b}[client%2]
			for range 20 {
				name := fmt.Sprint("d", random.IntN(3))
				err := []func() error{
					func() error { return errOf(m.tryCreate(name)) },
					func() error { return errOf(m.api.ResizeDisk(t.Context(), operator, name, 2*mib)) },
					func() error {
						if _, err := m.tryMap(name); err != nil {
							return err
						}
						return errOf(m.api.Unmap(t.Context(), operator, name, "all"))
					},
					func() error { return m.snapshot("s", name) },
					func() error { return m.rollback(name, "s") },
					func() error { return m.delete(name) },
				}[random.IntN(6)]()
				coded, _ := errors.AsType[*api.Error](err)
				if err != nil && (coded == nil || coded.Code != api.Conflict && coded.Code != api.NotFound && !strings.Contains(err.Error(), "given up")) {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	agree(a, b)
	for _, d := range a.disks() {
		must(t, b.delete(d.Name))
	}
	a.awaitList("")
}

func TestMapInAFileCountsToo(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{}, setup{})
	a.create("d")
	b.create("d")
	b.edit("[[host]]", "[[map]]\ndisk = 'd'\nhost = 'all'\nlun = 4\n[[host]]")
	must(t, errOf(b.reload(false)))
	unit{host: b.host(1), lun: 4}.write(0, 1)
	refused(t, api.Conflict, a.delete("d"), "mapped at gateway 2")
}

func TestMoveAndImportBetweenGateways(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{}, setup{})
	move := func(m member, pool string) error {
		return errOf(m.api.MoveDisk(t.Context(), operator, "d", api.MoveDisk{Pool: pool}))
	}
	awaitMove := func(m member, pool string) {
		eventually(t, "the move to end", func() bool {
			d := m.disks()[0]
			if d.Move.State == api.MoveFailed {
				t.Fatal(d.Move.Message)
			}
			return d.Pool == pool && d.Move.State == api.MoveDone
		})
	}
	wwid := a.create("d").WWID
	here := a.mapDisk("d")
	b.mapDisk("d").write(0, 1)
	refused(t, api.Conflict, move(a, "dir"), "mapped at gateway 2")
	b.unmap("d")
	must(t, move(a, "dir"))
	awaitMove(a, "dir")
	b.awaitList("")
	here.holds(0, 1)
	here.write(0, 2)
	agree(a, b)

	must(t, move(a, "ceph"))
	awaitMove(a, "ceph")
	here.write(1, 3)
	b.awaitList("d shared 1MiB")
	refused(t, api.Conflict, b.delete("d"), "mapped at gateway 1")
	there := b.mapDisk("d")
	there.holds(0, 2)
	if there.wwid != wwid {
		t.Errorf("the WWID was %s and is %s", wwid, there.wwid)
	}

	// Each gateway exports what the other has snapshotted.
	var whole, increment bytes.Buffer
	a.mustSnapshot("s", "d")
	must(t, b.api.Export(t.Context(), operator, api.SnapshotName{Disk: "d", Name: "s"}, "", &whole))
	there.write(0, 4)
	b.mustSnapshot("t", "d")
	must(t, a.api.Export(t.Context(), operator, api.SnapshotName{Disk: "d", Name: "t"}, "s", &increment))
	apply := func(stream bytes.Buffer) error {
		return errOf(a.api.Import(t.Context(), operator, api.Import{Name: "copy", Pool: "ceph"}, &stream))
	}
	must(t, apply(whole))
	b.mapDisk("copy").holds(0, 2)
	refused(t, api.Conflict, apply(increment), "mapped at gateway 2")
	b.unmap("copy")
	must(t, apply(increment))
	b.mapDisk("copy").holds(0, 4)
	agree(a, b)
}

func TestLostBoardAndLostCatalogAreRebuilt(t *testing.T) {
	slow(t)
	a, b := members(t, cluster, setup{}, setup{})
	wwid := a.create("d").WWID
	a.mustSnapshot("s", "d")
	u := a.mapDisk("d")
	b.mapDisk("d")
	cluster.Shell(t, fmt.Sprintf("rados -p %s -N %s rm srptd.disks", cephlab.Pool, path.Base(a.place)))
	eventually(t, "both claims to be back", func() bool {
		text := cluster.Shell(t, fmt.Sprintf("rados -p %s -N %s getomapval srptd.disks d value >/dev/null 2>&1 && cat value || true", cephlab.Pool, path.Base(a.place)))
		return strings.Contains(text, `"number":1`) && strings.Contains(text, `"number":2`)
	})
	u.write(0, 1)

	b.stop()
	must(t, os.RemoveAll(filepath.Join(b.dir, "state")))
	b.start()
	b.awaitList("d shared 1MiB @s")
	if there := b.mapDisk("d"); there.wwid != wwid {
		t.Errorf("the WWID was %s and is %s", wwid, there.wwid)
	}
	a.unmap("d")
	b.unmap("d")
	refused(t, api.Conflict, b.delete("d"), "forget-gateway ceph 2")
	must(t, errOf(b.api.ForgetGateway(t.Context(), operator, "ceph", 2)))
	must(t, b.delete("d"))
	agree(a, b)
}

func TestHungClusterBlocksNoOtherPool(t *testing.T) {
	slow(t)
	own := cephlab.New(t)
	a, b := members(t, own, setup{}, setup{})
	a.create("d")
	b.awaitList("d shared 1MiB")
	must(t, own.OSD.Process.Signal(syscall.SIGSTOP))
	b.awaitList("d shared 1MiB")
	must(t, errOf(b.api.CreateDisk(t.Context(), operator, api.CreateDisk{Name: "local", Pool: "dir", Size: mib})))
	b.mapDisk("local").write(0, 1)
	refused(t, api.Unavailable, errOf(b.tryCreate("e")))
	eventually(t, "a problem", func() bool { return strings.Contains(b.problems(), "its disks cannot be changed") })
	refused(t, api.Unavailable, b.delete("d"), "does not answer")
	refused(t, api.Unavailable, errOf(a.tryMap("d")))
	must(t, own.OSD.Process.Signal(syscall.SIGCONT))
	agree(a, b)
	must(t, b.delete("d"))
	agree(a, b)
}
