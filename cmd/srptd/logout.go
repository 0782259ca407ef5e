package main

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/host/connect"
	"github.com/srptd/srptd/internal/host/follow"
)

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout LINE... | hostN... | --all",
		Short: "Log this Linux host out of SRP targets",
		Long: `Logout runs on a host, as root. It ends the logins that are named by their
add_target lines or SCSI hosts, and removes their disks and unused multipath maps.
If one of the disks is in use it says by what, and ends no login. A path of a
multipath map that is in use may go as long as another path works.`,
		Example: "  srptd logout id_ext=0002c90300a1b2c3,ioc_guid=0002c90300a1b2c3,dest=192.0.2.1:5555\n  srptd logout host7\n  srptd logout --all",
	}
	all := cmd.Flags().Bool("all", false, "end every SRP login of this host, whatever its target")
	port := cmd.Flags().String("port", "", "take a line for its login through this local `DEVICE[:PORT]` only")
	cmd.MarkFlagsMutuallyExclusive("all", "port")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return errors.New("logout needs either --all, or add_target lines or SCSI hosts such as host7")
		}
		return nil
	}
	reportingOnHost(cmd, func(ctx context.Context, args []string) (follow.Report, error) {
		machine := follow.New()
		if *all {
			return machine.Logout(ctx, machine.SCSIHosts())
		}
		names := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !scsiHostName.MatchString(arg) })
		args = slices.DeleteFunc(args, scsiHostName.MatchString)
		if len(args) == 0 {
			return machine.Logout(ctx, names)
		}
		lines, err := readLogins(args, "", cmd.InOrStdin())
		if err != nil {
			return follow.Report{}, badInput(err)
		}
		for _, line := range lines {
			candidates, err := connect.NewHost(strings.TrimSpace(*port)).Candidates(line)
			if err != nil {
				return follow.Report{}, err
			}
			found, err := machine.Find(line, candidates)
			if err != nil {
				return follow.Report{}, err
			}
			names = append(names, found...)
		}
		return machine.Logout(ctx, names)
	})
	return cmd
}

var scsiHostName = regexp.MustCompile(`^host\d+$`)
