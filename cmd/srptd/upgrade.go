package main

import (
	"context"
	"errors"
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/handover"
)

func newUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Replace the running daemon with the program that is now at its path",
		Long: "Start the program that is now at the daemon's path, and hand it the disks, their reservations and the hosts.\n" +
			"Hosts log in again, and their I/O waits meanwhile. It also applies the configuration file, with the keys that\n" +
			"a reload cannot change. If the new program finds anything wrong, fails or hangs, the old one serves on.",
		Args: noArgs,
	}
	client := socketFlag(cmd)
	reporting(cmd, func(ctx context.Context, _ []string) (admin.Report, error) {
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		report, err := client().Upgrade(ctx, admin.UpgradeRequest{})
		if err != nil && ctx.Err() != nil {
			err = errors.New("interrupted; the upgrade is called off unless it was all but done, and `srptd status` shows which process serves")
		}
		return report, err
	})
	return cmd
}

// invocation is how this process was started.
type invocation struct {
	args []string
	// predecessor is the daemon that is being upgraded to this process, or nil.
	predecessor *handover.Link
}

// invocationKey finds it in a command's context.
type invocationKey struct{}

func readInvocation() (invocation, error) {
	args := os.Args[1:]
	if len(args) == 0 || args[0] != handover.Flag {
		return invocation{args: args}, nil
	}
	link, err := handover.Predecessor()
	return invocation{args: args[1:], predecessor: link}, err
}
