// Package guest boots Linux under QEMU with Soft-RoCE and the kernel's SRP
// initiator, and runs one command in it.
//
// A guest's root is the host's, read-only under a memory overlay, so it runs
// the host's programs and nothing it writes outlives it, except in its share
// and on its disks. It has no route out.
package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/guest/internal/boot"
)

// Config describes a guest. Kernel and Command are required.
type Config struct {
	Kernel     *Kernel
	KernelArgs []string
	CPUs       int // default 1
	MemoryMiB  int // default 1024
	// CountInstructions gives the guest one CPU and a clock that advances by
	// instructions run, so that measurements repeat on a loaded host.
	CountInstructions bool
	// Unhurried gives an emulated guest one CPU and a clock that advances by instructions while it works, and in real time
	// while it is idle. A loaded host then trips none of its programs' fixed timeouts, and it can still wait for other guests.
	Unhurried bool

	Disks []string // raw images, seen as /dev/vda, /dev/vdb and so on
	Share string   // host folder, writable at /run/share; one to a guest
	Bin   string   // host folder that leads the guest's PATH
	Rigs  []string // built on demand, and found in $GUEST_RIGS
	Layer string   // host folder whose files hide the host's own in the guest's root

	// The device rxe0 has the addresses 192.0.2.Host and 2001:db8::Host, on
	// the link fabric0. With Cable, that link reaches another guest.
	Host  uint8 // default 1
	Cable *os.File

	Command     []string
	Dir         string    // default: the current directory
	Env         []string  // NAME=VALUE
	Output      io.Writer // standard output and error; default os.Stdout
	Interactive bool      // use this process's terminal instead of Output
	// AsInit makes the command process 1, as systemd needs. It has no exit status: the guest runs until its power is cut.
	AsInit bool
}

// NewCable returns the two ends of an Ethernet cable, for Config.Cable. An end
// can be plugged into a new guest once its last one is gone.
func NewCable() (a, b *os.File, err error) { return socketPair(unix.SOCK_DGRAM) }

func socketPair(kind int) (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("socketpair: %w", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// Run boots a guest and returns its command's exit status. Ending ctx cuts the
// guest's power. An error means that the command did not finish; it then wraps
// the context's cause, if any, and carries the kernel's console.
func Run(ctx context.Context, c Config) (int, error) {
	scratch, err := ScratchDir()
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	if err := c.prepare(ctx, scratch); err != nil {
		return 0, err
	}
	statusFile := filepath.Join(c.Share, boot.StatusFile)
	if err := os.RemoveAll(statusFile); err != nil {
		return 0, err
	}
	qemuErr := c.runQEMU(ctx, scratch)
	if text, err := os.ReadFile(statusFile); err == nil && len(text) > 0 {
		_ = os.Remove(statusFile)
		return strconv.Atoi(string(text))
	}
	cause := cmp.Or(context.Cause(ctx), qemuErr, errors.New("it crashed or failed to boot"))
	console, _ := os.ReadFile(filepath.Join(scratch, consoleFile))
	return 0, fmt.Errorf("the guest stopped early: %w\nkernel console:\n%s", cause, console[max(0, len(console)-16<<10):])
}

// prepare fills in the defaults and puts what the guest boots from in scratch.
func (c *Config) prepare(ctx context.Context, scratch string) (err error) {
	c.CPUs, c.MemoryMiB, c.Host = cmp.Or(c.CPUs, 1), cmp.Or(c.MemoryMiB, 1024), cmp.Or(c.Host, 1)
	c.Share = cmp.Or(c.Share, filepath.Join(scratch, "share"))
	c.Layer = cmp.Or(c.Layer, c.Kernel.powerPrograms)
	if c.Output == nil {
		c.Output = os.Stdout
	}
	c.Dir, err = filepath.Abs(c.Dir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.Share, 0o755); err != nil {
		return err
	}
	if err := c.linkRigs(ctx, filepath.Join(scratch, rigFolder)); err != nil {
		return err
	}
	modules := slices.Clone(bootModules)
	if len(c.Disks) > 0 {
		modules = append(modules, "virtio_blk")
	}
	if c.Cable != nil {
		modules = append(modules, "virtio_net")
	}
	return writeInitramfs(ctx, filepath.Join(scratch, initramfsFile), c.Kernel, modules, c.plan(scratch))
}

func (c *Config) linkRigs(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil || len(c.Rigs) == 0 {
		return err
	}
	root, err := moduleRoot(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(c.Rigs))) {
		file, err := c.Kernel.buildRig(ctx, root, name)
		if err != nil {
			return err
		}
		if err := os.Symlink(file, filepath.Join(dir, filepath.Base(file))); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) plan(scratch string) boot.Plan {
	path := searchPath
	if c.Bin != "" {
		path = c.Bin + ":" + path
	}
	plan := boot.Plan{
		Release: c.Kernel.Release, ModuleTree: c.Kernel.moduleTree(), Host: c.Host, Cabled: c.Cable != nil, Layered: c.Layer != "",
		Command: c.Command, Dir: c.Dir, Interactive: c.Interactive, AsInit: c.AsInit, Rows: 24, Cols: 80,
		Env: append([]string{
			"PATH=" + path, "HOME=/run/tmp", "TMPDIR=/run/tmp", "TERM=" + cmp.Or(os.Getenv("TERM"), "dumb"),
			"GUEST_RIGS=" + filepath.Join(scratch, rigFolder),
		}, c.Env...),
	}
	if size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ); err == nil && size.Col > 0 {
		plan.Rows, plan.Cols = size.Row, size.Col
	}
	return plan
}

func (c *Config) runQEMU(ctx context.Context, scratch string) error {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer ours.Close()
	qemu := c.qemuCommand(scratch)
	cmd := exec.CommandContext(ctx, qemu[0], qemu[1:]...)
	cmd.ExtraFiles = []*os.File{theirs, c.Cable}
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if c.Interactive {
		cmd.Stdin, cmd.Stdout = os.Stdin, os.Stdout
		cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) } // lets it restore the terminal
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return fmt.Errorf("%w (`make deps` installs QEMU)", err)
	}
	if _, err := io.Copy(c.Output, ours); err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return cmd.Wait()
}
