package config

import (
	"cmp"
	"encoding/hex"
	"errors"
	"path/filepath"
	"slices"
)

// claim is something that only one disk or host may have.
type claim struct{ what, value string }

// reference is a mapping's mention of a disk, which a later file may define.
type reference struct {
	pos  Position
	disk string
}

// claim reports value if it has been claimed before.
func (l *loader) claim(pos Position, what, value, fix string) {
	if value == "" {
		return
	}
	if first, taken := l.claims[claim{what, value}]; taken {
		l.addf(pos, "the %s %q is also at %s; %s", what, value, first, fix)
		return
	}
	l.claims[claim{what, value}] = pos
}

// keyPos returns the position of a table's key, or else of the table.
func keyPos(table value, key string) Position {
	return Position{table.file, table.place.child(key, table.place.line).line}
}

func (l *loader) readTarget(v value) {
	if !v.isTable() {
		v.failf("there is one target; write [target], with one pair of brackets")
		return
	}
	t := &l.config.Target
	before := len(l.problems)
	readTable(v, inTarget, targetKeys(t))
	if len(t.Listen) == 0 && t.Native == Off && len(l.problems) == before {
		l.addf(keyPos(v, "listen"), "listen is empty and native is off, so no host could log in")
	}
}

func (l *loader) readDisk(v value) {
	d := defaultDisk(v.pos())
	var s store
	required := []string{"name", "path"}
	if v.has("type") && !v.has("path") { // That depends on the type; see checkType.
		required = required[:1]
	}
	readTable(v, inDisk, diskKeys(&d, &s), required...)
	if err := d.setStore(s); errors.Is(err, errNeedsSize) && !v.has("size") {
		l.addf(keyPos(v, "path"), "%v", err)
	} else if err != nil && !errors.Is(err, errNeedsSize) {
		l.addf(keyPos(v, "size"), "%v", err)
	}
	l.checkType(v, &d)
	l.checkPassthrough(v, &d)
	if d.PhysicalBlockSize != 0 && d.PhysicalBlockSize < d.BlockSize {
		l.addf(keyPos(v, "physical_block_size"), "physical_block_size: %d is less than the block_size of %d", d.PhysicalBlockSize, d.BlockSize)
	}
	l.incomplete = l.incomplete || d.Name == ""
	l.claim(keyPos(v, "name"), "disk name", d.Name, "rename the one that was never served, since to hosts a renamed disk is a new one")

	const fix = "hosts would take the two disks for one"
	id := d.Identity
	l.claim(keyPos(v, "serial"), "serial", id.Serial, fix)
	l.claim(keyPos(v, "naa"), "naa", hex.EncodeToString(id.NAA), fix)
	l.claim(keyPos(v, "eui64"), "eui64", hex.EncodeToString(id.EUI64), fix)
	l.claim(keyPos(v, "t10"), "t10", id.T10, fix)
	if id.NoNAA && !v.has("eui64") && !v.has("t10") {
		l.addf(keyPos(v, "naa"), `naa = "none" needs eui64 or t10, or hosts could not tell this disk from others`)
	}
	l.addDisk(d, keyPos(v, "path"))
}

func (l *loader) addDisk(d Disk, pathPos Position) {
	// Nothing writes an ISO file, so it may be in several drives.
	if d.Path != "" && d.Type != TypeCDROM && (d.Kind == StorePath || d.Kind == StoreRBD) {
		l.claim(pathPos, "path", filepath.Clean(d.Path), "a store can be only one disk, which several hosts may share")
	}
	l.config.Disks = append(l.config.Disks, d)
	if len(l.config.Disks) == maxDisks+1 {
		l.addf(d.Pos, "more than %d disks", maxDisks)
	}
}

func (l *loader) readHost(v value) {
	h := Host{Pos: v.pos()}
	readTable(v, inHost, l.hostKeys(&h), "name", "allow")
	l.claim(keyPos(v, "name"), "host name", h.Name, "rename one of them")
	l.config.Hosts = append(l.config.Hosts, h)
	if len(l.config.Hosts) == maxHosts+1 {
		l.addf(h.Pos, "more than %d hosts", maxHosts)
	}
}

func (l *loader) readAllow(h *Host, v value) {
	seen := map[Allow]bool{}
	for _, item := range v.list() {
		if a, ok := parsed(item, ParseAllow); ok && !seen[a] {
			seen[a] = true
			h.Allow = append(h.Allow, a)
			l.claim(item.pos(), "allow entry", a.String(), "a login would match both hosts equally, so keep it in one")
		}
	}
}

func (l *loader) readLUNs(h *Host, v value) {
	if !v.isTable() {
		v.failf(`expected a table, like { 0 = "first-disk", 1 = "second-disk" }`)
		return
	}
	numbers, disks := map[LUN]bool{}, map[string]LUN{}
	for _, field := range v.fields() {
		key := field.key
		field.key = "LUN " + key
		n, err := between(0, int(MaxLUN))(key)
		if err != nil {
			l.addf(field.pos(), "luns: %v", err)
			continue
		}
		m := Mapping{LUN: LUN(n)}
		if field.isTable() {
			readTable(field, inMapping, mappingKeys(&m), "disk")
		} else {
			m.Disk, _ = parsed(field, parseName)
		}
		if m.Disk == "" {
			continue
		}
		if numbers[m.LUN] {
			field.failf("LUN %d is mapped twice", n)
		} else if first, twice := disks[m.Disk]; twice {
			field.failf("disk %q is already LUN %d of this host", m.Disk, first)
		}
		numbers[m.LUN], disks[m.Disk] = true, m.LUN
		l.references = append(l.references, reference{field.pos(), m.Disk})
		h.LUNs = append(h.LUNs, m)
	}
	slices.SortFunc(h.LUNs, func(a, b Mapping) int { return cmp.Compare(a.LUN, b.LUN) })
}

func (l *loader) checkReferences() {
	if l.incomplete {
		return
	}
	names := make([]string, len(l.config.Disks))
	for i, d := range l.config.Disks {
		names[i] = d.Name
	}
	for _, ref := range l.references {
		if _, ok := l.claims[claim{"disk name", ref.disk}]; !ok && !l.full() {
			l.addf(ref.pos, "luns: no [[disk]] is named %q%s", ref.disk,
				cmp.Or(suggest(ref.disk, names), "; a disk that a command has made needs `srptd map` or a [[map]]"))
		}
	}
}
