package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/admin"
)

func addMediumActions(disk *cobra.Command, client connector) {
	insert := &cobra.Command{
		Use:   "insert NAME [ISO]",
		Short: "Put an ISO file into a CD-ROM drive, or a removable disk's medium back",
		Long: "Put an ISO file into a CD-ROM drive, in place of any other. It stays there across restarts.\n" +
			"Without ISO, load the file that a host has ejected, or else the one of the drive's [[disk]] table.\n" +
			"A removable disk gets its own medium back.",
		Args: cobra.MatchAll(atLeastOneArg(aDisk), func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 && args[1] == "" {
				return fmt.Errorf("%s got an empty path for the ISO file", commandName(cmd))
			}
			if len(args) > 2 {
				return twoArgs(aDisk+" and an ISO file")(cmd, args)
			}
			return nil
		}),
	}
	eject := &cobra.Command{Use: "eject NAME", Short: "Take the medium out of a CD-ROM drive or a removable disk", Args: oneArg(aDisk)}
	for action, cmd := range map[admin.DiskAction]*cobra.Command{admin.Insert: insert, admin.Eject: eject} {
		request := admin.DiskRequest{Action: action}
		cmd.Flags().BoolVar(&request.Force, "force", false, "take the medium out although a host has locked it in")
		reporting(cmd, func(ctx context.Context, args []string) (none admin.Report, err error) {
			request.Name = args[0]
			if len(args) > 1 {
				request.Path, err = absolute(args[1])
			}
			if err != nil {
				return none, err
			}
			return client().Disk(ctx, request)
		})
	}
	disk.AddCommand(insert, eject)
}
