package connect

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/host/addtarget"
)

// A port is a local RDMA port that ib_srp offers.
type port struct {
	device string
	number int
	srpDir string // under /sys/class/infiniband_srp
	dir    string // under /sys/class/infiniband
}

func (p port) String() string { return fmt.Sprintf("%s:%d", p.device, p.number) }

func (p port) active() bool { return strings.HasPrefix(read(p.dir, "state"), "4:") }

func (p port) isInfiniBand() bool { return read(p.dir, "link_layer") == "InfiniBand" }

func (p port) gid() [16]byte {
	gid, _ := netip.ParseAddr(read(p.dir, "gids", "0"))
	return gid.As16()
}

// formatGID spells a GID as sysfs does.
func formatGID(gid [16]byte) string { return netip.AddrFrom16(gid).StringExpanded() }

func (h *Host) ports() ([]port, error) {
	srp := filepath.Join(h.class, "infiniband_srp")
	if _, err := os.Stat(srp); err != nil {
		return nil, errors.New("the ib_srp module is not loaded; run modprobe ib_srp")
	}
	var ports []port
	for _, name := range list(srp) {
		p := port{srpDir: filepath.Join(srp, name)}
		p.device = read(p.srpDir, "ibdev")
		p.number, _ = strconv.Atoi(read(p.srpDir, "port"))
		p.dir = filepath.Join(h.class, "infiniband", p.device, "ports", strconv.Itoa(p.number))
		ports = append(ports, p)
	}
	if len(ports) == 0 {
		return nil, errors.New("this host has no RDMA device; load its adapter's driver, " +
			"or run rdma link add rxe0 type rxe netdev INTERFACE")
	}
	return ports, nil
}

// allowedPorts returns the local ports, or those that the user has named.
func (h *Host) allowedPorts() ([]port, error) {
	ports, err := h.ports()
	if err != nil || h.only == "" {
		return ports, err
	}
	chosen := keep(ports, func(p port) bool { return h.only == p.device || h.only == p.String() })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("this host has no port %q; it has %v", h.only, ports)
	}
	return chosen, nil
}

// choosePorts returns the local ports to try, the likeliest first.
func (h *Host) choosePorts(line addtarget.Line) ([]port, error) {
	ports, err := h.allowedPorts()
	if err != nil || h.only != "" && len(ports) == 1 {
		return ports, err
	}
	if line.Native() {
		return h.nativePorts(ports, line), nil
	}
	return h.routedPorts(ports, line)
}

// nativePorts orders the InfiniBand ports, but cannot choose one: separate subnets
// often share the default prefix, and only the kernel's path query tells which
// one has the target.
func (h *Host) nativePorts(ports []port, line addtarget.Line) []port {
	if slices.ContainsFunc(ports, port.isInfiniBand) {
		ports = keep(ports, port.isInfiniBand)
	}
	rank := map[port]int{}
	for _, p := range ports {
		if gid := p.gid(); len(h.scsiHosts(p, line)) > 0 {
			rank[p] = 2
		} else if [8]byte(gid[:]) == [8]byte(line.DGID[:]) {
			rank[p] = 1
		}
	}
	slices.SortStableFunc(ports, func(a, b port) int { return rank[b] - rank[a] })
	return ports
}

// routedPorts returns the ports on the interface that leads to dest. ib_srp
// leaves that choice to its user: it routes by address whichever add_target was
// written, then fails with EINVAL on another device, and on another port of the
// same device logs in under the wrong port's ID.
func (h *Host) routedPorts(ports []port, line addtarget.Line) ([]port, error) {
	dev, err := h.route(line)
	if err != nil {
		return nil, err
	}
	if on := keep(ports, func(p port) bool { return p.carries(dev) }); len(on) > 0 {
		return on, nil
	}
	return nil, fmt.Errorf("%s is reached through %s, which belongs to none of the RDMA ports %v; "+
		"use the target's address on the RDMA network, or name a port with --port", line.Dest.Addr(), dev.name, ports)
}

// A netdev is a network interface.
type netdev struct {
	name string
	mac  net.HardwareAddr
}

func (p port) carries(dev netdev) bool {
	const ethernet, ipoib = 6, 20
	switch gid := p.gid(); {
	case len(dev.mac) == ipoib: // the address ends with the port GUID
		return [8]byte(dev.mac[12:]) == [8]byte(gid[8:])
	case len(dev.mac) == ethernet && gid != [16]byte{} && [ethernet]byte(dev.mac) == [ethernet]byte(gid[:]):
		return true // iWARP, whose one GID is its MAC address
	}
	// RoCE has GIDs for each address of its interface and of VLANs and bonds on it.
	return slices.ContainsFunc(list(p.dir, "gid_attrs", "ndevs"), func(index string) bool {
		return read(p.dir, "gid_attrs", "ndevs", index) == dev.name
	})
}

// routeTo returns the interface that holds the login's source address.
func routeTo(line addtarget.Line) (netdev, error) {
	source := line.Src.Addr()
	if !source.IsValid() {
		// Connecting a UDP socket consults the routes and sends nothing.
		socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(line.Dest))
		if err != nil {
			return netdev{}, fmt.Errorf("this host has no route to %s; is its interface up?", line.Dest.Addr())
		}
		defer socket.Close()
		source = socket.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return netdev{}, err
	}
	for _, candidate := range interfaces {
		if holdsAddress(candidate, source) {
			return netdev{candidate.Name, candidate.HardwareAddr}, nil
		}
	}
	return netdev{}, fmt.Errorf("no interface of this host has the address %s", source)
}

func holdsAddress(i net.Interface, addr netip.Addr) bool {
	if zone := addr.Zone(); zone != "" && zone != i.Name && zone != strconv.Itoa(i.Index) {
		return false
	}
	addrs, _ := i.Addrs()
	return slices.ContainsFunc(addrs, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

func keep(ports []port, wanted func(port) bool) []port {
	return slices.DeleteFunc(slices.Clone(ports), func(p port) bool { return !wanted(p) })
}

// PortCarries reports whether a network interface belongs to the RDMA port whose
// folder in sysfs is dir.
func PortCarries(dir, name string, mac net.HardwareAddr) bool {
	return port{dir: dir}.carries(netdev{name, mac})
}
