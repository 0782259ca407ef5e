// Package config turns a TOML file, or the flags of "srptd serve", into one
// validated value. It reads configuration files and nothing else: whether a
// disk's path exists or an address can be bound is for the daemon to find out.
package config

import (
	"net/netip"
	"slices"
	"strings"
)

// Defaults and bounds that other packages need to name.
const (
	DefaultFile     = "/etc/srptd/srptd.toml"
	DefaultStateDir = "/var/lib/srptd"
	DefaultSocket   = "/run/srptd/admin.sock"
	DefaultPort     = 5555

	// MaxLUN is the highest number that flat space addressing can carry.
	MaxLUN LUN = 16383
)

// Config is a validated configuration with its defaults filled in. Treat it as
// immutable.
type Config struct {
	// Files lists the main file and then those it included. It is empty for flags.
	Files []string

	StateDir string
	Socket   string
	// Metrics is a host:port for net.Listen, or empty if metrics are off.
	Metrics   string
	LogLevel  LogLevel
	LogFormat LogFormat
	// Pprof serves Go's profiles on the admin socket.
	Pprof bool
	// SpaceThreshold is the percentage in use from which a pool or file system counts as low, or 0 if none ever does.
	SpaceThreshold int

	Target Target
	Pair   Pair
	API    API
	Disks  []Disk
	Hosts  []Host
	Pools  []Pool
	Maps   []Map
}

// Target holds the [target] table.
type Target struct {
	// GUID is the I/O controller GUID. Zero means the one in the state directory.
	GUID GUID
	// IDExt is the identifier extension. Zero means the same as the GUID.
	IDExt GUID
	// Listen holds the RDMA/CM addresses. "Every address" is two entries, 0.0.0.0
	// and ::, of which a machine may support only one. It is empty for a target
	// that takes only native logins.
	Listen []netip.AddrPort
	Native Switch
	// Ports and PKeys confine the target; empty means all. See UsesPort and UsesPKey.
	Ports []Port
	PKeys []PKey
	// NonOptimizedPorts and PreferredPorts are those that ALUA reports so.
	NonOptimizedPorts, PreferredPorts []Port
	// Pollers is the number for each device. Zero means automatic.
	Pollers int
	// Unpinned lets pollers run on any NUMA node: it is pin_pollers = false.
	Unpinned    bool
	MemoryLimit Size
	MaxHosts    int
	MaxChannels int
	// ChannelsPerPath is the most channels that a Linux host gets at a first login.
	ChannelsPerPath int
	// Credits is the number of commands that one channel may have in flight.
	Credits int
	// LoginRate is in logins per second.
	LoginRate int
	// TypeOfService is the IP header's byte of that name in what the target sends on RoCE and iWARP.
	// Zero leaves it to each host.
	TypeOfService int
	Ceph          Ceph
}

// Disk holds one [[disk]] table, or one path from the command line.
type Disk struct {
	Pos Position
	// Name is unique and in lower case.
	Name string
	// Bare marks a path from the command line. Its Name is made up, so the state
	// of a StorePath disk must be kept under its path or device instead.
	Bare bool

	// Type is what hosts see. Only a CD-ROM drive may have no Path: it is then empty.
	Type DiskType
	// Removable lets hosts and the operator eject the medium of an ordinary disk.
	Removable bool

	Kind StoreKind
	// Path is the absolute path as typed, "ram:", "null:" or "rbd:pool/image".
	Path string
	// RBD is set for StoreRBD.
	RBD RBDImage
	// Size is zero for "as large as the store is". RAM and null disks always have one.
	Size Size
	// BlockSize is 512, 4096, or zero for the saved or default one.
	BlockSize int
	// PhysicalBlockSize is the physical block that hosts are told of: a power of
	// two and at least BlockSize, or zero to leave it to the daemon.
	PhysicalBlockSize int
	// AtomicWriteSize is the one length of atomic write that hosts are offered, or zero for all that the store has.
	AtomicWriteSize int
	// Raw serves the store's bytes as they are, even if at the disk's first use
	// they look like a container such as qcow2.
	Raw      bool
	ReadOnly bool
	Cache    CacheMode
	Direct   Switch
	Thin     bool
	// KeepReservations saves persistent reservations whatever APTPL says.
	KeepReservations bool

	Limits   Limits
	Identity Identity
}

// Identity holds what the operator pinned. An empty field is not pinned.
type Identity struct {
	Serial string
	Vendor string
	Model  string
	// T10 is the whole T10 vendor ID designator: 8 characters of vendor, then the rest.
	T10 string
	// NAA has 8 or 16 bytes.
	NAA []byte
	// NoNAA asks for no NAA designator at all. Hosts prefer an NAA to any other,
	// so adding one would rename a disk that they know by its EUI-64.
	NoNAA bool
	// EUI64 has 8, 12 or 16 bytes.
	EUI64 []byte
}

// RBDImage names a Ceph image. Namespace is usually empty.
type RBDImage struct {
	Pool, Namespace, Image string
}

// Host holds one [[host]] table, or one --allow flag.
type Host struct {
	Pos Position
	// Name is unique and in lower case.
	Name  string
	Allow []Allow
	// LUNs is sorted by number.
	LUNs   []Mapping
	Limits Limits
}

// LUN is a logical unit number, from 0 to MaxLUN.
type LUN uint16

// Mapping shows one disk to a host.
type Mapping struct {
	LUN LUN
	// Disk is the Name of one of Config.Disks.
	Disk string
	// ReadOnly is the mapping's own setting; the disk may be read-only as well.
	ReadOnly bool
}

// StoreKind says what holds a disk's data.
type StoreKind string

// The kinds of store.
const (
	StorePath StoreKind = "path" // a file or a block device
	StoreRAM  StoreKind = "ram"
	StoreNull StoreKind = "null"
	StoreRBD  StoreKind = "rbd"
)

// CacheMode says when a write is acknowledged.
type CacheMode string

// The cache modes.
const (
	WriteThrough CacheMode = "writethrough"
	WriteBack    CacheMode = "writeback"
)

// Switch is a setting that can be left to srptd.
type Switch string

// The positions of a Switch.
const (
	Auto Switch = "auto"
	On   Switch = "on"
	Off  Switch = "off"
)

// LogLevel is the least severity that is logged, spelled as logrus parses it.
type LogLevel string

// The log levels.
const (
	LogDebug LogLevel = "debug"
	LogInfo  LogLevel = "info"
	LogWarn  LogLevel = "warn"
	LogError LogLevel = "error"
)

// LogFormat is the form of a log line.
type LogFormat string

// The log formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

func defaultConfig() *Config {
	return &Config{
		StateDir:       DefaultStateDir,
		Socket:         DefaultSocket,
		LogLevel:       LogInfo,
		LogFormat:      LogText,
		SpaceThreshold: 85,
		Target: Target{
			Listen:          everyAddress(DefaultPort),
			Native:          Auto,
			MemoryLimit:     1 << 30,
			MaxHosts:        1024,
			MaxChannels:     4096,
			ChannelsPerPath: 8,
			Credits:         128,
			LoginRate:       1000,
			Ceph:            defaultCeph(),
		},
	}
}

func defaultDisk(pos Position) Disk {
	return Disk{Pos: pos, Cache: WriteThrough, Direct: Auto, Thin: true}
}

// Disk returns the disk of that name, in any letter case, or nil.
func (c *Config) Disk(name string) *Disk {
	name = strings.ToLower(name)
	if i := slices.IndexFunc(c.Disks, func(d Disk) bool { return d.Name == name }); i >= 0 {
		return &c.Disks[i]
	}
	return nil
}

// Host returns the host of that name, in any letter case, or nil.
func (c *Config) Host(name string) *Host {
	name = strings.ToLower(name)
	if i := slices.IndexFunc(c.Hosts, func(h Host) bool { return h.Name == name }); i >= 0 {
		return &c.Hosts[i]
	}
	return nil
}

// NativePorts returns the port numbers from which the service IDs of native
// logins are made: those of Listen, or DefaultPort if it is empty.
func (t *Target) NativePorts() []uint16 {
	var ports []uint16
	for _, a := range t.Listen {
		if !slices.Contains(ports, a.Port()) {
			ports = append(ports, a.Port())
		}
	}
	if ports == nil {
		return []uint16{DefaultPort}
	}
	return ports
}

// UsesPort reports whether the target may serve through an adapter port.
func (t *Target) UsesPort(device string, number uint8, portGUID GUID) bool {
	return len(t.Ports) == 0 || slices.ContainsFunc(t.Ports, func(p Port) bool { return p.Selects(device, number, portGUID) })
}

// UsesPKey reports whether the target may serve in a partition, whatever the
// membership bit.
func (t *Target) UsesPKey(key PKey) bool {
	return len(t.PKeys) == 0 || slices.Contains(t.PKeys, key|fullMember)
}
