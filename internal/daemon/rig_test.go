package daemon_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/verbs"
)

const (
	guid      = 0x0002c90300a1b2c3
	takenPort = 5999
)

// fabric is one in-memory adapter at 192.0.2.1, on which takenPort is in use.
type fabric struct {
	device  *memfabric.Device
	changed chan struct{}

	mu     sync.Mutex
	listen rdma.ListenConfig
}

func (f *fabric) CheckListen(cfg rdma.ListenConfig) error {
	if slices.ContainsFunc(cfg.Addrs, func(a netip.AddrPort) bool { return a.Port() == takenPort }) {
		return syscall.EADDRINUSE
	}
	return nil
}

func (f *fabric) Listen(cfg rdma.ListenConfig) error {
	if err := f.CheckListen(cfg); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listen = cfg
	return nil
}

func (f *fabric) Endpoints() (endpoints []rdma.Endpoint) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, addr := range f.listen.Addrs {
		endpoints = append(endpoints, rdma.Endpoint{Addr: netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), addr.Port())})
	}
	return endpoints
}

func (f *fabric) Ports() []rdma.Port {
	return []rdma.Port{{Device: f.device.Info(), Number: 1, Link: srp.RoCE, State: verbs.PortActive}}
}

func (f *fabric) Err() error               { return nil }
func (f *fabric) Changed() <-chan struct{} { return f.changed }
func (f *fabric) StopListening()           {}
func (f *fabric) Close()                   { close(f.changed) }

// rig is a daemon on the in-memory fabric, driven through its admin socket.
type rig struct {
	*testing.T
	ctx    context.Context
	dir    string
	client *admin.Client

	// options, if set, changes those of each start.
	options func(*daemon.Options)
	logged  *logtest.Hook

	daemon   *daemon.Daemon
	memory   *memfabric.Fabric
	device   *memfabric.Device
	channels []*initiator.Channel
}

// newRig writes the configuration, in which $D stands for the rig's directory.
func newRig(t *testing.T, toml string) *rig {
	t.Helper()
	t.Parallel()
	// A test's own directory can be too long for a socket, and files on tmpfs have no fingerprint.
	dir, err := os.MkdirTemp("/var/tmp", "srptd") //nolint:usetesting // see above
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	r := &rig{T: t, ctx: ctx, dir: dir, client: admin.NewClient(filepath.Join(dir, "admin.sock"))}
	r.must(err)
	t.Cleanup(func() {
		r.stop()
		cancel()
		r.must(os.RemoveAll(dir))
	})
	r.configure(toml)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) configure(toml string) {
	head := "state_dir = '$D/state'\nsocket = '$D/admin.sock'\n"
	if !strings.Contains(toml, "[target]") {
		toml += "\n[target]\n"
	}
	toml = strings.Replace(toml, "[target]\n", fmt.Sprintf("[target]\nguid = '%016x'\npollers = 2\n", guid), 1)
	r.must(os.WriteFile(r.path("srptd.toml"), []byte(strings.ReplaceAll(head+toml, "$D", r.dir)), 0o600))
}

func (r *rig) tryStart() error {
	load := func() (*config.Config, error) { return config.Load(r.path("srptd.toml")) }
	cfg, err := load()
	if err != nil {
		return err
	}
	log := logrus.New()
	log.SetOutput(r.Output())
	r.memory = memfabric.New()
	r.logged = logtest.NewLocal(log)
	opts := daemon.Options{
		Config: cfg, Load: load, Log: log, Lines: io.Discard,
		OpenFabric: func(deliver func(srp.Event)) (daemon.Fabric, error) {
			r.device = r.memory.AddDevice(memfabric.Generous(), deliver)
			return &fabric{device: r.device, changed: make(chan struct{})}, nil
		},
	}
	if r.options != nil {
		r.options(&opts)
	}
	r.daemon, err = daemon.Start(opts)
	return err
}

func (r *rig) start() *rig {
	r.Helper()
	r.must(r.tryStart())
	return r
}

func (r *rig) stop() {
	for _, c := range r.channels {
		c.Close()
	}
	if r.daemon != nil {
		r.must(r.daemon.Stop(time.Minute))
		r.must(r.memory.Check())
	}
	r.daemon, r.channels = nil, nil
}

func (r *rig) restart() {
	r.Helper()
	r.stop()
	r.start()
}

func (r *rig) reload(toml string) (admin.Report, error) {
	r.configure(toml)
	return r.client.Reload(r.ctx, admin.ReloadRequest{})
}

func (r *rig) mustReload(toml string) {
	r.Helper()
	report, err := r.reload(toml)
	if err != nil || len(report.Warnings) > 0 {
		r.Fatalf("reload: %v, warnings %q", err, report.Warnings)
	}
}

// force reloads with --force.
func (r *rig) force(toml string) admin.Report {
	r.Helper()
	r.configure(toml)
	report, err := r.client.Reload(r.ctx, admin.ReloadRequest{Force: true})
	r.must(err)
	return report
}

// refuses checks that a dry run and then a reload both refuse a configuration, and blame it.
func (r *rig) refuses(toml string, mentions ...string) {
	r.Helper()
	r.configure(toml)
	for _, dryRun := range []bool{true, false} {
		_, err := r.client.Reload(r.ctx, admin.ReloadRequest{DryRun: dryRun})
		r.failsWith(err, mentions...)
		if _, rejected := errors.AsType[*admin.RejectedError](err); !rejected {
			r.Fatalf("%v is not a rejection", err)
		}
	}
}

// await fails the test if what has not come about after half a minute.
func (r *rig) await(what string, happened func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) problems() string { return strings.Join(r.status().Problems, "\n") }

// reasons returns those that have been logged since the last start.
func (r *rig) reasons() (all string) {
	for _, entry := range r.logged.AllEntries() {
		all += fmt.Sprintln(entry.Data["reason"])
	}
	return all
}

func (r *rig) act(action admin.DiskAction, name string) error {
	_, err := r.client.Disk(r.ctx, admin.DiskRequest{Name: name, Action: action})
	return err
}

func (r *rig) status() admin.Status {
	r.Helper()
	status, err := r.client.Status(r.ctx)
	r.must(err)
	return status
}

func (r *rig) disk(name string) admin.Disk {
	r.Helper()
	disks := r.status().Disks
	i := slices.IndexFunc(disks, func(d admin.Disk) bool { return d.Name == name })
	if i < 0 {
		r.Fatalf("status lacks disk %s", name)
	}
	return disks[i]
}

func (r *rig) awaitState(name string, want admin.DiskState) {
	r.Helper()
	r.await(fmt.Sprintf("disk %s to be %s", name, want), func() bool { return r.disk(name).State == want })
}

// host is an initiator at 192.0.2.n.
type host struct {
	*initiator.Channel
	r *rig
}

func (r *rig) tryLogin(n byte, profile initiator.Profile) (host, error) {
	from := r.memory.NewHost(memfabric.HostConfig{IP: netip.AddrFrom4([4]byte{192, 0, 2, n}), GUID: srp.GUID(n) << 8, Native: profile.Name == initiator.Windows().Name})
	c, err := initiator.Login(r.ctx, from.Dialer(r.device, 1), initiator.Options{Target: wire.NewPortID(guid, guid), Profile: profile})
	if err == nil {
		r.channels = append(r.channels, c)
	}
	return host{c, r}, err
}

// login also clears the unit attentions of every LUN.
func (r *rig) login(n byte) host {
	r.Helper()
	h, err := r.tryLogin(n, initiator.Linux())
	r.must(err)
	luns, err := h.ReportLUNs(r.ctx)
	r.must(err)
	for _, lun := range luns {
		h.attentions(initiator.LUNNumber(lun))
	}
	return h
}

func (h host) do(request initiator.Request, data []byte) string {
	h.r.Helper()
	result, err := h.Do(h.r.ctx, request, data)
	h.r.must(err)
	return srptest.Outcome(result.Err())
}

// attentions lists the unit attentions of a LUN, and then the outcome of TEST UNIT READY.
func (h host) attentions(lun int) string {
	var all []string
	for {
		all = append(all, h.do(initiator.Request{LUN: initiator.LUN(lun)}, nil))
		if !strings.HasPrefix(all[len(all)-1], "6/") {
			return strings.Join(all, " ")
		}
	}
}

func (h host) expect(lun int, want string) {
	h.r.Helper()
	if got := h.attentions(lun); got != want {
		h.r.Fatalf("LUN %d answers %q, want %q", lun, got, want)
	}
}

func (h host) write(lun int, fill byte) string {
	return h.do(initiator.Write16(initiator.LUN(lun), 0, 1, 512), bytes.Repeat([]byte{fill}, 512))
}

func (h host) expectData(lun int, fill byte) {
	h.r.Helper()
	data := make([]byte, 512)
	h.r.must(h.Read(h.r.ctx, initiator.LUN(lun), 0, 512, data))
	if !bytes.Equal(data, bytes.Repeat([]byte{fill}, 512)) {
		h.r.Fatalf("LUN %d starts with %x, want %#x", lun, data[:8], fill)
	}
}

func (r *rig) equal(what, got, want string) {
	r.Helper()
	if got != want {
		r.Fatalf("%s is %q, want %q", what, got, want)
	}
}

func (r *rig) mentions(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Fatalf("%q does not mention %q", text, part)
		}
	}
}

func (r *rig) failsWith(err error, parts ...string) {
	r.Helper()
	if err == nil {
		r.Fatalf("no error, want one with %q", parts)
	}
	r.mentions(err.Error(), parts...)
}

func diskTable(name, extra string) string {
	return fmt.Sprintf("[[disk]]\nname = '%s'\npath = '$D/%[1]s.img'\n%s\n", name, extra)
}

func hostTable(name, allow, luns string) string {
	return fmt.Sprintf("[[host]]\nname = '%s'\nallow = ['%s']\nluns = { %s }\n", name, allow, luns)
}

const small = "size = '1MiB'"

var oneDisk = diskTable("a", small) + hostTable("h1", "192.0.2.11", "0 = 'a'")
