package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/admin"
)

func newPromoteCommand() *cobra.Command {
	var request admin.PromoteRequest
	cmd := &cobra.Command{
		Use:   "promote",
		Short: "Make this machine the active one of its pair",
		Long: "Open the state directory and the stores, and serve the hosts. First demote or fence the other\n" +
			"machine, and mount the volume. If it fails, the machine stays standby.",
		Args: noArgs,
	}
	client := socketFlag(cmd)
	cmd.Flags().BoolVar(&request.Init, "init", false, "start a new pair, whose state directory is still empty")
	cmd.Flags().BoolVar(&request.Force, "force", false, "go ahead although the other machine may be active, the volume is out of date or stores do not open")
	reporting(cmd, func(ctx context.Context, _ []string) (admin.Report, error) { return client().Promote(ctx, request) })
	return cmd
}

func newDemoteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demote",
		Short: "Make this machine the standby of its pair",
		Long:  "Drain, flush and close every store, and close the state directory, so that the volume can be\nunmounted. Hosts stay logged in.",
		Args:  noArgs,
	}
	client := socketFlag(cmd)
	reporting(cmd, func(ctx context.Context, _ []string) (admin.Report, error) {
		return client().Demote(ctx, admin.DemoteRequest{})
	})
	return cmd
}
