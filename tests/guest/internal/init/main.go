// Command init is process 1 of a test guest. It makes the host's files the
// root, brings up Soft-RoCE, runs one command and reports its exit status.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/guest/internal/boot"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "this program only runs as process 1 of a test guest")
		os.Exit(2)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "guest init:", err)
	}
	// An orderly power-off would wait for disks whose target is gone.
	_ = os.WriteFile("/proc/sysrq-trigger", []byte("b"), 0)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func run() error {
	text, err := os.ReadFile("/" + boot.PlanFile)
	if err != nil {
		return err
	}
	var plan boot.Plan
	if err := json.Unmarshal(text, &plan); err != nil {
		return err
	}
	for _, step := range []func(*boot.Plan) error{loadModules, switchRoot, prepareSystem, startFabric} {
		if err := step(&plan); err != nil {
			return err
		}
	}
	if plan.AsInit {
		return becomeCommand(&plan)
	}
	status, err := runCommand(&plan)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(boot.ShareDir, boot.StatusFile), []byte(strconv.Itoa(status)), 0o644)
}

func becomeCommand(plan *boot.Plan) error {
	path, err := exec.LookPath(plan.Command[0])
	if err != nil {
		return err
	}
	port, err := openDevice("/dev/vport*p1")
	if err != nil {
		return err
	}
	fd := int(port.Fd())
	if err := errors.Join(unix.Dup3(fd, unix.Stdout, 0), unix.Dup3(fd, unix.Stderr, 0), os.Chdir(plan.Dir)); err != nil {
		return err
	}
	return unix.Exec(path, plan.Command, os.Environ())
}

func runCommand(plan *boot.Plan) (int, error) {
	cmd := exec.Command(plan.Command[0], plan.Command[1:]...)
	cmd.Dir = plan.Dir
	attach := attachPort
	if plan.Interactive {
		attach = attachTerminal
	}
	flush, err := attach(cmd, plan)
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer flush()
	for { // Process 1 also inherits every orphan.
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, fmt.Errorf("wait: %w", err)
		case pid != cmd.Process.Pid:
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		default:
			return status.ExitStatus(), nil
		}
	}
}

// attachPort sends the command's output to the host. It goes through a pipe
// because a port can be opened only once, which would break /dev/stdout.
func attachPort(cmd *exec.Cmd, _ *boot.Plan) (flush func(), err error) {
	port, err := openDevice("/dev/vport*p1")
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = w, w
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(struct{ io.Writer }{port}, struct{ io.Reader }{r}) // the wrappers rule out splice
	}()
	return func() {
		_ = w.Close()
		_ = unix.Kill(-1, unix.SIGKILL) // the guest's leftover processes hold the pipe open
		select {
		case <-copied:
		case <-time.After(5 * time.Second): // one is stuck in the kernel
		}
	}, nil
}

func attachTerminal(cmd *exec.Cmd, plan *boot.Plan) (flush func(), err error) {
	tty, err := openDevice("/dev/hvc0")
	if err != nil {
		return nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	return func() {}, unix.IoctlSetWinsize(int(tty.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: plan.Rows, Col: plan.Cols})
}

// openDevice waits for a virtio port, which the host announces asynchronously.
func openDevice(pattern string) (*os.File, error) {
	for range 3000 {
		if names, _ := filepath.Glob(pattern); len(names) > 0 {
			if fd, err := unix.Open(names[0], unix.O_RDWR|unix.O_CLOEXEC|unix.O_NOCTTY, 0); err == nil {
				return os.NewFile(uintptr(fd), names[0]), nil
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
	return nil, fmt.Errorf("%s did not appear", pattern)
}

func startFabric(plan *boot.Plan) error {
	create := "link add fabric0 type dummy"
	if plan.Cabled {
		create = "link set eth0 name fabric0"
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
%s
link set fabric0 address 02:00:00:00:00:%02x mtu 9000 up
address add 192.0.2.%[2]d/24 dev fabric0
address add 2001:db8::%[2]d/64 dev fabric0 nodad
`, create, plan.Host))
	for _, cmd := range []*exec.Cmd{ip, exec.Command("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "fabric0")} {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", cmd, err, out)
		}
	}
	return nil
}
