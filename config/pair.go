package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// Pair holds the [pair] table, which makes the target one of two machines, an active one and a standby.
type Pair struct {
	// Machines has the two ends of the link, sorted. It is empty for a target that is no pair.
	Machines []netip.AddrPort
	// KeyFile holds the secret that both machines have.
	KeyFile string
	// LocalDir is for the state of this machine alone.
	LocalDir string
}

// Enabled reports whether the configuration has a [pair] table.
func (p *Pair) Enabled() bool { return len(p.Machines) > 0 }

func pairKeys(p *Pair) keys {
	return keys{
		"machines":  many(&p.Machines, parseMachine),
		"key_file":  one(&p.KeyFile, parseAbsolute),
		"local_dir": one(&p.LocalDir, parseAbsolute),
	}
}

func (p *Pair) settings() []setting {
	return []setting{
		{"machines", set(p.Machines, "unset"), true},
		{"key_file", words(p.KeyFile, "unset"), true},
		{"local_dir", words(p.LocalDir, "unset"), true},
	}
}

func parseMachine(text string) (netip.AddrPort, error) {
	end, err := netip.ParseAddrPort(strings.TrimSpace(text))
	addr := end.Addr().Unmap()
	if err != nil || end.Port() == 0 || addr.IsUnspecified() || addr.IsMulticast() || addr.Zone() != "" {
		return netip.AddrPort{}, fmt.Errorf(`%q is not one machine's IP address and a TCP port, like "192.0.2.1:5560" or "[2001:db8::1]:5560"`, text)
	}
	return netip.AddrPortFrom(addr, end.Port()), nil
}

func (l *loader) readPair(v value) {
	if !v.isTable() {
		v.failf("there is one pair; write [pair], with one pair of brackets")
		return
	}
	p, before := &l.config.Pair, len(l.problems)
	p.LocalDir, l.pairPos = DefaultStateDir, v.pos()
	readTable(v, inPair, pairKeys(p), "machines", "key_file")
	slices.SortFunc(p.Machines, netip.AddrPort.Compare)
	if len(l.problems) == before && (len(p.Machines) != 2 || p.Machines[0] == p.Machines[1]) {
		l.addf(keyPos(v, "machines"), "machines: give two different addresses, this machine's and the other's")
	}
}

// checkPair refuses what makes no sense in a pair.
func (l *loader) checkPair() {
	c := l.config
	if !c.Pair.Enabled() {
		return
	}
	if within(c.Pair.LocalDir, c.StateDir) {
		l.addf(l.pairPos, "a pair needs state_dir on the volume that both machines take turns at, and local_dir (%s) outside it", c.Pair.LocalDir)
	}
	if within(c.Pair.KeyFile, c.StateDir) {
		l.addf(l.pairPos, "key_file is in state_dir, which a standby cannot read; keep a copy on each machine")
	}
	if c.Target.Ceph.Gateway != 0 {
		l.addf(l.pairPos, "gateway is for Ceph; the machines of a pair number their ports by themselves")
	}
	for _, d := range c.Disks {
		if d.Type == TypePassthrough {
			l.addf(d.Pos, "disk %s: the other machine could not go on where a host has left a tape, so a pair passes no device through", d.Name)
		}
		switch d.Kind {
		case StoreRAM:
			l.addf(d.Pos, "disk %s: a RAM disk would lose its data at each failover, so a pair cannot serve one", d.Name)
		case StoreNull:
			l.addf(d.Pos, "disk %s: a pair serves only files and block devices", d.Name)
		case StoreRBD:
			l.addf(d.Pos, "disk %s: Ceph gateways are all active at once, and need no [pair]", d.Name)
		}
	}
}

// within reports whether path is dir or lies under it.
func within(path, dir string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}
