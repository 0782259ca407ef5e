package daemon

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/admin"
)

// traceFarewell is how long a stop waits for a trace's reader to take its last lines.
const traceFarewell = 250 * time.Millisecond

// Trace implements admin.Tracer.
func (d *Daemon) Trace(ctx context.Context, filter activity.Filter, out io.Writer) error {
	cfg := d.inEffect().cfg
	filter.Host, filter.Disk = strings.ToLower(filter.Host), strings.ToLower(filter.Disk)
	if filter.Host != "" && !slices.ContainsFunc(cfg.Hosts, func(h config.Host) bool { return h.Name == filter.Host }) {
		return admin.Reject("there is no host %.64q; `srptd status` lists them", filter.Host)
	}
	if filter.Disk != "" && !slices.ContainsFunc(cfg.Disks, func(k config.Disk) bool { return k.Name == filter.Disk }) {
		return admin.Reject("there is no disk %.64q; `srptd status` lists them", filter.Disk)
	}
	d.tracing.RLock()
	defer d.tracing.RUnlock()
	trace, err := d.server.Activity().Trace(filter)
	if err != nil {
		return err
	}
	defer trace.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	watched := inBackground(func() {
		select {
		case <-ctx.Done():
			return
		case <-d.stopping:
		}
		if stalling, ok := out.(admin.TraceOutput); ok {
			_ = stalling.SetWriteDeadline(time.Now().Add(traceFarewell)) // It fails only if the reader has gone.
		}
		if d.replaced.Load() {
			cancel(errors.New("an upgrade has replaced the daemon; start the trace again"))
		} else {
			cancel(errStopping)
		}
	})
	err = trace.Stream(ctx, out)
	cancel(nil)
	<-watched
	return err
}

// awaitTraces lets the traces tell their readers of a stop, before the socket closes.
func (d *Daemon) awaitTraces() {
	select {
	case <-inBackground(func() { d.tracing.Lock(); defer d.tracing.Unlock() }):
	case <-time.After(traceFarewell):
	}
}
