// Package srptest runs a real target on the in-memory fabric, over RAM disks
// that can be made to fail or stall.
//
// Everything runs in a testing/synctest bubble. Time passes only when every
// goroutine is blocked, so timeouts cost nothing, a hang fails at once, and
// Settle can show that something does not happen.
package srptest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const (
	// BlockSize and DiskSize are those of every disk.
	BlockSize = 512
	DiskSize  = 64 << 20

	// patience is longer than any teardown, and shorter than the target's patrol,
	// which could hide a lost wake-up.
	patience = 3 * time.Second
)

// TargetID is the target's port ID.
var TargetID = wire.NewPortID(0x1d, 0x0002c90300a1b2c3)

// Config adjusts a rig. The zero value is one disk behind two pollers.
type Config struct {
	Disks int
	// Lend lets READs be sent straight from the stores' memory, past their faults.
	Lend bool
	// Options, if set, may change the target's options.
	Options func(*srp.Options)
	// Policy admits anyone to all the disks, unless it has Hosts.
	Policy srp.Policy
}

// Rig is a running target with one adapter. When the test ends the target is
// shut down, and any leak or misuse of the fabric fails the test.
type Rig struct {
	*testing.T
	Fabric *memfabric.Fabric
	Device *memfabric.Device
	Target *srp.Target
	// Stores are the disks' stores, by LUN.
	Stores []*faultstore.Store
	LUNs   scsi.LUNMap
	// MayStarve allows a message to find no receive buffer.
	MayStarve bool

	log      *logtest.Hook
	channels []*initiator.Channel
	stopped  chan struct{} // Nil until StartShutdown.
}

// Each runs a test on every model of adapter.
func Each(t *testing.T, cfg Config, test func(*Rig)) {
	t.Helper()
	for _, model := range memfabric.Models() {
		t.Run(model.Name, func(t *testing.T) { Run(t, model, cfg, test) })
	}
}

// Run runs a test on one model of adapter.
func Run(t *testing.T, model memfabric.Model, cfg Config, test func(*Rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &Rig{T: t, Fabric: memfabric.New(), LUNs: scsi.LUNMap{}}
		server := scsi.NewServer()
		for range max(cfg.Disks, 1) {
			r.addDisk(server, cfg.Lend)
		}
		var log *logrus.Logger
		log, r.log = logtest.NewNullLogger()
		opts := srp.Options{Server: server, Log: log, ID: TargetID, PortID: portID, Pollers: 2}
		if cfg.Options != nil {
			cfg.Options(&opts)
		}
		r.Target = srp.New(opts)
		defer r.close()
		r.Device = r.Fabric.AddDevice(model, r.Target.Deliver)
		if cfg.Policy.Hosts == nil {
			cfg.Policy.Hosts = []srp.Host{{Name: "any", Allow: []srp.Rule{{Any: true}}, LUNs: r.LUNs}}
		}
		r.SetPolicy(cfg.Policy)
		test(r)
	})
}

// portID relies on the low bits of memfabric's GUIDs being free.
func portID(device srp.GUID, port int) (scsi.PortID, error) {
	return scsi.PortID(device) + scsi.PortID(port), nil
}

func (r *Rig) addDisk(server *scsi.Server, lend bool) {
	ram, err := backing.NewRAM(DiskSize)
	r.Must(err)
	store, name := faultstore.New(ram, 1), fmt.Sprint("disk", len(r.Stores))
	served := backing.Store(store)
	if lend {
		served = faultstore.Lending{Store: store}
	}
	disk, err := server.NewDisk(name, scsi.DiskConfig{
		Identity: scsi.Identity{Vendor: "srptd", Model: "test", Serial: name}, Store: served, BlockSize: BlockSize,
	})
	r.Must(err)
	r.LUNs[scsi.LUN(len(r.Stores))] = scsi.Mapping{Disk: disk}
	r.Stores = append(r.Stores, store)
}

func (r *Rig) close() {
	for _, store := range r.Stores {
		store.Heal()
	}
	select {
	case <-r.StartShutdown():
		for _, store := range r.Stores {
			r.check(store.Close())
		}
	case <-time.After(patience):
		r.Error("the target does not shut down")
	}
	for _, c := range r.channels {
		c.Close()
	}
	r.check(r.Fabric.Check())
	if n := r.Fabric.Stats().NotReady; n > 0 && !r.MayStarve {
		r.Errorf("%d messages found no receive buffer", n)
	}
	if r.Failed() {
		r.Logf("the target's log:\n%s", r.Logged())
	}
}

func (r *Rig) check(err error) {
	if err != nil {
		r.Error(err)
	}
}

// Must ends the test if there is an error.
func (r *Rig) Must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Ctx returns a context that expires if the target stops making progress.
func (r *Rig) Ctx() context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	r.Cleanup(cancel)
	return ctx
}

// Settle returns when the target has done all that it can, teardowns included.
func (r *Rig) Settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

// Await waits for a channel to be closed.
func (r *Rig) Await(done <-chan struct{}) {
	r.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		r.Fatal("the target never finished")
	}
}

// StartShutdown returns a channel that is closed when the target has stopped.
func (r *Rig) StartShutdown() <-chan struct{} {
	if r.stopped == nil {
		r.stopped = make(chan struct{})
		r.Target.Shutdown(func() { close(r.stopped) })
	}
	return r.stopped
}

// SetPolicy returns when the policy is in force.
func (r *Rig) SetPolicy(policy srp.Policy) {
	r.Helper()
	done := make(chan struct{})
	r.Target.SetPolicy(policy, func() { close(done) })
	r.Await(done)
}

// Status settles, and returns the target's status.
func (r *Rig) Status() (status srp.Status) {
	r.Helper()
	r.Settle()
	done := make(chan struct{})
	r.Target.Status(func(s srp.Status) { status = s; close(done) })
	r.Await(done)
	return status
}

// Logged returns the target's log so far.
func (r *Rig) Logged() string {
	var text strings.Builder
	for _, entry := range r.log.AllEntries() {
		fmt.Fprintln(&text, entry.Level, entry.Message, entry.Data)
	}
	return text.String()
}

// NewHost adds a host that logs in by RDMA/CM.
func (r *Rig) NewHost() *memfabric.Host { return r.Fabric.NewHost(memfabric.HostConfig{}) }

// Dial logs in, by default to TargetID. The channel is closed with the rig.
func (r *Rig) Dial(dial initiator.Dialer, opts initiator.Options) (*initiator.Channel, error) {
	if opts.Target == (wire.PortID{}) {
		opts.Target = TargetID
	}
	c, err := initiator.Login(r.Ctx(), dial, opts)
	if err == nil {
		r.channels = append(r.channels, c)
	}
	return c, err
}

// Login logs a host in on port 1 of Device, and clears its unit attentions.
func (r *Rig) Login(host *memfabric.Host, opts initiator.Options) *initiator.Channel {
	r.Helper()
	return r.LoginVia(host.Dialer(r.Device, 1), opts)
}

// LoginVia is Login for any device and port.
func (r *Rig) LoginVia(dial initiator.Dialer, opts initiator.Options) *initiator.Channel {
	r.Helper()
	c, err := r.Dial(dial, opts)
	r.Must(err)
	luns, err := c.ReportLUNs(r.Ctx())
	r.Must(err)
	for _, lun := range luns {
		r.Must(c.Ready(r.Ctx(), lun))
	}
	return c
}
