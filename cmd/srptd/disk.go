package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

const aDisk = "the name of a disk"

func addManagedDiskActions(disk *cobra.Command, daemon connector) {
	list := &cobra.Command{Use: "list", Short: "List the disks, also those from configuration files", Args: noArgs}
	managing(list, daemon, (*screen).disks, func(ctx context.Context, c *rest.Client, _ []string) (rest.DiskList, error) {
		disks, err := c.Disks(ctx, me)
		return rest.DiskList{Disks: disks}, err
	})

	show := &cobra.Command{Use: "show NAME", Short: "Show a disk, with its maps, snapshots and move", Args: oneArg(aDisk)}
	managing(show, daemon, (*screen).disk, func(ctx context.Context, c *rest.Client, args []string) (api.Disk, error) {
		return c.Disk(ctx, me, args[0])
	})

	resize := &cobra.Command{Use: "resize NAME SIZE", Short: "Grow a disk, also while hosts use it", Args: twoArgs(aDisk + " and its new size")}
	managing(resize, daemon, (*screen).diskOutcome, func(ctx context.Context, c *rest.Client, args []string) (api.DiskOutcome, error) {
		size, err := parseSize(args[1])
		if err != nil {
			return api.DiskOutcome{}, err
		}
		return c.ResizeDisk(ctx, me, args[0], size)
	})

	remove := &cobra.Command{
		Use: "delete NAME", Short: "Destroy a pool's disk and its data", Args: oneArg(aDisk),
		Long: "Destroy a pool's disk and its data. A disk that is mapped is refused.",
	}
	snapshots := remove.Flags().Bool("snapshots", false, "destroy its snapshots too, which otherwise stop the command")
	managing(remove, daemon, (*screen).outcome, func(ctx context.Context, c *rest.Client, args []string) (api.Outcome, error) {
		return c.DeleteDisk(ctx, me, args[0], *snapshots)
	})

	forget := &cobra.Command{Use: "forget NAME", Short: "Drop all that srptd knows of a disk, and leave its data", Args: oneArg(aDisk)}
	managing(forget, daemon, (*screen).outcome, func(ctx context.Context, c *rest.Client, args []string) (api.Outcome, error) {
		return c.ForgetDisk(ctx, me, args[0])
	})

	disk.AddCommand(newDiskCreateCommand(daemon), list, show, resize, remove, forget, newDiskMoveCommand(daemon), newDiskImportCommand(daemon))
}

func newDiskCreateCommand(daemon connector) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME --pool POOL --size SIZE | --pool POOL --from DISK@SNAP | --path PATH",
		Short: "Make a disk in a pool, clone a snapshot, or serve a file or device",
		Example: "  srptd disk create db --pool fast --size 10GiB\n" +
			"  srptd disk create test --pool fast --from db@monday\n" +
			"  srptd disk create old --path /dev/vg0/old",
		Args: oneArg(aDisk),
	}
	var request api.CreateDisk
	var format string
	flags := cmd.Flags()
	flags.StringVar(&request.Pool, "pool", "", "make it in this `POOL`; with --path, take back a volume that srptd made there")
	flags.Var(sizeValue{bytes: &request.Size}, "size", "its `SIZE`, like 10GiB; a clone has its origin's unless this is more")
	flags.StringVar(&request.From, "from", "", "clone this snapshot, written `DISK@SNAP`")
	flags.StringVar(&request.Path, "path", "", "serve the file, device or Ceph image at this `PATH`, which srptd never deletes")
	flags.StringVar(&format, "format", "auto", "with --path: `FORMAT` auto refuses a container such as qcow2, and raw serves its bytes")
	flags.IntVar(&request.BlockSize, "block-size", 0, "the block size in `BYTES`: 512 or 4096")
	flags.StringVar(&request.Cache, "cache", "", "`MODE` writethrough, the default, or writeback")
	return managing(cmd, daemon, (*screen).diskOutcome, func(ctx context.Context, c *rest.Client, args []string) (none api.DiskOutcome, err error) {
		switch {
		case request.Path != "" && request.From != "":
			return none, api.Invalid.Errorf("--path serves what exists, so it takes no --from")
		case request.Path == "" && (request.Pool == "" || request.Size == 0 && request.From == ""):
			return none, api.Invalid.Errorf("disk create needs --pool with --size or --from, or else --path; `srptd pool list` shows the pools")
		case flags.Changed("from") && request.From == "":
			return none, api.Invalid.Errorf("--from needs a snapshot, written DISK@SNAP")
		case format != "auto" && format != "raw":
			return none, api.Invalid.Errorf("--format is auto or raw; `srptd disk import` converts other formats")
		}
		request.Name, request.Raw = args[0], format == "raw"
		request.Path, err = absolute(request.Path)
		if err != nil {
			return none, err
		}
		return c.CreateDisk(ctx, me, request)
	})
}
