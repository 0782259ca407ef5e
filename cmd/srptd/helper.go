package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/spf13/cobra"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/convert"
	"github.com/srptd/srptd/internal/daemon/pool"
)

func newPoolHelperCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "pool-helper",
		Short: "Run lvm and zfs for the daemon (systemd starts this)",
		Long: "Run lvm and zfs for a daemon whose sandbox forbids that, and only on the pools of the configuration.\n" +
			"srptd-pool-helper.socket starts it. A daemon that is run by hand as root does not need it.",
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			socket, err := activated("srptd-pool-helper.socket", net.FileListener)
			if err != nil {
				return err
			}
			defer socket.Close()
			listener, ok := socket.(*net.UnixListener)
			if !ok {
				return badInput(errors.New("the helper listens only on a Unix socket"))
			}
			helper := pool.Helper{Configured: func() ([]pool.Spec, error) { return helpedPools(file) }, Outdated: outdated()}
			helper.Options.Step = func(step string) { fmt.Fprintln(cmd.ErrOrStderr(), step) }
			if dir := os.Getenv("RUNTIME_DIRECTORY"); dir != "" {
				helper.Memory = filepath.Join(dir, "pools")
			}
			if info, err := os.Stat(listener.Addr().String()); err == nil {
				helper.User = info.Sys().(*syscall.Stat_t).Uid
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return helper.Serve(ctx, listener)
		},
	}
	cmd.Flags().StringVar(&file, "config", config.DefaultFile, "work on the pools of this TOML `FILE`")
	return cmd
}

func helpedPools(file string) (specs []pool.Spec, _ error) {
	cfg, err := config.Load(file)
	if err != nil {
		return nil, err
	}
	for _, p := range cfg.Pools {
		if spec, err := pool.ParseSpec(p.Path); err == nil && spec.Kind().NeedsHelper() {
			specs = append(specs, spec)
		}
	}
	return specs, nil
}

// outdated says when the helper should make way for a new one: once its program has been replaced, or
// once LVM has been installed, since the unit makes /etc/lvm writable only if that exists at the start.
func outdated() func() bool {
	hasLVM := func() bool {
		_, err := os.Stat("/etc/lvm")
		return err == nil
	}
	hadLVM := hasLVM()
	path, _ := os.Executable() // Without it, nothing below is found to have changed.
	return func() bool {
		running, runningErr := os.Stat("/proc/self/exe")
		installed, err := os.Stat(path)
		return runningErr == nil && err == nil && !os.SameFile(running, installed) || hasLVM() != hadLVM
	}
}

// newConvertHelperCommand is what packaging/srptd-convert@.service runs, once for each connection.
func newConvertHelperCommand() *cobra.Command {
	return &cobra.Command{
		Use: "convert-helper", Short: "Run qemu-img for the daemon", Hidden: true, Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			socket, err := activated("srptd-convert.socket", net.FileConn)
			if err != nil {
				return err
			}
			conn, ok := socket.(*net.UnixConn)
			if !ok {
				return badInput(errors.New("the helper listens only on a Unix socket"))
			}
			return convert.Serve(cmd.Context(), conn)
		},
	}
}

// activated returns the socket that systemd has passed to this process.
func activated[T io.Closer](unit string, open func(*os.File) (T, error)) (none T, _ error) {
	files := activation.Files(true)
	if len(files) != 1 {
		return none, badInput(fmt.Errorf("only systemd starts this command; run `systemctl start %s`", unit))
	}
	defer files[0].Close()
	return open(files[0])
}
