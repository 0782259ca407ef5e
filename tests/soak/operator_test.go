package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/internal/workload"
)

// operator does one thing after another to the daemon and its files. Each must
// show in the status, and leave the target healthy.
type operator struct {
	*soak
	random *rand.Rand
	deck   []fault
	rounds int
}

type fault struct {
	name string
	do   func(o *operator, ctx context.Context, disk int) error
}

var faults = []fault{
	{"reload", (*operator).changeSettings},
	{"read-only and back", (*operator).protect},
	{"disk removed and added", (*operator).removeGuest},
	{"bad configuration", (*operator).spoilConfiguration},
	{"reopen", (*operator).reopen},
	{"offline, and locked by another", (*operator).takeOffline},
	{"file missing", (*operator).hideFile},
	{"file truncated", (*operator).cutFile},
	{"writes fail", (*operator).failWrites},
	{"host blocked", (*operator).blockHost},
}

// restartEvery counts rounds of all faults. It is high, so that each daemon grows old.
const restartEvery = 100

func (o *operator) step(ctx context.Context) error {
	if len(o.deck) == 0 {
		for _, i := range o.random.Perm(len(faults)) {
			o.deck = append(o.deck, faults[i])
		}
		o.rounds++
		if o.rounds%restartEvery == 1 {
			o.deck = append(o.deck, fault{"restart", func(o *operator, _ context.Context, _ int) error { return o.target.restart() }})
		}
	}
	next, disk := o.deck[0], o.random.IntN(diskCount)
	o.deck = o.deck[1:]
	o.awaitTraffic(12)
	o.target.log.Infof("soak: %s, disk %d", next.name, disk)
	if err := next.do(o, ctx, disk); err != nil {
		return fmt.Errorf("%s, disk %d: %w", next.name, disk, err)
	}
	o.tally.add("fault: "+next.name, 1)
	if len(o.deck) == 0 {
		o.tally.add("rounds of faults", 1)
	}
	status, err := o.target.status(ctx)
	if err == nil && len(status.Problems) > 0 {
		err = fmt.Errorf("after %s, disk %d: problems remain: %q", next.name, disk, status.Problems)
	}
	return err
}

func (o *operator) reload(ctx context.Context) error {
	if err := o.target.configure(); err != nil {
		return err
	}
	_, err := o.target.admin.Reload(ctx, admin.ReloadRequest{})
	return err
}

func (o *operator) act(ctx context.Context, action admin.DiskAction, disk int) error {
	_, err := o.target.admin.Disk(ctx, admin.DiskRequest{Name: diskName(disk), Action: action})
	return err
}

// awaitDisk waits for a disk's status to pass a test, and lets the hosts meet it so.
func (o *operator) awaitDisk(ctx context.Context, disk int, test func(admin.Disk) bool) error {
	var last admin.Disk
	for {
		status, err := o.target.status(ctx)
		if err != nil {
			return fmt.Errorf("the disk stays %q (%s): %w", last.State, last.Problem, err)
		}
		last = status.Disks[disk]
		if test(last) {
			o.awaitTraffic(4)
			return nil
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (o *operator) awaitState(ctx context.Context, disk int, want admin.DiskState) error {
	return o.awaitDisk(ctx, disk, func(d admin.Disk) bool { return d.State == want })
}

func mustFail(err error) error {
	if err == nil {
		return errors.New("the daemon reported success")
	}
	return nil
}

func (o *operator) changeSettings(ctx context.Context, disk int) error {
	s := &o.target.settings
	s.direct[disk], s.credits = o.random.IntN(2) == 0, 8<<o.random.IntN(4)
	s.writeback[disk] = disk != fragileDisk && o.random.IntN(2) == 0
	s.grownPages[disk]++
	return errors.Join(o.reload(ctx), o.awaitDisk(ctx, disk, func(d admin.Disk) bool { return d.Size == s.size(disk) }))
}

func (o *operator) toggle(ctx context.Context, setting *bool) error {
	*setting = true
	err := o.reload(ctx)
	o.awaitTraffic(4)
	*setting = false
	return errors.Join(err, o.reload(ctx))
}

func (o *operator) protect(ctx context.Context, disk int) error {
	return o.toggle(ctx, &o.target.settings.readOnly[disk])
}

func (o *operator) removeGuest(ctx context.Context, _ int) error {
	return o.toggle(ctx, &o.target.settings.withoutGuest)
}

func (o *operator) spoilConfiguration(ctx context.Context, _ int) error {
	if err := os.WriteFile(o.target.configFile(), []byte("[[disk]]\nname ="), 0o600); err != nil {
		return err
	}
	_, err := o.target.admin.Reload(ctx, admin.ReloadRequest{})
	return errors.Join(mustFail(err), o.reload(ctx))
}

func (o *operator) reopen(ctx context.Context, disk int) error { return o.act(ctx, admin.Reopen, disk) }

func (o *operator) takeOffline(ctx context.Context, disk int) error {
	if err := errors.Join(o.act(ctx, admin.TakeOffline, disk), o.awaitState(ctx, disk, admin.DiskOffline)); err != nil {
		return err
	}
	other, err := backing.Open(o.target.image(disk), backing.Options{})
	if err != nil {
		return err
	}
	return errors.Join(mustFail(o.act(ctx, admin.PutOnline, disk)), o.awaitState(ctx, disk, admin.DiskBusy),
		other.Close(), o.awaitState(ctx, disk, admin.DiskOnline))
}

func (o *operator) hideFile(ctx context.Context, disk int) error {
	image := o.target.image(disk)
	return errors.Join(os.Rename(image, image+".away"), mustFail(o.reopen(ctx, disk)), o.awaitState(ctx, disk, admin.DiskMissing),
		os.Rename(image+".away", image), o.awaitState(ctx, disk, admin.DiskOnline))
}

func (o *operator) cutFile(ctx context.Context, disk int) error {
	image, used := o.target.image(disk), int64(firstPage(disk)+usedPages)*workload.PageSize
	return errors.Join(os.Truncate(image, used), o.reload(ctx), o.awaitState(ctx, disk, admin.DiskShrunk),
		os.Truncate(image, o.target.settings.size(disk)), o.reopen(ctx, disk))
}

// failWrites has the kernel refuse writes to the fragile disk, by the limit on file size.
func (o *operator) failWrites(ctx context.Context, _ int) error {
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_FSIZE, &old); err != nil {
		return err
	}
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: fragileBase * workload.PageSize, Max: old.Max}),
		o.awaitDisk(ctx, fragileDisk, func(d admin.Disk) bool { return d.LastError != nil || o.stopping.Load() }),
		unix.Setrlimit(unix.RLIMIT_FSIZE, &old),
		o.reopen(ctx, fragileDisk),
	)
}

func (o *operator) blockHost(ctx context.Context, _ int) error {
	name := hostName(o.random.IntN(hostCount))
	_, blockErr := o.target.admin.Disconnect(ctx, admin.DisconnectRequest{Host: name, Block: true})
	o.awaitTraffic(4)
	_, err := o.target.admin.Unblock(ctx, admin.UnblockRequest{Host: name})
	return errors.Join(blockErr, err)
}
