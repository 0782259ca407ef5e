package rdma

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

// reopenPause keeps a device that fails as soon as it is opened from being opened in a loop.
const reopenPause = time.Second

var errRemoved = errors.New("the device was removed or renamed")

// adapter is a device with what the fabric last saw of it. It stays listed until
// the device has been both lost and closed.
type adapter struct {
	*device
	opened time.Time
	ports  []Port
	// lastActive has each port, by number, as it was when last seen active.
	lastActive map[int]Port
}

func (f *Fabric) scan() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scanLocked()
}

// scanLocked compares the host with what the fabric knows, and acts on the difference.
func (f *Fabric) scanLocked() {
	if f.closed {
		return
	}
	portsChanged := f.surveyLocked()
	f.keepListenersLocked()
	f.publishLocked(portsChanged)
	if len(f.config.Addrs) == 0 {
		return
	}
	if text := f.problemLocked(); text != f.logged {
		f.logged = text
		if text != "" {
			f.log.Warn(text)
		} else {
			f.log.Info("the fabric is ready")
		}
	}
}

func (f *Fabric) problemLocked() string {
	if err := f.errLocked(); err != nil {
		return err.Error()
	}
	return ""
}

// surveyLocked brings devices, ports and addresses up to date, and reports whether Ports has changed.
func (f *Fabric) surveyLocked() bool {
	f.deviceErr = f.scanDevicesLocked()
	if f.channel == nil && slices.ContainsFunc(f.adapters, (*adapter).usable) {
		var err error
		f.channel, err = cm.OpenChannel()
		if err != nil {
			f.deviceErr = err
		} else {
			f.channel.SetTypeOfService(f.service)
		}
	}
	routes := f.scanAddressesLocked()
	changed := false
	for _, a := range f.adapters {
		ports := a.queryPorts(routes)
		if !reflect.DeepEqual(ports, a.ports) {
			f.comparePorts(a, ports)
			a.ports, changed = ports, true
		}
	}
	f.adapters = slices.DeleteFunc(f.adapters, func(a *adapter) bool {
		return len(a.ports) == 0 && a.lost.Load() && a.isClosed() && time.Since(a.opened) >= reopenPause
	})
	for addr, id := range f.listeners {
		// A listener on one address stays with the device that had the address when it was made.
		if now, ok := routes[addr.IP.Addr()]; ok && now.Device != id.Route().Device {
			f.closeListenerLocked(addr)
		}
	}
	return changed
}

func (f *Fabric) scanDevicesLocked() error {
	present, err := cm.Devices()
	if err != nil {
		return err
	}
	for _, a := range f.adapters {
		if !slices.Contains(present, a.verbs.Identity()) {
			a.lose(errRemoved)
		}
	}
	for addr, id := range f.listeners {
		// A listener holds its device open. The kernel may wait for that to end before it tells listeners
		// of the removal: it does so if ib_uverbs was loaded after rdma_cm.
		if on := id.Route().Device; on.Name != "" && !slices.Contains(present, on) {
			f.closeListenerLocked(addr)
		}
	}
	if len(present) == 0 {
		return verbs.WhyNoDevice()
	}
	slices.SortFunc(present, func(a, b verbs.Identity) int { return a.Index - b.Index })
	for _, id := range present {
		if a := f.adapterLocked(id); a != nil && a.lost.Load() {
			err = fmt.Errorf("RDMA device %s has failed, and will be opened again: see the kernel's log", id.Name)
		} else if a == nil && !f.stopped {
			if openErr := f.addLocked(id); openErr != nil {
				err = openErr
			}
		}
	}
	return err
}

func (f *Fabric) addLocked(id verbs.Identity) error {
	d, err := openDevice(id, f.deliver, f.watcher.poke)
	if err != nil {
		return err
	}
	f.adapters = append(f.adapters, &adapter{device: d, opened: time.Now(), lastActive: map[int]Port{}})
	f.deliver(srp.Event{Kind: srp.EventDeviceAdded, Device: d})
	close(d.announced)
	return nil
}

func (f *Fabric) adapterLocked(id verbs.Identity) *adapter {
	for _, a := range f.adapters {
		if a.verbs.Identity() == id {
			return a
		}
	}
	return nil
}

// scanAddressesLocked finds the port of each of the host's addresses, by asking
// the kernel, and ends the connections to addresses that have gone.
func (f *Fabric) scanAddressesLocked() map[netip.Addr]cm.Route {
	if f.channel == nil {
		return nil
	}
	if ips, err := hostAddresses(); err != nil {
		f.log.WithError(err).Debug("cannot list IP addresses")
	} else {
		for _, c := range f.conns.list() {
			if local := c.id.Route().Local; slices.Contains(f.hostIPs, local) && !slices.Contains(ips, local) {
				c.report(srp.EventDisconnected, fmt.Errorf("this host no longer has the address %s", local))
			}
		}
		f.hostIPs = ips
	}
	routes := map[netip.Addr]cm.Route{}
	f.pkeys = map[netip.Addr]uint16{}
	for _, ip := range f.hostIPs {
		if ip.IsLoopback() || ip.Is6() && ip.IsLinkLocalUnicast() {
			continue
		}
		if route, err := f.channel.Locate(ip); err == nil {
			routes[ip], f.pkeys[ip] = route, route.PKey
		}
	}
	return routes
}

func hostAddresses() ([]netip.Addr, error) {
	addrs, err := net.InterfaceAddrs()
	var ips []netip.Addr
	for _, addr := range addrs {
		if prefix, ok := addr.(*net.IPNet); ok {
			if ip, ok := netip.AddrFromSlice(prefix.IP); ok {
				ips = append(ips, ip.Unmap())
			}
		}
	}
	return ips, err
}

func (a *adapter) queryPorts(routes map[netip.Addr]cm.Route) []Port {
	if !a.usable() {
		return nil
	}
	var ports []Port
	for number := 1; number <= a.verbs.Limits().Ports; number++ {
		port, err := a.port(number)
		if err != nil {
			continue
		}
		for ip, route := range routes {
			if route.Device == a.verbs.Identity() && route.Port == number {
				port.Addrs = append(port.Addrs, ip)
			}
		}
		slices.SortFunc(port.Addrs, netip.Addr.Compare)
		ports = append(ports, port)
	}
	return ports
}

func (a *adapter) lastSeen(number int) (Port, bool) {
	if i := slices.IndexFunc(a.ports, func(p Port) bool { return p.Number == number }); i >= 0 {
		return a.ports[i], true
	}
	return Port{}, false
}

// comparePorts logs what has become of an adapter's ports, and ends the connections that cannot have survived it.
func (f *Fabric) comparePorts(a *adapter, ports []Port) {
	for _, now := range ports {
		before, known := a.lastSeen(now.Number)
		log := f.log.WithFields(logrus.Fields{"device": now.Device.Name, "port": now.Number})
		if known && before.State != now.State {
			log.Infof("port is %s", now.State)
		}
		if readdressed(a.lastActive[now.Number], now) {
			log.WithFields(logrus.Fields{"lid": now.LID, "gid": netip.AddrFrom16(now.GID)}).Warn("port has a new address")
			a.deliver(srp.Event{Kind: srp.EventPortReaddressed, Device: a.device, Port: now.Number})
		}
		if now.State == verbs.PortActive {
			a.lastActive[now.Number] = now
		}
	}
}

// readdressed reports whether an InfiniBand port has been given another LID or GID,
// which its peers' queue pairs cannot follow. The kernel raises no error for that.
func readdressed(before, now Port) bool {
	return now.Link == srp.InfiniBand && before.State == verbs.PortActive && now.State == verbs.PortActive &&
		(before.LID != now.LID || before.GID != now.GID)
}

func (f *Fabric) portsLocked() []Port {
	var ports []Port
	for _, a := range f.adapters {
		ports = append(ports, a.ports...)
	}
	return ports
}

// publishLocked works out the endpoints, and signals Changed if they or the ports are new.
func (f *Fabric) publishLocked(portsChanged bool) {
	var endpoints []Endpoint
	ports := f.portsLocked()
	for _, addr := range f.config.listeners(ports) {
		if f.listeners[addr] != nil {
			endpoints = append(endpoints, f.config.endpoints(addr, ports, f.pkeys)...)
		}
	}
	if portsChanged || !slices.Equal(endpoints, f.endpoints) {
		f.endpoints = endpoints
		signal(f.changed)
	}
}

// signal leaves one value in a channel that has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
