package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/srptd/srptd/internal/daemon/spool"
	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/connect"
	"github.com/srptd/srptd/internal/host/follow"
)

func newConnectCommand() *cobra.Command {
	var (
		file, watch, port string
		timers            follow.Timers
		interval          = follow.Timeout(10)
	)
	cmd := &cobra.Command{
		Use:   "connect [LINE...]",
		Short: "Log this Linux host in to SRP targets",
		Long: `Connect runs on a host, as root. It logs the kernel's initiator in with the
add_target lines that serve and discover print, each through the local port that
reaches its target. Lines come from the arguments, a file or standard input. A
login that exists already counts as a success.

In an outage the host tries to reconnect every second. I/O on a single path
waits for ten minutes. One of several paths fails over after 15 s, or after three
leases if its disks are on Ceph and that is longer.`,
		Example: `  srptd connect id_ext=0002c90300a1b2c3,ioc_guid=0002c90300a1b2c3,dest=192.0.2.1:5555
  srptd discover | srptd connect
  srptd connect --watch /etc/srptd/targets`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && file+watch != "" {
				return badInput(errors.New("give lines as arguments or in a file, not both"))
			}
			if err := timers.Validate(); err != nil {
				return badInput(err)
			}
			host := connect.NewHost(strings.TrimSpace(port))
			if watch != "" {
				return watchLogins(cmd, host, watch, timers, interval)
			}
			lines, err := readLogins(args, file, cmd.InOrStdin())
			if err != nil {
				return badInput(err)
			}
			return loginAll(cmd, host, lines, timers)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "read the lines from `FILE`")
	cmd.Flags().StringVar(&watch, "watch", "", "keep running, and keep the lines of `FILE` logged in")
	cmd.Flags().StringVar(&port, "port", "", "log in only through this local `DEVICE[:PORT]`")
	cmd.Flags().Var(&timers.ReconnectDelay, "reconnect-delay", "wait this long between attempts to reconnect (default 1)")
	cmd.Flags().Var(&timers.FastIOFail, "fast-io-fail-tmo", "fail I/O after an outage this long, or off (default 15 with several paths, else off)")
	cmd.Flags().Var(&timers.DevLoss, "dev-loss-tmo", "remove the disks after an outage this long, or off (default 600)")
	cmd.Flags().Var(&interval, "rescan-interval", "with --watch, look this often for disks that were added, grown or removed, or off")
	cmd.MarkFlagsMutuallyExclusive("file", "watch")
	return cmd
}

var errNoLogins = errors.New("no add_target line was given; srptd serve prints them on the target, " +
	"and srptd discover finds them on InfiniBand")

// readLogins fails if any line is bad, so that a typo logs in to nothing.
func readLogins(args []string, file string, stdin io.Reader) (lines []addtarget.Line, err error) {
	switch {
	case len(args) > 0 && args[0] != "-" || len(args) > 1:
		lines, err = addtarget.Read(strings.NewReader(joinLoginArguments(args)))
	case file != "" && file != "-":
		lines, err = connect.ReadFile(file)
	case len(args) == 0 && file == "" && readsKeyboard(stdin): // Say what is missing, and do not wait for typing.
	default:
		lines, err = addtarget.Read(stdin)
	}
	if err == nil && len(lines) == 0 {
		err = errNoLogins
	}
	return lines, err
}

// joinLoginArguments puts each argument on a line of its own. One that ends in a comma
// is joined to the next, since the shell splits an unquoted "id_ext=1, ioc_guid=2".
func joinLoginArguments(args []string) string {
	return strings.ReplaceAll(strings.Join(args, "\n"), ",\n", ",")
}

func readsKeyboard(r io.Reader) bool {
	f, ok := r.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func loginAll(cmd *cobra.Command, host *connect.Host, lines []addtarget.Line, timers follow.Timers) error {
	ctx, w := cmd.Context(), cmd.OutOrStdout()
	var errs []error
	for _, line := range lines {
		session, err := host.Login(ctx, line)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			errs = append(errs, fmt.Errorf("%s: %w", line.Path(), err))
			continue
		case session.Existed:
			fmt.Fprintf(w, "%s: already logged in through %s\n", line.Path(), session.Port)
		default:
			fmt.Fprintf(w, "%s: logged in through %s as SCSI %s\n", line.Path(), session.Port, session.SCSIHosts[0])
		}
		errs = append(errs, printLines(cmd.ErrOrStderr(), "warning: ", adopt(ctx, line, session, timers, "").Warnings))
	}
	return errors.Join(errs...)
}

// adopt sets a login's timers. A failure is only a warning, since the host is logged in.
func adopt(ctx context.Context, line addtarget.Line, session connect.Session, timers follow.Timers, watched string) follow.Report {
	report, err := follow.New().Adopt(ctx, follow.Connection{
		Line: line, SCSIHosts: session.SCSIHosts, Existed: session.Existed, Watched: watched, Timers: timers,
	})
	if err != nil {
		report.Warnings = append(report.Warnings, fmt.Sprintf("%s: its timers or disk names may not be set: %v", line.Path(), err))
	}
	return report
}

func watchLogins(cmd *cobra.Command, host *connect.Host, path string, timers follow.Timers, interval follow.Timeout) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	// The file is read again without a signal, and logins must go on if the reader of the log goes away.
	signal.Ignore(unix.SIGHUP, unix.SIGPIPE)
	log := spooledLogger(cmd)
	systemd := spool.Systemd(log)
	defer systemd.Drain()
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	host.OnLogin = func(line addtarget.Line, session connect.Session) {
		// The target may stop answering at any moment, and that must not hold up the other logins.
		done := make(chan struct{})
		go func() {
			defer close(done)
			adopt(ctx, line, session, timers, absolute).Log(log)
		}()
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
	}
	if interval > 0 {
		go follow.New().Watch(ctx, time.Duration(interval)*time.Second, log)
	}
	err = host.Watch(ctx, path, log, func(state string) { fmt.Fprint(systemd, state) })
	if err != nil {
		return badInput(err)
	}
	return nil
}
