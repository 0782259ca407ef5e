//go:build guest

package handover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/daemon/handover"
	"github.com/srptd/srptd/internal/testing/relay"
	"github.com/srptd/srptd/tests/lab"
)

// fault is what happens to which process when a message is on its way.
type fault struct {
	step   handover.Step
	victim string // "old" or "new"
	signal syscall.Signal
}

// TestMain also makes this the program at the daemon's path, which stands between the old process and the real new one.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != "-between" {
		os.Exit(m.Run())
	}
	var f fault
	var program string
	_, err := fmt.Sscan(os.Args[2], &program, &f.step, &f.victim, &f.signal)
	if err == nil {
		err = f.relay(handover.Program{Path: program, Args: os.Args[4:]})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (f fault) relay(program handover.Program) error {
	predecessor, err := handover.Predecessor()
	if err != nil {
		return err
	}
	successor, err := program.Start()
	if err != nil {
		return err
	}
	pids := map[string]int{"old": os.Getppid()}
	relay.Run(predecessor, successor.Link, func(m *handover.Message) bool {
		if m.Step == handover.StepChecked {
			pids["new"] = m.PID
		}
		if m.Step != f.step {
			return true
		}
		_ = syscall.Kill(pids[f.victim], f.signal) // The test sees what came of it.
		if f.victim == "new" {
			time.Sleep(300 * time.Millisecond) // It has its signal before its link ends.
		}
		return f.victim == "old" && m.Step == handover.StepCommit
	})
	return nil
}

// upgradeWith returns the output and the status of an upgrade that meets a fault.
func (s *site) upgradeWith(f fault) (string, int) {
	s.Helper()
	self, err := os.Executable()
	lab.Must(s, err)
	script := filepath.Join(s.TempDir(), "between")
	// The real program is started through the link, which is so its path for the next upgrade.
	text := fmt.Sprintf("#!/bin/sh\nln -sfn %s %s\nexec %s -between '%[2]s %[4]s %[5]s %[6]d' \"$@\"\n", s.program, s.link, self, f.step, f.victim, f.signal)
	lab.Must(s, os.WriteFile(script, []byte(text), 0o755))
	s.install(script)
	return lab.Try(s, "srptd", "upgrade", "--socket", s.daemon.Socket)
}

func TestKillsAtEachStep(t *testing.T) {
	s := newSite(t)
	lab.Run(t, "srptd", "connect", s.daemon.Target(t, "dest="+lab.IPv4+":"))
	h := s.work(lab.AdoptLogin(t))

	before := s.status()
	for _, f := range []fault{
		{handover.StepChecked, "new", syscall.SIGKILL},
		{handover.StepListen, "new", syscall.SIGKILL},
		{handover.StepListening, "new", syscall.SIGKILL},
		{handover.StepListening, "new", syscall.SIGTERM},
		{handover.StepSnapshot, "new", syscall.SIGKILL},
		{handover.StepReady, "new", syscall.SIGKILL},
	} {
		out, status := s.upgradeWith(f)
		if now := s.status(); status != 1 || !strings.Contains(out, "nothing has changed") ||
			now.PID != before.PID || now.Counters.Logins != before.Counters.Logins || len(now.Problems) > 0 {
			t.Fatalf("%v: status %d, %s\n%+v", f, status, out, now)
		}
		h.awaitProgress()
	}
	s.daemon.Login(t, "initiator_ext=3", "ch_count=1").Logout(t) // It listens again.

	for _, f := range []fault{
		{handover.StepCommit, "old", syscall.SIGKILL},
		{handover.StepCommit, "old", syscall.SIGSTOP},
		{handover.StepReleased, "old", syscall.SIGKILL},
		{handover.StepServing, "old", syscall.SIGKILL},
	} {
		old := s.status().PID
		out, _ := s.upgradeWith(f)
		lab.Contains(t, out, "ended during the upgrade")
		s.expectReplaced(old)
		h.awaitProgress()
	}
	h.finish()
}

func TestAProgramThatCannotTakeOver(t *testing.T) {
	s := newSite(t)
	pid := s.status().PID
	hangs := filepath.Join(t.TempDir(), "hangs")
	lab.Must(t, os.WriteFile(hangs, []byte("#!/bin/sh\nexec sleep 1d\n"), 0o755))
	for program, want := range map[string]string{
		"/nowhere": "no such file", "/bin/false": "exit status 1", s.daemon.ConfigFile: "permission denied", hangs: "has not finished its checks",
	} {
		s.install(program)
		out, status := lab.Try(t, "srptd", "upgrade", "--socket", s.daemon.Socket)
		lab.Contains(t, out, "nothing has changed", want)
		if status != 1 || s.status().PID != pid {
			t.Errorf("%s: the status is %d", program, status)
		}
	}
	s.install(s.program)
	lab.Write(t, s.daemon.ConfigFile, lab.Read(t, s.daemon.ConfigFile)+"\ncolour = 1\n")
	out, status := lab.Try(t, "srptd", "upgrade", "--socket", s.daemon.Socket)
	lab.Contains(t, out, "nothing has changed", "srptd.toml:", "colour")
	if status != 2 {
		t.Errorf("a bad configuration gives status %d", status)
	}
}
