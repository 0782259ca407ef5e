package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/cli/top"
)

// leastInterval limits what top costs: each sample interrupts every poller for its counters.
const leastInterval = 100 * time.Millisecond

func newTopCommand() *cobra.Command {
	var interval string
	var count int
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch traffic and latency by disk and host",
		Long: `Top shows IOPS, throughput, latency and queue depth by disk and by host, and whether
the time goes to the store, the fabric or waiting. Press q to quit. With --count, or
when the output is not a terminal, it prints a plain report for each interval.`,
		Args: noArgs,
	}
	client := socketFlag(cmd)
	cmd.Flags().StringVar(&interval, "interval", "1s", "measure over this `TIME`")
	cmd.Flags().IntVarP(&count, "count", "n", 0, "print `N` plain reports and exit")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := strconv.ParseFloat(interval, 64); err == nil {
			interval += "s"
		}
		every, err := time.ParseDuration(interval)
		if err != nil || every < leastInterval {
			return badInput(fmt.Errorf("--interval %q: want a time of at least %s, such as 2s", interval, leastInterval))
		}
		if cmd.Flags().Changed("count") && count < 1 {
			return badInput(errors.New("--count must be at least 1"))
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
		defer stop()
		opts := top.Options{Status: client().Status, Interval: every}
		if out, ok := cmd.OutOrStdout().(*os.File); ok && count == 0 && top.IsScreen(out) {
			return top.Show(ctx, os.Stdin, out, opts)
		}
		return top.Print(ctx, cmd.OutOrStdout(), opts, count)
	}
	return cmd
}
