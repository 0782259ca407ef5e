package main

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/cli/doctor"
)

func newDoctorCommand() *cobra.Command {
	var file, output string
	var asJSON, bundle bool
	cmd := &cobra.Command{
		Use:   "doctor [--config FILE | PATH...]",
		Short: "Check this machine, and say how to fix what is wrong",
		Long: `Doctor checks the configuration, modules, adapters, ports, addresses, limits,
permissions and disks, and prints a command for each fault. It changes nothing.
Run it as the daemon's user. It exits with status 3 if a check fails.

With --bundle it writes one file for a bug report instead: these checks, versions,
firmware, limits, status and recent logs, without keys or the disks' data.`,
		Example: "  srptd doctor\n  srptd doctor /dev/sdb\n  srptd doctor --bundle",
	}
	client := socketFlag(cmd)
	cmd.Flags().StringVar(&file, "config", "", "check for this `FILE` (default the running daemon's, else "+config.DefaultFile+" if it exists)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&bundle, "bundle", false, "write a file for a bug report")
	cmd.Flags().StringVar(&output, "output", "", "the new `FILE` that --bundle writes (default srptd-bundle-TIME.txt)")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		switch {
		case bundle && (asJSON || len(paths) > 0):
			return badInput(errors.New("--bundle takes neither --json nor a path; name its file with --output"))
		case output != "" && !bundle:
			return badInput(errors.New("--output needs --bundle"))
		case file != "" && len(paths) > 0:
			return badInput(errors.New("give --config or paths, not both"))
		}
		// A file that is named says where its own daemon listens.
		daemon := client()
		if cfg, err := config.Load(file); file != "" && err == nil && !cmd.Flags().Changed("socket") {
			daemon = admin.NewClient(cfg.Socket)
		}
		subject, err := doctorSubject(cmd.Context(), daemon, file, paths)
		if err != nil {
			return err
		}
		if bundle {
			return writeBundle(cmd, subject, output)
		}
		report := doctor.Examine(doctor.This(), subject)
		if err = printReport(cmd.OutOrStdout(), report, asJSON); err == nil && report.Failures > 0 {
			return exitError{errors.New("a check failed"), exitDegraded}
		}
		return err
	}
	return cmd
}

// doctorSubject chooses what to check the machine against: the paths, or else the named
// file, the running daemon's file, the default file or the defaults, in that order.
func doctorSubject(ctx context.Context, daemon *admin.Client, file string, paths []string) (subject doctor.Subject, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusWait)
	defer cancel()
	status, err := daemon.Status(ctx)
	if err == nil {
		subject.Daemon = &status
	}
	subject.DaemonErr = err
	if len(paths) > 0 {
		subject.Config, err = (&config.Flags{Paths: paths}).Config()
		return subject, err
	}
	switch _, missing := os.Stat(config.DefaultFile); {
	case file != "":
		subject.File = file
	case subject.Daemon != nil:
		subject.File = subject.Daemon.ConfigFile
	case !errors.Is(missing, fs.ErrNotExist):
		subject.File = config.DefaultFile
	}
	if subject.File != "" {
		subject.Config, subject.FileErr = config.Load(subject.File)
	}
	if subject.File != "" && subject.FileErr == nil {
		return subject, nil
	}
	subject.Config, err = doctor.Defaults(subject.Daemon)
	return subject, err
}
