package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/tests/guest"
)

const usage = `Usage:
  guest [flags] PACKAGE... [-- TEST FLAGS]   run the packages' tests, built with the tag "guest"
  guest [flags] -sh COMMANDS                 run shell commands
  guest [flags] -shell [-sh COMMANDS]        open a shell, or run the commands, on this terminal

Flags:
`

// list is a flag that can be repeated.
type list []string

func (l *list) String() string { return strings.Join(*l, " ") }

func (l *list) Set(value string) error {
	*l = append(*l, value)
	return nil
}

type options struct {
	config   guest.Config
	kernels  []string
	packages []string
	testArgs []string
	tags     []string
	disks    list
	script   string
	srptd    string
	timeout  time.Duration

	toolchain bool
}

func commaList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
}

func parseFlags(args []string) (*options, error) {
	var o options
	f := flag.NewFlagSet("guest", flag.ExitOnError)
	f.Usage = func() {
		fmt.Fprint(f.Output(), usage)
		f.PrintDefaults()
	}
	kernels := f.String("kernel", string(guest.NewSeries), "kernel `series`, or 7.x or ppc64el; several, with commas, run side by side")
	run := f.String("run", "", "run only the tests that match this `regexp`")
	verbose := f.Bool("v", false, "list the tests as they run")
	tags := f.String("tags", "", "more build `tags`, with commas")
	rigs := f.String("rigs", "", "`rigs` to build, with commas, besides those in //guest:rig lines")
	f.IntVar(&o.config.CPUs, "cpus", 2, "virtual CPUs")
	f.IntVar(&o.config.MemoryMiB, "memory", 1024, "memory in `MiB`")
	f.BoolVar(&o.config.CountInstructions, "icount", false, "one CPU, and a clock that counts instructions")
	f.Var(&o.disks, "disk", "add /dev/vda, /dev/vdb...: an image `file`, or the size in MiB of a blank disk (repeatable)")
	f.StringVar(&o.config.Share, "share", "", "host `folder` that the guest can write at /run/share")
	f.Var((*list)(&o.config.Env), "env", "set `NAME=VALUE` in the guest (repeatable)")
	f.Var((*list)(&o.config.KernelArgs), "append", "add a kernel `argument` (repeatable)")
	f.BoolVar(&o.toolchain, "toolchain", false, "let the guest compile modules for a kernel that needs a newer compiler than the host's")
	f.StringVar(&o.script, "sh", "", "run these bash `commands` instead of tests")
	f.BoolVar(&o.config.Interactive, "shell", false, "connect the guest to this terminal")
	f.StringVar(&o.srptd, "srptd", "", "use this `binary`, or \"none\" (default: built, unless no test imports tests/lab)")
	f.DurationVar(&o.timeout, "timeout", 15*time.Minute, "cut the guest's power after this long; not with -shell")
	if err := f.Parse(args); err != nil {
		return nil, err
	}

	o.kernels, o.tags, o.config.Rigs = commaList(*kernels), commaList(*tags), commaList(*rigs)
	o.testArgs = []string{"-test.run=" + *run, fmt.Sprint("-test.v=", *verbose)}
	if !o.config.CountInstructions { // The tests' own limit comes first, as it shows where they hang.
		o.testArgs = append(o.testArgs, fmt.Sprint("-test.timeout=", o.timeout*9/10))
	}
	for i, arg := range f.Args() {
		if arg == "--" {
			o.testArgs = append(o.testArgs, f.Args()[i+1:]...)
			break
		}
		if strings.HasPrefix(arg, "-") {
			return nil, fmt.Errorf("%s: flags go before the packages, and the tests' own flags after --", arg)
		}
		o.packages = append(o.packages, arg)
	}
	return &o, o.check()
}

func (o *options) check() error {
	switch shell := o.script != "" || o.config.Interactive; {
	case shell == (len(o.packages) > 0):
		return errors.New("name either packages, or -sh or -shell; see -help")
	case len(o.kernels) == 0:
		return errors.New("-kernel is empty")
	case slices.Contains(o.kernels, string(guest.Power)) && (len(o.kernels) > 1 || o.config.Interactive || o.config.CountInstructions):
		return fmt.Errorf("-kernel %s takes no other kernel, no -shell and no -icount", guest.Power)
	case len(o.kernels) > 1 && (o.config.Interactive || o.config.Share != ""):
		return errors.New("-shell and -share take one kernel")
	}
	return nil
}
