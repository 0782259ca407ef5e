package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/manage"
	"github.com/srptd/srptd/internal/daemon/pool"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
)

// Managed returns the service that makes and changes disks, hosts and maps.
func (d *Daemon) Managed() api.Service { return d.managed }

func (d *Daemon) newManager() *manage.Manager {
	return manage.New(manage.Options{Target: managedTarget{d}, Log: d.log, Step: d.opts.Step, OpenStore: d.openUnserved, OpenPool: func(spec pool.Spec) (pool.Pool, error) {
		cluster := d.opts.Config.Target.Ceph
		return pool.Open(spec, pool.HelperSocket, pool.Options{Step: d.opts.Step, Reflink: d.opts.Reflink, CephConfig: cluster.Config, CephUser: cluster.User, CephKeyring: cluster.Keyring})
	}})
}

// catalogUnder returns the catalog as it would be under some files. A target that serves paths from
// its command line has none, so that a quick trial shows nobody the disks of the usual one.
func (d *Daemon) catalogUnder(files *config.Config) (c *catalog.Catalog, err error) {
	if len(files.Disks) > 0 && files.Disks[0].Bare {
		return c, nil
	}
	if old := d.current.Load().catalog; old != nil {
		c, err = old.Under(files)
	} else {
		c, err = catalog.Load(d.diskEnv.Dir, files)
	}
	if _, disagree := errors.AsType[*config.Error](err); disagree {
		return nil, &admin.RejectedError{Err: err}
	}
	return c, err
}

// activateVolumes has the pools bring back the devices of a generation's disks, before those are first opened.
func (d *Daemon) activateVolumes(g *generation) {
	if g.catalog != nil {
		ctx, cancel := context.WithTimeout(context.Background(), startWait)
		defer cancel()
		d.managed.Activate(ctx, g.catalog)
	}
}

// managedTarget is the daemon as manage.Target.
type managedTarget struct{ d *Daemon }

func (t managedTarget) Catalog() (*catalog.Catalog, error) {
	if err := t.d.requireActive(); err != nil {
		return nil, api.Unavailable.Errorf("%v", err)
	}
	if c := t.d.current.Load().catalog; c != nil {
		return c, nil
	}
	return nil, api.Invalid.Errorf("this target serves the paths of its command line; managed disks need `srptd serve --config FILE`")
}

func (t managedTarget) Disk(name string) *disk.Disk { return t.d.current.Load().named[name] }
func (t managedTarget) Logins() []string            { return t.d.lines.list() }
func (t managedTarget) EndChange()                  { t.d.endChange() }

func (t managedTarget) BeginChange(ctx context.Context) error {
	select {
	case t.d.changing <- struct{}{}:
	case <-t.d.stopping:
		return api.Unavailable.Errorf("%v", t.d.whyNoChange())
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if t.d.isStopping() {
		t.d.endChange()
		return api.Unavailable.Errorf("%v", t.d.whyNoChange())
	}
	return nil
}

func (t managedTarget) SyncDisk(name string) (gone *disk.Disk, err error) {
	d, old := t.d, t.d.current.Load()
	record, found := old.catalog.Disk(name)
	next, k := old, old.named[name]
	switch {
	case found && record.Served():
		entry, _ := record.Entry() // The catalog has checked it.
		next, err = d.withDisk(old, entry)
		if err != nil {
			return nil, fmt.Errorf("disk %s: %w", name, err)
		}
	case k != nil:
		next, gone = old.withoutDisk(k), k
		d.diskEnv.Dir.Release(k.Key())
	}
	links := old.catalog.LinksOfDisk(name)
	for _, link := range links {
		next = next.withHost(link.Host)
	}
	d.current.Store(next)
	if len(links) > 0 {
		d.showHosts(next, func() {})
	} else {
		d.showSameHosts(next)
	}
	return gone, nil
}

func (t managedTarget) SyncHost(name string) <-chan struct{} {
	next, drained := t.d.current.Load().withHost(name), make(chan struct{})
	t.d.current.Store(next)
	if entry := next.cfg.Host(name); entry != nil { // An earlier host of its name may have left a limit.
		t.d.server.SetHostRate(name, rateOf(entry.Limits))
	}
	t.d.showHosts(next, func() { close(drained) })
	t.d.awaitPolicy()
	return drained
}

func (t managedTarget) AddLUN(host string, m config.Mapping) {
	old := t.d.current.Load()
	if old.unitOf(m.Disk) == nil {
		t.SyncHost(host)
		return
	}
	next, cfg := *old, *old.cfg
	next.cfg, cfg.Hosts = &cfg, slices.Clone(cfg.Hosts)
	entry := cfg.Host(host)
	place, _ := slices.BinarySearchFunc(entry.LUNs, m.LUN, func(had config.Mapping, lun config.LUN) int { return cmp.Compare(had.LUN, lun) })
	entry.LUNs = slices.Concat(entry.LUNs[:place], []config.Mapping{m}, entry.LUNs[place:])
	t.d.current.Store(&next)
	t.d.showLUN(&next, host, m)
}

// withDisk returns g with a disk added or changed. Only the newest generation is added to, so its lists can grow in place.
func (d *Daemon) withDisk(g *generation, entry config.Disk) (*generation, error) {
	next, cfg := *g, *g.cfg
	next.cfg = &cfg
	if i, served := g.places[entry.Name]; served {
		cfg.Disks = slices.Clone(cfg.Disks)
		cfg.Disks[i] = entry
		g.disks[i].Want(entry)
		return &next, nil
	}
	key := state.NameKey(entry.Name)
	known, _, _ := d.diskEnv.Dir.Lookup(key) // The disk meets a damaged record again, and reports it.
	k, err := disk.New(&d.diskEnv, entry, key, known)
	if err != nil {
		return nil, err
	}
	next.named, next.places = maps.Clone(g.named), maps.Clone(g.places)
	next.add(k)
	cfg.Disks = append(cfg.Disks, entry)
	return &next, nil
}

func (g *generation) withoutDisk(gone *disk.Disk) *generation {
	next, cfg, i := *g, *g.cfg, g.places[gone.Name()]
	cfg.Disks = slices.Delete(slices.Clone(cfg.Disks), i, i+1)
	next.cfg, next.disks, next.named, next.places = &cfg, nil, map[string]*disk.Disk{}, map[string]int{}
	for _, k := range g.disks {
		if k != gone {
			next.add(k)
		}
	}
	return &next
}

// withHost returns g with a host as the catalog has it now.
func (g *generation) withHost(name string) *generation {
	next, cfg, entry := *g, *g.cfg, g.catalog.HostEntry(name)
	next.cfg, cfg.Hosts = &cfg, slices.Clone(cfg.Hosts)
	switch i := slices.IndexFunc(cfg.Hosts, func(h config.Host) bool { return h.Name == name }); {
	case i >= 0 && entry != nil:
		cfg.Hosts[i] = *entry
	case i >= 0:
		cfg.Hosts = slices.Delete(cfg.Hosts, i, i+1)
	case entry != nil:
		cfg.Hosts = append(cfg.Hosts, *entry)
	}
	return &next
}

// matcherOf returns the function that finds a peer's host among these. It knows nothing of their LUNs.
func matcherOf(hosts ...config.Host) func(srp.Peer) *srp.Host {
	var policy srp.Policy
	for _, entry := range hosts {
		policy.Hosts = append(policy.Hosts, srp.Host{Name: entry.Name, Allow: listOf(entry.Allow, ruleOf)})
	}
	return policy.Matcher()
}

// admittedBy returns the test for the peers that a host's entry admits now.
func (d *Daemon) admittedBy(host string) func(srp.Peer) bool {
	hostOf := matcherOf(d.Config().Hosts...)
	return func(peer srp.Peer) bool {
		found := hostOf(peer)
		return found != nil && found.Name == host
	}
}

func (t managedTarget) Initiators(ctx context.Context) (all []manage.Initiator, err error) {
	status, err := t.d.targetStatus(ctx)
	if err != nil {
		return nil, err
	}
	loggedIn := map[srp.Peer]bool{}
	for _, past := range t.d.ledger.Pasts(func(srp.Peer) bool { return true }) {
		loggedIn[past.Peer] = false
	}
	for _, c := range status.Channels {
		loggedIn[c.Peer] = true
	}
	cfg := t.d.Config()
	hostOf := matcherOf(cfg.Hosts...)
	for peer, now := range loggedIn {
		in := manage.Initiator{Source: sourceText(peer), LoggedIn: now, Matches: func(a config.Allow) bool { return ruleOf(a).Matches(peer) }}
		if host := hostOf(peer); host != nil {
			in.Host = host.Name
			in.Prefers = func(a config.Allow) bool {
				winner := matcherOf(*cfg.Host(host.Name), config.Host{Allow: []config.Allow{a}})(peer)
				return winner == nil || winner.Name != host.Name
			}
		}
		all = append(all, in)
	}
	return all, nil
}

func (t managedTarget) History(host string) manage.History {
	pasts := t.d.ledger.Pasts(t.d.admittedBy(host))
	return manage.History{
		Known:   len(pasts) > 0,
		Windows: slices.ContainsFunc(pasts, func(p ledger.Past) bool { return t.d.isWindows(p.Peer, !p.Peer.Source.IsValid()) }),
		Had: func(lun config.LUN) bool {
			return slices.ContainsFunc(pasts, func(p ledger.Past) bool { return p.Had(scsi.LUN(lun)) })
		},
	}
}

func (t managedTarget) ForgetLUN(host string, lun config.LUN) {
	t.d.ledger.ForgetLUN(t.d.admittedBy(host), scsi.LUN(lun))
}

func (t managedTarget) Pardon() (warnings []string) {
	_ = t.d.ledger.Save() // Status shows a failure, and it is tried again.
	return t.d.pardon()
}
