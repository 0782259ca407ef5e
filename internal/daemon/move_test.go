package daemon_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
)

const secondPool = "[[pool]]\nname = 'q'\npath = '$D/q'\n"

// newMoveRig has the pools p and q, a disk a from the file at LUN 0, and a disk b in p at LUN 1.
func newMoveRig(t *testing.T) *rig {
	t.Helper()
	r := newPoolRig(t, secondPool+oneDisk)
	r.must(os.Mkdir(r.path("q"), 0o700))
	r.start()
	r.create("b")
	r.mapDisk("b", "h1")
	return r
}

func (r *rig) managed(name string) api.Disk {
	r.Helper()
	info, err := r.api().Disk(r.ctx, operator, name)
	r.must(err)
	return info
}

// move returns the disk once its move has ended.
func (r *rig) move(name string, request api.MoveDisk) api.Disk {
	r.Helper()
	r.must(errOf(r.api().MoveDisk(r.ctx, operator, name, request)))
	r.await("the move has ended", func() bool { return r.managed(name).Move.State != api.MoveCopying })
	return r.managed(name)
}

// stores lists the disks' files, the pool of each volume, and the records of moves.
func (r *rig) stores() (list string) {
	for _, pattern := range []string{"*.img", "pool/srptd.*", "q/srptd.*", "state/catalog/move-*"} {
		found, _ := filepath.Glob(r.path(pattern))
		for _, path := range found {
			name, _, _ := strings.Cut(strings.TrimPrefix(path, r.dir+"/"), "/srptd.")
			list += name + " "
		}
	}
	return strings.TrimSpace(list)
}

func (r *rig) recordVersion(name string) string {
	data, err := os.ReadFile(r.path("state/disks/name-" + name + ".disk"))
	r.must(err)
	return strings.Fields(string(data))[2]
}

func TestManagedDiskMovesBetweenPoolsAndPaths(t *testing.T) {
	r := newMoveRig(t)
	h, wwid := r.login(11), r.managed("b").WWID
	for i, step := range []struct {
		request         api.MoveDisk
		stores, message string
	}{
		{api.MoveDisk{Pool: "q"}, "a.img q", ""},
		{api.MoveDisk{Path: r.path("b.img")}, "a.img b.img", ""},
		{api.MoveDisk{Pool: "p"}, "a.img b.img pool", fmt.Sprintf("the old copy, %q, is out of date, and is yours to delete", r.path("b.img"))},
	} {
		r.equal("a write", h.write(1, byte(i+1)), "good")
		got := r.move("b", step.request)
		if *got.Move != (api.Move{State: api.MoveDone, To: step.request.Pool + step.request.Path, Copied: mib, Total: mib, Message: step.message}) ||
			got.Pool != step.request.Pool || got.WWID != wwid {
			t.Fatalf("got %+v after %+v", got, got.Move)
		}
		h.expectData(1, byte(i+1))
		r.equal("the stores", r.stores(), step.stores)
		r.equal("the format and the problems", r.recordVersion("b")+r.problems(), "1")
		if again, err := r.api().MoveDisk(r.ctx, operator, "b", step.request); err != nil || again.Changed {
			t.Errorf("a repeat gives %+v, %v", again, err)
		}
	}
	r.restart()
	r.login(11).expectData(1, 3)
	r.agree()
}

func TestDiskFromAFileMovesIntoAPool(t *testing.T) {
	r := newMoveRig(t)
	r.equal("a write", r.login(11).write(0, 1), "good")
	moved := r.move("a", api.MoveDisk{Pool: "q"})
	edit := fmt.Sprintf("set path = %q", moved.Path)
	r.mentions(moved.Move.Message, "srptd.toml:", edit)
	r.equal("a write", r.login(11).write(0, 2), "good")
	r.mustReloadWarning(poolTable+secondPool+oneDisk, edit)
	r.restart()
	r.mentions(r.problems(), edit)
	r.equal("the format and the stores", r.recordVersion("a")+" "+r.stores(), "2 a.img pool q")
	if again, err := r.api().MoveDisk(r.ctx, operator, "a", api.MoveDisk{Pool: "q"}); err != nil || again.Changed {
		t.Errorf("a repeat gives %+v, %v", again, err)
	}

	h := r.login(11)
	h.expectData(0, 2)
	r.mustReload(poolTable + secondPool + strings.Replace(oneDisk, "$D/a.img", moved.Path, 1))
	h.expectData(0, 2)
	r.equal("the format and the problems", r.recordVersion("a")+r.problems(), "1")
	r.refuses(poolTable+secondPool+oneDisk, "would become different")
}

func (r *rig) mustReloadWarning(toml, warning string) {
	r.Helper()
	report, err := r.reload(toml)
	r.must(err)
	r.mentions(strings.Join(report.Warnings, "\n"), warning)
}

func TestRunningMoveIsProtectedAndCanBeCanceled(t *testing.T) {
	r := newMoveRig(t)
	h, s := r.login(11), r.api()
	r.equal("a write", h.write(1, 1), "good")
	for _, request := range []api.MoveDisk{{Pool: "q", Rate: 1}, {Path: r.path("b.img"), Rate: 1}} {
		started, err := s.MoveDisk(r.ctx, operator, "b", request)
		r.must(err)
		again, err := s.MoveDisk(r.ctx, operator, "b", request)
		if err != nil || !started.Changed || again.Changed || again.Disk.Move.State != api.MoveCopying {
			t.Fatalf("got %+v, and then %+v, %v", started, again, err)
		}
		r.refusedAs(api.Conflict, errOf(s.MoveDisk(r.ctx, operator, "b", api.MoveDisk{Path: r.path("c.img")})), "being moved")
		r.refusedAs(api.Conflict, errOf(s.ResizeDisk(r.ctx, operator, "b", 2*mib)), "being moved")
		if request.Pool != "" {
			r.refuses(poolTable+oneDisk, "keep its [[pool]] table")
		} else {
			r.refusedAs(api.Conflict, errOf(s.MoveDisk(r.ctx, operator, "a", request)), "destination of a move")
			r.refuses(poolTable+oneDisk+"[[disk]]\nname='c'\npath='$D/b.img'\n", "is being moved to the path")
		}
		r.mustReload(poolTable + secondPool + oneDisk)
		r.equal("a write", h.write(1, 2), "good")

		canceled, err := s.CancelMove(r.ctx, operator, "b")
		if repeat, _ := s.CancelMove(r.ctx, operator, "b"); err != nil || !canceled.Changed || repeat.Changed {
			t.Fatalf("got %+v, %v, and then %+v", canceled, err, repeat)
		}
		r.equal("the move and the stores", string(r.managed("b").Move.State)+" "+r.stores(), "canceled a.img pool")
		h.expectData(1, 2)
	}

	r.must(errOf(s.MoveDisk(r.ctx, operator, "b", api.MoveDisk{Pool: "q", Rate: 1})))
	r.must(r.act(admin.TakeOffline, "b"))
	r.await("the move has ended", func() bool { return r.managed("b").Move.State != api.MoveCopying })
	r.mentions(r.managed("b").Move.Message, "became offline")
	r.refusedAs(api.Conflict, errOf(s.MoveDisk(r.ctx, operator, "b", api.MoveDisk{Pool: "q"})), "only a disk that is online")
	r.must(r.act(admin.PutOnline, "b"))

	r.must(errOf(s.MoveDisk(r.ctx, operator, "b", api.MoveDisk{Pool: "q", Rate: 1})))
	r.restart()
	r.await("the new volume is gone", func() bool { return r.stores() == "a.img pool" })
	r.login(11).expectData(1, 2)
}

func TestMovesThatAreRefused(t *testing.T) {
	r := newMoveRig(t)
	r.mustReload(poolTable + secondPool + oneDisk + "[[disk]]\nname='ram'\npath='ram:1MiB'\n" + diskTable("odd", "size='1025KiB'"))
	r.must(os.WriteFile(r.path("data"), []byte(strings.Repeat("x", 4096)), 0o600))
	r.must(os.Symlink(r.path("a.img"), r.path("link")))
	r.must(r.act(admin.TakeOffline, "a"))
	move := func(by api.Caller, name string, request api.MoveDisk) error {
		return errOf(r.api().MoveDisk(r.ctx, by, name, request))
	}
	r.refusedAs(api.Conflict, move(operator, "ram", api.MoveDisk{Pool: "q"}), "in memory")
	r.refusedAs(api.Conflict, move(operator, "odd", api.MoveDisk{Pool: "q"}), "--grow")
	r.refusedAs(api.Conflict, move(operator, "b", api.MoveDisk{Path: r.path("data")}), "--overwrite")
	r.refusedAs(api.Conflict, move(operator, "b", api.MoveDisk{Path: r.path("a.img"), Overwrite: true}), "store of disk a")
	r.refusedAs(api.Conflict, move(operator, "b", api.MoveDisk{Path: r.path("link"), Overwrite: true}), `store of disk "a"`)
	r.refusedAs(api.Conflict, move(operator, "b", api.MoveDisk{Path: r.path("q/srptd.x/disk")}), "--pool q")
	r.refusedAs(api.NotFound, move(operator, "b", api.MoveDisk{Pool: "r"}))
	r.refusedAs(api.NotFound, move(operator, "c", api.MoveDisk{Pool: "q"}))
	for _, request := range []api.MoveDisk{{}, {Pool: "q", Path: "/x"}, {Pool: "q", Rate: -1}, {Pool: "q", Overwrite: true}, {Path: "x"}, {Path: "null:1MiB"}} {
		r.refusedAs(api.Invalid, move(operator, "b", request))
	}

	token := api.Caller{Name: "token t", Grant: &api.Grant{Owner: "t", Pools: []string{"p"}, Quota: mib}}
	r.must(errOf(r.api().CreateDisk(r.ctx, token, api.CreateDisk{Name: "theirs", Pool: "p", Size: mib})))
	r.refusedAs(api.NotFound, move(token, "theirs", api.MoveDisk{Pool: "q"}))
	r.refusedAs(api.Forbidden, move(token, "theirs", api.MoveDisk{Path: r.path("x")}))
	token.Grant.Pools = []string{"p", "q"}
	for _, name := range []string{"odd", "b"} {
		r.refusedAs(api.NotFound, move(token, name, api.MoveDisk{Pool: "q"}))
		r.refusedAs(api.NotFound, errOf(r.api().CancelMove(r.ctx, token, name)))
	}
	reader := api.Caller{Name: "token r", Grant: &api.Grant{Owner: "r", ReadOnly: true}}
	r.refusedAs(api.Forbidden, move(reader, "b", api.MoveDisk{Pool: "q"}))
	r.equal("the stores", r.stores(), "a.img odd.img pool pool")

	r.must(move(token, "theirs", api.MoveDisk{Pool: "q"}))
	r.equal("the size after --grow", fmt.Sprint(r.move("odd", api.MoveDisk{Pool: "q", Grow: true}).Size), fmt.Sprint(1028<<10))
	r.equal("a move with --overwrite", string(r.move("b", api.MoveDisk{Path: r.path("data"), Overwrite: true}).Move.State), "done")
	r.login(11).expectData(1, 0)
	if seen, err := r.api().Disk(r.ctx, reader, "b"); err != nil || strings.Contains(fmt.Sprint(seen, *seen.Move), r.dir) {
		t.Errorf("a token sees %+v with %+v, %v", seen, seen.Move, err)
	}
}

// killedMoves are the cases of TestMoveKilledAtEachStep: the stores that each may end with.
var killedMoves = map[string]struct {
	disk          string
	lun           int
	request       api.MoveDisk
	before, after string
}{
	"pool to pool": {"b", 1, api.MoveDisk{Pool: "q"}, "a.img pool", "a.img q"},
	"file to path": {"a", 0, api.MoveDisk{Path: "new.img"}, "a.img pool", "a.img new.img pool"},
}

// TestMoveVictim is the process that TestMoveKilledAtEachStep starts. It writes before each step, and kills itself at one.
func TestMoveVictim(t *testing.T) {
	dir, c := os.Getenv("SRPTD_TEST_VICTIM_DIR"), killedMoves[os.Getenv("SRPTD_TEST_VICTIM_CASE")]
	if dir == "" {
		t.Skip("another test runs it")
	}
	last, _ := strconv.Atoi(os.Getenv("SRPTD_TEST_VICTIM_STEP"))
	r := &rig{T: t, ctx: t.Context(), dir: dir, client: admin.NewClient(filepath.Join(dir, "admin.sock"))}
	var h host
	var steps atomic.Int32
	r.options = func(opts *daemon.Options) {
		opts.Step = func(step string) {
			n := steps.Add(1)
			if held := strings.HasSuffix(step, ": commit") || strings.HasSuffix(step, ": switch"); !held {
				r.equal("a write", h.write(c.lun, byte(n)), "good")
				r.must(os.WriteFile(r.path("acknowledged"), []byte{byte(n)}, 0o600))
			}
			if int(n) == last {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
		}
	}
	h = r.start().login(11)
	if c.request.Path != "" {
		c.request.Path = r.path(c.request.Path)
	}
	r.equal("the move", string(r.move(c.disk, c.request).Move.State), "done")
	r.stop()
}

func TestMoveKilledAtEachStep(t *testing.T) {
	for name, c := range killedMoves {
		t.Run(name, func(t *testing.T) {
			r := newMoveRig(t)
			wwid := r.managed(c.disk).WWID
			home := r.managed(c.disk).Path
			var outcomes string
			for step, killed := 1, true; killed; step++ {
				r.stop()
				victim := r.victim("TestMoveVictim", name, step)
				output, err := victim.CombinedOutput()
				killed = err != nil
				if killed && victim.ProcessState.Exited() {
					t.Fatalf("at step %d: %s", step, output)
				}
				r.start()
				r.await("the move is put in order", func() bool { return !strings.Contains(r.stores(), "move-") })
				acknowledged, err := os.ReadFile(r.path("acknowledged"))
				r.must(err)
				r.login(11).expectData(c.lun, acknowledged[0])
				now := r.managed(c.disk)
				r.equal("the WWID", now.WWID, wwid)
				if now.Path == home {
					r.equal("the stores", r.stores(), c.before)
					outcomes += "-"
					continue
				}
				r.equal("the stores", r.stores(), c.after)
				outcomes += "+"
				back := api.MoveDisk{Pool: "p"}
				if c.request.Path != "" {
					back = api.MoveDisk{Path: home, Overwrite: true}
				}
				home = r.move(c.disk, back).Path
				_ = os.Remove(r.path("new.img"))
				r.equal("the format and the problems", r.recordVersion(c.disk)+r.problems(), "1")
			}
			if !strings.Contains(outcomes, "---+++") || strings.Contains(outcomes, "+-") {
				t.Errorf("the kills left the disk moved (+) or not (-) like this: %s", outcomes)
			}
		})
	}
}
