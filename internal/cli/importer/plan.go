package importer

import (
	"fmt"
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
	// marks holds the different ALUA states that disks had on each port.
	marks map[config.GUID][]portMark

	disks []disk
	// diskNames maps the old target's name of a disk to ours.
	diskNames map[string]string
	// hidden holds the old names of placeholders, which hosts never saw.
	hidden  map[string]bool
	grants  []*grant
	grantOf map[config.Allow]*grant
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
	id, name  string
	kind      config.DiskType
	removable bool
	comment   string
	// path is a file or device; store is "ram:" or "null:" instead.
	path, store string
	size        string
	blockSize   string
	// physicalBlock is the physical block size that hosts were told.
	physicalBlock    string
	keepReservations bool
	readOnly         bool
	cache            config.CacheMode
	direct           config.Switch
	thin             string

	vendor, model, serial, naa, eui64, t10 string
}

func newPlan(opts Options) *plan {
	return &plan{
		opts: opts, diskNames: map[string]string{}, hidden: map[string]bool{}, grantOf: map[config.Allow]*grant{},
		taken: map[setting]bool{}, noted: map[string]bool{}, marks: map[config.GUID][]portMark{},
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
	switch old.store {
	case "null:":
		p.notef("disk %q discards all that is written to it, as it did before; remove it unless it is for benchmarks", old.name)
	case "ram:":
		p.notef("disk %q is in memory, so it starts empty", old.name)
	}
	name := p.uniqueName("disk", old.name)
	d.settings[0].value = name
	d.settings = append(d.settings, p.identity(old)...)
	p.diskNames[old.id] = name
	p.disks = append(p.disks, d)
}

// leaveOutStandby is for a disk that another machine was serving. Two srptds on
// one store would share neither their caches nor their reservations.
func (p *plan) leaveOutStandby(name string) {
	p.notef("disk %q is left out: this machine was its standby, and srptd would serve it at once; import on the active machine", name)
}

const oneMachine = "only one machine may run srptd on its store at a time"

// storage returns the settings without which the disk must not be served.
func (p *plan) storage(old oldDisk) (d disk, problem string) {
	path := setting{"path", filepath.Clean(old.path)}
	switch {
	case len(p.disks) >= maxEntries:
		return d, fmt.Sprintf("there are more than %d", maxEntries)
	case p.diskNames[old.id] != "":
		return d, "it is defined twice"
	case old.kind == config.TypeCDROM && old.path == "":
		d.settings = []setting{{"name", "new"}, {"type", string(old.kind)}}
	case old.store != "":
		d.settings = []setting{{"name", "new"}, {"path", old.store}, {"size", old.size}}
	case !filepath.IsAbs(old.path) || old.path != strings.TrimSpace(old.path) || !isText(old.path):
		return d, fmt.Sprintf("its path %q is not an absolute path in plain text", old.path)
	case p.taken[path] && old.kind != config.TypeCDROM:
		return d, fmt.Sprintf("another disk already has its path %q", old.path)
	case old.kind != config.TypeDisk:
		d.comment, d.settings = old.comment, []setting{{"name", "new"}, {"type", string(old.kind)}, {"path", old.path}}
	default:
		// The old target served the bytes as they are, so a header that looks like a
		// container's was written by a host, and converting it would harm that host.
		d.settings = []setting{{"name", "new"}, {"path", old.path}, {"format", "raw"}}
		// The size is only a comment: as a key it would create a blank file if the
		// volume is not mounted, and hosts would know that by the old disk's WWID.
		if old.size != "" {
			d.comment = fmt.Sprintf("This disk had %s. srptd serves the whole file, which should be as long.", old.size)
		}
		if problem := p.checkLength(old); problem != "" {
			return d, problem
		}
	}
	d.settings = append(d.settings, setting{"block_size", old.blockSize}, setting{"physical_block_size", old.physicalBlock},
		setting{"cache", string(old.cache)}, setting{"direct", string(old.direct)}, setting{"thin", old.thin})
	if old.readOnly {
		d.settings = append(d.settings, setting{"read_only", "true"})
	}
	if old.removable {
		d.settings = append(d.settings, setting{"removable", "true"})
	}
	if old.keepReservations {
		d.settings = append(d.settings, setting{"keep_reservations", "true"})
	}
	d.settings = slices.DeleteFunc(d.settings, func(s setting) bool { return s.value == "" })
	_, problem = check(d.settings...)
	if problem == "" && old.kind != config.TypeCDROM { // An ISO file may be in several drives.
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
		return fmt.Sprintf("its file is shorter than the disk was; if it is the right file, extend it with truncate -s '>%d' FILE, and import again", int64(size))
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

// sizeText spells a number of bytes as config prints it.
func sizeText(bytes int64) string {
	if bytes <= 0 {
		return ""
	}
	return config.Size(bytes).String()
}

func boolText(b bool) string { return strconv.FormatBool(b) }
