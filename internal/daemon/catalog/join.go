package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/srptd/srptd/config"
)

// joiner builds a catalog's indexes, and collects what the files have that the records rule out.
// Each problem is put at a file's line, since only that can be mended while srptd is not running.
type joiner struct {
	*Catalog
	problems []config.Problem
}

func (j *joiner) report(pos config.Position, message string) {
	const most = 20
	if len(j.problems) < most {
		j.problems = append(j.problems, config.Problem{Pos: pos, Message: message})
	}
}

func (c *Catalog) join(files *config.Config) error {
	c.files, c.fileDisks, c.fileHosts, c.pools = files, map[string]*config.Disk{}, map[string]*config.Host{}, map[string]config.Pool{}
	c.paths, c.allows, c.byHost, c.byDisk = map[string]string{}, map[config.Allow]string{}, map[string][]Link{}, map[string][]Link{}
	for _, p := range files.Pools {
		c.pools[p.Name] = p
	}
	j := &joiner{Catalog: c}
	j.joinDisks()
	j.joinMoves()
	j.joinHosts()
	j.joinMaps()
	if len(j.problems) > 0 {
		return &config.Error{Problems: j.problems}
	}
	return nil
}

// storeOf returns what no two disks may share, or "".
func storeOf(path string) string {
	if path == "" || path == "ram:" || path == "null:" {
		return ""
	}
	return filepath.Clean(path)
}

func (j *joiner) joinDisks() {
	lost := map[Volume]int{}
	for name, d := range j.disks {
		if store := storeOf(d.Path); store != "" {
			j.paths[store] = name
		}
		if d.Pooled() && j.pools[d.Volume.Pool].Path != d.Volume.Place {
			lost[Volume{Pool: d.Volume.Pool, Place: d.Volume.Place}]++
		}
	}
	for v, count := range lost {
		j.report(cmp.Or(j.pools[v.Pool].Pos, j.mainFile()), fmt.Sprintf(
			"the pool %s, on %q, still holds managed disks (%d); keep its [[pool]] table until they are moved, deleted or forgotten", v.Pool, v.Place, count))
	}
	for i := range j.files.Disks {
		d := &j.files.Disks[i]
		store := storeOf(d.Path)
		if j.hasDisk(d.Name) {
			j.report(d.Pos, fmt.Sprintf("a command has made a disk %[1]s too; use another name, or first take this table out and run `srptd disk forget %[1]s`", d.Name))
		} else if other := j.paths[store]; other != "" && j.fileDisks[other] == nil {
			j.report(d.Pos, fmt.Sprintf("the path %q is that of the managed disk %s; a store can be only one disk", d.Path, other))
		}
		j.fileDisks[d.Name] = d
		if store != "" {
			j.paths[store] = d.Name
		}
	}
}

func (c *Catalog) mainFile() config.Position {
	if len(c.files.Files) == 0 {
		return config.Position{File: "the configuration"}
	}
	return config.Position{File: c.files.Files[0]}
}

func (j *joiner) joinHosts() {
	for _, h := range j.hosts {
		j.indexHost(h)
	}
	for i := range j.files.Hosts {
		h := &j.files.Hosts[i]
		if j.hasHost(h.Name) {
			j.report(h.Pos, fmt.Sprintf("a command has made a host %[1]s too; use another name, or first take this table out and run `srptd host delete %[1]s`", h.Name))
		}
		j.fileHosts[h.Name] = h
		for _, allow := range h.Allow {
			if other := j.allows[allow]; other != "" && j.fileHosts[other] == nil {
				j.report(h.Pos, fmt.Sprintf("the managed host %s allows %s too; a login would match both hosts equally", other, allow))
			}
			j.allows[allow] = h.Name
		}
	}
}

func (c *Catalog) indexHost(h Host) {
	entry, _ := h.entry() // Validate has passed.
	for _, allow := range entry.Allow {
		c.allows[allow] = h.Name
	}
}

// fileLinks returns the maps of the hosts' luns and of the [[map]] tables.
func (j *joiner) fileLinks() (links []Link) {
	type place struct {
		host string
		lun  config.LUN
	}
	inTables := map[place]bool{}
	for _, m := range j.files.Maps {
		if !j.hasDisk(m.Disk) {
			j.report(m.Pos, fmt.Sprintf("no disk is named %q, in the files or among those that commands have made", m.Disk))
		}
		if !j.hasHost(m.Host) {
			j.report(m.Pos, fmt.Sprintf("no host is named %q, in the files or among those that commands have made", m.Host))
		}
		inTables[place{m.Host, m.LUN}] = true
		links = append(links, Link{Slot{Host: m.Host, LUN: m.LUN, Disk: m.Disk, ReadOnly: m.ReadOnly}, m.Pos})
	}
	for _, h := range j.files.Hosts {
		for _, m := range h.LUNs {
			if !inTables[place{h.Name, m.LUN}] {
				links = append(links, Link{Slot{Host: h.Name, LUN: m.LUN, Disk: m.Disk, ReadOnly: m.ReadOnly}, h.Pos})
			}
		}
	}
	return links
}

func (j *joiner) joinMaps() {
	type pairing struct{ disk, host string }
	slots, paired := maps.Clone(j.slots), map[pairing]Slot{}
	for _, s := range slots {
		if !s.Vacant {
			paired[pairing{s.Disk, s.Host}] = s
		}
	}
	links := j.fileLinks()
	for _, l := range links {
		s, taken := slots[slotFile(l.Host, l.LUN)]
		if !taken || s.Vacant {
			s, taken = paired[pairing{l.Disk, l.Host}]
		}
		if taken {
			j.report(l.Pos, fmt.Sprintf("a command has made disk %[1]s LUN %[3]d of host %[2]s; leave that out here, or first run `srptd unmap %[1]s %[2]s`", s.Disk, s.Host, s.LUN))
		}
		delete(slots, slotFile(l.Host, l.LUN))
	}
	for _, s := range slots {
		links = append(links, Link{s, Source})
	}
	slices.SortFunc(links, func(a, b Link) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.LUN, b.LUN)) })
	for _, l := range links {
		j.byHost[l.Host] = append(j.byHost[l.Host], l)
		if !l.Vacant {
			j.byDisk[l.Disk] = append(j.byDisk[l.Disk], l)
		}
	}
}

// Config returns the files and the records as one configuration.
func (c *Catalog) Config() *config.Config {
	joined := *c.files
	joined.Disks, joined.Hosts = slices.Clone(joined.Disks), nil
	for _, d := range c.Disks((*Disk).Served) {
		entry, _ := d.Entry() // Validate has passed.
		joined.Disks = append(joined.Disks, entry)
	}
	for _, name := range c.HostNames() {
		joined.Hosts = append(joined.Hosts, *c.HostEntry(name))
	}
	return &joined
}

// HostEntry returns a host with the LUNs of both sources whose disks are served, or nil.
func (c *Catalog) HostEntry(name string) *config.Host {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var entry config.Host
	if h, managed := c.hosts[name]; managed {
		entry, _ = h.entry() // Validate has passed.
	} else if h := c.fileHosts[name]; h != nil {
		entry = *h
	} else {
		return nil
	}
	entry.LUNs = make([]config.Mapping, 0, len(c.byHost[name]))
	for _, l := range c.byHost[name] {
		if !l.Vacant && c.serves(l.Disk) {
			entry.LUNs = append(entry.LUNs, config.Mapping{LUN: l.LUN, Disk: l.Disk, ReadOnly: l.ReadOnly})
		}
	}
	return &entry
}

func (c *Catalog) serves(name string) bool {
	if d, managed := c.disks[name]; managed {
		return d.Served() && !d.Sharing.Unclaimed
	}
	return c.fileDisks[name] != nil
}
