package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
)

// Reload loads the configuration again and applies all of it, or with an error
// none. It also rereads the size of every store.
func (d *Daemon) Reload(_ context.Context, request admin.ReloadRequest) (admin.Report, error) {
	if err := d.beginCommand(); err != nil {
		return admin.Report{}, err
	}
	defer d.endChange()
	report, err := d.reload(request)
	switch {
	case request.DryRun:
	case err != nil:
		d.reloadFailure.Store(&err)
		d.log.WithField("reason", err.Error()).Error("reload refused; the old configuration stays")
	default:
		d.reloadFailure.Store(nil)
		d.space.Follow()
		for _, change := range report.Changes {
			d.log.WithField("change", change).Info("configuration changed")
		}
		for _, warning := range report.Warnings {
			d.log.WithField("reason", warning).Warn("not as configured")
		}
		d.log.WithField("changes", len(report.Changes)).Info("reloaded")
	}
	return report, err
}

// reload has four steps. Load and check change nothing, prepare changes nothing if it
// fails, and commit cannot fail. A dry run takes the first two, and tries the third.
func (d *Daemon) reload(request admin.ReloadRequest) (report admin.Report, err error) {
	old := d.current.Load()

	// Load.
	cfg, err := d.opts.Load()
	if err != nil {
		return report, &admin.RejectedError{Err: err}
	}
	changes := config.Diff(old.files(), cfg)
	report.Changes = listOf(changes, config.Change.String)

	// Check.
	if keys := changes.RestartKeys(); len(keys) > 0 {
		advice := "; for keys such as pollers and memory_limit, `srptd upgrade` does as well"
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "disk.") }) {
			advice = "" // An upgrade refuses these too.
		}
		return report, admin.Reject("nothing was applied: changing %s needs a restart%s", strings.Join(keys, ", "), advice)
	}
	if d.requireActive() != nil {
		rest, err := d.reloadStandby(cfg, request)
		if err != nil {
			return admin.Report{}, err
		}
		return merge(report, rest), nil
	}
	next, err := d.plan(cfg)
	if err != nil {
		return admin.Report{}, err
	}
	report.Changes = listOf(config.Diff(old.asPlaced(next), next.cfg), config.Change.String) // with what follows for managed hosts
	dangers := d.dangers(old, next, request.Force)
	if len(dangers) > 0 && !request.Force {
		return admin.Report{}, refusal(dangers)
	}
	for _, danger := range dangers {
		report.Changes = append(report.Changes, "forced: "+danger.what)
	}
	report.Changes = append(report.Changes, d.cutOff(next)...)
	report.Warnings = append(d.idleMarks(cfg), missingPools(old.files(), cfg)...)
	if next.catalog != nil {
		report.Warnings = append(report.Warnings, next.catalog.Problems()...)
	}
	if request.DryRun {
		if err := d.tryListeners(cfg); err != nil {
			return admin.Report{}, err
		}
		return merge(report, d.preview(old, next, request.Force)), nil
	}

	// Prepare.
	if err := d.switchListeners(cfg); err != nil {
		return admin.Report{}, err
	}

	// Commit.
	return merge(report, d.commit(old, next, request.Force)), nil
}

func merge(a, b admin.Report) admin.Report {
	return admin.Report{Changes: append(a.Changes, b.Changes...), Warnings: append(a.Warnings, b.Warnings...)}
}

// tryListeners fails if switchListeners would.
func (d *Daemon) tryListeners(cfg *config.Config) error {
	metrics, err := d.bindMetrics(cfg)
	if err != nil {
		return err
	}
	metrics.close()
	if err := d.overTCP.Prepare(cfg, d.Config().API.Listen); err != nil {
		return err
	}
	d.overTCP.Discard()
	return d.fabric.CheckListen(listenConfig(&cfg.Target))
}

// switchListeners listens where cfg says, for hosts, scrapes and the API, or changes nothing.
func (d *Daemon) switchListeners(cfg *config.Config) error {
	if d.isStopping() {
		return errStopping
	}
	if err := d.overTCP.Prepare(cfg, d.Config().API.Listen); err != nil {
		return err
	}
	defer d.overTCP.Discard()
	metrics, err := d.bindMetrics(cfg)
	if err != nil {
		return err
	}
	if err := d.listen(cfg); err != nil {
		metrics.close()
		return err
	}
	d.switchMetrics(cfg, metrics)
	d.overTCP.Commit(d.gate, d.log)
	return nil
}

// commit puts a generation in force. Disks open before hosts are shown them, and close after hosts have lost them.
func (d *Daemon) commit(old, next *generation, force bool) (report admin.Report) {
	before := shapesOf(old)
	next.claims.Apply()
	report = d.restoreState()
	for i, k := range next.disks {
		k.Want(next.cfg.Disks[i])
	}
	d.putInForce(next)

	failures := d.reconcile(next.disks)
	if force {
		d.ledger.Allow(next.offers(next.plannedOrLabelID))
	}
	drained := make(chan struct{})
	d.applyPolicy(next, func() { close(drained) })
	if force {
		report.Warnings = append(report.Warnings, d.pardon()...)
	}
	gone := old.without(next)
	unclosed := d.retire(gone, drained)
	if len(unclosed) == 0 && len(gone) > 0 && len(failures) > 0 {
		// A disk that was renamed has been waiting for its own store.
		failures = d.reconcile(next.disks)
	}

	report.Warnings = slices.Concat(report.Warnings, unclosed, listOf(failures, error.Error))
	for _, k := range next.disks {
		report.Changes = append(report.Changes, before.changeOf(k, k.Shape())...)
		report.Warnings = append(report.Warnings, troublesOf(k)...)
	}
	for _, clash := range d.ledger.Clashes(next.offers(labelID)) {
		report.Warnings = append(report.Warnings, clash.Withheld())
	}
	return report
}

// putInForce applies all of a generation but its disks and hosts.
func (d *Daemon) putInForce(next *generation) {
	d.current.Store(next)
	ConfigureLog(d.log, next.cfg)
	d.agent.Update(d.discovery(next.cfg))
	d.followFabric()
	if d.pair != nil {
		d.pair.Configure(next.files())
	}
}

// retire closes disks that have left the configuration, once drained says that hosts have lost them.
// What takes too long goes on in the background.
func (d *Daemon) retire(gone []*disk.Disk, drained <-chan struct{}) (warnings []string) {
	// Each disk waits for its own commands, so one that hangs need not keep the others open.
	warnings = d.awaitDrain(drained)
	wait := storeWait
	if hung, _ := d.sortOutHung(gone); len(warnings) > 0 || len(hung) > 0 {
		wait = briefWait // The operator has waited long enough.
	}
	d.removed.Add(len(gone))
	d.closing.add(gone)
	failures := d.eachDisk(gone, func(k *disk.Disk) error {
		defer d.removed.Done()
		defer d.closing.remove(k)
		err := k.Retire()
		if err != nil {
			d.log.WithField("reason", err.Error()).Error("a removed disk did not close cleanly")
		}
		return err
	}, wait)
	d.closing.markOverdue()
	return append(warnings, listOf(failures, error.Error)...)
}

// shapes are those of some disks at one time.
type shapes map[*disk.Disk]disk.Shape

func shapesOf(g *generation) shapes {
	all := shapes{}
	for _, k := range g.disks {
		all[k] = k.Shape()
	}
	return all
}

// changeOf says how a disk's store has changed it, which the difference of two configurations does not show.
func (s shapes) changeOf(k *disk.Disk, now disk.Shape) (changes []string) {
	was, known := s[k]
	if known && was.State != now.State {
		changes = append(changes, fmt.Sprintf("disk %s: state changes from %s to %s", k.Name(), was.State, now.State))
	}
	if known && was.Size != now.Size && was.Size != 0 && now.State == admin.DiskOnline {
		changes = append(changes, fmt.Sprintf("disk %s: capacity changes from %s to %s", k.Name(), config.Size(was.Size), config.Size(now.Size)))
	}
	return changes
}
