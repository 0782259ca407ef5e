package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/version"
)

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man", Short: "Print the manual page, for packages", Hidden: true, Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manual(cmd.Root()))
			return err
		},
	}
}

// manual returns srptd(8): one page for all commands.
func manual(root *cobra.Command) string {
	var page roff
	page.macro(`TH SRPTD 8 "" "srptd %s" "System Administration"`, version.String())
	page.macro("nh")
	page.macro("ad l")
	page.macro("SH NAME")
	page.text("srptd - " + root.Short)
	page.macro("SH SYNOPSIS")
	page.text("srptd COMMAND [flags]")
	page.macro("br")
	page.text("srptd --version")
	page.macro("SH COMMANDS")
	page.commands(root)
	page.macro("SH EXIT STATUS")
	page.item("0", "Success.")
	page.item(fmt.Sprint(exitFailure), "A failure at run time.")
	page.item(fmt.Sprint(exitBadInput), "A wrong command line or configuration.")
	page.item(fmt.Sprint(exitDegraded), "A check ran and found trouble.")
	page.macro("SH SIGNALS")
	page.item("SIGHUP", "Makes serve reload its configuration.")
	page.item("SIGTERM, SIGINT", "Make serve log the hosts out, flush the disks and exit.")
	page.macro("SH FILES")
	page.item(config.DefaultFile, "The configuration of srptd.service.")
	page.item("/etc/srptd/targets", "On a host, the logins that srptd-connect.service keeps up.")
	page.item(config.DefaultStateDir, "Identities and reservations. Back it up with the disks.")
	page.item(config.DefaultSocket, "The admin socket.")
	page.macro("SH SEE ALSO")
	page.text("The manual, in /usr/share/doc/srptd.")
	return page.String()
}

// roff collects a page in the man macros.
type roff struct{ strings.Builder }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`)

func (r *roff) macro(format string, args ...any) { fmt.Fprintf(r, "."+format+"\n", args...) }

func (r *roff) text(text string) {
	for line := range strings.SplitSeq(roffEscapes.Replace(text), "\n") {
		if strings.HasPrefix(line, ".") {
			line = `\&` + line
		}
		r.WriteString(line + "\n")
	}
}

func (r *roff) item(term, meaning string) {
	r.macro("TP")
	r.macro("B %s", roffEscapes.Replace(term))
	r.text(meaning)
}

func (r *roff) commands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		r.command(cmd)
		if cmd.Name() != "completion" { // The packages install the completions, so its subcommands need no text.
			r.commands(cmd)
		}
	}
}

func (r *roff) command(cmd *cobra.Command) {
	r.macro("SS %s", roffEscapes.Replace(cmd.Parent().CommandPath()+" "+cmd.Use))
	r.text(cmp.Or(strings.TrimSpace(cmd.Long), cmd.Short+"."))
	cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		term := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			term = "-" + flag.Shorthand + ", " + term
		}
		r.item(term, usage)
	})
	if cmd.Example != "" {
		r.macro("PP")
		r.macro("nf")
		r.text(cmd.Example)
		r.macro("fi")
	}
}
