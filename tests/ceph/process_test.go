//go:build rbd

package ceph

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/rpc"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/internal/cephlab"
	"github.com/srptd/srptd/verbs"
)

// configVariable makes the test program a gateway with that configuration file.
const configVariable = "SRPTD_TEST_GATEWAY"

// wrapVariable, if "true", makes that gateway wrap each store in a forwarder.
const wrapVariable = "SRPTD_TEST_WRAP"

// cluster is shared by the tests that leave its daemons alone.
var cluster *cephlab.Cluster

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if file := os.Getenv(configVariable); file != "" {
		return serve(file)
	}
	cluster, err = cephlab.Start()
	if err != nil {
		return err
	}
	defer cluster.Stop()
	m.Run()
	return nil
}

// serve runs the daemon, and its hosts, which take their orders from descriptor 3.
func serve(file string) error {
	load := func() (*config.Config, error) { return config.Load(file) }
	cfg, err := load()
	if err != nil {
		return err
	}
	h := &Hosts{fabric: memfabric.New(), guid: uint64(cfg.Target.GUID), hosts: map[byte]*memfabric.Host{}, channels: map[Path]*initiator.Channel{}}
	if err := rpc.Register(h); err != nil {
		return err
	}
	var wrap func(config.Disk, backing.Store) backing.Store
	if os.Getenv(wrapVariable) == "true" {
		wrap = func(_ config.Disk, store backing.Store) backing.Store {
			return forwarder{backing.Wrapper{Store: store, Verbatim: true}, &h.forwarded}
		}
	}
	return daemon.Run(daemon.Options{
		Config: cfg, Load: load, Log: logrus.New(), Lines: io.Discard, Wrap: wrap, Step: h.step,
		OpenFabric: func(deliver func(srp.Event)) (daemon.Fabric, error) {
			h.device = h.fabric.AddDevice(memfabric.Generous(), deliver)
			go rpc.ServeConn(os.NewFile(3, "orders"))
			return adapter{h.device}, nil
		},
	})
}

// forwarder only forwards, and counts the requests to show that they pass through it.
type forwarder struct {
	backing.Wrapper
	requests *atomic.Int64
}

func (f forwarder) Submit(q *backing.Queue, r *backing.Request) bool {
	f.requests.Add(1)
	return f.Wrapper.Submit(q, r)
}

type adapter struct{ device *memfabric.Device }

func (a adapter) Ports() []rdma.Port {
	return []rdma.Port{{Device: a.device.Info(), Number: 1, Link: srp.RoCE, State: verbs.PortActive}}
}

func (adapter) Endpoints() []rdma.Endpoint {
	return []rdma.Endpoint{{Addr: netip.MustParseAddrPort("192.0.2.1:5555")}}
}

func (adapter) Listen(rdma.ListenConfig) error      { return nil }
func (adapter) CheckListen(rdma.ListenConfig) error { return nil }
func (adapter) Err() error                          { return nil }
func (adapter) Changed() <-chan struct{}            { return nil }
func (adapter) StopListening()                      {}
func (adapter) Close()                              {}

// Hosts are the initiators within a gateway's process.
type Hosts struct {
	fabric *memfabric.Fabric
	device *memfabric.Device
	guid   uint64

	forwarded atomic.Int64
	trap      atomic.Pointer[Trap]
	steps     atomic.Int64 // that the trap has matched

	mu       sync.Mutex
	hosts    map[byte]*memfabric.Host
	channels map[Path]*initiator.Channel
}

// Path is one channel of one host. It takes one order at a time.
type Path struct{ Host, Channel byte }

// Order is a command, or a LUN reset if it has no CDB.
type Order struct {
	Path
	LUN      int
	CDB, Out []byte
	In       int
}

// Answer has an outcome: good, busy, conflict, aborted, dropped, or a sense key and code such as 2/0401.
type Answer struct {
	Outcome string
	Data    []byte
}

func (h *Hosts) channel(path Path) (c *initiator.Channel, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hosts[path.Host] == nil {
		h.hosts[path.Host] = h.fabric.NewHost(memfabric.HostConfig{IP: netip.AddrFrom4([4]byte{192, 0, 2, 10 + path.Host}), GUID: srp.GUID(path.Host) << 8})
	}
	if h.channels[path] == nil {
		h.channels[path], err = initiator.Login(context.Background(), h.hosts[path.Host].Dialer(h.device, 1),
			initiator.Options{Target: wire.NewPortID(h.guid, h.guid), KeepChannels: true, Depth: 4})
	}
	return h.channels[path], err
}

// Forwarded gives the number of requests that have passed through the forwarders.
func (h *Hosts) Forwarded(_ int, requests *int64) error {
	*requests = h.forwarded.Load()
	return nil
}

// Trap makes the gateway send itself a signal before a step of an operation.
type Trap struct {
	// Prefix is how the steps that count begin, and Skip how many of them pass.
	Prefix string
	Skip   int64
	Signal syscall.Signal
}

// SetTrap replaces the trap.
func (h *Hosts) SetTrap(trap Trap, _ *struct{}) error {
	h.steps.Store(0)
	h.trap.Store(&trap)
	return nil
}

func (h *Hosts) step(description string) {
	if trap := h.trap.Load(); trap != nil && strings.HasPrefix(description, trap.Prefix) && h.steps.Add(1) == trap.Skip+1 {
		fmt.Fprintln(os.Stderr, "trapped before:", description)
		_ = syscall.Kill(os.Getpid(), trap.Signal)
		time.Sleep(100 * time.Millisecond) // Another thread may take the signal.
	}
}

// Do logs in if need be, and performs an order.
func (h *Hosts) Do(order Order, answer *Answer) error {
	c, err := h.channel(order.Path)
	if err != nil {
		return err
	}
	request := initiator.Request{LUN: initiator.LUN(order.LUN)}
	copy(request.CDB[:], order.CDB)
	switch {
	case order.CDB == nil:
		request.Function = wire.ResetLUN
	case order.Out != nil:
		request.Direction, answer.Data = initiator.DataOut, order.Out
	case order.In != 0:
		request.Direction, answer.Data = initiator.DataIn, make([]byte, order.In)
	}
	result, err := c.Do(context.Background(), request, answer.Data)
	if err != nil || result.Outcome == initiator.Lost {
		c.Close()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.channels[order.Path], answer.Outcome = nil, dropped
		return nil
	}
	answer.Outcome = outcomeOf(result)
	return nil
}

const good, busy, conflict, aborted, dropped, miscompare = "good", "busy", "conflict", "aborted", "dropped", "e/1d00"

func outcomeOf(result initiator.Result) string {
	_, hasStatus := errors.AsType[*initiator.StatusError](result.Err())
	switch {
	case result.Err() == nil:
		return good
	case !hasStatus:
		return result.Err().Error()
	case result.Sense.Key != initiator.NoSense:
		return fmt.Sprintf("%x/%04x", uint8(result.Sense.Key), uint16(result.Sense.Code))
	}
	return map[uint8]string{0x08: busy, 0x18: conflict, 0x40: aborted}[uint8(result.Status)]
}
