package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/api"
)

func TestTokenReadsNoPathWhenThingsFail(t *testing.T) {
	at := newDoor()
	r := newPoolRig(t, oneDisk+at.table())
	r.certify(time.Hour)
	r.start()
	mine, reader := r.token("mine", api.Grant{Pools: []string{"p"}, Quota: 9 * mib, Hosts: []string{"h1"}}), r.token("reader", looker)
	ask := func(secret, request string, parts ...string) {
		t.Helper()
		answer := r.curl(at, secret, request)
		r.mentions(answer, append(parts, "(path)")...)
		if strings.Contains(answer, r.dir) {
			t.Errorf("%s shows a path: %s", request, answer)
		}
	}
	r.mentions(r.curl(at, mine, `POST /v1/disks {"name":"d","pool":"p","size_bytes":1048576}`), "status 200")
	r.mustReload(poolTable + oneDisk + at.table() + "[[map]]\ndisk='d'\nhost='h1'\nlun=7\n")
	ask(mine, "DELETE /v1/maps/d/h1", "status 409")
	ask(mine, "DELETE /v1/disks/d", "status 409")
	r.must(os.Rename(r.path("pool"), r.path("away")))
	r.restart()
	ask(mine, `POST /v1/disks {"name":"e","pool":"p","size_bytes":1048576}`, "status 503")
	ask(reader, listDisks, `"problem"`)
	for _, entry := range r.logged.AllEntries() {
		if entry.Message == "API request failed" && strings.Contains(fmt.Sprint(entry.Data["reason"]), r.path("pool")) {
			return
		}
	}
	t.Error("the log lacks the whole error")
}

func TestTokenWhoseGrantHasShrunkIsRefusedAndNotToldThatAllIsDone(t *testing.T) {
	r := newPoolRig(t, oneDisk).start()
	s, token := r.api(), api.Caller{Name: "token t", Grant: &api.Grant{Owner: "t", Pools: []string{"p"}, Quota: mib, Hosts: []string{"h1"}}}
	r.must(errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: "d", Pool: "p", Size: mib})))
	r.must(errOf(s.Map(r.ctx, token, api.CreateMap{Disk: "d", Host: "h1"})))
	token.Grant.Hosts = nil
	r.refusedAs(api.Forbidden, errOf(s.Unmap(r.ctx, token, "d", "h1")), "stays mapped")
	token.Grant.Pools, token.Grant.Hosts = []string{"q"}, []string{"h1"}
	r.refusedAs(api.Forbidden, errOf(s.Unmap(r.ctx, token, "d", "h1")), "stays mapped")
	r.refusedAs(api.Forbidden, errOf(s.DeleteDisk(r.ctx, token, "d", true)), "not granted")
}

func TestTokenTakesNoNameThatIsAnothers(t *testing.T) {
	r := newPoolRig(t, "").start()
	s, token := r.api(), api.Caller{Name: "token t", Grant: &api.Grant{Owner: "t", Pools: []string{"p"}, Quota: mib}}
	create := func(name string) error {
		return errOf(s.CreateDisk(r.ctx, token, api.CreateDisk{Name: name, Pool: "p", Size: mib}))
	}
	was := r.create("d").Disk
	r.must(errOf(s.ForgetDisk(r.ctx, operator, "d")))
	r.refusedAs(api.Conflict, create("d"), "taken")
	back, err := s.CreateDisk(r.ctx, operator, api.CreateDisk{Name: "d", Pool: "p", Path: was.Path})
	r.must(err)
	r.equal("the WWID of the forgotten disk", back.Disk.WWID, was.WWID)
	for range 2 {
		r.must(create("own"))
		r.must(errOf(s.DeleteDisk(r.ctx, token, "own", false)))
	}

	host := func(name string) error {
		return errOf(s.CreateHost(r.ctx, token, api.CreateHost{Name: name, Allow: []string{"192.0.2.13"}}))
	}
	r.createHost("granted", 11)
	r.token("other", api.Grant{Pools: []string{"p"}, Quota: mib, Hosts: []string{"granted"}})
	r.must(errOf(s.DeleteHost(r.ctx, operator, "granted")))
	r.refusedAs(api.Conflict, host("granted"), "taken")
	r.refusedAs(api.Forbidden, host("192.0.2.12"), "reads as an allow entry")
	r.must(host("own"))
}

func TestDamagedRecordsOfAMapAndAHost(t *testing.T) {
	r := newPoolRig(t, "").start()
	r.createHost("h1", 11)
	r.createHost("h2", 12)
	r.create("d")
	r.mapDisk("d", "h1")
	const slot = "state/catalog/lun-0-h1.entry"
	good := r.read(slot)
	r.stop()
	r.must(os.WriteFile(r.path(slot), good[:len(good)/2], 0o600))
	r.must(os.WriteFile(r.path("state/catalog/host-h2.entry"), good[:len(good)/2], 0o600))
	r.start()
	r.failsWith(errOf(r.api().DeleteHost(r.ctx, operator, "h2")), "damaged")
	r.equal("the LUN beside the damaged one", fmt.Sprint(r.mapDisk("d", "h1").LUN), "1")
	r.must(os.WriteFile(r.path(slot), good, 0o600))
	r.must(errOf(r.reload(poolTable)))
	r.unmap("d", "h1")
	r.equal("the host's LUNs", fmt.Sprint(len(r.status().Hosts[0].LUNs)), "0")
}

func TestDiskInAPoolThatIsNotMountedIsNeitherDeletedNorCalledWell(t *testing.T) {
	r := newPoolRig(t, "").start()
	was := r.create("d").Disk.WWID
	r.stop()
	r.must(os.Rename(r.path("pool"), r.path("away")))
	r.must(os.Mkdir(r.path("pool"), 0o700))
	r.start()
	r.refusedAs(api.Unavailable, errOf(r.api().DeleteDisk(r.ctx, operator, "d", false)), "not mounted")
	r.must(os.WriteFile(r.path("pool/.srptd-pool"), nil, 0o600))
	r.mentions(fmt.Sprint(r.create("d").Warnings), "disk d is missing")
	r.refusedAs(api.Conflict, errOf(r.api().DeleteDisk(r.ctx, operator, "d", false)), "mounted", "srptd disk forget d")
	r.must(os.RemoveAll(r.path("pool")))
	r.must(os.Rename(r.path("away"), r.path("pool")))
	r.mustReload(poolTable)
	r.equal("the WWID", r.managed("d").WWID, was)
	r.agree()
}
