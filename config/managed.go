package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Pool holds one [[pool]] table: a place where commands make disks.
type Pool struct {
	Pos Position
	// Name is unique and in lower case.
	Name string
	// Path is an absolute directory, "lvm:group/thinpool", "zfs:pool/dataset", "rbd:pool" or "rbd:pool/namespace".
	Path string
}

// Map holds one [[map]] table. If the files define both its disk and its host, it is among that
// host's LUNs too. Otherwise it names one that a command has made, which is for the daemon to check.
type Map struct {
	Pos  Position
	Host string
	Mapping
}

const maxPools = 256

// ParseName returns the name of a disk, host or pool in its one spelling.
func ParseName(text string) (string, error) { return parseName(text) }

// NewDisk returns the disk of a table that has only a name and a path.
func NewDisk(name, path string) (Disk, error) {
	d := defaultDisk(Position{})
	var err error
	d.Name, err = parseName(name)
	if err != nil {
		return d, err
	}
	s, err := parseStore(path)
	if err != nil {
		return d, err
	}
	return d, d.setStore(s)
}

func poolKeys(p *Pool) keys {
	return keys{
		"name": one(&p.Name, parseName),
		"path": one(&p.Path, parsePoolPath),
	}
}

func mapKeys(m *Map) keys {
	known := mappingKeys(&m.Mapping)
	known["host"] = one(&m.Host, parseName)
	known["lun"] = one(&m.LUN, func(text string) (LUN, error) {
		n, err := between(0, int(MaxLUN))(text)
		return LUN(n), err
	})
	return known
}

// No name starts with a dash, so no tool can take it for an option.
var poolForms = map[string]struct {
	form    *regexp.Regexp
	example string
}{
	"lvm": {regexp.MustCompile(`^\w[\w.+-]{0,47}/\w[\w.+-]{0,63}$`), `"lvm:group/thinpool"`},
	"zfs": {regexp.MustCompile(`^[A-Za-z][\w.:-]*(/\w[\w.:-]*)*$`), `"zfs:pool/dataset"`},
	"rbd": {regexp.MustCompile(`^[^/@\pC]+(/[^/@\pC]+)?$`), `"rbd:pool" or "rbd:pool/namespace"`},
}

func parsePoolPath(text string) (string, error) {
	// This leaves room for a volume's and a snapshot's name in the 255 bytes of a ZFS name.
	const longest = 160
	m := storePrefix.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		path, err := parseAbsolute(text)
		return filepath.Clean(path), err
	}
	kind, err := choice("lvm", "zfs", "rbd")(m[1])
	if err != nil {
		return "", fmt.Errorf("a directory's path starts with /, and the prefix %w", err)
	}
	if want := poolForms[kind]; len(m[2]) > longest || !want.form.MatchString(m[2]) {
		return "", fmt.Errorf("%q is not like %s, or is too long", text, want.example)
	}
	return kind + ":" + m[2], nil
}

func (l *loader) readPool(v value) {
	p := Pool{Pos: v.pos()}
	readTable(v, inPool, poolKeys(&p), "name", "path")
	l.claim(keyPos(v, "name"), "pool name", p.Name, "rename one of them")
	l.claim(keyPos(v, "path"), "pool path", p.Path, "a place can be only one pool")
	l.config.Pools = append(l.config.Pools, p)
	if len(l.config.Pools) == maxPools+1 {
		l.addf(p.Pos, "more than %d pools", maxPools)
	}
}

func (l *loader) readMap(v value) {
	m := Map{Pos: v.pos()}
	before := len(l.problems)
	readTable(v, inMap, mapKeys(&m), "disk", "host", "lun")
	if len(l.problems) == before {
		l.config.Maps = append(l.config.Maps, m)
	}
}

// placeMaps checks each [[map]] against the others and the hosts' luns, and adds it to its host.
func (l *loader) placeMaps() {
	if len(l.config.Maps) == 0 {
		return
	}
	claimBoth := func(pos Position, host string, m Mapping) {
		l.claim(pos, "LUN", fmt.Sprintf("%d of %s", m.LUN, host), "choose another")
		l.claim(pos, "map", m.Disk+" to "+host, "a host sees a disk at most once")
	}
	hosts := map[string]*Host{}
	for i := range l.config.Hosts {
		h := &l.config.Hosts[i]
		hosts[h.Name] = h
		for _, m := range h.LUNs {
			claimBoth(h.Pos, h.Name, m)
		}
	}
	for _, m := range l.config.Maps {
		claimBoth(m.Pos, m.Host, m.Mapping)
		if _, known := l.claims[claim{"disk name", m.Disk}]; known && hosts[m.Host] != nil {
			hosts[m.Host].LUNs = append(hosts[m.Host].LUNs, m.Mapping)
		}
	}
	for _, h := range hosts {
		slices.SortFunc(h.LUNs, func(a, b Mapping) int { return cmp.Compare(a.LUN, b.LUN) })
	}
}

func (d *differ) pool(before, after *Pool) {
	switch {
	case before == nil:
		d.add("pool."+after.Name, fmt.Sprintf("pool %s: added, on %s", after.Name, after.Path))
	case after == nil:
		d.add("pool."+before.Name, fmt.Sprintf("pool %s: removed", before.Name))
	default:
		d.settings("pool."+after.Name+".", "pool "+after.Name+": ", before.settings(), after.settings())
	}
}

func (p *Pool) settings() []setting { return []setting{{"path", p.Path, false}} }
