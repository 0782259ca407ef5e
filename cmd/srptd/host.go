package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

const (
	aHost         = "the name of a host"
	aDiskAndAHost = "the names of a disk and a host"
)

func newHostCommand() *cobra.Command {
	cmd, daemon := newGroup("host", "Make, list and delete the hosts that disks are mapped to")

	create := &cobra.Command{
		Use: "create NAME --allow WHO...", Short: "Make a host, which may then log in",
		Args:    atLeastOneArg(aHost),
		Example: "  srptd host create db1 --allow 192.0.2.7 0x0002c90300d4e5f6",
	}
	allow := create.Flags().StringSlice("allow", nil, "`WHO` the host is: an address, network, GUID, GID or port ID, or any; more may follow")
	managing(create, daemon, (*screen).hostOutcome, func(ctx context.Context, c *rest.Client, args []string) (api.HostOutcome, error) {
		if len(*allow) == 0 {
			return api.HostOutcome{}, api.Invalid.Errorf("host create needs --allow, with the host's address, network, GUID, GID or port ID")
		}
		return c.CreateHost(ctx, me, api.CreateHost{Name: args[0], Allow: append(*allow, args[1:]...)})
	})

	list := &cobra.Command{Use: "list", Short: "List the hosts and their LUNs, also those from configuration files", Args: noArgs}
	managing(list, daemon, (*screen).hosts, func(ctx context.Context, c *rest.Client, _ []string) (rest.HostList, error) {
		hosts, err := c.Hosts(ctx, me)
		return rest.HostList{Hosts: hosts}, err
	})

	remove := &cobra.Command{Use: "delete NAME", Short: "Remove a host", Args: oneArg(aHost)}
	managing(remove, daemon, (*screen).outcome, func(ctx context.Context, c *rest.Client, args []string) (api.Outcome, error) {
		return c.DeleteHost(ctx, me, args[0])
	})

	cmd.AddCommand(create, list, remove)
	return cmd
}

// decimal is a flag that does not take a leading zero for octal: LUN 010 is LUN 10.
type decimal struct{ value **int }

func (d decimal) Type() string { return "int" }

func (d decimal) String() string {
	if *d.value == nil {
		return ""
	}
	return strconv.Itoa(**d.value)
}

func (d decimal) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil {
		return errors.New("want a whole number")
	}
	*d.value = &n
	return nil
}

func newMapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "map DISK HOST [--lun N] [--read-only]", Short: "Show a disk to a host", Args: twoArgs(aDiskAndAHost),
		Long: "Show a disk to a host, and print what the host needs to find it: the WWID, the LUN and the login lines.",
	}
	var request api.CreateMap
	cmd.Flags().Var(decimal{&request.LUN}, "lun", "use LUN `N` (default the lowest that the host has never had)")
	cmd.Flags().BoolVar(&request.ReadOnly, "read-only", false, "refuse this host's writes")
	cmd.Flags().BoolVar(&request.OldDeviceDeleted, "force", false, "reuse a LUN at which the host has had another disk; delete that device on the host first")
	return managing(cmd, socketFlag(cmd), (*screen).mapOutcome, func(ctx context.Context, c *rest.Client, args []string) (api.MapOutcome, error) {
		request.Disk, request.Host = args[0], args[1]
		return c.Map(ctx, me, request)
	})
}

func newUnmapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "unmap DISK HOST", Short: "Take a disk from a host", Args: twoArgs(aDiskAndAHost),
		Long: "Take a disk from a host at once. Unmount it there first.",
	}
	return managing(cmd, socketFlag(cmd), (*screen).outcome, func(ctx context.Context, c *rest.Client, args []string) (api.Outcome, error) {
		return c.Unmap(ctx, me, args[0], args[1])
	})
}
