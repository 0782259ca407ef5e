// Command srptd serves files and block devices as SCSI disks over RDMA.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/spool"
)

// exitCode is the program's result. Service managers and scripts rely on the values.
type exitCode int

const (
	exitFailure exitCode = 1
	// exitBadInput is for a command line or configuration that is wrong: trying again cannot help.
	exitBadInput exitCode = 2
	// exitDegraded is for a check that ran and found trouble.
	exitDegraded exitCode = 3
)

// exitError gives an error its exit code.
type exitError struct {
	error
	code exitCode
}

func (e exitError) Unwrap() error { return e.error }

func badInput(err error) error { return exitError{err, exitBadInput} }

func main() {
	// By default Go ends a crash with status 2. That is our code for bad input, after
	// which systemd does not restart the unit, so a crash must abort instead.
	debug.SetTraceback("crash")
	os.Exit(int(run()))
}

func run() exitCode {
	started, err := readInvocation()
	if err != nil {
		fmt.Fprintln(os.Stderr, "srptd:", err)
		return exitBadInput
	}
	root := newRootCommand()
	root.SetArgs(started.args)
	// cobra calls this hook once it has accepted the command line, so an error before it is bad input.
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	cmd, err := root.ExecuteContextC(context.WithValue(context.Background(), invocationKey{}, started))
	stderr := cmd.ErrOrStderr()
	if queued, ok := stderr.(*spool.Writer); ok { // See spooledLogger.
		defer queued.Drain()
	}
	if err == nil {
		return 0
	}
	if !parsed {
		err = badInput(fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath()))
	}
	if started.predecessor != nil {
		started.predecessor.Fail(err, exitCodeOf(err) == exitBadInput)
	}
	// The lines of a configuration error begin with file:line, for editors to jump to.
	if _, located := errors.AsType[*config.Error](err); located {
		fmt.Fprintln(stderr, err)
	} else {
		fmt.Fprintln(stderr, "srptd:", err)
	}
	return exitCodeOf(err)
}

func exitCodeOf(err error) exitCode {
	if coded, ok := errors.AsType[exitError](err); ok {
		return coded.code
	}
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return exitCodeFor(failure.Code)
	}
	_, invalid := errors.AsType[*config.Error](err)
	if _, rejected := errors.AsType[*admin.RejectedError](err); invalid || rejected {
		return exitBadInput
	}
	return exitFailure
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "srptd",
		Short:         "Serve files and block devices as SCSI disks over InfiniBand, RoCE and iWARP",
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       versionLine(),
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.Flags().Bool("version", false, "print the version") // Left to itself, cobra would take -v for it too.
	root.AddCommand(
		newServeCommand(),
		newCheckCommand(),
		newDiscoverCommand(),
		newConnectCommand(),
		newRescanCommand(),
		newLogoutCommand(),
		newStatusCommand(),
		newTopCommand(),
		newTraceCommand(),
		newDoctorCommand(),
		newProbeCommand(),
		newBenchCommand(),
		newImportCommand(),
		newReloadCommand(),
		newUpgradeCommand(),
		newPoolCommand(),
		newDiskCommand(),
		newSnapshotCommand(),
		newHostCommand(),
		newMapCommand(),
		newUnmapCommand(),
		newTokenCommand(),
		newDisconnectCommand(),
		newUnblockCommand(),
		newPromoteCommand(),
		newDemoteCommand(),
		newVersionCommand(),
		newManCommand(),
		newUdevCommand(),
		newPoolHelperCommand(),
		newConvertHelperCommand(),
	)
	return root
}
