package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/text"
)

// This file has what the commands for pools, disks, snapshots, hosts, maps and tokens share.

// me fills the place of the caller, whom the daemon finds out for itself.
var me api.Caller

// connector leads to the daemon that --socket names.
type connector func() *admin.Client

func (c connector) client() *rest.Client { return rest.NewClient(c().Do) }

// newGroup returns a command that only has actions, which share its --socket.
func newGroup(name, short string) (*cobra.Command, connector) {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: onlyActions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return badInput(fmt.Errorf("name an action: %s", actionsOf(cmd)))
		},
	}
	return cmd, socketFlag(cmd)
}

// managing makes cmd a call of the API, and gives it --json. Without that, show lays the answer out.
func managing[Answer any](cmd *cobra.Command, daemon connector, show func(*screen, Answer),
	call func(ctx context.Context, c *rest.Client, args []string) (Answer, error),
) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, also if it fails")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		answer, err := call(cmd.Context(), daemon.client(), args)
		switch {
		case err != nil && *asJSON:
			return errors.Join(printable(err), printJSON(cmd.OutOrStdout(), rest.ErrorOf(err)))
		case err != nil:
			return printable(err)
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), answer)
		}
		var s screen
		show(&s, answer)
		return s.print(cmd)
	}
	return cmd
}

// printable keeps a terminal from acting on an error, which may quote a tool or a backup stream.
func printable(err error) error {
	failure := rest.ErrorOf(err)
	lines := strings.Split(failure.Message, "\n")
	for i, line := range lines {
		lines[i] = text.Printable(line)
	}
	return failure.Code.Errorf("%s", strings.Join(lines, "\n"))
}

// exitCodeFor tells what trying again cannot help from what it may.
func exitCodeFor(code api.Code) exitCode {
	switch code {
	case api.Invalid, api.NotFound, api.Conflict, api.Forbidden, api.Unauthorized:
		return exitBadInput
	}
	return exitFailure
}

// sizeValue is a flag that takes a size as the configuration does.
type sizeValue struct {
	bytes *int64
	// suffix may follow the size, like "/s".
	suffix string
}

func (v sizeValue) Type() string { return "size" }

func (v sizeValue) String() string {
	if *v.bytes == 0 {
		return ""
	}
	return config.Size(*v.bytes).String() + v.suffix
}

func (v sizeValue) Set(text string) (err error) {
	*v.bytes, err = parseSize(strings.TrimSuffix(strings.TrimSpace(text), v.suffix))
	return err
}

// parseSize refuses zero, which in a request means that no size was given.
func parseSize(text string) (int64, error) {
	size, err := config.ParseSize(text)
	if err != nil {
		return 0, api.Invalid.Errorf("%v", err)
	}
	if size == 0 {
		return 0, api.Invalid.Errorf("a size must be above zero")
	}
	return int64(size), nil
}

// absolute resolves a path here, since the daemon has another working directory. It leaves a Ceph
// image's name alone. It follows "..", which after a symbolic link does not lead where the text suggests.
func absolute(path string) (string, error) {
	if path == "" || filepath.IsAbs(path) || strings.HasPrefix(path, "rbd:") {
		return path, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	if !strings.Contains(path, "..") {
		return filepath.Join(dir, path), nil
	}
	parent, name := filepath.Split(dir + "/" + path)
	parent, err = filepath.EvalSymlinks(parent)
	if err != nil {
		return "", api.Invalid.Errorf("%v", err)
	}
	return filepath.Join(parent, name), nil
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// terminalOf returns nil unless w is one.
func terminalOf(w io.Writer) *os.File {
	if file, ok := w.(*os.File); ok && isTerminal(file) {
		return file
	}
	return nil
}

func newPoolCommand() *cobra.Command {
	cmd, daemon := newGroup("pool", "Show the pools that disks are made in")
	list := &cobra.Command{Use: "list", Short: "List the pools, with their allocated, free and promised space", Args: noArgs}
	cmd.AddCommand(managing(list, daemon, (*screen).pools, func(ctx context.Context, c *rest.Client, _ []string) (rest.PoolList, error) {
		pools, err := c.Pools(ctx, me)
		return rest.PoolList{Pools: pools}, err
	}))
	forget := &cobra.Command{
		Use: "forget-gateway POOL NUMBER", Short: "Drop the maps and operations of a Ceph gateway that is gone for good", Args: twoArgs("a pool and a gateway's number"),
		Long: "Drop the maps of a Ceph gateway that is gone for good, so that its disks can be deleted, rolled back and moved, " +
			"and finish or undo the operations that it had begun. A gateway that is running is refused.",
	}
	cmd.AddCommand(managing(forget, daemon, (*screen).outcome, func(ctx context.Context, c *rest.Client, args []string) (api.Outcome, error) {
		number, err := strconv.ParseUint(args[1], 10, 8)
		if err != nil {
			return api.Outcome{}, api.Invalid.Errorf("%q is not a gateway's number, which is from 0 to 255", args[1])
		}
		return c.ForgetGateway(ctx, me, args[0], int(number))
	}))
	return cmd
}
