package daemon

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/spool"
)

// StopWait is below systemd's default of 90 s, so that the log can say what held things up.
const StopWait = 60 * time.Second

// Run serves until SIGTERM, SIGINT or an upgrade, reloads on SIGHUP, and keeps systemd informed.
func Run(opts Options) error {
	allowThreads()
	stop, hangUp := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(hangUp, syscall.SIGHUP)
	// Hosts must not lose their disks because a reader of our output went away.
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		opts.Log.WithField("signal", (<-stop).String()).Info("stopping")
		if opts.Predecessor != nil {
			opts.Predecessor.Close() // Before the commit, that leaves the old process serving.
		}
		cancel()
	}()

	d, err := startUnlessStopped(ctx, opts)
	if err != nil {
		return err
	}
	manager := spool.Systemd(d.log)
	defer manager.Drain()
	notify(manager, systemd.SdNotifyReady)
	go d.feedWatchdog(ctx, manager)
	go d.reloadOn(ctx, hangUp, manager)
	select {
	case err := <-d.succeeded:
		return errors.Join(err, d.Stop(StopWait))
	case <-ctx.Done():
	}
	if d.replaced.Load() { // The unit is the new process's, and is not stopping.
		return errors.Join(<-d.succeeded, d.Stop(StopWait))
	}
	// With no watchdog from here on, a slow last flush is not killed.
	notify(manager, systemd.SdNotifyStopping+"\nWATCHDOG_USEC=0")
	return d.Stop(StopWait)
}

// startUnlessStopped gives up on a start that hangs after ctx has ended. No host has written anything by then.
func startUnlessStopped(ctx context.Context, opts Options) (*Daemon, error) {
	var d *Daemon
	var err error
	started := inBackground(func() { d, err = Start(opts) })
	select {
	case <-started:
		return d, err
	case <-ctx.Done():
	}
	select {
	case <-started:
		return d, err
	case <-time.After(storeWait):
		return nil, errors.New("stopped while waiting for a store or the state directory")
	}
}

// reloadOn runs apart from the wait for a stop, since a reload can wait for a file that hangs.
func (d *Daemon) reloadOn(ctx context.Context, hangUp <-chan os.Signal, manager io.Writer) {
	for {
		select {
		case <-hangUp:
		case <-ctx.Done():
			return
		}
		notify(manager, systemd.SdNotifyReloading)
		_, _ = d.Reload(ctx, admin.ReloadRequest{}) // It logs its outcome.
		if ctx.Err() == nil {
			notify(manager, systemd.SdNotifyReady)
		}
	}
}

func notify(manager io.Writer, message string) {
	_, _ = io.WriteString(manager, message) // The spool logs a failure.
}

// feedWatchdog vouches for the control loop and the pollers. They never wait for
// a store, so a stalled one cannot trip the watchdog.
func (d *Daemon) feedWatchdog(ctx context.Context, manager io.Writer) {
	limit, err := systemd.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	ticks := time.NewTicker(limit / 3)
	defer ticks.Stop()
	for {
		if _, err := d.targetStatus(ctx); err != nil {
			return
		}
		notify(manager, systemd.SdNotifyWatchdog)
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return
		}
	}
}
