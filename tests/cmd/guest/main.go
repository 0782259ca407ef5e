// Command guest runs Go tests, a script or a shell in a Linux guest that has
// Soft-RoCE and the kernel's SRP initiator, and exits with their status.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/srptd/srptd/tests/guest"
)

func main() {
	status, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "guest:", err)
		status = 2
	}
	os.Exit(status)
}

func run(args []string) (int, error) {
	o, err := parseFlags(args)
	if err != nil {
		return 0, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	o.config.Bin, err = guest.ScratchDir()
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(o.config.Bin)
	if o.kernels[0] == string(guest.Power) {
		if err := guest.CrossCompile(ctx, guest.PPC64EL); err != nil {
			return 0, err
		}
	}
	if err := o.build(ctx); err != nil {
		return 0, err
	}
	if len(o.kernels) == 1 {
		return o.boot(ctx, o.kernels[0], os.Stdout)
	}
	statuses, errs := make([]int, len(o.kernels)), make([]error, len(o.kernels))
	var wg sync.WaitGroup
	for i, series := range o.kernels {
		r, w := io.Pipe()
		wg.Go(func() { printLabelled(series, r) })
		wg.Go(func() {
			defer w.Close()
			statuses[i], errs[i] = o.boot(ctx, series, w)
		})
	}
	wg.Wait()
	return slices.Max(statuses), errors.Join(errs...)
}

func printLabelled(label string, r io.Reader) {
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadString('\n')
		if line != "" {
			fmt.Printf("%-4s | %s\n", label, strings.TrimSuffix(line, "\n"))
		}
		if err != nil {
			return
		}
	}
}

// build compiles what the guest runs and sets its command.
func (o *options) build(ctx context.Context) error {
	script, needsSrptd := cmp.Or(o.script, "exec bash --norc"), len(o.packages) == 0
	if len(o.packages) > 0 {
		script = "status=0\n"
		for _, pkg := range o.packages {
			suite, err := guest.BuildSuite(ctx, o.config.Bin, pkg, o.tags...)
			if err != nil {
				return err
			}
			needsSrptd = needsSrptd || suite.NeedsSrptd
			o.config.Rigs = append(o.config.Rigs, suite.Rigs...)
			script += fmt.Sprintf("SECONDS=0; if cd %s && %s \"$@\"; then result=ok; else result=FAIL status=1; fi\n"+
				"echo $result %s ${SECONDS}s\n", quote(suite.Dir), quote(suite.Binary), quote(suite.Package))
		}
		script += "exit $status"
	}
	o.config.Command = []string{"bash", "-c", script, "guest"}
	if len(o.packages) > 0 {
		o.config.Command = append(o.config.Command, o.testArgs...)
	}

	switch {
	case o.srptd == "none", o.srptd == "" && !needsSrptd:
		return nil
	case o.srptd == "":
		return guest.BuildSrptd(ctx, o.config.Bin, o.tags...)
	}
	binary, err := os.ReadFile(o.srptd)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(o.config.Bin, "srptd"), binary, 0o755)
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func (o *options) boot(ctx context.Context, series string, output io.Writer) (status int, err error) {
	config := o.config
	config.Output = output
	config.Kernel, err = guest.FetchKernel(ctx, guest.Series(series))
	if err != nil {
		return 0, err
	}
	if o.toolchain {
		config.Layer = config.Kernel.Toolchain
	}
	for _, disk := range o.disks {
		if mib, err := strconv.ParseInt(disk, 10, 32); err == nil {
			disk, err = blankDisk(config.Bin, mib<<20)
			if err != nil {
				return 0, err
			}
		}
		config.Disks = append(config.Disks, disk)
	}
	if !config.Interactive {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("-timeout %s ran out", o.timeout))
		defer cancel()
	}
	status, err = guest.Run(ctx, config)
	if err != nil {
		return 0, fmt.Errorf("kernel %s: %w", config.Kernel.Release, err)
	}
	return status, nil
}

func blankDisk(dir string, size int64) (string, error) {
	f, err := os.CreateTemp(dir, "*.img")
	if err != nil {
		return "", err
	}
	return f.Name(), errors.Join(f.Truncate(size), f.Close())
}
