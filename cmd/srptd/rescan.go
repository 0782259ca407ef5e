package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/follow"
	"github.com/srptd/srptd/internal/text"
)

func newRescanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rescan",
		Short: "Make this Linux host's disks match its targets",
		Long: `Rescan runs on a host, as root. It adds new disks, takes up new sizes, grows
multipath maps, and removes each device whose LUN is gone unless something uses
it. Targets other than srptd are left alone.`,
		Args: noArgs,
	}
	forget := cmd.Flags().Bool("forget-names", false,
		"in place of a rescan, free the names in /dev/disk/by-srptd of disks that this host does not have")
	reportingOnHost(cmd, func(ctx context.Context, _ []string) (follow.Report, error) {
		if *forget {
			return follow.New().ForgetNames(ctx)
		}
		return follow.New().Rescan(ctx)
	})
	return cmd
}

// reportingOnHost is reporting for a command whose errors may quote a target or the name of a process.
func reportingOnHost(cmd *cobra.Command, call func(ctx context.Context, args []string) (follow.Report, error)) {
	reporting(cmd, func(ctx context.Context, args []string) (admin.Report, error) {
		report, err := call(ctx, args)
		if err != nil {
			err = exitError{errors.New(text.Printable(oneLine.Replace(err.Error()))), exitCodeOf(err)}
		}
		return admin.Report{Changes: report.Changes, Warnings: report.Warnings}, err
	})
}

var oneLine = strings.NewReplacer("\n", "; ")
