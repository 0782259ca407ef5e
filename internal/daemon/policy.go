package daemon

import (
	"cmp"
	"maps"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

func ruleOf(allow config.Allow) srp.Rule {
	return srp.Rule{Any: allow.Kind == config.AllowAny, Prefix: allow.Prefix, GUID: srp.GUID(allow.GUID), ID: allow.ID}
}

func rateOf(limits config.Limits) scsi.Rate {
	return scsi.Rate{CommandsPerSecond: int64(limits.IOPS), BytesPerSecond: int64(limits.Bandwidth)}
}

// applyPolicy gives the target a generation's hosts and limits, and calls done as srp.Target.SetPolicy does.
func (d *Daemon) applyPolicy(g *generation, done func()) {
	for _, entry := range g.cfg.Disks {
		g.named[entry.Name].Unit().SetRate(rateOf(entry.Limits))
	}
	for _, entry := range g.cfg.Hosts {
		d.server.SetHostRate(entry.Name, rateOf(entry.Limits))
	}
	if len(g.cfg.Hosts) == 0 {
		d.log.Warn(nobodyAllowed(g.cfg))
	}
	d.showHosts(g, done)
}

// showHosts is applyPolicy for a generation whose limits are in force.
func (d *Daemon) showHosts(g *generation, done func()) {
	d.policyMu.Lock()
	defer d.policyMu.Unlock()
	d.shown = g
	d.setPolicyLocked(done)
}

// showSameHosts is for a generation that differs from the last only in disks that no host has.
func (d *Daemon) showSameHosts(g *generation) {
	d.policyMu.Lock()
	defer d.policyMu.Unlock()
	d.shown = g
	if d.pair != nil {
		d.pair.Changed()
	}
}

// showLUN is showHosts and awaitPolicy for a generation that differs from the last in one more LUN, whose disk hosts may be shown.
func (d *Daemon) showLUN(g *generation, host string, m config.Mapping) {
	d.policyMu.Lock()
	d.shown = g
	k, lun, offer, done := g.named[m.Disk], scsi.LUN(m.LUN), d.offered[host], make(chan struct{})
	seen := state.SeenDisk{ID: labelID(k), Name: m.Disk}
	d.target.AddLUN(host, lun, scsi.Mapping{Disk: k.Unit(), ReadOnly: m.ReadOnly || g.entry(m.Disk).ReadOnly},
		func(peer srp.Peer) bool { return d.ledger.ShowMore(peer, host, lun, seen) },
		func() {
			offer[lun] = seen
			close(done)
		})
	if d.pair != nil {
		d.pair.Changed()
	}
	d.policyMu.Unlock()
	select {
	case <-done:
	case <-d.stopping:
	}
}

// awaitPolicy returns once the last policy is set, since the control loop works in order. The
// policy's own done would also wait for commands in stores.
func (d *Daemon) awaitPolicy() { d.disconnect(func(string, srp.Peer) bool { return false }) }

// setPolicyLocked puts the ledger between each initiator and the LUNs of its host.
func (d *Daemon) setPolicyLocked(done func()) {
	policy, offers := d.shown.policy(*d.blocked.Load()), d.shown.offersByHost(labelID)
	policy.LUNs = func(peer srp.Peer, host *srp.Host) scsi.LUNMap {
		withheld := d.ledger.Show(peer, host.Name, offers[host.Name])
		if len(withheld) == 0 {
			return host.LUNs
		}
		luns := maps.Clone(host.LUNs)
		for _, clash := range withheld {
			delete(luns, clash.LUN)
		}
		return luns
	}
	d.offered = offers
	d.target.SetPolicy(policy, done)
	if d.pair != nil && d.shown.mirrored == nil {
		d.pair.Changed()
	}
}

// relabeled implements disk.Env.Relabeled.
func (d *Daemon) relabeled(k *disk.Disk) {
	d.policyMu.Lock()
	shown := d.shown != nil && d.shown.named[k.Name()] == k
	if shown && d.pair == nil && d.shown.catalog != nil {
		shown = len(d.shown.catalog.LinksOfDisk(k.Name())) > 0 // A new disk costs the hosts nothing.
	}
	if shown {
		d.setPolicyLocked(func() {})
	}
	d.policyMu.Unlock()
	if shown {
		d.awaitPolicy()
	}
}

// giveUp implements disk.Env.GiveUp.
func (d *Daemon) giveUp(id state.DiskID, force bool) error {
	if peer, held := d.ledger.Holder(id); held && !force {
		return admin.Reject("the host at %s may still hold it as the old disk, and would write to the new one; delete the device on every host, then add --force", sourceText(peer))
	}
	d.ledger.Forget(id)
	return nil
}

func nobodyAllowed(cfg *config.Config) string {
	if len(cfg.Files) == 0 {
		return "nobody is allowed to log in; add --allow WHO"
	}
	return "nobody is allowed to log in; add a [[host]] to the configuration, or run `srptd host create`"
}

// stateDir is for the start, and for those who hold changing while the daemon is active.
func (d *Daemon) stateDir() *state.Dir { return cmp.Or(d.diskEnv.Dir, d.state) }

func (d *Daemon) loadBlocked() error {
	blocked, err := d.stateDir().Blocked()
	if err == nil {
		d.blocked.Store(&blocked)
	}
	return err
}

// policy takes each of blocked as the name of a host, or else as an address or ID.
func (g *generation) policy(blocked []string) srp.Policy {
	target := &g.cfg.Target
	policy := srp.Policy{
		MaxNexuses: target.MaxHosts, MaxChannels: target.MaxChannels, PathChannels: target.ChannelsPerPath,
		Credits: target.Credits, LoginRate: target.LoginRate,
	}
	// Disks and policy change one after the other. So that no write slips in between
	// that neither configuration allows, the policy says what the disks do too.
	readOnly := map[string]bool{}
	for i := range g.cfg.Disks {
		if entry := &g.cfg.Disks[i]; entry.ReadOnly {
			readOnly[entry.Name] = true
		}
	}
	for _, entry := range g.cfg.Hosts {
		host := srp.Host{Name: entry.Name, LUNs: make(scsi.LUNMap, len(entry.LUNs)), Blocked: slices.Contains(blocked, entry.Name)}
		for _, allow := range entry.Allow {
			host.Allow = append(host.Allow, ruleOf(allow))
		}
		for _, m := range entry.LUNs {
			if unit := g.unitOf(m.Disk); unit != nil {
				host.LUNs[scsi.LUN(m.LUN)] = scsi.Mapping{Disk: unit, ReadOnly: m.ReadOnly || readOnly[m.Disk]}
			}
		}
		policy.Hosts = append(policy.Hosts, host)
	}
	for _, who := range blocked {
		if allow, err := config.ParseAllow(who); err == nil && g.cfg.Host(who) == nil {
			policy.Blocked = append(policy.Blocked, ruleOf(allow))
		}
	}
	return policy
}

// unitOf returns nil for a disk that no host may be shown yet.
func (g *generation) unitOf(name string) *scsi.Disk {
	if k := g.named[name]; k != nil && !k.Label().Hidden {
		return k.Unit()
	}
	return g.mirrored[name].unit
}

// labelID is the ID under which hosts see a disk, or "" if they cannot know it yet.
func labelID(k *disk.Disk) state.DiskID {
	if label := k.Label(); !label.Hidden {
		return label.ID
	}
	return ""
}

func (g *generation) offersByHost(idOf func(*disk.Disk) state.DiskID) map[string]ledger.Offer {
	offers := make(map[string]ledger.Offer, len(g.cfg.Hosts))
	for _, entry := range g.cfg.Hosts {
		offer := make(ledger.Offer, len(entry.LUNs))
		for _, m := range entry.LUNs {
			id := g.mirrored[m.Disk].ID
			if k := g.named[m.Disk]; k != nil {
				id = idOf(k)
			}
			offer[scsi.LUN(m.LUN)] = state.SeenDisk{ID: id, Name: m.Disk}
		}
		offers[entry.Name] = offer
	}
	return offers
}

// offers counts blocked hosts too, since they are unblocked without a reload.
func (g *generation) offers(idOf func(*disk.Disk) state.DiskID) ledger.Offers {
	policy, byHost := g.policy(nil), g.offersByHost(idOf)
	hostOf := policy.Matcher()
	return func(peer srp.Peer) (string, ledger.Offer) {
		if host := hostOf(peer); host != nil {
			return host.Name, byHost[host.Name]
		}
		return "", nil
	}
}
