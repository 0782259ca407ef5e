//go:build guest

package lab

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Srptd is the daemon, with a state directory that lasts for one test. It can
// be started again after Stop or Kill.
type Srptd struct {
	*Process // the latest run

	Args    []string // after "serve"; the state directory and socket are added
	Env     []string // such as LD_PRELOAD=...
	Wrapper []string // a command that runs it, such as prlimit and its flags

	StateDir, Socket string
	ConfigFile       string // set by Configure, and then used instead of the two above

	stopped bool
}

// RingSwitch forbids new io_uring rings: "1" to programs without CAP_SYS_ADMIN, and "2" to all. It needs Linux 6.6.
const RingSwitch = "/proc/sys/kernel/io_uring_disabled"

// NewSrptd prepares "srptd serve ARGS" without starting it.
func NewSrptd(t testing.TB, args ...string) *Srptd {
	t.Helper()
	Watch(t)
	dir := t.TempDir()
	return &Srptd{Args: args, StateDir: filepath.Join(dir, "state"), Socket: filepath.Join(dir, "s")}
}

// Serve starts "srptd serve ARGS" and waits until it listens.
func Serve(t testing.TB, args ...string) *Srptd {
	t.Helper()
	return NewSrptd(t, args...).Start(t)
}

// Configure writes the configuration file: state_dir and socket, then text.
func (s *Srptd) Configure(t testing.TB, text string) *Srptd {
	t.Helper()
	s.ConfigFile = filepath.Join(filepath.Dir(s.StateDir), "srptd.toml")
	Write(t, s.ConfigFile, fmt.Sprintf("state_dir = %q\nsocket = %q\n%s", s.StateDir, s.Socket, text))
	return s
}

func (s *Srptd) spawn(t testing.TB) {
	t.Helper()
	places := []string{"--state-dir", s.StateDir, "--socket", s.Socket}
	if s.ConfigFile != "" {
		places = []string{"--config", s.ConfigFile}
	}
	command := slices.Concat(s.Wrapper, []string{"srptd", "serve"}, places, s.Args)
	s.Process, s.stopped = Start(t, s.Env, command[0], command[1:]...), false
}

// Start runs the daemon and waits until it listens. Unless the test ends it
// with Stop or Kill, it must last until the test ends and then stop cleanly.
func (s *Srptd) Start(t testing.TB) *Srptd {
	t.Helper()
	s.Launch(t).await(t, "an add_target line", func() bool { return len(s.Targets()) > 0 })
	return s
}

// Launch is Start without the wait.
func (s *Srptd) Launch(t testing.TB) *Srptd {
	t.Helper()
	s.spawn(t)
	run := s.Process
	t.Cleanup(func() {
		if s.Process == run && !s.stopped {
			s.Stop(t)
		}
	})
	return s
}

// Refusal runs a daemon that must fail to start, and returns its standard error.
func (s *Srptd) Refusal(t testing.TB) string {
	t.Helper()
	s.spawn(t)
	Eventually(t, "srptd to exit", func() bool { return !s.Running() || len(s.Targets()) > 0 })
	if len(s.Targets()) > 0 || s.Wait(t) <= 0 {
		t.Fatal("srptd should have exited with an error, before it listened")
	}
	return strings.TrimSpace(s.Stderr())
}

// Stop sends SIGTERM and requires exit status 0.
func (s *Srptd) Stop(t testing.TB) {
	t.Helper()
	s.StopWith(t, syscall.SIGTERM)
}

// StopWith is Stop with another signal.
func (s *Srptd) StopWith(t testing.TB, signal syscall.Signal) {
	t.Helper()
	s.stopped = true
	if !s.Running() {
		t.Errorf("srptd had already exited, with status %d", s.Wait(t))
		return
	}
	s.Signal(t, signal)
	if status := s.Wait(t); status != 0 {
		t.Errorf("srptd exited with status %d after signal %d", status, signal)
	}
}

// Kill ends the daemon as a crash would.
func (s *Srptd) Kill(t testing.TB) {
	t.Helper()
	s.stopped = true
	s.Process.Kill(t)
}

func (s *Srptd) await(t testing.TB, what string, done func() bool) {
	t.Helper()
	Eventually(t, what, func() bool { return !s.Running() || done() })
	if !done() {
		t.Fatalf("srptd exited with status %d before it printed %s", s.Wait(t), what)
	}
}

var targetLine = regexp.MustCompile(`(?m)^(id_ext=.*)\n`)

// Targets returns the add_target lines printed so far.
func (s *Srptd) Targets() []string {
	var lines []string
	for _, match := range targetLine.FindAllStringSubmatch(s.Stdout(), -1) {
		lines = append(lines, match[1])
	}
	return lines
}

// Target waits for the add_target line that contains text, such as an address.
func (s *Srptd) Target(t testing.TB, text string) string {
	t.Helper()
	find := func() int {
		return slices.IndexFunc(s.Targets(), func(line string) bool { return strings.Contains(line, text) })
	}
	s.await(t, "an add_target line with "+text, func() bool { return find() >= 0 })
	return s.Targets()[find()]
}

// Login logs the kernel in at IPv4; see the function Login.
func (s *Srptd) Login(t testing.TB, options ...string) *Session {
	t.Helper()
	return Login(t, s.Target(t, "dest="+IPv4+":"), options...)
}

// WaitLog waits for a log line that matches the pattern, and returns the first.
func (s *Srptd) WaitLog(t testing.TB, pattern string) string {
	t.Helper()
	line := regexp.MustCompile(`(?m)^.*(?:` + pattern + `).*\n`)
	s.await(t, "a log line that matches "+pattern, func() bool { return line.MatchString(s.Stderr()) })
	return strings.TrimSpace(line.FindString(s.Stderr()))
}
