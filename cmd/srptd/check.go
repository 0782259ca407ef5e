package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/pair"
	"github.com/srptd/srptd/internal/daemon/remote"
	"github.com/srptd/srptd/internal/daemon/state"
)

func newCheckCommand() *cobra.Command {
	var file string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check [FILE | --config FILE]",
		Short: "Check a configuration file",
		Long: "Check a configuration file (" + config.DefaultFile + " by default) and those that it includes,\n" +
			"and report every error with its line. A pair's key and the API's certificate are read too.\nSo is the catalog of what commands have made. No disk is touched, and nothing is written.",
		Args: atMostOneArg("the name of a configuration file"),
	}
	cmd.Flags().StringVar(&file, "config", config.DefaultFile, "check this `FILE`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, also if there are errors")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 1 && cmd.Flags().Changed("config"):
			return badInput(errors.New("name the file as an argument or with --config, not both"))
		case len(args) == 1:
			file = args[0]
		case file == "":
			return badInput(errors.New("--config needs the name of a file"))
		}
		cfg, err := config.Load(file)
		if err == nil {
			err = cmp.Or(pair.CheckKey(cfg), remote.CheckCertificate(cfg))
		}
		var unchecked string
		if err == nil {
			unchecked, err = checkCatalog(cfg)
		}
		if err != nil && !asJSON {
			return err
		}
		report := newCheckReport(cfg, err)
		report.Unchecked = unchecked
		return errors.Join(err, printReport(cmd.OutOrStdout(), report, asJSON))
	}
	return cmd
}

// checkCatalog holds the files against what commands have made, or says why it cannot where that may matter.
func checkCatalog(cfg *config.Config) (unchecked string, err error) {
	dir := state.Inspect(cfg.StateDir)
	if record, _ := dir.Pair(); cfg.Pair.Enabled() && record.ID == "" {
		err = errors.New("only the active machine has the state directory")
	} else {
		_, err = catalog.Load(dir, cfg)
	}
	if _, disagree := errors.AsType[*config.Error](err); disagree || err == nil {
		return "", err
	}
	if len(cfg.Pools)+len(cfg.Maps) == 0 {
		return "", nil
	}
	return "not checked against what commands have made: " + err.Error(), nil
}

// checkReport shows how a configuration was understood, or what is wrong with it.
type checkReport struct {
	Valid  bool         `json:"valid"`
	Errors []checkError `json:"errors"`
	// Pair says that the target starts as the standby of a pair.
	Pair  bool          `json:"pair,omitempty"`
	Disks []checkedDisk `json:"disks"`
	Hosts []checkedHost `json:"hosts"`
	Pools []checkedPool `json:"pools,omitempty"`
	// Unchecked says why the catalog was not read.
	Unchecked string `json:"unchecked,omitempty"`
}

type checkedPool struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type checkError struct {
	File string `json:"file"`
	// Line is 0 for the file as a whole.
	Line    int    `json:"line"`
	Message string `json:"message"`
}

type checkedDisk struct {
	Name string `json:"name"`
	Path string `json:"path"`
	// Size is 0 for a disk that is as large as its store.
	Size     int64  `json:"size_bytes"`
	Cache    string `json:"cache"`
	ReadOnly bool   `json:"read_only"`
	// These are left out for an ordinary disk.
	Type      config.DiskType `json:"type,omitempty"`
	Removable bool            `json:"removable,omitempty"`
}

type checkedHost struct {
	Name  string      `json:"name"`
	Allow []string    `json:"allow"`
	LUNs  []admin.LUN `json:"luns"`
}

// newCheckReport takes the results of config.Load.
func newCheckReport(cfg *config.Config, err error) *checkReport {
	report := &checkReport{Valid: err == nil, Errors: []checkError{}, Disks: []checkedDisk{}, Hosts: []checkedHost{}}
	if invalid, ok := errors.AsType[*config.Error](err); ok {
		for _, p := range invalid.Problems {
			report.Errors = append(report.Errors, checkError{File: p.Pos.File, Line: p.Pos.Line, Message: p.Message})
		}
	}
	if err != nil {
		return report
	}
	report.Pair = cfg.Pair.Enabled()
	for _, pool := range cfg.Pools {
		report.Pools = append(report.Pools, checkedPool{pool.Name, pool.Path})
	}
	for _, disk := range cfg.Disks {
		report.Disks = append(report.Disks, checkedDisk{
			Name: disk.Name, Path: disk.Path, Size: int64(disk.Size), Cache: string(disk.Cache), ReadOnly: disk.ReadOnly,
			Type: disk.Type, Removable: disk.Removable,
		})
	}
	for _, entry := range cfg.Hosts {
		host := checkedHost{Name: entry.Name, Allow: []string{}, LUNs: []admin.LUN{}}
		for _, allow := range entry.Allow {
			host.Allow = append(host.Allow, allow.String())
		}
		for _, m := range entry.LUNs {
			host.LUNs = append(host.LUNs, admin.LUN{LUN: int(m.LUN), Disk: m.Disk, ReadOnly: m.ReadOnly})
		}
		report.Hosts = append(report.Hosts, host)
	}
	return report
}

// Text is for a valid configuration.
func (r *checkReport) Text() string {
	var text strings.Builder
	for _, pool := range r.Pools {
		fmt.Fprintf(&text, "pool %s: %q\n", pool.Name, pool.Path)
	}
	for _, disk := range r.Disks {
		fmt.Fprintf(&text, "disk %s: %q, %s", disk.Name, disk.Path, cmp.Or(string(disk.Type), disk.Cache))
		if disk.Removable {
			text.WriteString(", removable")
		}
		if disk.Size != 0 {
			fmt.Fprintf(&text, ", %s", config.Size(disk.Size))
		}
		text.WriteString(readOnly(disk.ReadOnly) + "\n")
	}
	for _, host := range r.Hosts {
		fmt.Fprintf(&text, "host %s: allows %v\n", host.Name, host.Allow)
		for _, m := range host.LUNs {
			fmt.Fprintf(&text, "  LUN %d: %s%s\n", m.LUN, m.Disk, readOnly(m.ReadOnly))
		}
	}
	if r.Pair {
		text.WriteString("one of a pair: it starts as the standby\n")
	}
	if len(r.Hosts) == 0 {
		text.WriteString("no [[host]]: nobody is allowed to log in, but for the hosts of `srptd host create`\n")
	}
	if r.Unchecked != "" {
		text.WriteString(r.Unchecked + "\n")
	}
	return text.String() + "OK\n"
}

func readOnly(set bool) string {
	if set {
		return ", read-only"
	}
	return ""
}
