package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/verbs"
)

const guid = 0x0002c90300a1b2c3

// The disks, by LUN.
const (
	plainDisk   = iota // also holds the counter
	fencedDisk         // is reserved from time to time
	directDisk         // starts with direct I/O
	fragileDisk        // has its data so far out that a file size limit fails writes to it alone
	guestDisk          // comes and goes with reloads
	diskCount
)

const (
	hostCount   = 4
	regionPages = 256 // what one host owns of each disk
	counterPage = hostCount * regionPages
	fragileBase = 1 << 30 / workload.PageSize
	// usedPages ends what hosts touch; sparePages lie beyond, to be cut off.
	usedPages  = counterPage + 1
	sparePages = 255
)

func diskName(disk int) string { return fmt.Sprint("d", disk) }
func hostName(host int) string { return fmt.Sprint("h", host) }

func firstPage(disk int) int {
	if disk == fragileDisk {
		return fragileBase
	}
	return 0
}

// settings are what reloads change.
type settings struct {
	writeback, direct, readOnly [diskCount]bool
	grownPages                  [diskCount]int
	withoutGuest                bool
	credits                     int
}

func (s *settings) size(disk int) int64 {
	return int64(firstPage(disk)+usedPages+sparePages+s.grownPages[disk]) * workload.PageSize
}

// target is the daemon under test, through all its restarts.
type target struct {
	dir      string
	log      *logrus.Logger
	admin    *admin.Client
	settings settings // belongs to the operator

	mu      sync.RWMutex // a restart shuts logins out
	daemon  *daemon.Daemon
	fabrics []*memfabric.Fabric // one for each start
	device  *memfabric.Device
}

func newTarget(dir string, log io.Writer) *target {
	t := &target{dir: dir, log: logrus.New(), admin: admin.NewClient(filepath.Join(dir, "s"))}
	t.log.SetOutput(log)
	t.settings.credits, t.settings.writeback[fencedDisk], t.settings.direct[directDisk] = 32, true, true
	return t
}

func (t *target) image(disk int) string { return filepath.Join(t.dir, diskName(disk)+".img") }
func (t *target) configFile() string    { return filepath.Join(t.dir, "srptd.toml") }

func (t *target) configure() error {
	var text strings.Builder
	s := &t.settings
	fmt.Fprintf(&text, "state_dir = '%s/state'\nsocket = '%[1]s/s'\n[target]\nguid = '%016x'\npollers = 3\ncredits = %d\n", t.dir, guid, s.credits)
	var luns []string
	for disk := range diskCount {
		if disk == guestDisk && s.withoutGuest {
			continue
		}
		luns = append(luns, fmt.Sprintf("%d = '%s'", disk, diskName(disk)))
		fmt.Fprintf(&text, "[[disk]]\nname = '%s'\npath = '%s'\nsize = %d\nread_only = %t\ncache = '%s'\ndirect = '%s'\n",
			diskName(disk), t.image(disk), s.size(disk), s.readOnly[disk],
			map[bool]config.CacheMode{false: config.WriteThrough, true: config.WriteBack}[s.writeback[disk]],
			map[bool]config.Switch{false: config.Off, true: config.On}[s.direct[disk]])
	}
	for host := range hostCount {
		fmt.Fprintf(&text, "[[host]]\nname = '%s'\nallow = '%s'\nluns = { %s }\n", hostName(host), address(host), strings.Join(luns, ", "))
	}
	return os.WriteFile(t.configFile(), []byte(text.String()), 0o600)
}

func address(host int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + host)}) }

// start takes another model of adapter each time.
func (t *target) start() error {
	load := func() (*config.Config, error) { return config.Load(t.configFile()) }
	cfg, err := load()
	if err != nil {
		return err
	}
	models := []memfabric.Model{memfabric.Generous(), memfabric.SoftRoCE(), memfabric.Mthca(), memfabric.NoSRQ()}
	memory, model := memfabric.New(), models[len(t.fabrics)%len(models)]
	t.fabrics = append(t.fabrics, memory)
	t.daemon, err = daemon.Start(daemon.Options{
		Config: cfg, Load: load, Log: t.log, Lines: io.Discard,
		OpenFabric: func(deliver func(srp.Event)) (daemon.Fabric, error) {
			t.device = memory.AddDevice(model, deliver)
			return fabric{t.device, make(chan struct{})}, nil
		},
	})
	return err
}

func (t *target) restart() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(t.daemon.Stop(patience), t.start())
}

func (t *target) status(ctx context.Context) (admin.Status, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.admin.Status(ctx)
}

func (t *target) login(ctx context.Context, host int, profile initiator.Profile) (*initiator.Channel, *memfabric.Host, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	machine := t.fabrics[len(t.fabrics)-1].NewHost(memfabric.HostConfig{IP: address(host), GUID: srp.GUID(host+1) << 8})
	c, err := initiator.Login(ctx, machine.Dialer(t.device, 1), initiator.Options{Target: wire.NewPortID(guid, guid), Profile: profile})
	return c, machine, err
}

// fabric shows the daemon one in-memory adapter.
type fabric struct {
	device  *memfabric.Device
	changed chan struct{}
}

func (f fabric) Listen(rdma.ListenConfig) error      { return nil }
func (f fabric) CheckListen(rdma.ListenConfig) error { return nil }
func (f fabric) Err() error                          { return nil }
func (f fabric) Changed() <-chan struct{}            { return f.changed }
func (f fabric) StopListening()                      {}
func (f fabric) Close()                              { close(f.changed) }

func (f fabric) Endpoints() []rdma.Endpoint {
	return []rdma.Endpoint{{Addr: netip.MustParseAddrPort("192.0.2.1:5555")}}
}

func (f fabric) Ports() []rdma.Port {
	return []rdma.Port{{Device: f.device.Info(), Number: 1, Link: srp.RoCE, State: verbs.PortActive}}
}
