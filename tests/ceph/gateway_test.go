//go:build rbd

package ceph

import (
	"bytes"
	"cmp"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/tests/internal/cephlab"
)

const (
	mib      = 1 << 20
	sector   = scsitest.Sector
	patience = 3 * time.Minute
	// shortLease is for tests that wait for a fence. The others must never see one.
	shortLease, longLease = "4s", "30s"
)

// setup is how a gateway differs from the usual.
type setup struct {
	number            int
	image             string
	lease, cephConfig string
	target, disk      string // more lines for those tables
	tables            string // take the place of the usual disks and host
	wrapped           bool   // the stores are served through a forwarder
}

// gateway is a process that shows every host an image as LUN 0 and a RAM disk as LUN 1.
type gateway struct {
	*testing.T
	dir     string
	wrapped bool
	admin   *admin.Client
	cmd     *exec.Cmd
	orders  *rpc.Client
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

const usualTables = `[[disk]]
name = "shared"
path = "rbd:%s/%s"
%s
[[disk]]
name = "local"
path = "ram:1MiB"
[[host]]
name = "all"
allow = "any"
luns = { 0 = "shared", 1 = "local" }`

func launch(t *testing.T, s setup) *gateway {
	t.Helper()
	dir, err := os.MkdirTemp("", "gateway") //nolint:usetesting // a test's own directory can be too long for a socket
	must(t, err)
	g := &gateway{T: t, dir: dir, wrapped: s.wrapped, admin: admin.NewClient(filepath.Join(dir, "socket"))}
	tables := cmp.Or(s.tables, fmt.Sprintf(usualTables, cephlab.Pool, s.image, s.disk))
	must(t, os.WriteFile(filepath.Join(dir, "srptd.toml"), fmt.Appendf(nil, `state_dir = "%s/state"
socket = "%[1]s/socket"
[target]
guid = "0002c90300a1b2c3"
pollers = 1
credits = 8
gateway = %d
ceph_config = %q
ceph_user = %q
ceph_lease = %q
%s
%s
`, dir, s.number, cmp.Or(s.cephConfig, cluster.Config), cephlab.User, cmp.Or(s.lease, longLease), s.target, tables), 0o600))
	t.Cleanup(func() {
		g.kill()
		if t.Failed() {
			t.Logf("gateway %d:\n%s", s.number, g.log())
		}
		must(t, os.RemoveAll(dir))
	})
	return g.start()
}

// pair returns two gateways of a new image, once both serve it.
func pair(t *testing.T, first, second setup) (a, b *gateway) {
	t.Helper()
	first.number, second.number, second.lease = 1, 2, first.lease
	first.image = cmp.Or(first.image, second.image)
	if first.image == "" {
		first.image = cluster.Image(t, 16*mib)
	}
	second.image = first.image
	a, b = launch(t, first), launch(t, second)
	a.awaitPeers(1)
	b.awaitPeers(1)
	return a, b
}

func (g *gateway) start() *gateway {
	g.Helper()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(g, err)
	theirs := os.NewFile(uintptr(ends[1]), "orders")
	defer theirs.Close()
	log, err := os.OpenFile(filepath.Join(g.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(g, err)
	defer log.Close()
	g.cmd = exec.CommandContext(g.Context(), os.Args[0])
	g.cmd.Env = []string{configVariable + "=" + filepath.Join(g.dir, "srptd.toml"), fmt.Sprint(wrapVariable, "=", g.wrapped), "GORACE=halt_on_error=1"}
	g.cmd.Stderr, g.cmd.ExtraFiles, g.cmd.SysProcAttr = log, []*os.File{theirs}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(g, g.cmd.Start())
	g.orders = rpc.NewClient(os.NewFile(uintptr(ends[0]), "orders"))
	eventually(g, "the gateway to start", func() bool {
		_, err := g.admin.Status(g.Context())
		return err == nil
	})
	return g
}

func (g *gateway) kill() {
	_ = g.cmd.Process.Kill() // It may have ended already.
	_ = g.cmd.Wait()
	_ = g.orders.Close()
}

func (g *gateway) stop() {
	g.Helper()
	g.signal(syscall.SIGTERM)
	must(g, g.cmd.Wait())
}

func (g *gateway) signal(s syscall.Signal) {
	g.Helper()
	must(g, g.cmd.Process.Signal(s))
}

func (g *gateway) log() string {
	text, _ := os.ReadFile(filepath.Join(g.dir, "log"))
	return string(text)
}

func (g *gateway) status() admin.Status {
	g.Helper()
	status, err := g.admin.Status(g.Context())
	must(g, err)
	return status
}

func (g *gateway) disk() admin.Disk { return g.status().Disks[0] }

func (g *gateway) inFlight() (commands int) {
	for _, flow := range g.status().Counters.Flows {
		commands += flow.InFlight
	}
	return commands
}

// awaitPeers waits until the gateway takes writes beside that many others, and returns its Ceph client.
func (g *gateway) awaitPeers(n int) (client string) {
	g.Helper()
	eventually(g, fmt.Sprint("the disk to be writable beside ", n), func() bool {
		disk := g.disk()
		if disk.State == admin.DiskOnline && disk.Ceph.Writable && len(disk.Ceph.Gateways) == n+1 {
			client = disk.Ceph.Gateways[0].Client
		}
		return client != ""
	})
	return client
}

func (g *gateway) awaitProblem(parts ...string) {
	g.Helper()
	var problem string
	eventually(g, "a problem with "+parts[0], func() bool {
		problem = g.disk().Problem
		return strings.Contains(problem, parts[0])
	})
	mentions(g, problem, parts...)
}

func mentions(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q does not mention %q", text, part)
		}
	}
}

// host is a channel to a gateway.
type host struct {
	*gateway
	path Path
}

func (g *gateway) host(n byte) host { return host{g, Path{Host: n}} }

// try sends a command once. Any goroutine may call it.
func (h host) try(r scsitest.Request) (answer Answer) {
	if err := h.orders.Call("Hosts.Do", Order{Path: h.path, LUN: int(r.LUN), CDB: r.CDB, Out: r.Out, In: r.In}, &answer); err != nil {
		answer.Outcome = err.Error()
	}
	return answer
}

// do retries as a host would. A disk that was hidden may take a moment to be mapped.
func (h host) do(r scsitest.Request) Answer {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		switch answer := h.try(r); {
		case strings.HasPrefix(answer.Outcome, "6/"), answer.Outcome == aborted:
		case answer.Outcome == busy, answer.Outcome == dropped, answer.Outcome == "2/0401", answer.Outcome == "5/2500":
			time.Sleep(50 * time.Millisecond)
		default:
			return answer
		}
	}
	return Answer{Outcome: "retried in vain"}
}

func (h host) expect(want string, r scsitest.Request) []byte {
	h.Helper()
	answer := h.do(r)
	if answer.Outcome != want {
		h.Fatalf("CDB % x: %s, want %s", r.CDB, answer.Outcome, want)
	}
	return answer.Data
}

// attentions takes the unit attentions of LUN 0.
func (h host) attentions() (all string) {
	for {
		outcome := h.try(scsitest.TestUnitReady()).Outcome
		if !strings.HasPrefix(outcome, "6/") {
			return all
		}
		all += outcome + " "
	}
}

func fill(lba uint64, value byte) scsitest.Request { return sector.Write(lba, sector.Fill(value, 1)) }

func (h host) expectBlock(lba uint64, value byte) {
	h.Helper()
	if data := h.expect(good, sector.Read(lba, 1)); !bytes.Equal(data, sector.Fill(value, 1)) {
		h.Errorf("block %d holds %#x, want %#x", lba, data[0], value)
	}
}

// reserve sends PERSISTENT RESERVE OUT with the host's number as its key.
func (h host) reserve(action scsitest.ReserveAction, actionKey byte) string {
	return h.do(scsitest.ReserveOut(action, scsitest.WriteExclusive, uint64(h.path.Host), uint64(actionKey))).Outcome
}

func (h host) mustReserve(action scsitest.ReserveAction, actionKey byte) {
	h.Helper()
	if outcome := h.reserve(action, actionKey); outcome != good {
		h.Fatalf("service action %d: %s", action, outcome)
	}
}
