package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// statusWait is how long the daemon may take to answer. It never waits for a store
// to do so, so a longer silence means that the daemon itself hangs.
const statusWait = 30 * time.Second

func newStatusCommand() *cobra.Command {
	var asJSON, check bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show ports, disks, hosts and refused logins",
		Args:  noArgs,
	}
	client := socketFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with all counters")
	cmd.Flags().BoolVar(&check, "check", false, "exit with status 3 if the target is degraded")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), statusWait)
		defer cancel()
		status, err := client().Status(ctx)
		if err != nil {
			return err
		}
		err = printReport(cmd.OutOrStdout(), &status, asJSON)
		if err == nil && check && len(status.Problems) > 0 {
			return exitError{errors.New("the target is degraded"), exitDegraded}
		}
		return err
	}
	return cmd
}
