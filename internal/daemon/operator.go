package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/srp"
)

// Disk implements admin.Service.
func (d *Daemon) Disk(ctx context.Context, request admin.DiskRequest) (admin.Report, error) {
	if err := d.requireActive(); err != nil {
		return admin.Report{}, err
	}
	k := d.current.Load().named[strings.ToLower(request.Name)]
	if k == nil {
		return admin.Report{}, admin.Reject("there is no disk %q; `srptd status` lists them", request.Name)
	}
	if request.Action != admin.Adopt || !k.HoldsDeleted() { // To compare a rescued copy takes as long as it did to make it.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, storeWait)
		defer cancel()
	}
	result := make(chan error, 1)
	go func() { result <- k.Act(request) }()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = fmt.Errorf("disk %s: %w", k.Name(), errSlowStore)
	}
	switch {
	case err != nil:
		return admin.Report{}, err
	case request.Action == admin.Insert, request.Action == admin.Eject:
		return mediumReport(k, request.Action), nil
	case request.Action == admin.ClearReservations:
		return admin.Report{Changes: []string{fmt.Sprintf("disk %s has no reservations or registrations", k.Name())}}, nil
	}
	report := admin.Report{Changes: []string{fmt.Sprintf("disk %s is %s", k.Name(), k.Shape().State)}, Warnings: troublesOf(k)}
	if request.NewIdentity && request.Force {
		report.Warnings = append(report.Warnings, d.pardon()...)
	}
	for _, clash := range d.ledger.Clashes(d.current.Load().offers(labelID)) { // It may have come up as another disk.
		if clash.New == k.Name() {
			report.Warnings = append(report.Warnings, clash.Withheld())
		}
	}
	return report, nil
}

// whom resolves the operator's word for some initiators to its usual spelling and a test for them.
func (d *Daemon) whom(word string) (name string, match func(host string, peer srp.Peer) bool, err error) {
	if entry := d.inEffect().cfg.Host(word); entry != nil {
		return entry.Name, func(host string, _ srp.Peer) bool { return host == entry.Name }, nil
	}
	allow, err := config.ParseAllow(word)
	if err != nil {
		return "", nil, admin.Reject("%q is neither the name of a host nor an address, GUID or port ID; `srptd status` lists the hosts", word)
	}
	return allow.String(), func(_ string, peer srp.Peer) bool { return ruleOf(allow).Matches(peer) }, nil
}

// Disconnect implements admin.Service.
func (d *Daemon) Disconnect(_ context.Context, request admin.DisconnectRequest) (report admin.Report, err error) {
	if err := d.beginCommand(); err != nil {
		return report, err
	}
	defer d.endChange()
	if err := d.requireActive(); err != nil && request.Block {
		return report, err
	}
	name, match, err := d.whom(request.Host)
	if err != nil {
		return report, err
	}
	d.log.WithFields(logrus.Fields{"host": name, "block": request.Block}).Info("operator disconnects")
	report.Changes = []string{fmt.Sprintf("%s: %d channels ended", name, d.disconnect(match))}
	if !request.Block {
		return report, nil
	}
	report.Warnings, err = d.setBlocked(name, true)
	if err == nil {
		report.Changes = append(report.Changes, name+": blocked, also across restarts, until `srptd unblock`")
	}
	return report, err
}

// Unblock implements admin.Service.
func (d *Daemon) Unblock(_ context.Context, request admin.UnblockRequest) (report admin.Report, err error) {
	if err := d.beginCommand(); err != nil {
		return report, err
	}
	defer d.endChange()
	if err := d.requireActive(); err != nil {
		return report, err
	}
	// A blocked host may have left the configuration since.
	name := strings.ToLower(request.Host)
	if resolved, _, err := d.whom(request.Host); err == nil {
		name = resolved
	}
	if !slices.Contains(*d.blocked.Load(), name) {
		return report, admin.Reject("%q is not blocked; `srptd status` lists those that are", request.Host)
	}
	d.log.WithField("host", name).Info("operator unblocks")
	report.Warnings, err = d.setBlocked(name, false)
	if err == nil {
		report.Changes = []string{name + ": unblocked"}
	}
	return report, err
}

// setBlocked returns once no command of a blocked host can reach a disk, or with a warning.
func (d *Daemon) setBlocked(name string, blocked bool) (warnings []string, err error) {
	if err := d.stateDir().SetBlocked(name, blocked); err != nil {
		return nil, err
	}
	if err := d.loadBlocked(); err != nil {
		return nil, err
	}
	drained := make(chan struct{})
	d.applyPolicy(d.current.Load(), func() { close(drained) })
	return d.awaitDrain(drained), nil
}

// disconnect ends the channels that match accepts, and returns their number.
func (d *Daemon) disconnect(match func(host string, peer srp.Peer) bool) (channels int) {
	ended := make(chan int, 1)
	d.target.Disconnect(match, func(channels int) { ended <- channels })
	select {
	case channels = <-ended:
	case <-d.stopping: // The stop ends them all, and the target may never answer.
	}
	return channels
}
