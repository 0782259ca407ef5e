package rdma

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
)

var (
	errNoEndpoint = errors.New("no host can connect yet: none of the addresses to listen on is on an active, " +
		"allowed RDMA port; check `rdma link` and `ip address`")
	errNoService = errors.New("no host can connect yet: native logins need an active InfiniBand port " +
		"among the allowed ports and pkeys; check `rdma link` and the subnet manager")
	// errNoGUID follows the name of a device. librdmacm does not say which device a connection is on if its GUID is 0.
	errNoGUID = errors.New("has a node GUID of 0, as virtual functions do at first, and so can carry no login; " +
		"give it a MAC or node_guid with `ip link set PARENT vf NUMBER`, and bind its driver again")
)

// Listen makes cfg the places where connections are taken. Listeners that it
// shares with the last configuration, and all connections, are left alone.
//
// If the error matches ErrNotReady, cfg is in force, and what is missing will be
// listened on when it appears. After any other error nothing has changed.
func (f *Fabric) Listen(cfg ListenConfig) error {
	cfg, err := cfg.normalized()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return net.ErrClosed
	}
	f.stopped = false
	portsChanged := f.surveyLocked()
	err = f.addListenersLocked(cfg)
	if err == nil {
		f.config = cfg
	}
	f.keepListenersLocked() // Close the listeners of whichever configuration, old or new, is not in force.
	f.publishLocked(portsChanged)
	if err != nil {
		return err
	}
	f.logged = f.problemLocked()
	return f.errLocked()
}

// CheckListen returns the error, other than ErrNotReady, that Listen would give now.
// It takes no connection and changes nothing.
func (f *Fabric) CheckListen(cfg ListenConfig) error {
	cfg, err := cfg.normalized()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return net.ErrClosed
	case f.channel == nil:
		return nil
	}
	wanted := cfg.listeners(f.portsLocked())
	for _, addr := range wanted {
		if f.listeners[addr] != nil {
			continue
		}
		err := f.openListenerLocked(addr)
		if f.listeners[addr] != nil {
			defer f.closeListenerLocked(addr) // It stays until the end, since a later address may clash with it.
		}
		inOwnWay := errors.Is(err, unix.EADDRINUSE) && len(f.inTheWayLocked(addr, wanted)) > 0
		if err != nil && !mayMend(err) && !inOwnWay && !shadowed(addr, wanted, err) {
			return err
		}
	}
	return nil
}

// addListenersLocked opens those of cfg's listeners that can be had now, and stops
// at one that waiting would not mend.
func (f *Fabric) addListenersLocked(cfg ListenConfig) error {
	if f.channel == nil {
		return nil
	}
	wanted := cfg.listeners(f.portsLocked())
	for _, addr := range wanted {
		err := f.openListenerLocked(addr)
		if errors.Is(err, unix.EADDRINUSE) && f.makeWayLocked(addr, wanted) {
			err = f.openListenerLocked(addr)
		}
		if err != nil && !mayMend(err) && !shadowed(addr, wanted, err) {
			return err
		}
	}
	return nil
}

// inTheWayLocked returns the listeners on addr's port that are about to go.
func (f *Fabric) inTheWayLocked(addr cm.Address, wanted []cm.Address) (leaving []cm.Address) {
	for old := range f.listeners {
		if !old.Native() && old.IP.Port() == addr.IP.Port() && !slices.Contains(wanted, old) {
			leaving = append(leaving, old)
		}
	}
	return leaving
}

// makeWayLocked closes the listeners that are in addr's way, and reports whether there were any.
func (f *Fabric) makeWayLocked(addr cm.Address, wanted []cm.Address) (closed bool) {
	leaving := f.inTheWayLocked(addr, wanted)
	for _, old := range leaving {
		f.closeListenerLocked(old)
	}
	return len(leaving) > 0
}

func mayMend(err error) bool {
	return errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV)
}

// shadowed reports whether a driver has refused [::] beside 0.0.0.0, as irdma does before Linux 6.3,
// which takes them for the same address. Hosts can still log in by IPv4.
func shadowed(addr cm.Address, wanted []cm.Address, err error) bool {
	return errors.Is(err, unix.ENOMEM) && addr.IP.Addr() == netip.IPv6Unspecified() &&
		slices.Contains(wanted, cm.Address{IP: netip.AddrPortFrom(netip.IPv4Unspecified(), addr.IP.Port())})
}

// keepListenersLocked makes the listeners those of the configuration in force, as far as it can.
func (f *Fabric) keepListenersLocked() {
	ports := f.portsLocked()
	wanted := f.config.listeners(ports)
	for addr := range f.listeners {
		if !slices.Contains(wanted, addr) {
			f.closeListenerLocked(addr)
		}
	}
	f.listenErr = nil
	if f.channel == nil || len(f.config.Addrs) == 0 {
		return
	}
	reachable := false
	for _, addr := range wanted {
		err, needed := f.openListenerLocked(addr), len(f.config.endpoints(addr, ports, f.pkeys)) > 0
		switch {
		case err == nil || f.listenErr != nil:
		case !shadowed(addr, wanted, err):
			f.listenErr = err
		case needed:
			f.listenErr = fmt.Errorf("%w; irdma before Linux 6.3 cannot listen on both 0.0.0.0 and [::], so name the addresses in listen", err)
		}
		reachable = reachable || needed
	}
	nameless := slices.IndexFunc(ports, func(p Port) bool { return p.Device.GUID == 0 && f.config.allowsPort(p) })
	switch {
	case reachable || f.listenErr != nil:
	case nameless >= 0:
		f.listenErr = fmt.Errorf("RDMA device %s %w", ports[nameless].Device.Name, errNoGUID)
	case f.config.NativeOnly:
		f.listenErr = errNoService
	default:
		f.listenErr = errNoEndpoint
	}
}

func (f *Fabric) openListenerLocked(addr cm.Address) error {
	if f.listeners[addr] != nil {
		return nil
	}
	var id *cm.ID
	id, err := f.channel.Listen(addr, func(event cm.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.onListenerEventLocked(addr, id, event)
	})
	if err == nil {
		f.listeners[addr] = id
	} else if errors.Is(err, unix.EAFNOSUPPORT) && addr.IP.Addr().IsUnspecified() {
		return nil // a host without IPv6 has no address of that family to listen on
	}
	return err
}

func (f *Fabric) closeListenerLocked(addr cm.Address) {
	f.listeners[addr].Close()
	delete(f.listeners, addr)
}

func (f *Fabric) onListenerEventLocked(addr cm.Address, id *cm.ID, event cm.Event) {
	current := f.listeners[addr] == id
	switch {
	case event.Kind == cm.EventRequest && !current:
		event.Request.Close()
	case event.Kind == cm.EventRequest:
		if err := f.takeRequestLocked(event, addr.Native()); err != nil {
			_ = event.Request.Reject(nil) // should this fail, closing refuses too
			event.Request.Close()
			if f.refusals.allow(time.Now()) {
				f.log.WithError(err).Warn("refused a connection")
			}
		}
	case current && event.Err != nil:
		f.closeListenerLocked(addr)
		f.watcher.poke()
	}
}

func (f *Fabric) takeRequestLocked(event cm.Event, native bool) error {
	route := event.Request.Route()
	if route.Device.Name == "" {
		return fmt.Errorf("its RDMA device %w", errNoGUID)
	}
	if f.adapterLocked(route.Device) == nil {
		f.scanLocked() // The request may have come through a new device, on which the kernel listens before we hear of it.
	}
	a := f.adapterLocked(route.Device)
	if a == nil || !a.usable() {
		return fmt.Errorf("RDMA device %s is not usable", route.Device.Name)
	}
	port, ok := a.lastSeen(route.Port)
	if !ok {
		return fmt.Errorf("port %d of %s is not usable", route.Port, route.Device.Name)
	}
	if err := f.config.admit(port, route.PKey, native); err != nil {
		return err
	}
	c := &conn{owner: &f.conns, request: srp.ConnRequest{
		Device: a.device, Port: route.Port, Link: port.Link, Native: native,
		SourceGID: route.PeerGID, Asked: srp.Depths(event.Depths), Private: event.Private,
	}}
	if !native {
		c.request.Source = route.Peer
	}
	c.id, c.device, c.self = event.Request, a.device, c
	c.id.Handle(c.onEvent)
	f.conns.add(c)
	f.deliver(srp.Event{Kind: srp.EventConnect, Device: a.device, Conn: c})
	return nil
}

// logLimit lets through one line a second, for lines that a peer can cause.
type logLimit struct{ last time.Time }

func (l *logLimit) allow(now time.Time) bool {
	if now.Sub(l.last) < time.Second {
		return false
	}
	l.last = now
	return true
}
