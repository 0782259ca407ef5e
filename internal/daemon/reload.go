package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
)

// Reload loads the configuration again and applies all of it, or with an error
// none. It also rereads the size of every store.
func (d *Daemon) Reload(_ context.Context, request admin.ReloadRequest) (admin.Report, error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	report, err := d.reload(request.DryRun)
	switch {
	case request.DryRun:
	case err != nil:
		d.reloadFailure.Store(&err)
		d.log.WithField("reason", err.Error()).Error("reload refused; the old configuration stays")
	default:
		d.reloadFailure.Store(nil)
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

func (d *Daemon) reload(dryRun bool) (report admin.Report, err error) {
	if d.stopped {
		return report, errStopping
	}
	cfg, err := d.opts.Load()
	if err != nil {
		return report, &admin.RejectedError{Err: err}
	}
	old := d.current.Load()
	changes := config.Diff(old.cfg, cfg)
	for _, change := range changes {
		report.Changes = append(report.Changes, change.String())
	}
	if keys := changes.RestartKeys(); len(keys) > 0 {
		return report, reject("nothing was applied: changing %s needs a restart", strings.Join(keys, ", "))
	}
	if dryRun {
		return report, nil
	}
	next, err := d.stage(cfg)
	if err != nil {
		return admin.Report{}, err
	}
	report.Warnings = d.commit(old, next)
	return report, nil
}

// stage does every part of a reload that can fail, or none.
func (d *Daemon) stage(cfg *config.Config) (*generation, error) {
	next, err := d.prepare(cfg)
	if err != nil {
		return nil, err
	}
	metrics, err := d.bindMetrics(cfg)
	if err == nil {
		err = d.listen(cfg)
	}
	if err != nil {
		metrics.close()
		d.unprepare(next)
		return nil, err
	}
	d.switchMetrics(cfg, metrics)
	return next, nil
}

// prepare claims the identities of a configuration's disks, and makes those that
// are new. No store is touched, and unprepare undoes it.
func (d *Daemon) prepare(cfg *config.Config) (*generation, error) {
	old, next := d.current.Load(), &generation{cfg: cfg, named: map[string]*disk{}}
	for _, k := range old.disks {
		if cfg.Disk(k.name) == nil {
			d.state.Release(k.key) // Another disk may take over its identity.
		}
	}
	for _, entry := range cfg.Disks {
		k, err := d.claim(old.named[entry.Name], entry)
		if err != nil {
			d.unprepare(next)
			return nil, err
		}
		next.disks, next.named[entry.Name] = append(next.disks, k), k
	}
	return next, nil
}

// claim returns the disk for an entry: k, or a new one if k is nil. A damaged
// record stops only that disk, and is reported when it is opened.
func (d *Daemon) claim(k *disk, entry config.Disk) (_ *disk, err error) {
	if k == nil {
		if k, err = d.newDisk(entry); err != nil {
			return nil, fmt.Errorf("disk %s: %w", entry.Name, err)
		}
	}
	if _, err = d.state.Claim(k.key, pinsOf(entry)); err == nil || errors.Is(err, state.ErrDamaged) || errors.Is(err, state.ErrNewer) {
		return k, nil
	}
	err = fmt.Errorf("disk %s: %w", entry.Name, err)
	_, duplicate := errors.AsType[*state.DuplicateError](err)
	if _, taken := errors.AsType[*state.PredecessorError](err); duplicate || taken {
		return nil, &admin.RejectedError{Err: err}
	}
	return nil, err
}

func (d *Daemon) unprepare(next *generation) {
	old := d.current.Load()
	for _, k := range next.disks {
		if old.named[k.name] != k {
			d.state.Release(k.key)
		}
	}
	for i, k := range old.disks {
		if _, err := d.claim(k, old.cfg.Disks[i]); err != nil {
			k.log.WithError(err).Error("cannot claim the disk's identity again")
		}
	}
}

// commit puts a prepared generation in force. Disks open before hosts are shown
// them, and close after hosts have lost them.
func (d *Daemon) commit(old, next *generation) (warnings []string) {
	d.current.Store(next)
	if level, err := logrus.ParseLevel(string(next.cfg.LogLevel)); err == nil {
		d.log.SetLevel(level)
	}
	d.agent.Update(d.discovery(next.cfg))
	d.followFabric()
	for i, k := range next.disks {
		k.want.Store(&next.cfg.Disks[i])
	}
	failures := eachDisk(next.disks, (*disk).reconfigure, storeWait)

	gone := slices.DeleteFunc(slices.Clone(old.disks), func(k *disk) bool { return next.named[k.name] == k })
	drained, closed := make(chan struct{}), make(chan struct{})
	d.applyPolicy(func() { close(drained) })
	d.removed.Go(func() {
		defer close(closed)
		// Each disk waits for its own commands, so a hung one need not keep the others open.
		awaitDrain(drained)
		eachDisk(gone, (*disk).retire, 0)
		<-drained
	})
	if warnings = awaitDrain(closed); warnings == nil && len(gone) > 0 && len(failures) > 0 {
		// A disk that was renamed has been waiting for its own store.
		failures = eachDisk(next.disks, (*disk).reconfigure, storeWait)
	}
	for _, err := range failures {
		warnings = append(warnings, err.Error())
	}
	return warnings
}

// openAtStart opens the disks. Those from the command line must all open.
func (d *Daemon) openAtStart(g *generation) error {
	if len(g.cfg.Files) > 0 {
		const startWait = 5 * time.Second
		eachDisk(g.disks, (*disk).reconcile, startWait)
		return nil
	}
	for _, k := range g.disks {
		if err := k.do((*disk).reconcile); err != nil {
			return err
		}
	}
	return nil
}

var errSlowStore = errors.New("its store is not answering; the operation goes on in the background")

// eachDisk runs op on all disks at once and returns the failures. It stops
// waiting after the timeout, unless that is 0.
func eachDisk(disks []*disk, op func(*disk) error, timeout time.Duration) (failures []error) {
	results := make([]chan error, len(disks))
	for i, k := range disks {
		results[i] = make(chan error, 1)
		go func() { results[i] <- k.do(op) }()
	}
	expired := make(chan struct{})
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { close(expired) }).Stop()
	}
	for i, result := range results {
		var err error
		select {
		case err = <-result:
		case <-expired:
			if err = fmt.Errorf("disk %s: %w", disks[i].name, errSlowStore); len(result) > 0 {
				err = <-result
			}
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}
