package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/host/load"
	"github.com/srptd/srptd/internal/host/probe"
	"github.com/srptd/srptd/srp/wire"
)

// benchExtension is the initiator_ext that bench uses while this machine's kernel is
// logged in to the same target. Its bytes spell "srptdbch".
const benchExtension = 0x7372707464626368

type benchFlags struct {
	probeFlags
	job                           load.Job
	pattern, blockSize, extension string
}

func newBenchCommand() *cobra.Command {
	flags := benchFlags{probeFlags: probeFlags{profile: "linux"}}
	cmd := &cobra.Command{
		Use:   "bench ADDR:PORT | LINE",
		Short: "Measure the speed of any SRP target",
		Long: `Bench logs in, keeps commands outstanding on one LUN, and prints IOPS,
throughput and latency. It only reads, unless given --destroy-data, and ends no
other login. An interrupt stops it early, with the figures so far.

It finds the target's IDs as srptd probe does.`,
		Example: `  srptd bench --guid 0002c90300a1b2c3 192.0.2.1:5555
  srptd bench --pattern read --block-size 512KiB --depth 4 --channels 2 --guid 0002c90300a1b2c3 192.0.2.1:5555`,
		Args: atLeastOneArg(targetArg),
	}
	client, f := socketFlag(cmd), cmd.Flags()
	flags.declare(f)
	f.IntVar(&flags.job.LUN, "lun", 0, "use the logical unit with this `NUMBER`")
	f.StringVar(&flags.pattern, "pattern", string(load.RandomRead), "the `KIND` of load: randread, read, randwrite or write")
	f.StringVar(&flags.blockSize, "block-size", "4KiB", "move this `SIZE` in each command")
	f.IntVar(&flags.job.Depth, "depth", 32, "keep `N` commands outstanding on each channel")
	f.IntVar(&flags.job.Channels, "channels", 1, "open `N` channels")
	f.DurationVar(&flags.job.Duration, "duration", 10*time.Second, "run for this `TIME`")
	f.BoolVar(&flags.job.DestroyData, "destroy-data", false, "allow a pattern that writes: what is on the LUN will be lost")
	f.StringVar(&flags.extension, "initiator-ext", "", "log in with this initiator_ext, in `HEX` (default the line's, or its own if the kernel is logged in)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target, named, err := flags.options(joinLoginArguments(args))
		if err != nil {
			return badInput(err)
		}
		if err := flags.complete(&target); err != nil {
			return badInput(err)
		}
		return flags.run(cmd, target, named, client())
	}
	return cmd
}

// complete parses the flags that pflag keeps as strings, and checks the job.
func (f *benchFlags) complete(target *probe.Options) (err error) {
	f.job.BlockSize, err = strconv.Atoi(f.blockSize)
	if err != nil {
		size, err := config.ParseSize(f.blockSize)
		if err != nil {
			return fmt.Errorf("--block-size: %w", err)
		}
		f.job.BlockSize = int(size)
	}
	if f.extension != "" {
		target.Line.InitiatorExt, err = strconv.ParseUint(strings.TrimPrefix(strings.ToLower(f.extension), "0x"), 16, 64)
		if err != nil {
			return fmt.Errorf("--initiator-ext: %q is not a number of up to 16 hex digits", f.extension)
		}
	}
	f.job.Pattern, f.job.Timeout = load.Pattern(strings.ToLower(f.pattern)), f.timeout
	return f.job.Check()
}

func (f *benchFlags) run(cmd *cobra.Command, target probe.Options, named bool, daemon *admin.Client) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // This restores the default action, so a second interrupt exits at once.
	lookUp, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	extension := target.Line.InitiatorExt
	local, err := identify(lookUp, &target, named, daemon)
	if err != nil {
		return err
	}
	advice := "`srptd probe` says why"
	switch {
	case f.extension != "":
	case target.HostLoggedIn: // With the kernel's initiator ID, bench would use up unit attentions that the kernel must see.
		extension, advice = benchExtension, "this machine is logged in already, so give an --initiator-ext that the target admits and the kernel does not use"
	default:
		extension = target.Line.InitiatorExt
	}
	if !named && !local && !target.HostLoggedIn {
		advice = "the target's IDs were a guess, so add --guid or give the whole add_target line"
	}
	report, err := load.Run(ctx, load.Options{
		Job: f.job, Dial: target.Dial,
		Login: initiator.Options{Target: wire.NewPortID(target.Line.IDExt, target.Line.IOCGUID), Extension: extension},
		Progress: func(elapsed time.Duration, rate load.Rate) {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s of %s: %s\n", elapsed.Round(time.Second), f.job.Duration, rate)
		},
	})
	if _, refused := errors.AsType[*initiator.RejectError](err); refused {
		err = fmt.Errorf("%w; %s", err, advice)
	}
	if report == nil {
		return err
	}
	if err != nil {
		report.Error = err.Error()
	}
	return errors.Join(err, printReport(cmd.OutOrStdout(), report, f.asJSON))
}
