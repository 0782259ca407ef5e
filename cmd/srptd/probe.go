package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/probe"
)

func newProbeCommand() *cobra.Command {
	var flags probeFlags
	cmd := &cobra.Command{
		Use:   "probe ADDR:PORT | LINE",
		Short: "Log in to any SRP target, and show what it grants",
		Long: `Probe logs in as a Linux, Windows or iPXE host would, and prints what was asked
and granted and the LUNs, or why the login was refused. It writes nothing, and
ends no other login.

A login must name the target's IDs. They come from the add_target line or from
--guid; failing that, from a local srptd that serves the address; failing that,
the local adapter's GUID is tried, which suits a kernel target on this machine.`,
		Example: `  srptd probe --guid 0002c90300a1b2c3 192.0.2.1:5555
  srptd probe --profile windows id_ext=0002c90300a1b2c3,ioc_guid=0002c90300a1b2c3,dest=192.0.2.1:5555`,
		Args: atLeastOneArg(targetArg),
	}
	client := socketFlag(cmd)
	f := cmd.Flags()
	f.StringVar(&flags.profile, "profile", "linux", "behave as `linux|windows|ipxe`")
	flags.declare(f)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		opts, named, err := flags.options(joinLoginArguments(args))
		if err != nil {
			return badInput(err)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), flags.timeout)
		defer cancel()
		report, err := runProbe(ctx, opts, named, client())
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("no answer within %s from %s; check the address and the fabric, or raise --timeout", flags.timeout, opts.Line.Path())
		}
		if err != nil {
			report.Error = err.Error()
		}
		return errors.Join(err, printReport(cmd.OutOrStdout(), report, flags.asJSON))
	}
	return cmd
}

// printReport prints the result of a command that has --json.
func printReport(out io.Writer, report interface{ Text() string }, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	_, err := io.WriteString(out, report.Text())
	return err
}

func runProbe(ctx context.Context, opts probe.Options, named bool, daemon *admin.Client) (*probe.Report, error) {
	local, err := identify(ctx, &opts, named, daemon)
	if err != nil {
		return &probe.Report{Target: opts.Line.Path(), Profile: opts.Profile.Name, LUNs: []probe.LUN{}, Notes: []string{}}, err
	}
	report, err := probe.Run(ctx, opts)
	switch {
	case report.Rejected == nil:
	case !named && !local:
		report.Notes = append(report.Notes, "The target's IDs were a guess: this adapter's GUID. Add --guid HEX16 with the ioc_guid that `srptd status` "+
			"shows on the target (for LIO, /sys/module/ib_srpt/parameters/srpt_service_guid), or give the whole add_target line.")
	case local:
		_, refusals, _ := askLocalDaemon(ctx, daemon, opts.Line)
		if i := slices.IndexFunc(refusals, func(r admin.Refusal) bool { return r.Initiator == report.Initiator }); i >= 0 {
			report.Notes = append(report.Notes, "The local srptd says: "+refusals[i].Reason)
		}
	default:
		report.Notes = append(report.Notes, "If the target is srptd, `srptd status` there gives the exact cause.")
	}
	return report, err
}
