package config

import (
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/text"
)

// Change is one difference between two configurations.
type Change struct {
	// Key names the setting, like "state_dir", "target.guid" or "disk.NAME.serial".
	Key string
	// Text is one printable line for the operator.
	Text string
	// Restart is set if a running daemon cannot apply the change.
	Restart bool
}

// String returns Text, and says so if the change needs a restart.
func (c Change) String() string {
	if c.Restart {
		return c.Text + " (needs a restart)"
	}
	return c.Text
}

// Changes is the difference between two configurations.
type Changes []Change

// RestartKeys returns the keys of the changes that need a restart.
func (changes Changes) RestartKeys() []string {
	var keys []string
	for _, c := range changes {
		if c.Restart {
			keys = append(keys, c.Key)
		}
	}
	return keys
}

// Diff lists what would change if next replaced running. Order and spelling in
// the files make no difference.
func Diff(running, next *Config) Changes {
	var d differ
	d.settings("", "", running.settings(), next.settings())
	d.settings("target.", "target: ", running.Target.settings(), next.Target.settings())
	d.settings("pair.", "pair: ", running.Pair.settings(), next.Pair.settings())
	d.settings("api.", "api: ", running.API.settings(), next.API.settings())
	pair(running.Pools, next.Pools, func(p *Pool) string { return p.Name }, d.pool)
	pair(running.Disks, next.Disks, func(d *Disk) string { return d.Name }, d.disk)
	pair(running.Hosts, next.Hosts, func(h *Host) string { return h.Name }, d.host)
	return d.changes
}

// setting is a key with its value in words.
type setting struct {
	key, value string
	restart    bool
}

func (c *Config) settings() []setting {
	return []setting{
		{"state_dir", c.StateDir, true},
		{"socket", c.Socket, true},
		{"metrics", words(c.Metrics, "off"), false},
		{"log_level", string(c.LogLevel), false},
		{"log_format", string(c.LogFormat), true},
		{"pprof", strconv.FormatBool(c.Pprof), false},
		{"space_threshold", words(c.SpaceThreshold, "off"), false},
	}
}

func (t *Target) settings() []setting {
	idExt := t.IDExt
	if idExt == t.GUID {
		idExt = 0
	}
	return append([]setting{
		{"guid", words(t.GUID, "unset"), true},
		{"id_ext", words(idExt, "unset"), true},
		{"listen", set(t.Listen, "none"), false},
		{"native", string(t.Native), false},
		{"ports", set(t.Ports, "all"), false},
		{"non_optimized_ports", set(t.NonOptimizedPorts, "none"), false},
		{"preferred_ports", set(t.PreferredPorts, "none"), false},
		{"pkeys", set(t.PKeys, "all"), false},
		{"pollers", words(t.Pollers, "automatic"), true},
		{"pin_pollers", strconv.FormatBool(!t.Unpinned), true},
		{"memory_limit", t.MemoryLimit.String(), true},
		{"max_hosts", strconv.Itoa(t.MaxHosts), false},
		{"max_channels", strconv.Itoa(t.MaxChannels), false},
		{"channels_per_path", strconv.Itoa(t.ChannelsPerPath), false},
		{"type_of_service", words(t.TypeOfService, hostsChoice), true},
		{"credits", strconv.Itoa(t.Credits), false},
		{"login_rate", strconv.Itoa(t.LoginRate), false},
	}, t.Ceph.settings()...)
}

func (d *Disk) settings() []setting {
	id := d.Identity
	naa := hex.EncodeToString(id.NAA)
	if id.NoNAA {
		naa = "none"
	}
	format := "auto"
	if d.Raw {
		format = "raw"
	}
	return append([]setting{
		{"path", words(d.Path, "unset"), false},
		{"type", d.Type.String(), true},
		{"removable", strconv.FormatBool(d.Removable), true},
		{"size", words(d.Size, "unset"), false},
		{"block_size", words(d.BlockSize, "unset"), true},
		{"physical_block_size", words(d.PhysicalBlockSize, "unset"), true},
		{"atomic_write_size", words(Size(d.AtomicWriteSize), "unset"), false},
		{"format", format, false},
		{"keep_reservations", strconv.FormatBool(d.KeepReservations), false},
		{"read_only", strconv.FormatBool(d.ReadOnly), false},
		{"cache", string(d.Cache), false},
		{"direct", string(d.Direct), false},
		{"thin", strconv.FormatBool(d.Thin), false},
		{"serial", quotedOrUnset(id.Serial), true},
		{"vendor", quotedOrUnset(id.Vendor), true},
		{"model", quotedOrUnset(id.Model), true},
		{"t10", quotedOrUnset(id.T10), true},
		{"naa", words(naa, "unset"), true},
		{"eui64", words(hex.EncodeToString(id.EUI64), "unset"), true},
	}, d.Limits.settings()...)
}

// words prints v, or ifZero for its zero value.
func words[T comparable](v T, ifZero string) string {
	var zero T
	if v == zero {
		return ifZero
	}
	return fmt.Sprint(v)
}

func quotedOrUnset(s string) string {
	if s == "" {
		return "unset"
	}
	return strconv.Quote(s)
}

func set[T fmt.Stringer](items []T, ifEmpty string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	slices.Sort(texts)
	return words(strings.Join(texts, ", "), ifEmpty)
}

// pair calls visit for each key in either list, in order, with nil for the side
// that lacks it.
func pair[T any, K string | LUN](before, after []T, key func(*T) K, visit func(before, after *T)) {
	both := map[K][2]*T{}
	for side, list := range [2][]T{before, after} {
		for i := range list {
			k := key(&list[i])
			p := both[k]
			p[side] = &list[i]
			both[k] = p
		}
	}
	for _, k := range slices.Sorted(maps.Keys(both)) {
		visit(both[k][0], both[k][1])
	}
}

type differ struct{ changes Changes }

func (d *differ) add(key, line string) {
	d.changes = append(d.changes, Change{Key: key, Text: text.Printable(line)})
}

func (d *differ) settings(keyPrefix, subject string, before, after []setting) {
	for i, was := range before {
		if now := after[i].value; now != was.value {
			line := fmt.Sprintf("%s%s changes from %s to %s", subject, was.key, was.value, now)
			d.changes = append(d.changes, Change{keyPrefix + was.key, text.Printable(line), was.restart})
		}
	}
}

func (d *differ) disk(before, after *Disk) {
	switch {
	case before == nil:
		d.add("disk."+after.Name, fmt.Sprintf("disk %s: added, on %s", after.Name, words(after.Path, "no image")))
	case after == nil:
		fate := "its data stays on " + before.Path
		if before.Kind == StoreRAM || before.Kind == StoreNull || before.Type == TypeCDROM {
			fate = "it keeps no data"
		}
		d.add("disk."+before.Name, fmt.Sprintf("disk %s: removed; %s", before.Name, fate))
	default:
		d.settings("disk."+after.Name+".", "disk "+after.Name+": ", before.settings(), after.settings())
	}
}

func (d *differ) host(before, after *Host) {
	if after == nil {
		d.add("host."+before.Name, fmt.Sprintf("host %s: removed; its logins end", before.Name))
		return
	}
	key, subject := "host."+after.Name, "host "+after.Name+": "
	if before == nil {
		d.add(key, subject+"added")
		before = new(Host)
	}
	d.settings(key+".", subject, before.Limits.settings(), after.Limits.settings())
	pair(before.Allow, after.Allow, (*Allow).String, func(was, now *Allow) {
		if was == nil {
			d.add(key+".allow", subject+"allows "+now.String())
		} else if now == nil {
			d.add(key+".allow", subject+"no longer allows "+was.String())
		}
	})
	pair(before.LUNs, after.LUNs, func(m *Mapping) LUN { return m.LUN }, func(was, now *Mapping) {
		switch {
		case was == nil:
			d.add(key+".luns", fmt.Sprintf("%sgains LUN %d, %s", subject, now.LUN, now.describe()))
		case now == nil:
			d.add(key+".luns", fmt.Sprintf("%sloses LUN %d, %s", subject, was.LUN, was.describe()))
		case *was != *now:
			d.add(key+".luns", fmt.Sprintf("%sLUN %d changes from %s to %s", subject, now.LUN, was.describe(), now.describe()))
		}
	})
}

func (m *Mapping) describe() string {
	if m.ReadOnly {
		return "disk " + m.Disk + " (read-only)"
	}
	return "disk " + m.Disk
}
