package daemon_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/host/initiator"
)

const emptyHost = "[[host]]\nname = 'h1'\nallow = '192.0.2.11'\n"

func TestSnapshotFromCreateToDelete(t *testing.T) {
	r := newPoolRig(t, emptyHost).startCopying()
	wwid := r.create("a").Disk.WWID
	r.mapDisk("a", "h1")
	h := r.login(11)
	r.equal("a write", h.write(0, 1), "good")
	first := r.snapshot("a@One")
	if again := r.snapshot("a@one"); !first.Changed || again.Changed || again.Snapshots[0] != first.Snapshots[0] {
		t.Errorf("got %+v and then %+v", first, again)
	}
	r.equal("a write", h.write(0, 2), "good")
	r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "a", 2*mib)))
	r.snapshot("a@two")
	r.refusedAs(api.Conflict, r.rollback("a@one"), "srptd unmap a h1")
	r.refusedAs(api.NotFound, r.rollback("a@three"), "no snapshot a@three")
	r.unmap("a", "h1")

	for _, to := range []struct {
		name string
		size int64
		fill byte
	}{{"a@one", mib, 1}, {"a@two", 2 * mib, 2}} {
		r.must(r.rollback(to.name))
		r.restart()
		if d := r.managed("a"); d.WWID != wwid || d.Size != to.size || d.State != "online" {
			t.Fatalf("at %s the disk is %+v", to.name, d)
		}
		lun := r.mapDisk("a", "h1").LUN
		r.login(11).expectData(lun, to.fill)
		r.unmap("a", "h1")
	}
	r.equal("the snapshots", r.snapshots(), "a@one a@two")
	r.must(r.deleteSnapshot("a@one"))
	if again, err := r.api().DeleteSnapshot(r.ctx, operator, snapshotName("a@one")); err != nil || again.Changed {
		t.Errorf("a repeat gives %+v, %v", again, err)
	}
	if r.snapshot("a@one").Snapshots[0].ID == first.Snapshots[0].ID {
		t.Error("a name's second snapshot has the first's ID")
	}
	r.agree()
	r.equal("the problems", r.problems(), "")

	// Only the rollback's own store is taken without the operator's word.
	path := r.managed("a").Path
	r.stop()
	r.must(os.WriteFile(path+".new", make([]byte, 2*mib), 0o600))
	r.must(os.Rename(path+".new", path))
	r.start().awaitState("a", admin.DiskDifferent)
	r.refusedAs(api.Conflict, errOf(r.trySnapshot(operator, "a@three")), "not online", "srptd disk offline a")
	r.must(r.act(admin.TakeOffline, "a"))
	r.snapshot("a@three")
}

func TestSnapshotsAreAConsistentCut(t *testing.T) {
	r := newPoolRig(t, secondPool+emptyHost)
	r.must(os.Mkdir(r.path("q"), 0o700))
	r.startCopying(func(opts *daemon.Options) {
		opts.Reflink = func(to, from *os.File) error {
			if strings.HasPrefix(from.Name(), r.path("q")) {
				time.Sleep(20 * time.Millisecond) // The host would get ahead on this disk.
			}
			return copyFile(to, from)
		}
	})
	r.create("a")
	r.must(errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "b", Pool: "q", Size: mib})))
	r.mapDisk("a", "h1")
	r.mapDisk("b", "h1")
	h := r.login(11)
	var rounds atomic.Uint64
	var stop atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop.Store(true)
	writer.Go(func() {
		for block := make([]byte, 512); !stop.Load(); rounds.Add(1) {
			binary.LittleEndian.PutUint64(block, rounds.Load()+1)
			for lun := range 2 {
				if result, err := h.Do(r.ctx, initiator.Write16(initiator.LUN(lun), 0, 1, 512), block); err != nil || result.Err() != nil {
					t.Errorf("a write gives %v, %v", result, err)
					return
				}
			}
		}
	})
	for i := range 5 {
		before := rounds.Load()
		r.await("more writes", func() bool { return rounds.Load() > before })
		name := fmt.Sprint("s", i)
		r.snapshot("a@"+name, "b@"+name)
		var counts [2]uint64
		for j, disk := range []string{"a", "b"} {
			r.mustImport(disk+name, r.export(disk+"@"+name, ""))
			counts[j] = binary.LittleEndian.Uint64(r.contents(disk + name))
		}
		if counts[0]-counts[1] > 1 || counts[1] <= before {
			t.Errorf("after round %d, the snapshots have the rounds %v", before, counts)
		}
	}
	r.snapshot("a@alone")
	r.refusedAs(api.Conflict, errOf(r.trySnapshot(operator, "b@alone", "a@alone")), "a@alone already")
	r.refusedAs(api.Conflict, errOf(r.trySnapshot(operator, "a@s0", "b@s1")), "not taken together")
	if r.snapshot("b@s0", "a@s0").Changed {
		t.Error("a repeat changed something")
	}
}

func TestSlowSnapshotIsGivenUp(t *testing.T) {
	r := newPoolRig(t, emptyHost)
	begun, resume := make(chan struct{}), make(chan struct{})
	r.startCopying(func(opts *daemon.Options) {
		opts.Reflink = func(to, from *os.File) error {
			if strings.Contains(from.Name(), "srptd.bx") {
				close(begun)
				<-resume
			}
			return copyFile(to, from)
		}
	})
	r.create("a")
	r.create("b")
	r.mapDisk("a", "h1")
	h := r.login(11)
	result := make(chan error, 1)
	go func() { result <- errOf(r.trySnapshot(operator, "a@s", "b@s")) }()
	<-begun
	h.expectData(0, 0)
	r.equal("a write while the pool hangs", h.write(0, 1), "good")
	close(resume)
	r.refusedAs(api.Unavailable, <-result, "given up", "5 s")
	r.equal("the snapshots", r.snapshots(), "")
	r.must(errOf(r.api().ResizeDisk(r.ctx, operator, "a", mib))) // It waits for what is unfinished.
	r.agree()
}

func TestSnapshotRefusals(t *testing.T) {
	r := newPoolRig(t, oneDisk)
	r.startCopying(func(opts *daemon.Options) {
		opts.Reflink = func(to, from *os.File) error {
			if strings.Contains(from.Name(), "srptd.fullx") {
				return syscall.ENOSPC
			}
			return copyFile(to, from)
		}
	})
	r.create("b")
	r.create("full")
	r.must(os.WriteFile(r.path("own.img"), make([]byte, mib), 0o600))
	r.must(errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "own", Path: r.path("own.img")})))
	r.refusedAs(api.Full, errOf(r.trySnapshot(operator, "b@s", "full@s")))
	r.refusedAs(api.Conflict, errOf(r.trySnapshot(operator, "b@s", "a@s")), "srptd.toml:")
	r.refusedAs(api.Conflict, errOf(r.trySnapshot(operator, "b@s", "own@s")), "in no pool")
	r.refusedAs(api.NotFound, errOf(r.trySnapshot(operator, "b@s", "c@s")))
	for _, names := range [][]string{nil, {"b@"}, {"b@a b"}, {"b@x@y"}, {"b@s", "B@t"}, make([]string, 65)} {
		r.refusedAs(api.Invalid, errOf(r.trySnapshot(operator, names...)))
	}
	r.equal("the snapshots", r.snapshots(), "")
	r.agree()

	// A snapshot of the file that has taken the place of the served one would lack what hosts write.
	path := r.managed("b").Path
	r.must(os.Rename(path, r.path("moved")))
	r.must(os.WriteFile(path, make([]byte, mib), 0o600))
	r.refusedAs(api.Conflict, errOf(r.trySnapshot(operator, "b@s")), "not at its path")
}

func TestSnapshotAfterAFailedFlush(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.create("a")
	r.stop()
	dir, err := state.Open(r.path("state"))
	r.must(err)
	r.must(errors.Join(dir.SetFlushFailed(state.NameKey("a"), true), dir.Close()))
	r.refusedAs(api.Conflict, errOf(r.start().trySnapshot(operator, "a@s")), "flush failed", "srptd disk offline a")
	_ = r.act(admin.TakeOffline, "a") // It reports the failed flush again.
	r.mentions(strings.Join(r.snapshot("a@s").Warnings, ""), "may lack what hosts wrote")
	r.must(r.rollback("a@s"))
	r.equal("its state", r.managed("a").State, "offline")
	r.must(r.act(admin.PutOnline, "a"))
	r.must(r.act(admin.Reopen, "a"))
	r.agree()
}

func TestCloneIsADiskOfItsOwn(t *testing.T) {
	r := newPoolRig(t, secondPool)
	r.must(os.Mkdir(r.path("q"), 0o700))
	r.startCopying()
	origin, err := r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "a", Pool: "p", Size: 2 * mib, BlockSize: 4096})
	r.must(err)
	r.scribble("a", 5000, 9000, 1)
	want := r.contents("a")
	r.snapshot("a@s")
	r.scribble("a", 0, mib, 2)
	requests := []api.CreateDisk{{Name: "same", Pool: "p", From: "a@s"}, {Name: "larger", From: "a@s", Size: 3 * mib}, {Name: "copied", Pool: "q", From: "a@s"}}
	cloneAll := func(changes bool) {
		t.Helper()
		for _, request := range requests {
			clone, err := r.api().CreateDisk(r.ctx, operator, request)
			r.must(err)
			if d := clone.Disk; clone.Changed != changes || d.WWID == origin.Disk.WWID || d.BlockSize != 4096 || d.Origin != "a@s" {
				t.Errorf("got %+v", clone)
			}
			r.holds(request.Name, append(bytes.Clone(want), make([]byte, max(0, request.Size-2*mib))...))
		}
	}
	cloneAll(true)
	cloneAll(false)
	for _, request := range []api.CreateDisk{{From: "a"}, {From: "a@s", Size: mib}, {From: "a@s", BlockSize: 512}} {
		request.Name = "bad"
		r.refusedAs(api.Invalid, errOf(r.api().CreateDisk(r.ctx, operator, request)))
	}
	r.must(r.deleteSnapshot("a@s"))
	r.snapshot("a@s")
	r.refusedAs(api.Conflict, errOf(r.api().CreateDisk(r.ctx, operator, requests[0])), "an earlier snapshot")
	r.must(errOf(r.api().DeleteDisk(r.ctx, operator, "a", true)))
	cloneAll(false)
	r.refusedAs(api.NotFound, errOf(r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: "late", From: "a@s"})))
	r.agree()
}

func TestTokenHasOnlyItsOwnSnapshots(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	r.create("theirs")
	r.snapshot("theirs@s")
	s, theirs, ours := r.api(), snapshotName("theirs@s"), snapshotName("a@s")
	token := api.Caller{Name: "token t", Grant: &api.Grant{Owner: "t", Pools: []string{"p"}, Quota: 3 * mib}}
	for _, name := range []string{"a", "b"} {
		r.must(errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: name, Pool: "p", Size: mib})))
	}
	r.refusedAs(api.Full, errOf(r.trySnapshot(token, "a@s", "b@s")), "quota")
	r.must(errOf(r.trySnapshot(token, "a@s")))
	r.refusedAs(api.Full, errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: "c", From: "a@s"})), "quota")
	r.must(errOf(s.Rollback(r.ctx, token, ours)))
	r.refusedAs(api.NotFound, errOf(r.trySnapshot(token, "theirs@t")))
	r.refusedAs(api.NotFound, errOf(s.Rollback(r.ctx, token, theirs)))
	r.refusedAs(api.NotFound, errOf(s.Snapshots(r.ctx, token, "theirs")))
	r.refusedAs(api.NotFound, errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: "c", Pool: "p", From: "theirs@s"})))
	r.must(errOf(s.DeleteSnapshot(r.ctx, token, theirs)))
	r.refusedAs(api.Forbidden, s.Export(r.ctx, token, ours, "", new(bytes.Buffer)))
	r.refusedAs(api.Forbidden, errOf(s.Import(r.ctx, token, api.Import{Name: "c", Pool: "p"}, bytes.NewReader(r.export("a@s", "")))))
	if seen, err := s.Snapshots(r.ctx, token, ""); err != nil || len(seen) != 1 {
		t.Errorf("the token sees %v, %v", seen, err)
	}
	reader := api.Caller{Name: "token r", Grant: &api.Grant{Owner: "r", ReadOnly: true}}
	r.refusedAs(api.Forbidden, errOf(r.trySnapshot(reader, "a@t")))
	r.refusedAs(api.Forbidden, errOf(s.Rollback(r.ctx, reader, ours)))
	r.refusedAs(api.Forbidden, errOf(s.DeleteSnapshot(r.ctx, reader, ours)))
	r.equal("the snapshots", r.snapshots(), "a@s theirs@s")
	r.agree()
}
