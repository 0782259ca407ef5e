package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/srp"
)

func reject(format string, args ...any) error {
	return &admin.RejectedError{Err: fmt.Errorf(format, args...)}
}

// Disk implements admin.Service.
func (d *Daemon) Disk(_ context.Context, request admin.DiskRequest) (admin.Report, error) {
	g := d.current.Load()
	entry := g.cfg.Disk(request.Name)
	if entry == nil {
		return admin.Report{}, reject("there is no disk %q; `srptd status` lists them", request.Name)
	}
	ops := map[admin.DiskAction]func(*disk) error{
		admin.TakeOffline:       (*disk).takeOffline,
		admin.PutOnline:         (*disk).putOnline,
		admin.Reopen:            (*disk).reopen,
		admin.Adopt:             func(k *disk) error { return k.adopt(request.NewIdentity) },
		admin.ClearReservations: (*disk).clearReservations,
	}
	op, k := ops[request.Action], g.named[entry.Name]
	if op == nil {
		return admin.Report{}, reject("there is no action %q", request.Action)
	}
	k.log.WithField("action", request.Action).Info("operator's request")
	// A disk whose record was damaged has no claim, and the operator may have mended it since.
	claimed := func(k *disk) error {
		record, err := k.dir.Claim(k.key, pinsOf(*k.want.Load()))
		if err != nil {
			return err
		}
		k.takeRecord(record)
		return op(k)
	}
	if failures := eachDisk([]*disk{k}, claimed, storeWait); len(failures) > 0 {
		return admin.Report{}, failures[0]
	}
	if request.Action == admin.ClearReservations {
		return admin.Report{Changes: []string{fmt.Sprintf("disk %s has no reservations or registrations", k.name)}}, nil
	}
	return admin.Report{Changes: []string{fmt.Sprintf("disk %s is %s", k.name, k.shown.Load().state)}}, nil
}

func (k *disk) takeOffline() error {
	if err := k.dir.SetOffline(k.key, true); err != nil {
		return err
	}
	return k.closeStore(admin.DiskOffline, errOffline)
}

func (k *disk) putOnline() error {
	if err := k.dir.SetOffline(k.key, false); err != nil {
		return err
	}
	k.awaitCeph()
	return k.reconcile()
}

// reopen is also the operator's word that a failed flush has been dealt with.
func (k *disk) reopen() error {
	known := k.flushFailed.Load()
	if err := k.closeStore(admin.DiskOpening, nil); err != nil {
		return err
	}
	if k.flushFailed.Load() && !known {
		return k.settle(backing.ErrFlushFailed) // The operator cannot have meant this one.
	}
	return k.settle(k.forgetFailedFlush())
}

// forgetFailedFlush is for a disk whose store is closed.
func (k *disk) forgetFailedFlush() error {
	err := k.dir.SetFlushFailed(k.key, false)
	if err == nil {
		k.flushFailed.Store(false)
	}
	return err
}

// adopt accepts whatever store the path leads to now.
func (k *disk) adopt(newIdentity bool) error {
	if volatile(k.want.Load().Kind) {
		return reject("a disk in memory has no store to adopt")
	}
	if newIdentity && k.want.Load().Kind == config.StoreRBD {
		return reject("an RBD image keeps its own identity, which every gateway shows; leave --new-identity out")
	}
	if !newIdentity && k.leavesCeph() && !pinsOf(*k.want.Load()).FixIdentity() {
		return reject("the identity and the reservations belong to the RBD image, which other gateways may still serve; add --new-identity")
	}
	how := state.KeepIdentity
	if newIdentity {
		how = state.NewIdentity
	}
	err := k.closeStore(admin.DiskOpening, nil)
	if err == nil {
		k.ceph.adopting = true
		k.awaitCeph()
		err = k.openStore()
		k.ceph.adopting = false
	}
	if err == nil {
		var record state.Disk
		if record, err = k.dir.Adopt(k.key, k.describeStore(), how); err == nil {
			k.record = record
		}
	}
	if err == nil && newIdentity {
		err = k.clearReservations()
	}
	if err == nil {
		// The store was opened under the old record.
		err = k.closeStore(admin.DiskOpening, nil)
	}
	if err == nil && newIdentity {
		err = k.forgetFailedFlush()
	}
	return k.settle(err)
}

// settle brings the disk back after an operation, and returns the operation's error or else its own.
func (k *disk) settle(opErr error) error {
	k.awaitCeph()
	if err := k.reconcile(); opErr == nil && !errors.Is(err, errOffline) {
		return err
	}
	return opErr
}

// whom resolves the operator's word for some initiators to its usual spelling and a test for them.
func (d *Daemon) whom(word string) (name string, match func(host string, peer srp.Peer) bool, err error) {
	if entry := d.Config().Host(word); entry != nil {
		return entry.Name, func(host string, _ srp.Peer) bool { return host == entry.Name }, nil
	}
	allow, err := config.ParseAllow(word)
	if err != nil {
		return "", nil, reject("%q is neither the name of a host nor an address, GUID or port ID; `srptd status` lists the hosts", word)
	}
	return allow.String(), func(_ string, peer srp.Peer) bool { return ruleOf(allow).Matches(peer) }, nil
}

// Disconnect implements admin.Service.
func (d *Daemon) Disconnect(_ context.Context, request admin.DisconnectRequest) (report admin.Report, err error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.stopped {
		return report, errStopping
	}
	name, match, err := d.whom(request.Host)
	if err != nil {
		return report, err
	}
	d.log.WithFields(logrus.Fields{"host": name, "block": request.Block}).Info("operator disconnects")
	ended := make(chan int, 1)
	d.target.Disconnect(match, func(channels int) { ended <- channels })
	report.Changes = []string{fmt.Sprintf("%s: %d channels ended", name, <-ended)}
	if !request.Block {
		return report, nil
	}
	if report.Warnings, err = d.setBlocked(name, true); err == nil {
		report.Changes = append(report.Changes, name+": blocked, also across restarts, until `srptd unblock`")
	}
	return report, err
}

// Unblock implements admin.Service.
func (d *Daemon) Unblock(_ context.Context, request admin.UnblockRequest) (report admin.Report, err error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.stopped {
		return report, errStopping
	}
	// A blocked host may have left the configuration since.
	name := strings.ToLower(request.Host)
	if resolved, _, err := d.whom(request.Host); err == nil {
		name = resolved
	}
	if !slices.Contains(*d.blocked.Load(), name) {
		return report, reject("%q is not blocked; `srptd status` lists those that are", request.Host)
	}
	d.log.WithField("host", name).Info("operator unblocks")
	if report.Warnings, err = d.setBlocked(name, false); err == nil {
		report.Changes = []string{name + ": unblocked"}
	}
	return report, err
}

// setBlocked returns once no command of a blocked host can reach a disk, or with a warning.
func (d *Daemon) setBlocked(name string, blocked bool) (warnings []string, err error) {
	if err := d.state.SetBlocked(name, blocked); err != nil {
		return nil, err
	}
	if err := d.loadBlocked(); err != nil {
		return nil, err
	}
	drained := make(chan struct{})
	d.applyPolicy(func() { close(drained) })
	return awaitDrain(drained), nil
}

func awaitDrain(drained <-chan struct{}) (warnings []string) {
	select {
	case <-drained:
		return nil
	case <-time.After(storeWait):
		return []string{"commands that are no longer allowed are still in a store that is not answering, and may yet take effect"}
	}
}
