package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/text"
)

// socketFlag adds --socket to a command and its subcommands, and returns the way to the daemon.
func socketFlag(cmd *cobra.Command) func() *admin.Client {
	path := cmd.PersistentFlags().String("socket", "",
		"`PATH` of the daemon's admin socket (default as in "+config.DefaultFile+", else "+config.DefaultSocket+")")
	return func() *admin.Client {
		if *path != "" {
			return admin.NewClient(*path)
		}
		cfg, err := config.Load(config.DefaultFile)
		if err == nil {
			return admin.NewClient(cfg.Socket)
		}
		if _, unreadable := os.ReadFile(config.DefaultFile); unreadable == nil {
			cmd.PrintErrf("warning: %s has errors (see `srptd check`), so the default socket is tried\n", config.DefaultFile)
		}
		return admin.NewClient(config.DefaultSocket)
	}
}

// reporting makes cmd a call to the daemon, and gives it --json.
func reporting(cmd *cobra.Command, call func(ctx context.Context, args []string) (admin.Report, error)) {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, also if it fails")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := call(cmd.Context(), args)
		if *asJSON {
			return errors.Join(err, printReportJSON(cmd.OutOrStdout(), report, err))
		}
		if err == nil && len(report.Changes) == 0 {
			report.Changes = []string{"no changes"}
		}
		return errors.Join(err, printLines(cmd.OutOrStdout(), "", report.Changes), printLines(cmd.ErrOrStderr(), "warning: ", report.Warnings))
	}
}

// printedReport is what --json prints. Its lists are never null.
type printedReport struct {
	Changes  []string `json:"changes"`
	Warnings []string `json:"warnings"`
	Error    string   `json:"error,omitempty"`
}

func printReportJSON(out io.Writer, report admin.Report, failure error) error {
	printed := printedReport{Changes: append([]string{}, report.Changes...), Warnings: append([]string{}, report.Warnings...)}
	if failure != nil {
		printed.Error = failure.Error()
	}
	return printJSON(out, printed)
}

func printJSON[Document any](out io.Writer, document Document) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}

func printLines(out io.Writer, prefix string, lines []string) error {
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, prefix+text.Printable(line)); err != nil {
			return err
		}
	}
	return nil
}

func newReloadCommand() *cobra.Command {
	var request admin.ReloadRequest
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Apply the configuration file to the running daemon",
		Long:  "Apply all of the configuration file or, if anything is wrong, none of it, and read the size of every\nstore again. SIGHUP does the same.",
		Args:  noArgs,
	}
	client := socketFlag(cmd)
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "make every check, print the difference and change nothing")
	cmd.Flags().BoolVar(&request.Force, "force", false, "apply changes that are refused because they may hurt a host")
	reporting(cmd, func(ctx context.Context, _ []string) (admin.Report, error) { return client().Reload(ctx, request) })
	return cmd
}

func newDiskCommand() *cobra.Command {
	cmd, client := newGroup("disk", "Make, change and step in on the disks of the running daemon")
	addManagedDiskActions(cmd, client)
	addMediumActions(cmd, client)
	var request admin.DiskRequest
	add := func(action admin.DiskAction, short string) *cobra.Command {
		sub := &cobra.Command{Use: string(action) + " NAME", Short: short, Args: oneArg("the name of a disk")}
		reporting(sub, func(ctx context.Context, args []string) (admin.Report, error) {
			request.Name, request.Action = args[0], action
			return client().Disk(ctx, request)
		})
		cmd.AddCommand(sub)
		return sub
	}
	add(admin.TakeOffline, "Drain, flush and close the store; hosts get NOT READY, also after a restart")
	add(admin.PutOnline, "Serve a disk that was taken offline")
	add(admin.Reopen, "Close the store and open it again, and forget a failed flush")
	adopt := add(admin.Adopt, "Accept a store that is different or has shrunk").Flags()
	adopt.BoolVar(&request.Force, "force", false, "go ahead although a host may hold the old disk, or the store is not a whole copy")
	adopt.BoolVar(&request.NewIdentity, "new-identity", false, "show hosts a new disk, with no reservations, and not the same one")
	add(admin.ClearReservations, "Remove every reservation and registration")
	return cmd
}

func newDisconnectCommand() *cobra.Command {
	var request admin.DisconnectRequest
	cmd := &cobra.Command{
		Use:   "disconnect [--block] HOST",
		Short: "End a host's channels",
		Long:  "End the channels of HOST: the name of a [[host]], or an address, network, GUID or port ID.\nA Linux host logs in again within seconds unless it is blocked.",
		Args:  oneArg("the name, address or ID of a host"),
	}
	client := socketFlag(cmd)
	cmd.Flags().BoolVar(&request.Block, "block", false, "refuse its logins until it is unblocked, also across restarts")
	reporting(cmd, func(ctx context.Context, args []string) (admin.Report, error) {
		request.Host = args[0]
		return client().Disconnect(ctx, request)
	})
	return cmd
}

func newUnblockCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unblock HOST", Short: "Let a blocked host log in again", Args: oneArg("the name, address or ID of a host")}
	client := socketFlag(cmd)
	reporting(cmd, func(ctx context.Context, args []string) (admin.Report, error) {
		return client().Unblock(ctx, admin.UnblockRequest{Host: args[0]})
	})
	return cmd
}
