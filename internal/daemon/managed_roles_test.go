package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon"
)

func TestCatalogFollowsAFailover(t *testing.T) {
	a, b := newMachines(t, "")
	for _, m := range []*machine{a, b} {
		m.configure(fmt.Sprintf("[[pool]]\nname = 'p'\npath = '%s'\n", m.volume))
	}
	a.start()
	b.start()
	a.mount()
	a.must(a.promote(admin.PromoteRequest{Init: true}))
	a.createHost("h1", 11)
	wwid := a.create("d").Disk.WWID
	a.mapDisk("d", "h1")
	a.awaitHealth()
	b.await("the standby shows the new disk", func() bool {
		status := b.status()
		return len(status.Disks) == 1 && len(status.Hosts) == 1 && len(status.Hosts[0].LUNs) == 1
	})
	b.refusedAs(api.Unavailable, errOf(b.api().CreateDisk(b.ctx, operator, api.CreateDisk{Name: "e", Pool: "p", Size: mib})), "standby")
	viaA, viaB := a.login(11), b.login(11)
	viaA.writes(5, "good")

	a.switchTo(b)
	viaB.attentions(0)
	viaB.expectData(0, 5)
	b.equal("the WWID", b.create("d").Disk.WWID, wwid)
	b.create("e")
	b.mapDisk("e", "h1")
	b.awaitHealth()

	b.losePower()
	a.takeOver()
	viaA.attentions(1)
	a.equal("a write to the disk that the other machine made", viaA.write(1, 6), "good")
}

func TestUpgradePassesManagedDisksOnButWaitsForAnOperation(t *testing.T) {
	r := newPoolRig(t, "")
	reached, goOn := make(chan struct{}), make(chan struct{})
	r.options = func(opts *daemon.Options) {
		opts.Step = func(step string) {
			if strings.HasPrefix(step, "make the volume of disk slow") {
				close(reached)
				<-goOn
			}
		}
	}
	u := upgradable(r)
	u.start()
	u.createHost("h1", 11)
	u.create("d")
	u.mapDisk("d", "h1")
	u.equal("a write", u.login(11).write(0, 3), "good")

	var creation sync.WaitGroup
	creation.Go(func() { u.create("slow") })
	<-reached
	u.failsWith(errOf(u.upgrade()), "disk slow is being created")
	close(goOn)
	creation.Wait()

	entry := u.path("state/catalog/disk-slow.entry")
	good, err := os.ReadFile(entry)
	u.must(err)
	u.must(os.WriteFile(entry, []byte("srptd catalog 2 \n"), 0o600))
	u.failsWith(errOf(u.upgrade()), "no record of disk slow")
	u.must(os.WriteFile(entry, good, 0o600))
	u.create("after-a-refusal")

	u.equal("the changes", fmt.Sprint(len(u.mustUpgrade().Changes)), "1")
	u.login(11).expectData(0, 3)
	u.create("after-an-upgrade")
	u.agree()
}
