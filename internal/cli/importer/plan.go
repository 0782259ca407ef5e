package importer

import (
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/config"
)

// maxEntries bounds disks, allow entries and notes alike.
const maxEntries = 16384

// plan is the new configuration, as the reader of either format builds it.
// Whatever config would refuse is turned into a note on its way in.
type plan struct {
	opts   Options
	format Format

	ports []config.GUID
	// unnamedPort is set if some target's name does not tell which port it is.
	unnamedPort bool
	targets     int

	disks []disk
	// diskNames maps the old target's name of a disk to ours.
	diskNames map[string]string
	grants    []*grant
	grantOf   map[config.Allow]*grant
	// taken holds the names, paths and designators in use.
	taken map[setting]bool

	notCarried []string
	noted      map[string]bool
}

// setting is a key of a [[disk]] table. config takes every value in quotes.
type setting struct{ key, value string }

type disk struct {
	comment  string
	settings []setting
}

// oldDisk is a disk as the old target served it. Empty fields are left unset.
type oldDisk struct {
	// id is how the old configuration's LUNs refer to the disk.
	id, name string
	// path is a file or device; store is "ram:" or "null:" instead.
	path, store string
	size        string
	blockSize   string
	readOnly    bool
	cache       config.CacheMode
	direct      config.Switch
	thin        string

	vendor, model, serial, naa, eui64, t10 string
}

type lunMap map[config.LUN]config.Mapping

// grant is what one initiator may see.
type grant struct {
	host    string
	allow   config.Allow
	luns    lunMap
	targets int
}

func newPlan(opts Options) *plan {
	return &plan{
		opts: opts, diskNames: map[string]string{}, grantOf: map[config.Allow]*grant{},
		taken: map[setting]bool{}, noted: map[string]bool{},
	}
}

func (p *plan) notef(format string, args ...any) {
	note := oneLine(fmt.Sprintf(format, args...))
	if len(p.notCarried) >= maxEntries {
		note = "further notes are left out"
	}
	if !p.noted[note] {
		p.noted[note] = true
		p.notCarried = append(p.notCarried, note)
	}
}

// uniqueName makes a valid name that no other disk, or host, has.
func (p *plan) uniqueName(kind, old string) string {
	base := strings.Trim(strings.Map(func(r rune) rune {
		if strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789._-", r) {
			return r
		}
		return '_'
	}, strings.ToLower(cut(old, 50))), "-")
	if base == "" {
		base = kind
	}
	name := base
	for n := len(p.taken); p.taken[setting{kind, name}]; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	p.taken[setting{kind, name}] = true
	return name
}

func cut(s string, length int) string { return s[:min(len(s), length)] }

// check returns config's reading of a disk, or its first objection.
func check(settings ...setting) (config.Disk, string) {
	c, err := config.Parse("", []byte(disk{settings: settings}.toml()))
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		_, message, _ := strings.Cut(first, ": ")
		return config.Disk{}, message
	}
	return c.Disks[0], ""
}

func (p *plan) addDisk(old oldDisk) {
	d, problem := p.storage(old)
	if problem != "" {
		p.notef("disk %q is left out: %s", old.name, problem)
		return
	}
	name := p.uniqueName("disk", old.name)
	d.settings[0].value = name
	d.settings = append(d.settings, p.identity(old)...)
	p.diskNames[old.id] = name
	p.disks = append(p.disks, d)
}

// storage returns the settings without which the disk must not be served.
func (p *plan) storage(old oldDisk) (d disk, problem string) {
	path := setting{"path", filepath.Clean(old.path)}
	switch {
	case len(p.disks) >= maxEntries:
		return d, fmt.Sprintf("there are more than %d", maxEntries)
	case p.diskNames[old.id] != "":
		return d, "it is defined twice"
	case old.store != "":
		d.settings = []setting{{"name", "new"}, {"path", old.store}, {"size", old.size}}
	case !filepath.IsAbs(old.path) || old.path != strings.TrimSpace(old.path) || !isText(old.path):
		return d, fmt.Sprintf("its path %q is not an absolute path in plain text", old.path)
	case p.taken[path]:
		return d, fmt.Sprintf("another disk already has its path %q", old.path)
	default:
		// With a size, a file on a volume that is not mounted would be created
		// blank, and hosts would know it by the old disk's WWID.
		d.settings = []setting{{"name", "new"}, {"path", old.path}}
		if old.size != "" {
			d.comment = fmt.Sprintf("This disk had %s. srptd serves the whole file, which should be as long.", old.size)
		}
		if problem = p.checkLength(old); problem != "" {
			return d, problem
		}
	}
	d.settings = append(d.settings, setting{"block_size", old.blockSize}, setting{"cache", string(old.cache)},
		setting{"direct", string(old.direct)}, setting{"thin", old.thin})
	if old.readOnly {
		d.settings = append(d.settings, setting{"read_only", "true"})
	}
	d.settings = slices.DeleteFunc(d.settings, func(s setting) bool { return s.value == "" })
	if _, problem = check(d.settings...); problem == "" {
		p.taken[path] = true
	}
	return d, problem
}

// checkLength compares a file with its disk, whose size the old target took from its configuration.
func (p *plan) checkLength(old oldDisk) (problem string) {
	size, err := config.ParseSize(old.size)
	if err != nil || p.opts.Stat == nil {
		return ""
	}
	switch info, err := p.opts.Stat(old.path); {
	case err != nil:
		p.notef("disk %q had %d bytes, and its store cannot be seen from here; check that it is as long", old.name, int64(size))
	case !info.Mode().IsRegular():
	case info.Size() < int64(size):
		return fmt.Sprintf("its file is shorter than the disk was; extend it with truncate -s %d, and import again", int64(size))
	case info.Size() > int64(size):
		p.notef("disk %q grows from %s to the length of its file, %s", old.name, old.size, sizeText(info.Size()))
	}
	return ""
}

// identity returns the pins that can be kept.
func (p *plan) identity(old oldDisk) []setting {
	var kept []setting
	hasDesignator := false
	for _, s := range []setting{
		{"vendor", old.vendor}, {"model", old.model}, {"serial", old.serial},
		{"t10", old.t10}, {"eui64", old.eui64}, {"naa", old.naa},
	} {
		if s.value == "" {
			continue
		}
		if s.key == "naa" && s.value == "none" {
			if hasDesignator {
				kept = append(kept, s)
			}
			continue
		}
		read, problem := check(setting{"name", "new"}, setting{"path", "/new"}, s)
		id := read.Identity
		unique := setting{s.key, fmt.Sprintf("%s%s%x%x", id.Serial, id.T10, id.EUI64, id.NAA)}
		if problem == "" && unique.value != "" && p.taken[unique] {
			problem = "another disk has the same"
		}
		if problem != "" {
			p.notef("disk %q gets a new %s, so hosts may not recognise it: %s", old.name, s.key, problem)
			continue
		}
		p.taken[unique] = true
		hasDesignator = hasDesignator || s.key == "t10" || s.key == "eui64"
		kept = append(kept, s)
	}
	return kept
}

// addTarget records an enabled SRP target, which both formats name after a port's GID.
func (p *plan) addTarget(name string) {
	p.targets++
	id, err := config.ParseAllow(name)
	port := config.GUID(binary.BigEndian.Uint64(id.ID[8:]))
	if err != nil || port == 0 {
		p.unnamedPort = true
	} else if len(p.ports) < maxEntries && !slices.Contains(p.ports, port) {
		p.ports = append(p.ports, port)
	}
}

// mapLUN adds an old LUN to luns, if it can be kept.
func (p *plan) mapLUN(luns lunMap, owner string, number int, diskID string, readOnly bool) {
	name := p.diskNames[diskID]
	switch {
	case name == "":
		p.notef("LUN %d of %q is left out, since its disk %q is", number, owner, diskID)
	case number < 0 || number > int(config.MaxLUN):
		p.notef("LUN %d of %q is left out: the highest is %d", number, owner, config.MaxLUN)
	default:
		if number > 255 {
			p.notef("LUN %d has flat addressing, so Linux now calls it %d in /dev/disk/by-path", number, 0x4000+number)
		}
		p.merge(luns, owner, config.Mapping{LUN: config.LUN(number), Disk: name, ReadOnly: readOnly})
	}
}

// merge keeps the first of two mappings that clash, and the stricter of two that
// differ only in access.
func (p *plan) merge(luns lunMap, owner string, m config.Mapping) {
	if first, used := luns[m.LUN]; used {
		if first.Disk != m.Disk {
			p.notef("%q had both %s and %s as LUN %d; only %[2]s is kept", owner, first.Disk, m.Disk, m.LUN)
		} else if first != m {
			p.notef("%q had LUN %d both read-only and writable; it is now read-only", owner, m.LUN)
			m.ReadOnly = true
			luns[m.LUN] = m
		}
		return
	}
	for _, first := range luns {
		if first.Disk == m.Disk {
			p.notef("%q had disk %s as both LUN %d and LUN %d; only LUN %[3]d is kept", owner, m.Disk, first.LUN, m.LUN)
			return
		}
	}
	luns[m.LUN] = m
}

// addGrant lets an initiator see luns, beside what it sees through other targets.
func (p *plan) addGrant(host string, allow config.Allow, luns lunMap) {
	g := p.grantOf[allow]
	if g == nil {
		if len(p.grants) >= maxEntries {
			p.notef("initiators beyond the first %d are left out", maxEntries)
			return
		}
		g = &grant{host: host, allow: allow, luns: maps.Clone(luns), targets: 1}
		p.grantOf[allow] = g
		p.grants = append(p.grants, g)
		return
	}
	g.targets++
	if !maps.Equal(g.luns, luns) {
		p.notef("%q had different LUNs on different ports; it now has them all on every port", allow)
		for _, n := range slices.Sorted(maps.Keys(luns)) {
			p.merge(g.luns, allow.String(), luns[n])
		}
	}
}

// sizeText spells a number of bytes as config prints it.
func sizeText(bytes int64) string {
	if bytes <= 0 {
		return ""
	}
	return config.Size(bytes).String()
}

func boolText(b bool) string { return strconv.FormatBool(b) }
