package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/pair"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/host/addtarget"
)

// These checks find, while the old process can still serve on, whatever would keep the new one from serving.

// isFixed reports whether no upgrade applies a key. Identities are judged by what hosts would be shown instead, where that is known.
func (t *takeover) isFixed(key string) bool {
	return slices.Contains([]string{"state_dir", "target.gateway", "pair.machines", "pair.local_dir"}, key) ||
		strings.HasSuffix(key, ".physical_block_size") || t.cfg.Pair.Enabled() && (key == "target.guid" || key == "target.id_ext")
}

const putItBack = "; put it back, or restart srptd once no host uses what it changes"

// check does to the new configuration what a reload would, in a daemon of its own that only reads the state directory.
func (t *takeover) check() (err error) {
	for _, key := range config.Diff(t.offer.Config, t.cfg).RestartKeys() {
		if t.isFixed(key) {
			return admin.Reject("an upgrade cannot change %s%s", key, putItBack)
		}
	}
	dry := newDaemon(t.opts)
	dry.state = state.Inspect(t.cfg.StateDir)
	if t.cfg.Pair.Enabled() {
		err = t.checkPair(dry)
	} else {
		err = t.checkTarget(dry)
	}
	if err != nil || t.cfg.Pair.Enabled() && !t.offer.Active {
		return err // A standby has no disks of its own.
	}
	dry.ledger, err = ledger.Inspect(dry.state)
	if err != nil {
		return err
	}
	dry.setDiskEnv()
	old, next, err := dry.planSuccession(t.offer.Config, t.cfg)
	if err != nil {
		return err
	}
	if err := t.checkDisks(dry, old, next); err != nil {
		return err
	}
	return t.checkLosses(old, next)
}

// checkLosses refuses what a reload would do unasked, since whoever upgrades may not know that the file is half edited.
func (t *takeover) checkLosses(old, next *generation) error {
	const remedy = "; if that is meant, apply it first with `srptd reload`"
	for _, entry := range old.cfg.Disks {
		if entry.Kind == config.StoreRAM && next.entry(entry.Name).Path != entry.Path {
			return admin.Reject("disk %s would lose its data, which is in memory%s", entry.Name, remedy)
		}
	}
	for _, entry := range old.cfg.Disks {
		if entry.Pos == catalog.Source && next.named[entry.Name] == nil {
			return admin.Reject("the new program finds no record of disk %s that it can read in the catalog; see `srptd status`", entry.Name)
		}
	}
	policy := next.policy(nil)
	hostOf := policy.Matcher()
	for _, peer := range t.offer.LoggedIn {
		if hostOf(peer) == nil {
			return admin.Reject("the host at %s is logged in, and would be cut off%s", sourceText(peer), remedy)
		}
	}
	return nil
}

func (t *takeover) checkTarget(dry *Daemon) error {
	if err := dry.readTarget(t.cfg); err != nil && !errors.Is(err, state.ErrInspecting) { // That one would have made a new GUID.
		return err
	}
	if dry.guid != t.offer.GUID || dry.idExt != t.offer.IDExt {
		return admin.Reject("an upgrade cannot change the target's guid or id_ext%s", putItBack)
	}
	return checkPorts(dry.state)
}

func (t *takeover) checkPair(dry *Daemon) error {
	local := state.Inspect(t.cfg.Pair.LocalDir)
	_, err := ledger.Inspect(local)
	err = cmp.Or(err, pair.Check(t.cfg, local), checkPorts(local))
	if err != nil || !t.offer.Active {
		return err
	}
	_, err = dry.state.Pair()
	return cmp.Or(err, dry.loadBlocked())
}

// checkPorts reads the numbers of the ports, without which every login is refused.
func checkPorts(dir *state.Dir) error {
	_, err := dir.PortID(0, 1) // No adapter has this GUID, so it would be given a number.
	if errors.Is(err, state.ErrInspecting) {
		return nil
	}
	return err
}

func (t *takeover) checkDisks(dry *Daemon, old, next *generation) error {
	const force = "apply that part first with `srptd reload --force`"
	for _, k := range old.without(next) {
		if legacy := t.legacies[k.Name()]; legacy != nil && legacy.Deleted {
			return admin.Reject("removing disk %s would lose its data, since its file is deleted; rescue it as `srptd status` says, or %s", k.Name(), force)
		}
	}
	failures, answered := askDisks(next.disks, func(k *disk.Disk) error {
		legacy := t.legacies[k.Name()]
		if legacy == nil {
			return nil
		}
		record, damage := next.claims.Disk(k.Key())
		return k.CheckSuccession(legacy.Bequest, next.entry(k.Name()), record, damage)
	}, storeWait, nil)
	for i, k := range next.disks {
		if !answered[i] {
			return fmt.Errorf("disk %s: its store is not answering", k.Name())
		}
		if failures[i] != nil {
			return admin.Reject("disk %s: %w", k.Name(), failures[i])
		}
	}
	if dangers := dry.passingLUNs(old, next, false); len(dangers) > 0 {
		return admin.Reject("%s; %s and %s", dangers[0].what, dangers[0].instead, force)
	}
	return nil
}

// checkReachable refuses to log hosts out that could not come back.
func (t *takeover) checkReachable() error {
	lines := listOf(t.paths(), addtarget.Line.String)
	for _, line := range t.offer.InUse {
		if !slices.Contains(lines, line) {
			why := cmp.Or(t.fabric.Err(), errors.New("check listen, native, ports and pkeys, or apply them first with `srptd reload`"))
			return admin.Reject("hosts could no longer log in with %s: %w", line, why)
		}
	}
	return nil
}
