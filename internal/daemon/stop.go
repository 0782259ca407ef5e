package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/srptd/srptd/internal/daemon/disk"
)

// stopPatience is how long a stop waits for a reload, and for the hosts' commands, before it closes the disks that it can.
const stopPatience = 4 * time.Second

// Stop logs the hosts out, then flushes and closes the disks, each apart from the others. What a
// store holds up beyond the timeout is left to the process's exit. Later calls do nothing.
func (d *Daemon) Stop(timeout time.Duration) error {
	err := d.stopWith(timeout, func() {})
	if d.replaced.Load() {
		d.socket.finish()
	}
	return err
}

// stopWith calls begun once no other change can begin, or if the daemon has stopped already.
func (d *Daemon) stopWith(timeout time.Duration, begun func()) (err error) {
	begun = sync.OnceFunc(begun)
	defer begun()
	d.stopOnce.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		close(d.stopping)
		begun()
		err = d.stop(ctx, timeout)
		d.closeJournal()
	})
	return err
}

func (d *Daemon) stop(ctx context.Context, timeout time.Duration) error {
	patience := min(stopPatience, timeout/4)
	operations := d.managed.Stop()
	d.overTCP.Close()
	if !d.replaced.Load() {
		d.awaitTraces()
		d.socket.close()
		d.logDropped()
	}
	select {
	case d.changing <- struct{}{}: // It is never given back.
		d.metrics.close()
	case <-time.After(patience): // A reload waits for a file. It will find that it is too late.
	}
	loggedOut := inBackground(d.stopFabric)
	select {
	case <-loggedOut:
	case <-time.After(patience):
	}

	stuck, err := d.closeDisks(ctx, loggedOut)
	if len(stuck) > 0 {
		return errors.Join(err, d.saveLedger(patience))
	}
	var stateErr error
	finished := inBackground(func() {
		<-loggedOut
		<-operations
		d.removed.Wait()
		stateErr = d.closeState()
	})
	select {
	case <-finished:
		return errors.Join(err, stateErr)
	case <-ctx.Done():
		late := fmt.Errorf("a store or adapter has not finished its work after %s; stopping without it", timeout)
		for _, problem := range d.closing.problems() {
			late = errors.Join(late, errors.New(problem))
		}
		return errors.Join(err, late, d.saveLedger(patience))
	}
}

// logDropped names the reservations that end with their holders' logins. Disk.Stop keeps the others.
func (d *Daemon) logDropped() {
	for _, k := range d.current.Load().disks {
		if k.Unit().Reservations().ReservedBy != nil {
			d.log.WithField("disk", k.Name()).Warn("its RESERVE is dropped, since the holder is logged out; `srptd upgrade` would keep it")
		}
	}
}

// inBackground calls work, and closes the channel when it has returned.
func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

// stopFabric logs the hosts out at once, and returns when their last command has left its store.
func (d *Daemon) stopFabric() {
	if d.agent != nil {
		d.agent.Close()
	}
	if d.fabric != nil {
		d.fabric.StopListening()
	}
	if d.target != nil {
		finished := make(chan struct{})
		d.target.Shutdown(func() { close(finished) })
		<-finished
	}
	if d.fabric != nil {
		d.fabric.Close()
	}
}

// closeDisks retires every disk but those that are stuck in a way that is safe to leave, which it returns.
func (d *Daemon) closeDisks(ctx context.Context, loggedOut <-chan struct{}) (stuck []*disk.Disk, err error) {
	disks := slices.Clone(d.current.Load().disks)
	select {
	case <-loggedOut:
	default:
		disks = slices.DeleteFunc(disks, func(k *disk.Disk) bool {
			if !k.Stuck() {
				return false
			}
			d.log.WithField("disk", k.Name()).Warn("its cluster is not answering; stopping without it")
			stuck = append(stuck, k)
			return true
		})
	}
	deadline, _ := ctx.Deadline()
	failures, answered := askDisks(disks, func(k *disk.Disk) error {
		err := k.Stop()
		if err != nil { // A kill may come before the other disks have answered.
			d.log.WithField("reason", err.Error()).Error("a disk did not close cleanly")
		}
		return err
	}, time.Until(deadline), nil)
	var hung []string
	for i, k := range disks {
		if !answered[i] {
			hung = append(hung, k.Name())
		}
	}
	if len(hung) > 0 {
		failures = append(failures, fmt.Errorf("not flushed, since the store does not answer: disk %s; all other disks are closed", strings.Join(hung, ", disk ")))
	}
	return stuck, errors.Join(failures...)
}

// saveLedger is for a stop that cannot close the state directory.
func (d *Daemon) saveLedger(patience time.Duration) error {
	if d.ledger == nil {
		return nil
	}
	result := make(chan error, 1)
	go func() { result <- d.ledger.Save() }()
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		return errors.New("the state directory does not answer")
	}
}

func (d *Daemon) closeState() (err error) {
	if d.ledger != nil {
		err = d.ledger.Close()
	}
	if d.pair != nil {
		err = errors.Join(err, d.pair.Close())
	}
	if d.state == nil {
		return err
	}
	if missing := d.state.Missing(); len(missing) > 0 {
		err = errors.Join(err, fmt.Errorf("the state directory %s has lost %d of its files, such as %s; restore it before the next start", d.state.Path(), len(missing), missing[0]))
	}
	return errors.Join(err, d.state.Close())
}
