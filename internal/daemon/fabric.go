package daemon

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/srptd/srptd/cm/dm"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
)

func (d *Daemon) openFabric(target *config.Target) (Fabric, error) {
	if d.opts.OpenFabric != nil {
		return d.opts.OpenFabric(d.target.Deliver)
	}
	fabric, err := rdma.Open(rdma.Options{Deliver: d.target.Deliver, Log: d.log, TypeOfService: uint8(target.TypeOfService)})
	if err != nil {
		return nil, err
	}
	return fabric, nil
}

// announce answers discovery, and prints the lines for hosts, now and as they change.
func (d *Daemon) announce(cfg *config.Config) {
	d.agent = dm.Start(d.discovery(cfg), d.log)
	d.followFabric()
	go func() {
		for range d.fabric.Changed() {
			d.followFabric()
		}
	}()
}

// listen fails only if nothing has changed. What is not there yet is waited for.
func (d *Daemon) listen(cfg *config.Config) error {
	err := d.fabric.Listen(listenConfig(&cfg.Target))
	if errors.Is(err, rdma.ErrNotReady) {
		d.log.WithField("reason", err.Error()).Warn("waiting for the fabric")
		return nil
	}
	return err
}

func listenConfig(target *config.Target) rdma.ListenConfig {
	listen := rdma.ListenConfig{Addrs: target.Listen, Native: rdma.NativeMode(target.Native), PKeys: pkeys(target)}
	listen.NativeOnly = len(target.Listen) == 0
	for _, port := range target.Ports {
		listen.Ports = append(listen.Ports, rdma.PortFilter{GUID: srp.GUID(port.GUID), Device: port.Device, Port: int(port.Number)})
	}
	return listen
}

func pkeys(target *config.Target) (keys []uint16) {
	for _, key := range target.PKeys {
		keys = append(keys, uint16(key))
	}
	return keys
}

func (d *Daemon) discovery(cfg *config.Config) dm.Config {
	const nativeServiceBase = 0x13f0000
	target, ids := &cfg.Target, d.ids()
	hostname, _ := os.Hostname() // The name is only shown to people.
	return dm.Config{
		Profile: dm.Profile{
			IOCGUID: ids.guid, IDExt: ids.idExt, ServiceID: nativeServiceBase + uint64(target.NativePorts()[0]), Name: "srptd " + hostname,
		},
		UsesPort: func(port dm.Port, guid uint64) bool {
			return ids.guid != 0 && target.Native != config.Off && target.UsesPort(port.Device, uint8(port.Number), config.GUID(guid))
		},
		PKeys: pkeys(target),
	}
}

func portGUID(port rdma.Port) config.GUID { return config.GUID(binary.BigEndian.Uint64(port.GID[8:])) }

// numberPorts gives each port in use its relative ID, and counts the adapters.
func (d *Daemon) numberPorts() (adapters int) {
	devices := map[srp.GUID]bool{}
	for _, port := range d.fabric.Ports() {
		devices[port.Device.GUID] = true
		if !d.Config().Target.UsesPort(port.Device.Name, uint8(port.Number), portGUID(port)) {
			continue
		}
		if id, err := d.ports.assign(port.Device.GUID, port.Number); err == nil {
			d.server.AddPort(id) // Otherwise the port's logins are refused, with the reason.
		}
	}
	d.markPorts()
	return len(devices)
}

// followFabric catches up with the ports and addresses that exist now.
func (d *Daemon) followFabric() {
	adapters := d.numberPorts()
	// A poller that wakes must find a scheduler slot free, beside a chore, a request on the
	// admin socket and the garbage collector.
	const others = 4
	if need := d.pollers*max(adapters, 1) + others; runtime.GOMAXPROCS(0) < need {
		runtime.GOMAXPROCS(need)
	}
	for _, line := range d.lines.update(d.paths()) {
		if _, err := fmt.Fprintln(d.opts.Lines, line); err != nil {
			d.log.WithError(err).Warn("cannot print an add_target line")
		}
	}
}

// paths returns a line, without initiator_ext, for each endpoint.
func (d *Daemon) paths() (lines []addtarget.Line) {
	ids := d.ids()
	if ids.guid == 0 {
		return nil
	}
	for _, e := range d.fabric.Endpoints() {
		line := addtarget.Line{IDExt: ids.idExt, IOCGUID: ids.guid, Dest: e.Addr}
		if e.Native() {
			line.DGID, line.PKey, line.ServiceID = e.Service.GID, e.Service.PKey, e.Service.ID
		}
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// lineBook gives each path its add_target line. Linux refuses the same IDs twice
// on one port, so all but the first path ever seen get an initiator_ext.
type lineBook struct {
	mu      sync.Mutex
	first   string
	current []string
}

// update returns the lines that were not current before.
func (b *lineBook) update(paths []addtarget.Line) (added []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var lines []string
	for _, path := range paths {
		b.first = cmp.Or(b.first, path.String())
		if path.String() != b.first {
			path = path.Distinct()
		}
		lines = append(lines, path.String())
		if !slices.Contains(b.current, path.String()) {
			added = append(added, path.String())
		}
	}
	b.current = lines
	return added
}

func (b *lineBook) list() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.current
}

func (b *lineBook) firstPath() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.first
}
