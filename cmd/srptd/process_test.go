package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/testing/self"
)

// beSrptd, if set in the environment, makes the test binary act as srptd.
const beSrptd = "SRPTD_TEST_AS_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(beSrptd) != "" {
		main()
		return
	}
	m.Run()
}

// patience is how long a test waits for what should take a moment, on a busy machine.
const patience = 30 * time.Second

// srptd returns the program, with the usual limit of 1,024 open files.
func srptd(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", `ulimit -n 1024 && exec "$0" "$@"`}, self.Command(args...)...)...)
	// Unless told, the race detector sleeps for a second at exit.
	cmd.Env = append(os.Environ(), beSrptd+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// result is how a run of the program ended.
type result struct {
	stdout, stderr string
	code           int
}

func runSrptd(t *testing.T, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := srptd(t, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// process is `srptd serve` with a RAM disk. It uses no RDMA port, even if the machine has one.
type process struct {
	*exec.Cmd
	t                    *testing.T
	dir, socket, metrics string
}

func newProcess(t *testing.T) *process {
	t.Helper()
	dir, err := os.MkdirTemp("", "srptd") //nolint:usetesting // A test's own directory can be too long for a socket.
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &process{t: t, dir: dir, socket: filepath.Join(dir, "admin.sock"), metrics: free.Addr().String()}
	file := filepath.Join(dir, "srptd.toml")
	must(t, errors.Join(free.Close(), os.WriteFile(file, fmt.Appendf(nil,
		"state_dir = '%s/state'\nsocket = '%s'\nmetrics = '%s'\n[target]\nports = ['absent0']\n[[disk]]\nname = 'a'\npath = 'ram:1MiB'\n",
		dir, p.socket, p.metrics), 0o600)))
	p.Cmd = srptd(t, "serve", "--config", file)
	return p
}

func (p *process) start() {
	p.t.Helper()
	must(p.t, p.Start())
	p.t.Cleanup(func() { _ = p.Wait() }) // The end of the test kills it.
	for begin := time.Now(); p.status(patience) != nil; time.Sleep(10 * time.Millisecond) {
		if time.Since(begin) > patience {
			p.t.Fatal("the daemon does not answer")
		}
	}
}

func (p *process) status(within time.Duration) error {
	ctx, cancel := context.WithTimeout(p.t.Context(), within)
	defer cancel()
	_, err := admin.NewClient(p.socket).Status(ctx)
	return err
}

// wait returns the exit code.
func (p *process) wait() int {
	p.t.Helper()
	timer := time.AfterFunc(patience, func() { _ = p.Process.Kill() })
	_ = p.Wait()
	if !timer.Stop() {
		p.t.Fatal("the daemon does not exit")
	}
	return p.ProcessState.ExitCode()
}

func (p *process) stop() {
	p.t.Helper()
	must(p.t, p.Process.Signal(syscall.SIGTERM))
	if code := p.wait(); code != 0 {
		p.t.Fatalf("the daemon exited with %d", code)
	}
}
