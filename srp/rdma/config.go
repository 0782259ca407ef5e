package rdma

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/srptd/srptd/cm"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/verbs"
)

// DefaultPort is where a fabric listens unless told otherwise.
const DefaultPort = 5555

const (
	defaultPKey = 0xffff
	// partitionMask leaves out a P_Key's top bit, which only marks full membership.
	partitionMask = 0x7fff
)

// NativeMode says where logins through the InfiniBand CM are taken.
type NativeMode string

// The native modes. The empty string means NativeAuto.
const (
	// NativeAuto takes them on InfiniBand ports.
	NativeAuto NativeMode = "auto"
	// NativeOn takes them on RoCE ports too, though a stock kernel delivers none there.
	NativeOn  NativeMode = "on"
	NativeOff NativeMode = "off"
)

// PortFilter selects a port by its GUID or, if that is 0, ports of a device.
type PortFilter struct {
	GUID   srp.GUID
	Device string
	// Port counts from 1; 0 selects all.
	Port int
}

func (f PortFilter) matches(port Port) bool {
	if f.GUID != 0 {
		return f.GUID == port.GUID()
	}
	return f.Device == port.Device.Name && (f.Port == 0 || f.Port == port.Number)
}

// ListenConfig says where connections are taken.
type ListenConfig struct {
	// Addrs defaults to DefaultPort on every IPv4 and IPv6 address. Each of their
	// port numbers also gives a native service ID, 0x13F0000 + port.
	Addrs  []netip.AddrPort
	Native NativeMode
	// NativeOnly opens no IP listeners; Addrs then only gives the service IDs.
	NativeOnly bool
	// Ports, unless empty, confines all connections to these ports.
	Ports []PortFilter
	// PKeys, unless empty, confines native connections, and IP connections on
	// InfiniBand, to these partitions. The membership bit is ignored.
	PKeys []uint16
}

// Port is the state of an adapter's port.
type Port struct {
	Device srp.DeviceInfo
	// Number counts from 1.
	Number int
	Link   srp.LinkKind
	State  verbs.PortState
	// LID and SMLID, the subnet manager's, are 0 except on InfiniBand.
	LID, SMLID uint16
	// GID is GID 0.
	GID   srp.GID
	PKeys []uint16
	// Addrs are the port's IP addresses, apart from link-local IPv6 ones.
	Addrs []netip.Addr
}

// GUID returns the port's GUID, the low half of GID 0. It is 0 on some iWARP devices.
func (p Port) GUID() srp.GUID { return srp.GUID(binary.BigEndian.Uint64(p.GID[8:])) }

// Service is the address of a listener of the InfiniBand CM.
type Service struct {
	GID  srp.GID
	PKey uint16
	ID   uint64
}

// Endpoint is an address at which a host can log in now.
type Endpoint struct {
	// Device, Port and Link are empty for a loopback or link-local address.
	Device string
	Port   int
	Link   srp.LinkKind
	// Addr is set for RDMA/CM logins, Service for native ones.
	Addr    netip.AddrPort
	Service Service
}

// Native reports whether the endpoint is a Service.
func (e Endpoint) Native() bool { return !e.Addr.IsValid() }

// normalized checks the configuration and returns a copy with defaults filled in,
// and without addresses that another one covers.
func (c ListenConfig) normalized() (ListenConfig, error) {
	c.Native = cmp.Or(c.Native, NativeAuto)
	if c.Native != NativeAuto && c.Native != NativeOn && c.Native != NativeOff {
		return c, fmt.Errorf("native mode %q is not auto, on or off", c.Native)
	}
	if c.NativeOnly && c.Native == NativeOff {
		return c, errors.New("with no IP listeners and native logins off, no host could log in")
	}
	var addrs []netip.AddrPort
	for _, addr := range c.Addrs {
		if !addr.IsValid() || addr.Port() == 0 {
			return c, fmt.Errorf("listen on %s: an IP address and a port from 1 to 65535 are needed", addr)
		}
		if ip := addr.Addr(); ip.Is6() && !ip.Is4In6() && ip.IsLinkLocalUnicast() && ip.Zone() == "" {
			return c, fmt.Errorf("listen on %s: a link-local address needs its interface, as in [%s%%eth0]:%d", addr, ip, addr.Port())
		}
		addrs = append(addrs, netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()))
	}
	if len(addrs) == 0 {
		addrs = []netip.AddrPort{
			netip.AddrPortFrom(netip.IPv4Unspecified(), DefaultPort),
			netip.AddrPortFrom(netip.IPv6Unspecified(), DefaultPort),
		}
	}
	c.Addrs, c.Ports, c.PKeys = nil, slices.Clone(c.Ports), slices.Clone(c.PKeys)
	for _, addr := range addrs {
		covered := slices.ContainsFunc(addrs, func(other netip.AddrPort) bool {
			return other != addr && other.Port() == addr.Port() && covers(other.Addr(), addr.Addr())
		})
		if !covered && !slices.Contains(c.Addrs, addr) {
			c.Addrs = append(c.Addrs, addr)
		}
	}
	return c, nil
}

// covers reports whether a listener on listen takes connections to ip.
func covers(listen, ip netip.Addr) bool {
	return listen == ip || listen.IsUnspecified() && listen.Is4() == ip.Is4()
}

func (c ListenConfig) allowsPort(port Port) bool {
	return len(c.Ports) == 0 || slices.ContainsFunc(c.Ports, func(f PortFilter) bool { return f.matches(port) })
}

func (c ListenConfig) allowsPKey(key uint16) bool {
	return len(c.PKeys) == 0 || slices.ContainsFunc(c.PKeys, func(k uint16) bool { return (k^key)&partitionMask == 0 })
}

func (c ListenConfig) nativeOn(port Port) bool {
	return c.allowsPort(port) &&
		(c.Native == NativeAuto && port.Link == srp.InfiniBand || c.Native == NativeOn && port.Link != srp.IWARP)
}

// admit says why a connection may not come in through a port and partition, or returns nil.
func (c ListenConfig) admit(port Port, pkey uint16, native bool) error {
	switch {
	case !c.allowsPort(port):
		return fmt.Errorf("port %d of %s is not among the configured ports", port.Number, port.Device.Name)
	case native && !c.nativeOn(port):
		return fmt.Errorf("native logins are off on %s ports", port.Link)
	case (native || port.Link == srp.InfiniBand) && !c.allowsPKey(pkey):
		return fmt.Errorf("partition %#04x is not among the configured pkeys", pkey)
	default:
		return nil
	}
}

// listeners returns the addresses to listen on, given the ports that exist.
func (c ListenConfig) listeners(ports []Port) []cm.Address {
	var list []cm.Address
	for _, addr := range c.Addrs {
		if !c.NativeOnly {
			list = append(list, cm.Address{IP: addr})
		}
	}
	if c.Native == NativeOn || slices.ContainsFunc(ports, c.nativeOn) {
		for _, addr := range c.Addrs {
			if service := (cm.Address{PKey: defaultPKey, ServiceID: cm.ServiceID(addr.Port())}); !slices.Contains(list, service) {
				list = append(list, service)
			}
		}
	}
	return list
}

// endpoints returns where a listener can be reached. pkeys gives the partition of each IP address.
func (c ListenConfig) endpoints(listener cm.Address, ports []Port, pkeys map[netip.Addr]uint16) []Endpoint {
	ip := listener.IP.Addr()
	if ip.IsLoopback() || ip.Zone() != "" {
		return []Endpoint{{Addr: listener.IP}}
	}
	var list []Endpoint
	for _, port := range ports {
		if port.State != verbs.PortActive || port.Device.GUID == 0 { // See errNoGUID.
			continue
		}
		at := Endpoint{Device: port.Device.Name, Port: port.Number, Link: port.Link}
		if listener.Native() {
			for _, key := range partitions(port.PKeys) {
				at.Service = Service{GID: port.GID, PKey: key, ID: listener.ServiceID}
				if c.admit(port, key, true) == nil {
					list = append(list, at)
				}
			}
			continue
		}
		for _, addr := range port.Addrs {
			at.Addr = netip.AddrPortFrom(addr, listener.IP.Port())
			if covers(ip, addr) && c.admit(port, pkeys[addr], false) == nil {
				list = append(list, at)
			}
		}
	}
	return list
}

// partitions returns one key for each partition in a table, that of full membership if there are two.
func partitions(table []uint16) []uint16 {
	if len(table) == 0 {
		return []uint16{defaultPKey}
	}
	var keys []uint16
	for _, key := range table {
		if full := key | ^uint16(partitionMask); slices.Contains(table, full) {
			key = full
		}
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}
