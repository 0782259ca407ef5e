package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/cli/importer"
)

func newImportCommand() *cobra.Command {
	var guid, port, output string
	opts := importer.Options{Sys: os.DirFS("/sys"), Dev: os.DirFS("/dev")}
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Convert a configuration of LIO or SCST",
		Long: `Import turns targetcli's saveconfig.json or an scst.conf ("-" for standard input)
into a configuration in which hosts see the same disks. It lists what it could not
carry over, and what hosts must change. Run it while the old target is loaded,
since neither file records the target's GUID or port.`,
		Example: "  srptd import /etc/rtslib-fb-target/saveconfig.json > imported.toml\n  srptd import --output imported.toml /etc/scst.conf",
		Args:    oneArg("the name of a saveconfig.json or scst.conf"),
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to this new `FILE`, and not to standard output")
	cmd.Flags().StringVar(&guid, "guid", "", "the ioc_guid that hosts log in with, as `HEX16` (default the loaded target's)")
	cmd.Flags().StringVar(&port, "port", "", "the old target's rdma_cm_port, as a `NUMBER` (default the loaded target's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if guid != "" {
			opts.GUID, err = config.ParseGUID(guid)
			if err != nil {
				return badInput(fmt.Errorf("--guid: %w", err))
			}
		}
		if port != "" {
			number, err := strconv.ParseUint(port, 0, 16)
			if err != nil {
				return badInput(fmt.Errorf("--port: %q is not a port number, which is at most 65535", port))
			}
			opts.Port = uint16(number)
		}
		opts.Stat = os.Stat
		result, err := importFile(args[0], cmd.InOrStdin(), opts)
		if err != nil {
			return badInput(err)
		}
		if output == "" || output == "-" {
			_, err = io.WriteString(cmd.OutOrStdout(), result.TOML)
		} else {
			err = writeNewFile(output, result.TOML)
		}
		if err != nil {
			return err
		}
		notes := cmd.ErrOrStderr()
		return errors.Join(
			printLines(notes, "", []string{fmt.Sprintf("imported from %s: disks %d, hosts %d", result.Format, result.Disks, result.Hosts)}),
			printLines(notes, "not carried over: ", result.NotCarried),
			printLines(notes, "on the hosts: ", result.HostChanges),
		)
	}
	return cmd
}

func importFile(name string, input io.Reader, opts importer.Options) (*importer.Result, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	result, err := importer.Import(input, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return result, nil
}

func writeNewFile(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return badInput(fmt.Errorf("%s exists, and import replaces nothing; choose another name", name))
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
