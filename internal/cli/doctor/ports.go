package doctor

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/host/connect"
)

// fullMember is the bit of a partition key that is clear for a limited member.
const fullMember config.PKey = 0x8000

// port is an adapter's port, as sysfs shows it.
type port struct {
	device, dir string
	number      uint8
	guid        config.GUID
	// state is such as "ACTIVE", and physical such as "Polling".
	state, physical  string
	infiniBand, used bool
}

func (p port) String() string { return fmt.Sprintf("%s:%d", p.device, p.number) }
func (p port) active() bool   { return strings.HasPrefix(p.state, "ACTIVE") }
func (p port) serves() bool   { return p.used && p.active() }

func (p port) chosenBy(target *config.Target) bool {
	return target.UsesPort(p.device, p.number, p.guid)
}

func (e *exam) listPorts() []port {
	var ports []port
	for _, device := range e.list(deviceClass) {
		for _, name := range e.list(deviceClass, device, "ports") {
			number, _ := strconv.ParseUint(name, 10, 8)
			p := port{device: device, number: uint8(number), dir: filepath.Join(deviceClass, device, "ports", name)}
			_, p.state, _ = strings.Cut(e.read(p.dir, "state"), ": ")
			_, p.physical, _ = strings.Cut(e.read(p.dir, "phys_state"), ": ")
			address, _ := netip.ParseAddr(e.read(p.dir, "gids/0"))
			gid := address.As16()
			p.guid = config.GUID(binary.BigEndian.Uint64(gid[8:]))
			p.infiniBand, p.used = e.read(p.dir, "link_layer") == "InfiniBand", p.chosenBy(&e.Config.Target)
			ports = append(ports, p)
		}
	}
	return ports
}

func (e *exam) checkPorts() {
	chosen := e.Config.Target.Ports
	for _, entry := range chosen {
		if !slices.ContainsFunc(e.ports, func(p port) bool { return p.chosenBy(&config.Target{Ports: []config.Port{entry}}) }) {
			e.add(Failure, e.editConfig(), "ports names %s, and this machine has %v", entry, e.ports)
		}
	}
	// Many adapters have a port with no cable. So a port that is down is a failure only
	// if the configuration names its ports, or if no other port works.
	level := failureIf(len(chosen) > 0 || !slices.ContainsFunc(e.ports, port.serves))
	for _, p := range e.ports {
		switch {
		case !p.used:
			e.ok("%s is left out by the configuration", p)
		case p.active():
			e.ok("%s is active: %s, %s", p, e.read(p.dir, "link_layer"), e.read(p.dir, "rate"))
		case !p.infiniBand:
			e.add(level, "ip link set "+firstName(e.interfacesOf(p))+" up", "%s is down: its interface is off, or has no cable", p)
		case p.state == "INIT" || p.state == "ARMED":
			e.add(level, "systemctl enable --now opensm  # on one machine of the subnet, or enable the switch's",
				"%s has a link, but no subnet manager has activated it", p)
		case p.physical == "Disabled":
			e.add(level, fmt.Sprintf("ibportstate -C %s -P %d -D 0 %[2]d enable", quote(p.device), p.number), "%s is disabled", p)
		default:
			e.add(level, fmt.Sprintf("ibstat %s %d", quote(p.device), p.number), "%s has no link (%s); check its cable and the switch", p, p.physical)
		}
		if p.used {
			e.checkDriver(p)
		}
		if p.serves() && p.infiniBand {
			e.checkPartitions(p)
		}
	}
}

func (e *exam) checkPartitions(p port) {
	var table []config.PKey
	for _, index := range e.list(p.dir, "pkeys") {
		if key, _ := strconv.ParseUint(e.read(p.dir, "pkeys", index), 0, 16); config.PKey(key)&^fullMember != 0 {
			table = append(table, config.PKey(key))
		}
	}
	join := func(key config.PKey) string {
		return fmt.Sprintf("editor /etc/opensm/partitions.conf  # on the subnet manager: put 0x%s=full in partition %s, then restart opensm", p.guid, key&^fullMember)
	}
	for _, key := range e.Config.Target.PKeys {
		if !slices.Contains(table, key) && !slices.Contains(table, key&^fullMember) {
			e.add(Failure, join(key), "pkeys names %s, and %s is not in that partition", key, p)
		}
	}
	// Where storage has a partition of its own, ports are usually only limited members
	// of the default one (0x7fff). That is worth no warning.
	elsewhere := slices.ContainsFunc(table, func(key config.PKey) bool { return key&fullMember != 0 })
	usual := func(key config.PKey) bool { return key == ^fullMember && elsewhere && len(e.Config.Target.PKeys) == 0 }
	for _, key := range table {
		if e.Config.Target.UsesPKey(key) && !slices.Contains(table, key|fullMember) && !usual(key) {
			e.add(Warning, join(key), "%s is a limited member of partition %s, so hosts that are limited members too cannot reach it", p, key)
		}
	}
}

func (e *exam) interfacesOf(p port) []Interface {
	all, _ := e.Interfaces() // checkAddresses reports the error.
	return slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return !connect.PortCarries(e.path(p.dir), i.Name, i.MAC) })
}

func firstName(interfaces []Interface) string {
	if len(interfaces) == 0 {
		return "INTERFACE"
	}
	return quote(interfaces[0].Name)
}

func (e *exam) checkAddresses() {
	if _, err := e.Interfaces(); err != nil {
		e.add(Warning, "ip address", "cannot list the addresses: %v", err)
		return
	}
	target := &e.Config.Target
	var held []netip.Addr
	var unreachable []port
	serving := slices.DeleteFunc(slices.Clone(e.ports), func(p port) bool { return !p.serves() })
	for _, p := range serving {
		var ways []string
		for _, i := range e.interfacesOf(p) {
			held = append(held, i.Addrs...)
			ways = append(ways, listened(target.Listen, i.Addrs)...)
		}
		if target.Native == config.On || target.Native == config.Auto && p.infiniBand {
			ways = append(ways, "its GID")
		}
		if len(ways) == 0 {
			unreachable = append(unreachable, p)
		} else {
			e.ok("hosts reach %s at %s", p, strings.Join(ways, ", "))
		}
	}
	for _, p := range unreachable {
		e.add(failureIf(len(unreachable) == len(serving)), e.addressFix(p), "%s has no address that srptd listens on", p)
	}
	for _, listen := range target.Listen {
		if addr := listen.Addr().WithZone(""); !addr.IsUnspecified() && !addr.IsLoopback() && !slices.Contains(held, addr) {
			e.add(Failure, e.editConfig(), "listen names %s, which no active RDMA port in use has", addr)
		}
	}
}

// addressFix is for a port that hosts cannot reach. If it has an address, the listen key leaves that out.
func (e *exam) addressFix(p port) string {
	interfaces := e.interfacesOf(p)
	for _, i := range interfaces {
		if slices.ContainsFunc(i.Addrs, netip.Addr.IsGlobalUnicast) {
			return e.editConfig()
		}
	}
	return "ip address add ADDRESS/PREFIX dev " + firstName(interfaces)
}

// listened returns each ADDR:PORT at which a listener covers one of addrs. A link-local
// address counts only if a listener names it, or every interface would seem reachable.
func listened(listeners []netip.AddrPort, addrs []netip.Addr) []string {
	var found []string
	for _, addr := range addrs {
		for _, l := range listeners {
			wild := l.Addr().IsUnspecified() && l.Addr().Is4() == addr.Is4() && !addr.IsLinkLocalUnicast()
			if wild || l.Addr().WithZone("") == addr {
				found = append(found, netip.AddrPortFrom(addr, l.Port()).String())
			}
		}
	}
	return found
}
