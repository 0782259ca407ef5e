package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// keys maps each key of a table to the function that reads its value. The
// functions below are the only list of keys; tests hold the manual to them.
type keys map[string]func(value)

func (k keys) names() []string { return slices.Sorted(maps.Keys(k)) }

func (l *loader) topKeys() keys {
	c := l.config
	return keys{
		"state_dir":  one(&c.StateDir, parseAbsolute),
		"socket":     one(&c.Socket, parseSocket),
		"metrics":    one(&c.Metrics, parseMetrics),
		"log_level":  one(&c.LogLevel, parseLogLevel),
		"log_format": one(&c.LogFormat, parseLogFormat),
		"pprof":      one(&c.Pprof, parseBool),
		"include":    func(v value) { l.includes = v.list() },
		"target":     l.readTarget,
		"pair":       l.readPair,
		"api":        l.readAPI,
		"disk":       func(v value) { readTables(v, l.readDisk) },
		"host":       func(v value) { readTables(v, l.readHost) },
		"pool":       func(v value) { readTables(v, l.readPool) },
		"map":        func(v value) { readTables(v, l.readMap) },

		"space_threshold": one(&c.SpaceThreshold, parseSpaceThreshold),
	}
}

func targetKeys(t *Target) keys {
	return keys{
		"guid":   one(&t.GUID, parseTargetGUID),
		"id_ext": one(&t.IDExt, ParseGUID),
		"listen": func(v value) {
			t.Listen = nil
			for _, item := range v.list() {
				parsed(item, func(text string) (_ struct{}, err error) {
					t.Listen, err = addListen(t.Listen, text)
					return
				})
			}
		},
		"native":  one(&t.Native, parseSwitch),
		"ports":   some(&t.Ports, parsePort),
		"pkeys":   some(&t.PKeys, parsePKey),
		"pollers": one(&t.Pollers, parsePollers),
		"pin_pollers": one(&t.Unpinned, func(text string) (bool, error) {
			pinned, err := parseBool(text)
			return !pinned, err
		}),
		"memory_limit":      one(&t.MemoryLimit, atLeast(16<<20)),
		"max_hosts":         one(&t.MaxHosts, between(1, 65535)),
		"max_channels":      one(&t.MaxChannels, between(1, 65535)),
		"channels_per_path": one(&t.ChannelsPerPath, between(1, 512)),
		"type_of_service":   one(&t.TypeOfService, parseTypeOfService),
		// Windows stops sending when it is down to two credits.
		"credits":    one(&t.Credits, between(4, 1024)),
		"login_rate": one(&t.LoginRate, between(1, 1_000_000)),

		"non_optimized_ports": many(&t.NonOptimizedPorts, parsePort),
		"preferred_ports":     many(&t.PreferredPorts, parsePort),

		"gateway":      one(&t.Ceph.Gateway, between(0, 255)),
		"ceph_config":  one(&t.Ceph.Config, parseAbsolute),
		"ceph_user":    one(&t.Ceph.User, parseCephUser),
		"ceph_keyring": one(&t.Ceph.Keyring, parseAbsolute),
		"ceph_lease":   one(&t.Ceph.Lease, parseLease),
	}
}

func diskKeys(d *Disk, s *store) keys {
	id := &d.Identity
	return keys{
		"name":                one(&d.Name, parseName),
		"path":                one(s, parseStore),
		"type":                one(&d.Type, parseDiskType),
		"removable":           one(&d.Removable, parseBool),
		"size":                one(&d.Size, parseDiskSize),
		"block_size":          one(&d.BlockSize, parseBlockSize),
		"physical_block_size": one(&d.PhysicalBlockSize, parsePhysicalBlockSize),
		"atomic_write_size":   one(&d.AtomicWriteSize, parsePhysicalBlockSize),
		"format":              one(&d.Raw, parseFormat),
		"keep_reservations":   one(&d.KeepReservations, parseBool),
		"read_only":           one(&d.ReadOnly, parseBool),
		"cache":               one(&d.Cache, parseCache),
		"direct":              one(&d.Direct, parseSwitch),
		"thin":                one(&d.Thin, parseBool),
		"max_iops":            one(&d.Limits.IOPS, parseIOPS),
		"max_bandwidth":       one(&d.Limits.Bandwidth, parseBandwidth),
		"serial":              one(&id.Serial, ascii(128)),
		"vendor":              one(&id.Vendor, ascii(8)),
		"model":               one(&id.Model, ascii(16)),
		"t10":                 one(&id.T10, parseT10),
		"eui64":               one(&id.EUI64, parseEUI64),
		"naa": one(&id.NAA, func(text string) ([]byte, error) {
			id.NoNAA = fold(text) == "none"
			if id.NoNAA {
				return nil, nil
			}
			return parseNAA(text)
		}),
	}
}

func (l *loader) hostKeys(h *Host) keys {
	return keys{
		"name":          one(&h.Name, parseName),
		"allow":         func(v value) { l.readAllow(h, v) },
		"luns":          func(v value) { l.readLUNs(h, v) },
		"max_iops":      one(&h.Limits.IOPS, parseIOPS),
		"max_bandwidth": one(&h.Limits.Bandwidth, parseBandwidth),
	}
}

func mappingKeys(m *Mapping) keys {
	return keys{
		"disk":      one(&m.Disk, parseName),
		"read_only": one(&m.ReadOnly, parseBool),
	}
}

// The tables, as messages name them.
const (
	atTop     = "at the top of the main file, above any table"
	inTarget  = "in [target]"
	inPair    = "in [pair]"
	inDisk    = "in [[disk]]"
	inHost    = "in [[host]]"
	inPool    = "in [[pool]]"
	inMap     = "in [[map]]"
	inMapping = "in a LUN mapping"
)

// schema returns the keys of every table.
func schema() map[string][]string {
	l := &loader{config: new(Config)}
	return map[string][]string{
		atTop:     l.topKeys().names(),
		inTarget:  targetKeys(new(Target)).names(),
		inPair:    pairKeys(new(Pair)).names(),
		inAPI:     apiKeys(new(API)).names(),
		inDisk:    diskKeys(new(Disk), new(store)).names(),
		inHost:    l.hostKeys(new(Host)).names(),
		inPool:    poolKeys(new(Pool)).names(),
		inMap:     mapKeys(new(Map)).names(),
		inMapping: mappingKeys(new(Mapping)).names(),
	}
}

// readTable reads the keys of v, and reports those that are unknown or missing.
func readTable(v value, where string, known keys, required ...string) {
	var hints string
	for _, field := range v.fields() {
		if read := known[field.key]; read != nil {
			read(field)
		} else if !v.report.full() {
			hint := keyHint(field.key, where, known.names())
			hints += hint
			v.report.addf(field.pos(), "unknown key %q%s", field.key, hint)
		}
	}
	for _, key := range required {
		// A misspelt key is one mistake, not two.
		if !v.has(key) && !strings.Contains(hints, fmt.Sprintf("%q", key)) {
			v.report.addf(v.pos(), "%q is missing %s", key, where)
		}
	}
}

func keyHint(key, where string, known []string) string {
	all := schema()
	for _, table := range []string{atTop, inTarget, inPair, inAPI, inDisk, inHost} {
		if table != where && slices.Contains(all[table], key) {
			return " here; it belongs " + table
		}
	}
	if hint := suggest(key, known); hint != "" {
		return hint
	}
	return fmt.Sprintf("; the keys %s are %s", where, strings.Join(known, ", "))
}

// readTables reads each table of an array of tables.
func readTables(v value, read func(value)) {
	if v.isTable() {
		v.failf("write [[%s]], with two pairs of brackets", v.key)
	}
	for _, item := range v.list() {
		if item.isTable() {
			read(item)
		} else {
			item.failf("expected a table that starts with a [[%s]] line", v.key)
		}
	}
}
