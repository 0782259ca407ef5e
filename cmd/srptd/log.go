package main

import (
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/srptd/srptd/internal/daemon/spool"
)

// spooledLogger returns the log of a command that runs as a service. From here on
// no write to the command's standard error blocks, not even that of its last error.
func spooledLogger(cmd *cobra.Command) *logrus.Logger {
	log := logrus.New()
	log.SetFormatter(&logrus.TextFormatter{
		FullTimestamp:    true,
		DisableTimestamp: os.Getenv("JOURNAL_STREAM") != "",    // The journal adds its own time.
		ForceColors:      term.IsTerminal(int(os.Stderr.Fd())), // logrus cannot see a terminal through the spool.
	})
	cmd.SetErr(spool.Log(log))
	return log
}
