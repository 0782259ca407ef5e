package daemon_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// operator is the caller on the admin socket.
var operator = api.Caller{Name: "uid 0"}

const (
	mib       = 1 << 20
	poolTable = "[[pool]]\nname = 'p'\npath = '$D/pool'\n"
)

// newPoolRig is newRig with a directory pool, p.
func newPoolRig(t *testing.T, toml string) *rig {
	t.Helper()
	r := newRig(t, poolTable+toml)
	r.must(os.Mkdir(r.path("pool"), 0o700))
	return r
}

func (r *rig) api() api.Service { return r.daemon.Managed() }

func (r *rig) create(name string) api.DiskOutcome {
	r.Helper()
	outcome, err := r.api().CreateDisk(r.ctx, operator, api.CreateDisk{Name: name, Pool: "p", Size: mib})
	r.must(err)
	return outcome
}

// createHost makes a host for the initiator of login(n).
func (r *rig) createHost(name string, n byte) {
	r.Helper()
	_, err := r.api().CreateHost(r.ctx, operator, api.CreateHost{Name: name, Allow: []string{fmt.Sprintf("192.0.2.%d", n)}})
	r.must(err)
}

func (r *rig) mapDisk(disk, host string) api.MapOutcome {
	r.Helper()
	outcome, err := r.api().Map(r.ctx, operator, api.CreateMap{Disk: disk, Host: host})
	r.must(err)
	return outcome
}

func (r *rig) unmap(disk, host string) {
	r.Helper()
	_, err := r.api().Unmap(r.ctx, operator, disk, host)
	r.must(err)
}

// errOf drops the result of a call.
func errOf[T any](_ T, err error) error { return err }

// refusedAs checks an error's code and words.
func (r *rig) refusedAs(code api.Code, err error, parts ...string) {
	r.Helper()
	r.failsWith(err, parts...)
	if coded, ok := errors.AsType[*api.Error](err); !ok || coded.Code != code {
		r.Fatalf("%q does not have the code %s", err, code)
	}
}

// agree checks that the catalog's disks are all online, and that the pool holds their volumes and snapshots and no others.
func (r *rig) agree() {
	r.Helper()
	var disks []api.Disk
	r.await("every operation has ended", func() bool {
		var err error
		disks, err = r.api().Disks(r.ctx, operator)
		r.must(err)
		return !slices.ContainsFunc(disks, func(d api.Disk) bool { return d.State != "online" })
	})
	spec, err := pool.ParseSpec(r.path("pool"))
	r.must(err)
	p, err := pool.New(spec, pool.Options{})
	r.must(err)
	volumes, err := p.List(r.ctx)
	r.must(err)
	var want, got []string
	for _, d := range disks {
		if d.Pool == "p" {
			want = append(want, fmt.Sprintln(d.Path, pool.Ready, d.Size, len(d.Snapshots)))
		}
	}
	for _, v := range volumes {
		got = append(got, fmt.Sprintln(r.path("pool/srptd."+string(v.ID)+"/disk"), v.State, v.Size, len(v.Snapshots)))
	}
	slices.Sort(want)
	slices.Sort(got)
	r.equal("what the pool holds", strings.Join(got, ""), strings.Join(want, ""))
}
