package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/cm/dm"
	"github.com/srptd/srptd/internal/host/addtarget"
)

func newDiscoverCommand() *cobra.Command {
	var (
		asJSON bool
		names  []string
	)
	cmd := &cobra.Command{
		Use:   "discover",
		Short: "List the SRP targets of the InfiniBand subnet",
		Long: `Discover runs on a host. It asks every adapter in the subnet for SRP targets, as
Windows does, and prints an add_target line for each, under a comment that
describes it. It logs in to nothing. It fails if it finds no target.`,
		Example: "  srptd discover\n  srptd discover | srptd connect",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ports, err := parseLocalPorts(names)
			if err != nil {
				return badInput(err)
			}
			targets, err := dm.Discover(cmd.Context(), ports...)
			if err == nil && len(targets) == 0 {
				err = errors.New("no target answered; check that one runs, in a partition that this host is in")
			}
			return errors.Join(err, printDiscovered(cmd.OutOrStdout(), describeDiscovered(targets), asJSON))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().StringSliceVar(&names, "port", nil, "ask only through this local `DEVICE[:PORT]`; repeatable")
	return cmd
}

func parseLocalPorts(names []string) ([]dm.Port, error) {
	var ports []dm.Port
	for _, name := range names {
		device, digits, numbered := strings.Cut(strings.TrimSpace(name), ":")
		number, _ := strconv.Atoi(digits)
		if numbered && number < 1 {
			return nil, fmt.Errorf("--port %q: want a device or one of its ports, such as mlx5_0 or mlx5_0:1", name)
		}
		ports = append(ports, dm.Port{Device: device, Number: number})
	}
	return ports, nil
}

// discoveredTarget is one add_target line and what is known of its target.
type discoveredTarget struct {
	Name       string   `json:"name"`
	Node       string   `json:"node"`
	LID        uint16   `json:"lid"`
	LocalPorts []string `json:"local_ports"`
	IDExt      string   `json:"id_ext"`
	IOCGUID    string   `json:"ioc_guid"`
	GID        string   `json:"gid"`
	PKey       string   `json:"pkey"`
	ServiceID  string   `json:"service_id"`
	AddTarget  string   `json:"add_target"`
}

// describeDiscovered merges what several local ports found of the same target port.
func describeDiscovered(targets []dm.Target) []discoveredTarget {
	var (
		found = []discoveredTarget{}
		lines []addtarget.Line
		index = map[addtarget.Line]int{}
	)
	for _, t := range targets {
		line := discoveredLine(t)
		if _, seen := index[line]; !seen {
			index[line], lines = len(found), append(lines, line)
			found = append(found, discoveredTarget{
				Name: t.Name, Node: t.Node, LID: t.LID, GID: netip.AddrFrom16(t.GID).StringExpanded(),
				IDExt: fmt.Sprintf("%016x", t.IDExt), IOCGUID: fmt.Sprintf("%016x", t.IOCGUID),
				PKey: fmt.Sprintf("%04x", t.PKey), ServiceID: fmt.Sprintf("%016x", t.ServiceID),
			})
		}
		entry := &found[index[line]]
		entry.LocalPorts = append(entry.LocalPorts, t.Via.String())
	}
	for i, line := range addtarget.Distinguish(lines) {
		found[i].AddTarget = line.String()
	}
	return found
}

func discoveredLine(t dm.Target) addtarget.Line {
	const (
		defaultIOClass = 0x0100
		linuxIUSize    = 8260 // the command size that Linux asks for; a target that takes less would refuse the login
	)
	var options []string
	if t.IOClass != defaultIOClass {
		options = append(options, fmt.Sprintf("io_class=%04x", t.IOClass))
	}
	if t.SendSize > 0 && t.SendSize < linuxIUSize {
		options = append(options, fmt.Sprint("max_it_iu_size=", t.SendSize))
	}
	return addtarget.Line{
		IDExt: t.IDExt, IOCGUID: t.IOCGUID, DGID: t.GID, PKey: t.PKey, ServiceID: t.ServiceID,
		Options: strings.Join(options, ","),
	}
}

func printDiscovered(w io.Writer, found []discoveredTarget, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(found)
	}
	for _, t := range found {
		_, err := fmt.Fprintf(w, "# %q on %q, LID %d, through %s\n%s\n",
			t.Name, t.Node, t.LID, strings.Join(t.LocalPorts, " and "), t.AddTarget)
		if err != nil {
			return err
		}
	}
	return nil
}
