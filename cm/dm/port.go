package dm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A Port is a port of a local adapter.
type Port struct {
	Device string // such as "mlx5_0"
	Number int    // from 1; in a selection, 0 stands for all of the device's ports
}

// String returns the port as "mlx5_0:1".
func (p Port) String() string {
	if p.Number == 0 {
		return p.Device
	}
	return fmt.Sprintf("%s:%d", p.Device, p.Number)
}

func (p Port) selectedBy(selection []Port) bool {
	return len(selection) == 0 || slices.Contains(selection, p) || slices.Contains(selection, Port{Device: p.Device})
}

const (
	sysInfiniBand = "/sys/class/infiniband"

	fullMember  = 0x8000 // the top bit of a P_Key; the rest names the partition
	defaultPKey = 0xffff
)

func samePartition(a, b uint16) bool { return a|fullMember == b|fullMember }

// files is a view of sysfs.
type files interface {
	read(path string) (string, error)
	list(path string) []string // sorted; nil if there is no such folder
}

// ports returns the selected ports that are InfiniBand, up or down.
func (m machine) ports(selection []Port) []Port {
	var ports []Port
	for _, device := range m.list(sysInfiniBand) {
		if kind, err := m.number(sysInfiniBand + "/" + device + "/node_type"); err != nil || kind != nodeTypeCA {
			continue
		}
		for _, name := range m.list(sysInfiniBand + "/" + device + "/ports") {
			number, err := strconv.Atoi(name)
			if p := (Port{device, number}); err == nil && p.selectedBy(selection) && m.isInfiniBand(p) {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

func (p Port) file(name string) string {
	return fmt.Sprintf("%s/%s/ports/%d/%s", sysInfiniBand, p.Device, p.Number, name)
}

// isInfiniBand takes a port that names no link layer for InfiniBand, as libibumad does.
func (m machine) isInfiniBand(p Port) bool {
	layer, err := m.read(p.file("link_layer"))
	return errors.Is(err, fs.ErrNotExist) || strings.TrimSpace(layer) == "InfiniBand"
}

func (m machine) isActive(p Port) bool {
	const active = 4
	state, err := m.number(p.file("state"))
	return err == nil && state == active
}

// dropsRequests reports whether the port is mlx4's with SR-IOV on. A physical function then
// has a folder that only that driver makes, and a virtual one is known by its PCI ID.
func (m machine) dropsRequests(p Port) bool {
	const mellanox, connectX2Virtual, connectX3Virtual = 0x15b3, 0x1002, 0x1004
	dir := sysInfiniBand + "/" + p.Device
	vendor, _ := m.number(dir + "/device/vendor") // A software device has neither.
	model, _ := m.number(dir + "/device/device")
	return vendor == mellanox && (model == connectX2Virtual || model == connectX3Virtual || len(m.list(dir+"/iov")) > 0)
}

// gid returns GID 0, or zero if the port has gone.
func (m machine) gid(p Port) [16]byte {
	text, _ := m.read(p.file("gids/0"))
	gid, _ := netip.ParseAddr(strings.TrimSpace(text))
	return gid.As16()
}

// guid returns the port GUID, or zero if the port has gone.
func (m machine) guid(p Port) uint64 {
	gid := m.gid(p)
	return binary.BigEndian.Uint64(gid[8:])
}

// number reads a file such as "0x1f" or "4: ACTIVE".
func (m machine) number(path string) (uint16, error) {
	text, err := m.read(path)
	if err != nil {
		return 0, err
	}
	text, _, _ = strings.Cut(strings.TrimSpace(text), ":")
	n, err := strconv.ParseUint(text, 0, 16)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	return uint16(n), nil
}

func (m machine) pkey(p Port, index uint16) (uint16, error) {
	return m.number(p.file(fmt.Sprintf("pkeys/%d", index)))
}

// A partition is an entry of a port's P_Key table.
type partition struct{ pkey, index uint16 }

// partitions returns the port's partitions, the default one first. Where the
// port is both a full and a limited member it gives the full membership.
func (m machine) partitions(p Port) []partition {
	var out []partition
	for index := range uint16(len(m.list(p.file("pkeys")))) {
		pkey, err := m.pkey(p, index)
		if err != nil || pkey&^fullMember == 0 {
			continue
		}
		entry := partition{pkey, index}
		switch i := slices.IndexFunc(out, func(o partition) bool { return samePartition(o.pkey, pkey) }); {
		case i >= 0 && pkey > out[i].pkey:
			out[i] = entry
		case i >= 0:
		case samePartition(pkey, defaultPKey):
			out = slices.Insert(out, 0, entry)
		default:
			out = append(out, entry)
		}
	}
	return out
}
