// Package catalog holds the disks, hosts and maps that commands have made, and joins them
// with those of the configuration files into one configuration.
//
// Each record is a file in the state directory, so a change costs the same however many there are.
// A record that cannot be read stops only what it describes, and its name stays taken.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Source stands for the catalog where a message names a file and line.
var Source = config.Position{File: "the catalog"}

// Catalog is the records under one version of the configuration files. Any goroutine may read
// it, and never waits for the state directory. Only one at a time may change it or call Under.
type Catalog struct {
	dir *state.Dir
	// These do not change.
	files     *config.Config
	fileDisks map[string]*config.Disk
	fileHosts map[string]*config.Host
	pools     map[string]config.Pool
	damaged   map[state.EntryName]error

	mu    sync.RWMutex
	disks map[string]Disk
	hosts map[string]Host
	slots map[state.EntryName]Slot
	moves map[pool.ID]Move
	marks map[string]pool.Mark // by place
	// The rest is made from the records and the files.
	paths  map[string]string       // the disk of each store
	allows map[config.Allow]string // the host of each entry
	byHost map[string][]Link       // sorted by LUN, with the vacant ones
	byDisk map[string][]Link
}

// Link is a map from a file or from the catalog.
type Link struct {
	Slot
	Pos config.Position
}

// Managed reports whether a command made it.
func (l Link) Managed() bool { return l.Pos == Source }

// Load reads the records, and joins them with the files. Where those two disagree the error is a *config.Error.
func Load(dir *state.Dir, files *config.Config) (*Catalog, error) {
	names, err := dir.Entries()
	if err != nil {
		return nil, err
	}
	c := &Catalog{dir: dir, disks: map[string]Disk{}, hosts: map[string]Host{}, slots: map[state.EntryName]Slot{}, moves: map[pool.ID]Move{}}
	c.marks = map[string]pool.Mark{}
	return c.finish(names, files)
}

// Under returns the catalog under other files, and reads damaged records again. Once the result is in use, c must not be changed.
func (c *Catalog) Under(files *config.Config) (*Catalog, error) {
	next := &Catalog{dir: c.dir, disks: maps.Clone(c.disks), hosts: maps.Clone(c.hosts), slots: maps.Clone(c.slots), moves: maps.Clone(c.moves)}
	next.marks = maps.Clone(c.marks)
	return next.finish(slices.Collect(maps.Keys(c.damaged)), files)
}

func (c *Catalog) finish(unread []state.EntryName, files *config.Config) (*Catalog, error) {
	c.damaged = map[state.EntryName]error{}
	for _, name := range unread {
		err := c.read(name)
		if _, damaged := errors.AsType[*state.FileError](err); damaged {
			c.damaged[name] = err
		} else if err != nil {
			return nil, err
		}
	}
	if err := c.join(files); err != nil {
		return nil, err
	}
	return c, nil
}

// read passes over a file that is not where its record belongs, such as an operator's spare copy.
func (c *Catalog) read(name state.EntryName) (err error) {
	var found bool
	switch {
	case strings.HasPrefix(string(name), diskPrefix):
		var d Disk
		found, err = c.dir.ReadEntry(name, &d)
		if found && name == diskFile(d.Name) {
			c.disks[d.Name] = d
		}
	case strings.HasPrefix(string(name), hostPrefix):
		var h Host
		found, err = c.dir.ReadEntry(name, &h)
		if found && name == hostFile(h.Name) {
			c.hosts[h.Name] = h
		}
	case strings.HasPrefix(string(name), movePrefix):
		err = c.readMove(name)
	case strings.HasPrefix(string(name), markPrefix):
		err = c.readMark(name)
	case strings.HasPrefix(string(name), slotPrefix):
		var s Slot
		found, err = c.dir.ReadEntry(name, &s)
		if found && name == slotFile(s.Host, s.LUN) {
			c.slots[name] = s
		}
	}
	return err
}

// Dir returns the state directory.
func (c *Catalog) Dir() *state.Dir { return c.dir }

// Files returns the configuration files' part.
func (c *Catalog) Files() *config.Config { return c.files }

// FileDisk returns a disk from the files, or nil.
func (c *Catalog) FileDisk(name string) *config.Disk { return c.fileDisks[name] }

// FileHost returns a host from the files, or nil.
func (c *Catalog) FileHost(name string) *config.Host { return c.fileHosts[name] }

// Pool returns a pool's table.
func (c *Catalog) Pool(name string) (config.Pool, bool) {
	p, found := c.pools[name]
	return p, found
}

// DiskDamage returns why a disk's record cannot be read, or nil.
func (c *Catalog) DiskDamage(name string) error { return c.damaged[diskFile(name)] }

// HostDamage returns why a host's record cannot be read, or nil.
func (c *Catalog) HostDamage(name string) error { return c.damaged[hostFile(name)] }

// SlotDamaged reports whether the record of a host's LUN cannot be read.
func (c *Catalog) SlotDamaged(host string, lun config.LUN) bool {
	return len(c.damaged) > 0 && c.damaged[slotFile(host, lun)] != nil
}

// SlotDamage returns why the record of some LUN cannot be read, or nil.
func (c *Catalog) SlotDamage() error {
	for _, name := range slices.Sorted(maps.Keys(c.damaged)) {
		if strings.HasPrefix(string(name), slotPrefix) {
			return c.damaged[name]
		}
	}
	return nil
}

// Damage returns the errors of the records that cannot be read.
func (c *Catalog) Damage() (errs []error) {
	for _, name := range slices.Sorted(maps.Keys(c.damaged)) {
		errs = append(errs, c.damaged[name])
	}
	return errs
}

// Disk returns a managed disk's record. Its lists must not be changed in place.
func (c *Catalog) Disk(name string) (Disk, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	d, found := c.disks[name]
	return d, found
}

// Disks returns the managed disks that keep accepts, by name.
func (c *Catalog) Disks(keep func(*Disk) bool) (disks []Disk) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var d Disk // one variable, since keep makes it escape
	for _, d = range c.disks {
		if keep(&d) {
			disks = append(disks, d)
		}
	}
	slices.SortFunc(disks, func(a, b Disk) int { return cmp.Compare(a.Name, b.Name) })
	return disks
}

// Host returns a managed host's record.
func (c *Catalog) Host(name string) (Host, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	h, found := c.hosts[name]
	return h, found
}

// HostNames returns those of the files' hosts and then of the managed ones.
func (c *Catalog) HostNames() (names []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, h := range c.files.Hosts {
		names = append(names, h.Name)
	}
	return append(names, slices.Sorted(maps.Keys(c.hosts))...)
}

// LinksOfHost returns a host's maps and the LUNs that it once had, by LUN. The list must not be changed.
func (c *Catalog) LinksOfHost(name string) []Link {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byHost[name]
}

// LinksOfDisk returns a disk's maps. The list must not be changed.
func (c *Catalog) LinksOfDisk(name string) []Link {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byDisk[name]
}

// Problems returns the records that cannot be read, and the maps that lead nowhere. Such a map is
// kept, since its disk or host may only be missing from a half-edited file.
func (c *Catalog) Problems() (problems []string) {
	for _, err := range c.Damage() {
		problems = append(problems, err.Error()+"; then run `srptd reload`")
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	var idle []string
	for _, s := range c.slots {
		if !s.Vacant && (!c.hasDisk(s.Disk) || !c.hasHost(s.Host)) {
			idle = append(idle, fmt.Sprintf("disk %[1]s is mapped to host %[2]s, but one of them has left the configuration; put it back, or run `srptd unmap %[1]s %[2]s`", s.Disk, s.Host))
		}
	}
	const most = 8
	slices.Sort(idle)
	if len(idle) > most {
		idle = append(idle[:most], fmt.Sprintf("%d more maps lead nowhere", len(idle)-most))
	}
	return append(problems, idle...)
}

// HasDisk reports whether a name is taken, by a file or by a record, even a damaged one.
func (c *Catalog) HasDisk(name string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.hasDisk(name)
}

func (c *Catalog) hasDisk(name string) bool {
	_, managed := c.disks[name]
	return managed || c.fileDisks[name] != nil || c.damaged[diskFile(name)] != nil
}

func (c *Catalog) hasHost(name string) bool {
	_, managed := c.hosts[name]
	return managed || c.fileHosts[name] != nil || c.damaged[hostFile(name)] != nil
}
