package importer

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/srptd/srptd/config"
)

type lunMap map[config.LUN]config.Mapping

// grant is what one initiator may see.
type grant struct {
	host  string
	allow config.Allow
	luns  lunMap
	// clashed holds the LUNs that named different disks on different targets.
	clashed map[config.LUN]bool
	targets int
}

// addTarget records an enabled SRP target, which both formats name after a port's GID.
func (p *plan) addTarget(name string) {
	p.targets++
	if port := portOf(name); port == 0 {
		p.unnamedPort = true
	} else if len(p.ports) < maxEntries && !slices.Contains(p.ports, port) {
		p.ports = append(p.ports, port)
	}
}

// portOf returns the GUID of a target's port, or zero if its name does not tell.
func portOf(target string) config.GUID {
	id, err := config.ParseAllow(target)
	if err != nil {
		return 0
	}
	return config.GUID(binary.BigEndian.Uint64(id.ID[8:]))
}

// mapLUN adds an old LUN to luns, if it can be kept.
func (p *plan) mapLUN(luns lunMap, owner string, number int, diskID string, readOnly bool) {
	name := p.diskNames[diskID]
	switch {
	case name == "" && p.hidden[diskID]:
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
		g = &grant{host: host, allow: allow, luns: maps.Clone(luns), clashed: map[config.LUN]bool{}, targets: 1}
		p.grantOf[allow] = g
		p.grants = append(p.grants, g)
		return
	}
	g.targets++
	if !maps.Equal(g.luns, luns) {
		p.notef("%q had different LUNs on different ports; it now has them all on every port", allow)
		for _, n := range slices.Sorted(maps.Keys(luns)) {
			if first, used := g.luns[n]; used && first.Disk != luns[n].Disk {
				// Whichever were kept, the host would find it on one port where the other was.
				p.notef("%q had both %s and %s as LUN %d, on different ports; that LUN is left out, so give each a new number", allow, first.Disk, luns[n].Disk, n)
				delete(g.luns, n)
				g.clashed[n] = true
			}
			if !g.clashed[n] {
				p.merge(g.luns, allow.String(), luns[n])
			}
		}
	}
}
