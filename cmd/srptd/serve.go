package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon"
	"github.com/srptd/srptd/internal/daemon/handover"
	"github.com/srptd/srptd/internal/daemon/spool"
)

func newServeCommand() *cobra.Command {
	var flags config.Flags
	var file string
	var adopt bool
	cmd := &cobra.Command{
		Use:   "serve [flags] PATH... | --config FILE",
		Short: "Serve disks",
		Long: "Serve each file or block device as a LUN, from 0, or serve what a configuration file says.\n" +
			"For each usable address it prints the line that a Linux host writes to add_target.",
		Example: "  srptd serve --allow 192.0.2.0/24 --size 10GiB /srv/disk.img\n  srptd serve --config " + config.DefaultFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			flags.Paths = args
			load, err := configSource(cmd.Flags(), file, &flags)
			if err != nil {
				return badInput(err)
			}
			cfg, err := load()
			if err != nil {
				return err
			}
			log := spooledLogger(cmd)
			daemon.ConfigureLog(log, cfg)
			lines := spool.New(cmd.OutOrStdout(), "standard output", log)
			defer lines.Drain()
			started, _ := cmd.Context().Value(invocationKey{}).(invocation)
			return daemon.Run(daemon.Options{
				Config: cfg, Load: load, Log: log, Lines: lines, Adopt: adopt,
				StartSuccessor: handover.Running(started.args).Start, Predecessor: started.predecessor,
			})
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&file, "config", "", "take everything from this TOML `FILE`")
	f.StringArrayVar(&flags.Allow, "allow", nil, "let `WHO` in: any, an IP, a CIDR, a port ID, GID or GUID (repeatable; default nobody)")
	f.StringArrayVar(&flags.Listen, "listen", nil, "listen on `ADDR:PORT` (repeatable; default port 5555 on every address)")
	f.StringVar(&flags.Native, "native", "", "native InfiniBand logins: `auto|on|off` (default auto: where a port is InfiniBand)")
	f.StringVar(&flags.Size, "size", "", "create a missing file, sparse, or grow a smaller one to this `SIZE`, such as 10GiB")
	f.StringVar(&flags.BlockSize, "block-size", "", "logical block size: `512|4096` (default as before, or the store's)")
	f.StringVar(&flags.Format, "format", "", "`auto|raw` (default auto: refuse a new disk that holds a container such as qcow2)")
	f.BoolVar(&adopt, "adopt", false, "accept a store that is different, has shrunk or was left offline, as the same disk; give it once")
	f.BoolVar(&flags.ReadOnly, "read-only", false, "refuse writes")
	f.StringVar(&flags.Cache, "cache", "", "`writethrough|writeback` (default writethrough: a completed write is on stable media)")
	f.StringVar(&flags.GUID, "guid", "", "the target's id_ext and ioc_guid, as `HEX16` (default made once and kept)")
	f.StringVar(&flags.StateDir, "state-dir", "", "keep identities and reservations in `DIR` (default "+config.DefaultStateDir+")")
	f.StringVar(&flags.Socket, "socket", "", "`PATH` of the admin socket (default "+config.DefaultSocket+")")
	f.IntVar(&flags.Pollers, "pollers", 0, "run up to `N` pollers for each adapter (default half the CPUs, at most 8)")
	f.StringVar(&flags.Metrics, "metrics", "", "serve Prometheus metrics on `ADDR:PORT` (default off)")
	f.StringVar(&flags.LogLevel, "log-level", "", "`debug|info|warn|error` (default info)")
	f.StringVar(&flags.LogFormat, "log-format", "", "`text|json` (default text)")
	f.BoolVar(&flags.Pprof, "pprof", false, "serve Go's profiles on the admin socket, under /debug/pprof/")
	return cmd
}

// configSource chooses between the file and the flags, which do not mix.
func configSource(set *pflag.FlagSet, file string, flags *config.Flags) (load func() (*config.Config, error), err error) {
	if !set.Changed("config") && (len(flags.Paths) > 0 || set.NFlag() > 0) {
		return flags.Config, nil
	}
	if file == "" {
		if _, err := os.Stat(config.DefaultFile); set.Changed("config") || err != nil {
			return nil, errors.New("nothing to serve; name a file or block device, or give --config FILE")
		}
		file = config.DefaultFile
	}
	if len(flags.Paths) > 0 {
		err = fmt.Errorf("%q cannot be combined with --config; add it to the file as a [[disk]]", flags.Paths[0])
	}
	set.Visit(func(flag *pflag.Flag) {
		if flag.Name != "config" {
			err = fmt.Errorf("--%s cannot be combined with --config; set it in the file", flag.Name)
		}
	})
	return func() (*config.Config, error) { return config.Load(file) }, err
}
