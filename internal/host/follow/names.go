package follow

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const linkDir = "/dev/disk/by-srptd"

// A nameClaim says that a target has called a disk by a name. Claims outlast a reboot, so
// that a name does not lead to the disk of whichever target is up, or answers first.
type nameClaim struct {
	Name   string `json:"name"` // as escapeName returns it
	WWID   string `json:"wwid"`
	Target string `json:"target"`
}

func (c nameClaim) String() string { return c.WWID + " of " + c.Target }

func (c nameClaim) sameDisk(other nameClaim) bool {
	return c.WWID == other.WWID && c.Target == other.Target
}

func (m *Machine) claimOf(d device, name string) nameClaim {
	return nameClaim{escapeName(name), m.wwid(d), m.targetOf(d.login)}
}

var partitionSuffix = regexp.MustCompile(`-(part\d+)$`)

// escapeName turns a target's text into one file name that udev takes as it is, and that
// differs from every other name's and from their partitions'. It returns nothing if that is too long.
func escapeName(name string) string {
	const maxLength = 240 // with room for "-partN" in a file name
	var out strings.Builder
	for len(name) > 0 {
		r, size := utf8.DecodeRuneInString(name)
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_:@+", r) || out.Len() > 0 && strings.ContainsRune(".-", r) {
			out.WriteRune(r)
		} else {
			for _, b := range []byte(name[:size]) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
		}
		name = name[size:]
	}
	escaped := partitionSuffix.ReplaceAllString(out.String(), `\x2d$1`)
	if len(escaped) > maxLength {
		return ""
	}
	return escaped
}

// In a nameTable the first claim to a name has it.
type nameTable []nameClaim

func (t nameTable) ownerOf(name string) (owner nameClaim, found bool) {
	at := slices.IndexFunc(t, func(c nameClaim) bool { return c.Name == name })
	if at < 0 {
		return nameClaim{}, false
	}
	return t[at], true
}

// links returns the link of each WWID that has one.
// Of the names that several gateways give one disk, the first in the alphabet counts.
func (t nameTable) links() map[string]string {
	links, taken := map[string]string{}, map[string]bool{}
	for _, c := range t {
		if !taken[c.Name] && (links[c.WWID] == "" || c.Name < links[c.WWID]) {
			links[c.WWID] = c.Name
		}
		taken[c.Name] = true
	}
	return links
}

func (m *Machine) namesPath() string { return filepath.Join(m.stateDir, "names.json") }

// changeNames saves a change to the table, and has udev look again at the disks whose link it changes.
func (m *Machine) changeNames(ctx context.Context, change func(nameTable) nameTable) (nameTable, error) {
	unlock, err := m.lock(ctx, namesLock)
	if err != nil {
		return nil, err
	}
	defer unlock()
	before, err := load[nameTable](m.namesPath())
	if err != nil {
		return nil, err
	}
	after := change(slices.Clone(before))
	if slices.Equal(before, after) {
		return after, nil
	}
	if err := save(m.namesPath(), after); err != nil {
		return nil, err
	}
	old, now := before.links(), after.links()
	for _, d := range m.devices(m.logins()...) {
		if wwid := m.wwid(d); old[wwid] != now[wwid] {
			m.announce(m.blockOf(d))
			m.announce(m.mapOf(d))
		}
	}
	return after, nil
}

func (m *Machine) announce(whole block) {
	if whole == "" {
		return
	}
	for _, b := range m.withPartitions(whole) {
		_ = m.write(filepath.Join(m.blockDir(b), "uevent"), "change") // It fails only if the device has just gone.
	}
}

// claimNames records what targets call their disks. A target may rename a disk, and may
// give the name of one that this host has no device of to another.
func (m *Machine) claimNames(ctx context.Context, claims []nameClaim) (nameTable, error) {
	claims = slices.DeleteFunc(slices.Clone(claims), func(c nameClaim) bool { return c.Name == "" || c.WWID == "" })
	return m.changeNames(ctx, func(t nameTable) nameTable {
		for _, c := range claims {
			superseded := func(old nameClaim) bool {
				return old.Name == c.Name && old.Target == c.Target && old.WWID != c.WWID && m.pathsByWWID()[old.WWID] == nil
			}
			if !slices.Contains(t, c) {
				// It ranks with the same disk's claim, or the one that it replaces, so that no rival moves up.
				at := slices.IndexFunc(t, func(old nameClaim) bool { return superseded(old) || old.Name == c.Name && old.WWID == c.WWID })
				if at < 0 {
					at = len(t)
				}
				t = slices.Insert(t, at, c)
			}
			t = slices.DeleteFunc(t, func(old nameClaim) bool { return superseded(old) || old.sameDisk(c) && old.Name != c.Name })
		}
		return t
	})
}

// releaseNames drops the chosen claims, unless the host still has a device of the disk.
func (m *Machine) releaseNames(ctx context.Context, chosen func(nameClaim) bool) error {
	_, err := m.changeNames(ctx, func(t nameTable) nameTable {
		present := m.pathsByWWID()
		return slices.DeleteFunc(t, func(c nameClaim) bool { return present[c.WWID] == nil && chosen(c) })
	})
	return err
}

// ForgetNames frees the names of all disks that the host has no device of.
func (m *Machine) ForgetNames(ctx context.Context) (report Report, err error) {
	var forgotten Report
	err = m.releaseNames(ctx, func(c nameClaim) bool {
		forgotten.changed("%s/%s: no longer kept for %s", linkDir, c.Name, c)
		return true
	})
	if err != nil {
		return report, err
	}
	return forgotten, nil
}

// ErrNoPaths is the error of Link for a multipath map that has lost every path.
var ErrNoPaths = errors.New("the map has no path to take its name from")

// Link returns the name under /dev/disk/by-srptd for a disk, a multipath map or a partition of either,
// given by its kernel name. It returns nothing for one that is to have none.
func (m *Machine) Link(ctx context.Context, name string) (string, error) {
	b, partition := block(filepath.Base(name)), 0
	if number := readNumber(m.blockDir(b), "partition"); number != 0 {
		dir, _ := filepath.EvalSymlinks(m.blockDir(b))
		b, partition = block(filepath.Base(filepath.Dir(dir))), int(number)
	} else if maps := m.related(b, "slaves"); m.mapPartition(b) != 0 && len(maps) == 1 {
		b, partition = maps[0], m.mapPartition(b)
	}
	paths := []block{b}
	if m.isMap(b) {
		paths = m.related(b, "slaves")
	}
	if len(paths) == 0 {
		return "", ErrNoPaths
	}
	d, ok := m.deviceOf(paths[0])
	if !ok || !m.isSrptd(d) {
		return "", nil
	}
	// These are not worth a link. The next rescan does both again, and reports a failure.
	_ = m.note(ctx, d)
	if m.isMap(b) && partition == 0 {
		_ = m.tune(ctx, &Report{})
	}
	var claims []nameClaim
	// A disk that cannot be asked, or whose LUN has passed to another, keeps the name that it had.
	if label, err := m.labelOf(d); err == nil {
		if another, err := m.isAnotherDisk(d); err == nil && !another {
			claims = append(claims, m.claimOf(d, label.name))
		}
	}
	table, err := m.claimNames(ctx, claims)
	link := table.links()[m.wwid(d)]
	if link != "" && partition != 0 {
		link += fmt.Sprint("-part", partition)
	}
	return link, err
}
