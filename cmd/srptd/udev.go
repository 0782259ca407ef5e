package main

import (
	"errors"
	"fmt"
	"log/syslog"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/host/follow"
	"github.com/srptd/srptd/internal/text"
)

// newUdevCommand has what packaging/61-srptd.rules runs.
func newUdevCommand() *cobra.Command {
	attention := &cobra.Command{
		Use: "attention ADDRESS", Short: "Rescan a SCSI device's login", Args: oneArg("the address of a SCSI device"),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := follow.New().Attend(cmd.Context(), args[0])
			if err != nil {
				report.Warnings = append(report.Warnings, err.Error())
			}
			toSyslog(report)
			return err
		},
	}
	link := &cobra.Command{
		Use: "link DEVICE", Short: "Print a block device's link as a udev property", Args: oneArg("the kernel's name of a block device"),
		RunE: func(cmd *cobra.Command, args []string) error {
			link, err := follow.New().Link(cmd.Context(), args[0])
			switch {
			case errors.Is(err, follow.ErrNoPaths): // After a failure the rule keeps the link that the device had.
				return err
			case err != nil:
				toSyslog(follow.Report{Warnings: []string{args[0] + " gets no name: " + err.Error()}})
			case link != "":
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "SRPTD_LINK=%s\n", link)
				return err
			}
			return nil
		},
	}
	cmd := &cobra.Command{Use: "udev", Short: "Do the work of srptd's udev rules", Hidden: true, Args: onlyActions}
	cmd.AddCommand(attention, link)
	return cmd
}

// toSyslog is for a program that udev runs, whose output it drops.
func toSyslog(report follow.Report) {
	log, err := syslog.New(syslog.LOG_DAEMON, "srptd")
	if err != nil {
		return
	}
	defer log.Close()
	for _, line := range report.Changes {
		_ = log.Info(text.Printable(line))
	}
	for _, line := range report.Warnings {
		_ = log.Warning(text.Printable(line))
	}
}
