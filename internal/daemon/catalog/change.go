package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Each change is checked as the files are, and is on stable media before it can be read.

// MaxDisks and MaxHosts count the files' too.
const (
	MaxDisks = int(config.MaxLUN) + 1
	MaxHosts = 16384
)

// write replaces a record, which was old if had is set. A write can fail after it has replaced the file, and that is taken
// back: the next start would carry out what was refused, such as the rollback of a disk that has been in use since.
func write[T Disk | Host | Slot, P interface {
	*T
	state.Entry
}](dir *state.Dir, name state.EntryName, record, old T, had bool) error {
	err := dir.WriteEntry(name, P(&record))
	if err == nil {
		return nil
	}
	var stored T
	_, _ = dir.ReadEntry(name, P(&stored)) // What cannot be read is not the new record.
	found, _ := json.Marshal(stored)
	wanted, _ := json.Marshal(record)
	switch { // The first failure is the one to report.
	case !bytes.Equal(found, wanted):
	case had:
		_ = dir.WriteEntry(name, P(&old))
	default:
		_ = dir.RemoveEntry(name)
	}
	return err
}

// CheckNewDisk says why no disk of this name can be made.
func (c *Catalog) CheckNewDisk(name string) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	switch links := c.byDisk[name]; {
	case c.fileDisks[name] != nil:
		return api.Conflict.Errorf("there is a disk %s already, at %s", name, c.fileDisks[name].Pos)
	case c.hasDisk(name):
		return cmp.Or(c.DiskDamage(name), api.Conflict.Errorf("there is a disk %s already", name))
	case len(links) > 0:
		return api.Conflict.Errorf("an earlier disk %[1]s is still mapped to host %[2]s; run `srptd unmap %[1]s %[2]s` first", name, links[0].Host)
	case len(c.disks)+len(c.fileDisks) >= MaxDisks:
		return api.Full.Errorf("there are %d disks, which is the limit", MaxDisks)
	}
	return nil
}

// CheckPath refuses a store that is another disk's.
func (c *Catalog) CheckPath(disk, path string) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if other := c.paths[storeOf(path)]; other != "" && other != disk {
		return api.Conflict.Errorf("%q is the store of disk %s; a store can be only one disk, which several hosts may share", path, other)
	}
	if m, taken := c.moverTo(path); taken && m.Disk != disk {
		return api.Conflict.Errorf("%q is the destination of a move of disk %s; a store can be only one disk", path, m.Disk)
	}
	return nil
}

// PutSharedDisk is PutDisk with d.Sharing.
func (c *Catalog) PutSharedDisk(d Disk) error {
	old, found := c.Disk(d.Name)
	err := c.CheckPath(d.Name, d.Path)
	if !found {
		err = cmp.Or(c.CheckNewDisk(d.Name), err)
	}
	if err != nil {
		return err
	}
	if d.Pooled() && c.pools[d.Volume.Pool].Path != d.Volume.Place {
		return api.Conflict.Errorf("a reload has changed the pool %s meanwhile; try again", d.Volume.Pool)
	}
	if err := write(c.dir, diskFile(d.Name), d, old, found); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.paths, storeOf(old.Path))
	c.disks[d.Name] = d
	if storeOf(d.Path) != "" {
		c.paths[storeOf(d.Path)] = d.Name
	}
	return nil
}

// CheckUnmapped refuses a disk that a host has.
func (c *Catalog) CheckUnmapped(name string) error {
	links := c.LinksOfDisk(name)
	switch {
	case len(links) == 0:
		return nil
	case links[0].Managed():
		return api.Conflict.Errorf("disk %[1]s is mapped to host %[2]s; stop using it there, and run `srptd unmap %[1]s %[2]s`", name, links[0].Host)
	}
	return api.Conflict.Errorf("disk %s is mapped to host %s at %s; take that out, and run `srptd reload`", name, links[0].Host, links[0].Pos)
}

// CheckUnused refuses to destroy or replace the data of a disk that a host has, or may have by a record that is damaged.
func (c *Catalog) CheckUnused(name string) error {
	if err := c.CheckUnmapped(name); err != nil {
		return err
	}
	if err := c.SlotDamage(); err != nil {
		return api.Conflict.Errorf("disk %s may be mapped, since the record of a LUN cannot be read: %v; then run `srptd reload`", name, err)
	}
	return nil
}

// RemoveDisk drops the record of a disk that no host has.
func (c *Catalog) RemoveDisk(name string) error {
	if err := c.CheckUnmapped(name); err != nil {
		return err
	}
	if err := c.dir.RemoveEntry(diskFile(name)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.paths, storeOf(c.disks[name].Path))
	delete(c.disks, name)
	return nil
}

// CheckNewHost says why a host cannot be made.
func (c *Catalog) CheckNewHost(h Host) error {
	entry, err := h.entry()
	if err != nil {
		return api.Invalid.Errorf("%v", err)
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	mapped := slices.IndexFunc(c.byHost[h.Name], func(l Link) bool { return !l.Vacant })
	switch {
	case c.fileHosts[h.Name] != nil:
		return api.Conflict.Errorf("there is a host %s already, at %s", h.Name, c.fileHosts[h.Name].Pos)
	case c.hasHost(h.Name):
		return cmp.Or(c.damaged[hostFile(h.Name)], api.Conflict.Errorf("there is a host %s already", h.Name))
	case mapped >= 0:
		return api.Conflict.Errorf("an earlier host %[2]s still has disk %[1]s; run `srptd unmap %[1]s %[2]s` first", c.byHost[h.Name][mapped].Disk, h.Name)
	case len(c.hosts)+len(c.fileHosts) >= MaxHosts:
		return api.Full.Errorf("there are %d hosts, which is the limit", MaxHosts)
	}
	for _, allow := range entry.Allow {
		if other := c.allows[allow]; other != "" {
			return api.Conflict.Errorf("host %s allows %s already; a login would match both hosts equally", other, allow)
		}
	}
	return nil
}

// AddHost adds a host's record.
func (c *Catalog) AddHost(h Host) error {
	if err := c.CheckNewHost(h); err != nil {
		return err
	}
	if err := write(c.dir, hostFile(h.Name), h, Host{}, false); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[h.Name] = h
	c.indexHost(h)
	return nil
}

// RemoveHost drops the record of a host that has no disk, with those of the LUNs that it had.
func (c *Catalog) RemoveHost(name string) error {
	links := c.LinksOfHost(name)
	for _, l := range links {
		if l.Vacant {
			continue
		}
		if l.Managed() {
			return api.Conflict.Errorf("host %[2]s still has disk %[1]s; run `srptd unmap %[1]s %[2]s` first", l.Disk, name)
		}
		return api.Conflict.Errorf("host %s still has disk %s, at %s; take that out, and run `srptd reload`", name, l.Disk, l.Pos)
	}
	for _, l := range links {
		if err := c.dir.RemoveEntry(slotFile(name, l.LUN)); err != nil {
			return err
		}
	}
	if err := c.dir.RemoveEntry(hostFile(name)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range links {
		delete(c.slots, slotFile(name, l.LUN))
	}
	entry, _ := c.hosts[name].entry() // Validate has passed.
	for _, allow := range entry.Allow {
		delete(c.allows, allow)
	}
	delete(c.byHost, name)
	delete(c.hosts, name)
	return nil
}

// PutSlot maps a disk at a LUN that is free or vacant, or makes a LUN vacant.
func (c *Catalog) PutSlot(s Slot) error {
	links := c.LinksOfHost(s.Host)
	i, found := slices.BinarySearchFunc(links, s.LUN, func(l Link, lun config.LUN) int { return cmp.Compare(l.LUN, lun) })
	if found && !links[i].Vacant && !s.Vacant {
		return api.Conflict.Errorf("LUN %d of host %s is taken; choose another, or leave it to srptd", s.LUN, s.Host)
	}
	old, had := c.slots[slotFile(s.Host, s.LUN)]
	if err := write(c.dir, slotFile(s.Host, s.LUN), s, old, had); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	link := Link{s, Source}
	switch { // Readers may hold the old lists.
	case i == len(links):
		links = append(links, link)
	case found:
		links = slices.Replace(slices.Clone(links), i, i+1, link)
	default:
		links = slices.Insert(slices.Clone(links), i, link)
	}
	c.slots[slotFile(s.Host, s.LUN)], c.byHost[s.Host] = s, links
	c.byDisk[s.Disk] = slices.DeleteFunc(slices.Clone(c.byDisk[s.Disk]), func(l Link) bool { return l.Host == s.Host && l.LUN == s.LUN })
	if !s.Vacant {
		c.byDisk[s.Disk] = append(c.byDisk[s.Disk], link)
	} else if len(c.byDisk[s.Disk]) == 0 {
		delete(c.byDisk, s.Disk)
	}
	return nil
}
