//go:build rbd

package ceph

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

var (
	operator   api.Caller
	namespaces atomic.Int32
)

// member is a gateway with the Ceph pool "ceph", a directory pool "dir" of its own, and the host "all".
type member struct {
	*gateway
	api     *rest.Client
	cluster *cephlab.Cluster
	place   string // the pool and namespace
}

// members returns two gateways of a new pool in a cluster.
func members(t *testing.T, c *cephlab.Cluster, first, second setup) (a, b member) {
	t.Helper()
	place := fmt.Sprint(cephlab.Pool, "/n", namespaces.Add(1))
	c.RBD(t, "namespace", "create", place)
	start := func(number int, s setup) member {
		s.number, s.lease, s.cephConfig = number, first.lease, cmp.Or(s.cephConfig, c.Config)
		s.tables = fmt.Sprintf("[[pool]]\nname = 'ceph'\npath = 'rbd:%s'\n[[pool]]\nname = 'dir'\npath = '%s'\n[[host]]\nname = 'all'\nallow = 'any'\n", place, t.TempDir())
		g := launch(t, s)
		return member{g, rest.NewClient(g.admin.Do), c, place}
	}
	return start(1, first), start(2, second)
}

func errOf[T any](_ T, err error) error { return err }

func refused(t testing.TB, code api.Code, err error, parts ...string) {
	t.Helper()
	if coded, is := errors.AsType[*api.Error](err); !is || coded.Code != code {
		t.Fatalf("got %v, want the code %s", err, code)
	}
	mentions(t, err.Error(), parts...)
}

func (m member) tryCreate(name string) (api.DiskOutcome, error) {
	return m.api.CreateDisk(m.Context(), operator, api.CreateDisk{Name: name, Pool: "ceph", Size: mib})
}

func (m member) create(name string) api.Disk {
	m.Helper()
	outcome, err := m.tryCreate(name)
	must(m, err)
	return outcome.Disk
}

// unit is a disk as one host has it through one gateway.
type unit struct {
	host
	lun  int
	wwid string
}

func (m member) tryMap(name string) (api.MapOutcome, error) {
	return m.api.Map(m.Context(), operator, api.CreateMap{Disk: name, Host: "all"})
}

func (m member) mapDisk(name string) unit {
	m.Helper()
	outcome, err := m.tryMap(name)
	must(m, err)
	return unit{m.host(1), outcome.LUN, outcome.WWID}
}

func (u unit) address(r scsitest.Request) scsitest.Request {
	r.LUN = scsi.LUN(u.lun)
	return r
}

func (u unit) write(lba uint64, value byte) {
	u.Helper()
	u.expect(good, u.address(fill(lba, value)))
}

func (u unit) holds(lba uint64, value byte) {
	u.Helper()
	if data := u.expect(good, u.address(sector.Read(lba, 1))); !bytes.Equal(data, sector.Fill(value, 1)) {
		u.Errorf("block %d holds %#x, want %#x", lba, data[0], value)
	}
}

func (m member) unmap(name string) {
	m.Helper()
	must(m, errOf(m.api.Unmap(m.Context(), operator, name, "all")))
}

func (m member) snapshot(name string, disks ...string) error {
	var request api.CreateSnapshots
	for _, disk := range disks {
		request.Snapshots = append(request.Snapshots, api.SnapshotName{Disk: disk, Name: name})
	}
	return errOf(m.api.CreateSnapshots(m.Context(), operator, request))
}

// mustSnapshot tries again after one that was given up, as it is when this machine is too busy.
func (m member) mustSnapshot(name string, disks ...string) {
	m.Helper()
	eventually(m, "a snapshot", func() bool {
		err := m.snapshot(name, disks...)
		if err != nil {
			m.Log(err)
			refused(m, api.Unavailable, err, "given up")
		}
		return err == nil
	})
}

func (m member) rollback(disk, name string) error {
	return errOf(m.api.Rollback(m.Context(), operator, api.SnapshotName{Disk: disk, Name: name}))
}

func (m member) delete(name string) error {
	return errOf(m.api.DeleteDisk(m.Context(), operator, name, true))
}

func (m member) disks() []api.Disk {
	m.Helper()
	disks, err := m.api.Disks(m.Context(), operator)
	must(m, err)
	return disks
}

// awaitList waits for a list of disks like "a online 1MiB @s1, b shared 2MiB".
func (m member) awaitList(want string) {
	m.Helper()
	var last string
	eventually(m, "the list "+want, func() bool {
		var lines []string
		for _, d := range m.disks() {
			line := fmt.Sprintf("%s %s %dMiB", d.Name, d.State, d.Size/mib)
			for _, s := range d.Snapshots {
				line += " @" + s.Name
			}
			lines = append(lines, line)
		}
		if got := strings.Join(lines, ", "); got != last {
			last = got
			m.Logf("waiting for %q: %q", want, got)
		}
		return last == want
	})
}

// problems leaves out that the cluster has no manager, and so no figures of space.
func (m member) problems() string {
	return strings.Join(slices.DeleteFunc(m.status().Problems, func(text string) bool { return strings.Contains(text, "cannot be measured") }), "\n")
}

func (m member) setTrap(trap Trap) {
	m.Helper()
	must(m, m.orders.Call("Hosts.SetTrap", trap, new(struct{})))
}

// agree waits until the gateways have no problem, and list the images and snapshots that the pool has, and no others.
func agree(gateways ...member) {
	first := gateways[0]
	first.Helper()
	var last string
	eventually(first, "the catalogs and the pool to agree", func() bool {
		var held []struct {
			Image, Snapshot string
			Size            int64
		}
		// It fails while an image is being removed.
		_ = json.Unmarshal([]byte(first.cluster.Shell(first, "rbd ls -l --format json "+first.place+" 2>/dev/null || true")), &held)
		var want []string
		for _, h := range held {
			want = append(want, fmt.Sprintln(h.Image, h.Size, h.Snapshot != ""))
		}
		slices.Sort(want)
		for _, m := range gateways {
			var got []string
			for _, d := range m.disks() {
				if d.Pool != "ceph" {
					continue
				}
				got = append(got, fmt.Sprintln(path.Base(d.Path), d.Size, false))
				if d.State != "online" && d.State != "shared" {
					got = append(got, d.State)
				}
				for _, s := range d.Snapshots {
					got = append(got, fmt.Sprintln(path.Base(d.Path), s.Size, true))
				}
			}
			slices.Sort(got)
			if !slices.Equal(got, want) || m.problems() != "" {
				if now := fmt.Sprintf("%q in the catalog, %q in the pool, problems %q", got, want, m.problems()); now != last {
					last = now
					m.Log(now)
				}
				return false
			}
		}
		return true
	})
}
