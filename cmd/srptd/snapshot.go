package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

const aSnapshot = "a snapshot, written DISK@SNAP"

// parseSnapshot cuts at the last @, since a disk's name may have one.
func parseSnapshot(word string) (api.SnapshotName, error) {
	at := strings.LastIndex(word, "@")
	if at <= 0 || at == len(word)-1 {
		return api.SnapshotName{}, api.Invalid.Errorf("%q is not a snapshot; write it DISK@SNAP, like db@monday", word)
	}
	return api.SnapshotName{Disk: word[:at], Name: word[at+1:]}, nil
}

// onSnapshot is the call of a command whose one argument is a snapshot.
func onSnapshot[Answer api.Outcome | api.DiskOutcome](call func(*rest.Client, context.Context, api.Caller, api.SnapshotName) (Answer, error),
) func(context.Context, *rest.Client, []string) (Answer, error) {
	return func(ctx context.Context, c *rest.Client, args []string) (none Answer, err error) {
		snapshot, err := parseSnapshot(args[0])
		if err != nil {
			return none, err
		}
		return call(c, ctx, me, snapshot)
	}
}

func newSnapshotCommand() *cobra.Command {
	cmd, daemon := newGroup("snapshot", "Make, roll back and back up snapshots of disks")

	create := &cobra.Command{
		Use: "create DISK@SNAP...", Short: "Snapshot one disk, or several at one instant, while hosts write", Args: atLeastOneArg(aSnapshot),
		Example: "  srptd snapshot create db@monday db-log@monday",
	}
	managing(create, daemon, (*screen).snapshotsOutcome, func(ctx context.Context, c *rest.Client, args []string) (api.SnapshotsOutcome, error) {
		var request api.CreateSnapshots
		for _, word := range args {
			snapshot, err := parseSnapshot(word)
			if err != nil {
				return api.SnapshotsOutcome{}, err
			}
			request.Snapshots = append(request.Snapshots, snapshot)
		}
		return c.CreateSnapshots(ctx, me, request)
	})

	list := &cobra.Command{Use: "list [DISK]", Short: "List the snapshots of one disk, or of all", Args: atMostOneArg(aDisk)}
	managing(list, daemon, (*screen).snapshots, func(ctx context.Context, c *rest.Client, args []string) (rest.SnapshotList, error) {
		if len(args) == 1 && args[0] == "" { // A script that prunes this list must not be given every disk's.
			return rest.SnapshotList{}, api.Invalid.Errorf("the name of the disk is empty")
		}
		snapshots, err := c.Snapshots(ctx, me, strings.Join(args, ""))
		return rest.SnapshotList{Snapshots: snapshots}, err
	})

	remove := &cobra.Command{Use: "delete DISK@SNAP", Short: "Destroy a snapshot", Args: oneArg(aSnapshot)}
	managing(remove, daemon, (*screen).outcome, onSnapshot((*rest.Client).DeleteSnapshot))

	rollback := &cobra.Command{
		Use: "rollback DISK@SNAP", Short: "Put a disk back as it was at a snapshot", Args: oneArg(aSnapshot),
		Long: "Put a disk back as it was at a snapshot. What was written since its newest snapshot is lost.\nA disk that is mapped is refused.",
	}
	managing(rollback, daemon, (*screen).diskOutcome, onSnapshot((*rest.Client).Rollback))

	cmd.AddCommand(create, list, remove, rollback, newExportCommand(daemon))
	return cmd
}

// exportReport is what `snapshot export --json` prints.
type exportReport struct {
	Snapshot string `json:"snapshot"`
	Since    string `json:"since,omitempty"`
	Written  int64  `json:"written_bytes"`
}

func newExportCommand(daemon connector) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export DISK@SNAP [--since DISK@OLDER]", Short: "Write a backup of a snapshot to standard output", Args: oneArg(aSnapshot),
		Long: "Write a backup of a snapshot to standard output, for `srptd disk import` or `rbd import-diff`.\n" +
			"The backup is whole only if the command exits with 0.",
		Example: "  srptd snapshot export db@monday >db-monday.diff\n" +
			"  srptd snapshot export db@tuesday --since db@monday >db-tuesday.diff",
	}
	since := cmd.Flags().String("since", "", "write only what has changed since this snapshot, written `DISK@OLDER`")
	asJSON := cmd.Flags().Bool("json", false, "print the outcome as JSON on standard error, also if it fails")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := export(cmd, daemon.client(), args[0], *since)
		switch {
		case err != nil && *asJSON:
			return errors.Join(printable(err), printJSON(cmd.ErrOrStderr(), rest.ErrorOf(err)))
		case err != nil:
			return printable(err)
		case *asJSON:
			return printJSON(cmd.ErrOrStderr(), report)
		}
		return nil
	}
	return cmd
}

func export(cmd *cobra.Command, c *rest.Client, word, since string) (report exportReport, err error) {
	snapshot, err := parseSnapshot(word)
	if err != nil {
		return report, err
	}
	var base api.SnapshotName
	if cmd.Flags().Changed("since") {
		base, err = parseBase(snapshot.Disk, since)
		if err != nil {
			return report, err
		}
		report.Since = base.String()
	}
	if terminalOf(cmd.OutOrStdout()) != nil {
		return report, api.Invalid.Errorf("a backup is not for a terminal; send it to a file or a pipe")
	}
	out := countingWriter{to: cmd.OutOrStdout()}
	if err := c.Export(cmd.Context(), me, snapshot, base.Name, &out); err != nil {
		return report, err
	}
	report.Snapshot, report.Written = snapshot.String(), out.written
	return report, syncIfFile(out.to)
}

// parseBase also takes OLDER and @OLDER.
func parseBase(disk, since string) (api.SnapshotName, error) {
	if name := strings.TrimPrefix(since, "@"); name != "" && !strings.Contains(name, "@") {
		return api.SnapshotName{Disk: disk, Name: name}, nil
	}
	base, err := parseSnapshot(since)
	if err == nil && !strings.EqualFold(base.Disk, disk) {
		err = api.Invalid.Errorf("--since needs an older snapshot of disk %s, and %s is another disk's", disk, base)
	}
	return base, err
}

// syncIfFile finds the errors that a file system reports late, as NFS does when it is full.
func syncIfFile(w io.Writer) error {
	file, ok := w.(*os.File)
	if !ok {
		return nil
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if err := file.Sync(); err != nil {
		return fmt.Errorf("the backup has not reached its file, so discard it: %w", err)
	}
	return nil
}

type countingWriter struct {
	to      io.Writer
	written int64
}

func (c *countingWriter) Write(data []byte) (int, error) {
	n, err := c.to.Write(data)
	c.written += int64(n)
	return n, err
}
