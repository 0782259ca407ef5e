package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/text"
)

func newTraceCommand() *cobra.Command {
	var filter activity.Filter
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "trace",
		Short: "Watch hosts' commands as they end",
		Long: `Trace prints each SCSI command and task management function as it ends: its host,
disk, fields, status, sense and latency, and never its data. It runs until it is
interrupted. If it reads too slowly it loses commands, and says how many; hosts do
not wait for it.`,
		Args: noArgs,
	}
	client := socketFlag(cmd)
	cmd.Flags().StringVar(&filter.Host, "host", "", "show only the commands of the host `NAME`")
	cmd.Flags().StringVar(&filter.Disk, "disk", "", "show only the commands to the disk `NAME`")
	cmd.Flags().BoolVar(&filter.Errors, "errors", false, "leave out the commands whose status was GOOD")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each command")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for name, value := range map[string]string{"host": filter.Host, "disk": filter.Disk} {
			if value == "" && cmd.Flags().Changed(name) {
				return badInput(fmt.Errorf("--%s needs a name; leave it out to see all", name))
			}
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // A second signal ends a process that cannot write.
		lines, feed := io.Pipe()
		defer func() { _ = lines.Close() }()
		go func() { _ = feed.CloseWithError(client().Trace(ctx, filter, feed)) }()
		err := tracePrinter{bufio.NewWriter(cmd.OutOrStdout()), cmd.ErrOrStderr(), asJSON}.print(lines)
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	return cmd
}

// tracePrinter puts the daemon's lines into words.
type tracePrinter struct {
	out    *bufio.Writer
	notes  io.Writer
	asJSON bool
}

// print returns why the trace has ended.
func (p tracePrinter) print(from io.Reader) error {
	lines, begun := bufio.NewReaderSize(from, 64<<10), false
	defer func() { _ = p.out.Flush() }() // There is an error already.
	for {
		if lines.Buffered() == 0 {
			if err := p.out.Flush(); err != nil {
				return err
			}
		}
		data, err := lines.ReadBytes('\n')
		switch {
		case err != nil && begun:
			return errors.New("the trace has ended, and its last commands may be missing: the daemon has stopped or has been upgraded")
		case err != nil:
			return err
		}
		var line activity.Line
		if err := json.Unmarshal(data, &line); err != nil {
			return fmt.Errorf("cannot understand the daemon's trace: %w", err)
		}
		begun = true
		if err := p.printLine(line); err != nil {
			return err
		}
		if line.End != "" {
			return errors.New("the trace has ended: " + text.Printable(line.End))
		}
	}
}

func (p tracePrinter) printLine(line activity.Line) (err error) {
	switch {
	case line.Begun && p.asJSON:
		_, _ = fmt.Fprintln(p.notes, "tracing") // A script may wait for this, and nothing depends on it.
	case line.Begun:
		_, err = fmt.Fprintln(p.out, admin.TraceHeader)
	case p.asJSON && (line.Lost > 0 || line.End != ""):
		err = json.NewEncoder(p.out).Encode(admin.TraceNote{Time: time.Unix(0, line.Time), Lost: line.Lost, End: line.End})
	case p.asJSON:
		err = json.NewEncoder(p.out).Encode(admin.CommandOf(line))
	case line.Lost > 0:
		_, err = fmt.Fprintf(p.out, "-- lost %d commands, which came faster than they were read; a filter leaves fewer\n", line.Lost)
	case line.End == "":
		command := admin.CommandOf(line)
		_, err = fmt.Fprintln(p.out, command.Text())
	}
	return err
}
