package daemon_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
)

func TestMoveCutShortSparesAFileThatSomebodyHasFilled(t *testing.T) {
	r := newPoolRig(t, oneDisk)
	r.options = func(opts *daemon.Options) {
		opts.Step = func(step string) {
			if strings.HasSuffix(step, "note the destination") {
				r.shell("cp -aT state crashed")
			}
		}
	}
	r.start()
	r.move("a", api.MoveDisk{Path: r.path("new.img")})
	r.stop()
	r.shell("rm -r state new.img; mv crashed state; echo precious >new.img; truncate -s 1M new.img")
	r.mentions(r.stores(), "move-")
	r.start()
	r.await("the move is put in order", func() bool { return !strings.Contains(r.stores(), "move-") })
	r.equal("the stores", r.stores(), "a.img new.img")
}

func TestDemotionDuringAMoveLeavesOneGoodCopy(t *testing.T) {
	for step, want := range map[string]string{"note the destination": "p", "copy": "p", "catch up": "p", "commit": "q", "switch": "q"} {
		t.Run(step, func(t *testing.T) {
			a, b := newMachines(t, "")
			for _, name := range []string{"p", "q"} {
				a.must(os.Mkdir(filepath.Join(a.volume, name), 0o700))
			}
			for _, m := range []*machine{a, b} {
				m.configure(fmt.Sprintf("[[pool]]\nname = 'p'\npath = '%s/p'\n[[pool]]\nname = 'q'\npath = '%[1]s/q'\n", m.volume) + "[[host]]\nname = 'h1'\nallow = 'any'\n")
			}
			reached, goOn := make(chan struct{}), make(chan struct{})
			a.more = func(opts *daemon.Options) {
				opts.Step = func(now string) {
					if now == "move disk d: "+step {
						close(reached)
						<-goOn
					}
				}
			}
			a.startPair(b)
			wwid := a.create("d").Disk.WWID
			a.mapDisk("d", "h1")
			a.login(11).writes(5, "good")

			service, asked, demoted := a.api(), make(chan error, 1), make(chan error, 1)
			go func() { asked <- errOf(service.MoveDisk(a.ctx, operator, "d", api.MoveDisk{Pool: "q"})) }()
			<-reached
			go func() { demoted <- a.demote() }()
			a.await("the demotion has begun", func() bool { return errOf(service.Disks(a.ctx, operator)) != nil || a.pair().Role != admin.RoleActive })
			if want == "p" {
				a.await("the disk is closed", func() bool { return strings.Count(a.openOnVolume(), a.volume+"/p/") == 0 })
			}
			close(goOn)
			a.must(<-demoted)
			t.Log("the answer, which depends on how far the move had come:", <-asked)
			a.unmount()

			b.takeOver()
			b.await("one copy is left, and no record of the move", func() bool {
				volumes, _ := filepath.Glob(b.volume + "/[pq]/srptd.*")
				moves, _ := filepath.Glob(b.volume + "/state/catalog/move-*")
				return len(volumes) == 1 && len(moves) == 0
			})
			b.awaitHealth()
			now := b.managed("d")
			b.equal("the pool and the WWID", now.Pool+now.WWID, want+wwid)
			b.login(11).expectData(0, 5)
			b.equal("another move", string(b.move("d", api.MoveDisk{Path: b.volume + "/d.img"}).Move.State), "done")
		})
	}
}
