package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/srptd/srptd/internal/daemon/disk"
)

// These steps of an upgrade bring the disks to rest.

// holdDisks keeps every disk as it is, from here to the end.
func (u *upgrade) holdDisks(ctx context.Context) error {
	disks := u.current.Load().disks
	if hung, _ := u.sortOutHung(disks); len(hung) > 0 {
		return fmt.Errorf("a store cannot drain: that of disk %s is not answering", hung[0].Name())
	}
	if problems := u.closing.problems(); len(problems) > 0 {
		return errors.New(problems[0])
	}
	type arrival struct {
		index int
		held  *disk.Held
	}
	arrivals, over := make(chan arrival), make(chan struct{})
	defer close(over)
	for i, k := range disks {
		go func() {
			held := k.Hold()
			select {
			case arrivals <- arrival{i, held}:
			case <-over:
				held.Release()
			}
		}()
	}
	arrived := make([]bool, len(disks))
	for range disks {
		select {
		case a := <-arrivals:
			u.held, arrived[a.index] = append(u.held, a.held), true
		case <-ctx.Done():
			return naming(ctx, len(disks), func(i int) (string, bool) { return disks[i].Name(), arrived[i] })
		}
	}
	return u.untilDone(ctx, func() error { return cmp.Or(u.checkSaved(), u.state.CheckWritable()) })
}

// naming adds the disks that have not answered to the reason why ctx has ended.
func naming(ctx context.Context, count int, disk func(int) (name string, answered bool)) error {
	const most = 8
	var late []string
	for i := 0; i < count && len(late) < most; i++ {
		if name, answered := disk(i); !answered {
			late = append(late, "disk "+name)
		}
	}
	return fmt.Errorf("%w: %s", context.Cause(ctx), strings.Join(late, ", "))
}

// checkSaved makes sure that the state directory has all that the new process will look for there.
func (u *upgrade) checkSaved() error {
	failures := []error{u.checkState(), u.ledger.Save()}
	for _, h := range u.held {
		failures = append(failures, h.Obstacle())
	}
	return errors.Join(failures...)
}

// untilDone is for work on the state directory, which goes on in the background if that hangs.
func (u *upgrade) untilDone(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return errors.New("the state directory does not answer")
	}
}

// flush is done once while hosts are served, which finds a hung store at no cost to them, and leaves little for the pause.
func (u *upgrade) flush(ctx context.Context) error {
	type outcome struct {
		index int
		err   error
	}
	outcomes, answered := make(chan outcome, len(u.held)), make([]bool, len(u.held))
	for i, h := range u.held {
		h.Flush(func(err error) { outcomes <- outcome{i, err} })
	}
	var failures []error
	for range u.held {
		select {
		case o := <-outcomes:
			failures, answered[o.index] = append(failures, o.err), true
		case <-ctx.Done():
			return naming(ctx, len(u.held), func(i int) (string, bool) { return u.held[i].Bequest.Name, answered[i] })
		}
	}
	return errors.Join(failures...)
}

func (u *upgrade) pause(ctx context.Context) error {
	if err := u.pausePair(ctx); err != nil {
		return err
	}
	drained := make(chan struct{})
	u.undo = append(u.undo, u.server.Pause(func() { close(drained) }))
	select {
	case <-drained:
	case <-ctx.Done():
		return u.undrainedDisks(ctx)
	}
	if err := u.flush(ctx); err != nil {
		return err
	}
	return u.untilDone(ctx, u.checkSaved)
}

// pausePair holds the reservation commands that come through the standby.
func (u *upgrade) pausePair(ctx context.Context) error {
	if u.pair == nil {
		return nil
	}
	var resume func()
	paused := inBackground(func() { resume = u.pair.Pause() })
	u.undo = append(u.undo, func() {
		go func() {
			<-paused
			resume()
		}()
	})
	select {
	case <-paused:
		return nil
	case <-ctx.Done():
		return u.undrainedDisks(ctx)
	}
}

// undrainedDisks names the disks whose stores keep a pause waiting.
func (u *upgrade) undrainedDisks(late context.Context) error {
	ctx, cancel := context.WithTimeout(context.Background(), briefWait)
	defer cancel()
	target, _ := u.targetStatus(ctx) // Without an answer there are no names.
	disks := u.current.Load().disks
	silence := silences(disks, target.Stats)
	return naming(late, len(disks), func(i int) (string, bool) { return disks[i].Name(), silence[disks[i].Name()] == 0 })
}
