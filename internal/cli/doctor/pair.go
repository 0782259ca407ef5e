package doctor

import (
	"net/netip"
	"slices"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/pair"
)

// checkPair looks at what the next start needs. A daemon that is running reports on the link itself.
func (e *exam) checkPair() {
	cfg, before := &e.Config.Pair, len(e.Findings)
	if !cfg.Enabled() {
		return
	}
	if _, err := pair.ReadKey(e.path(cfg.KeyFile)); err != nil {
		e.add(Failure, "ls -l "+quote(cfg.KeyFile), "%v", err)
	}
	links, err := e.Interfaces()
	isOwn := func(end netip.AddrPort) bool {
		return end.Addr().IsLoopback() || slices.ContainsFunc(links, func(link Interface) bool { return slices.Contains(link.Addrs, end.Addr()) })
	}
	if err == nil && !slices.ContainsFunc(cfg.Machines, isOwn) {
		e.add(Failure, "ip address  # then bring the link's interface up, or correct machines in [pair]",
			"neither %s nor %s is an address of this machine", cfg.Machines[0].Addr(), cfg.Machines[1].Addr())
	}
	if len(e.Findings) == before {
		e.ok("the key can be read, and one end of the link is this machine's")
	}
}

// standsBy reports whether the stores and the state directory may be the other machine's, and so must be left alone.
func (e *exam) standsBy() bool {
	if e.Daemon == nil {
		return e.Config.Pair.Enabled()
	}
	return e.Daemon.Pair != nil && e.Daemon.Pair.Role == admin.RoleStandby
}
