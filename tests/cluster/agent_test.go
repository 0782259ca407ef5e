package cluster

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	source    = "../.."
	agentFile = source + "/packaging/pacemaker/srptd"
)

// ocfStatus is an agent's exit status.
type ocfStatus int

const (
	success        ocfStatus = 0
	failed         ocfStatus = 1
	badParameter   ocfStatus = 2
	unimplemented  ocfStatus = 3
	notInstalled   ocfStatus = 5
	notRunning     ocfStatus = 7
	promoted       ocfStatus = 8
	failedPromoted ocfStatus = 9
)

// resource is the agent with a real daemon, without a unit. Files take the place of syslog and of Pacemaker's attributes.
type resource struct {
	t   *testing.T
	dir string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r resource) path(name string) string { return filepath.Join(r.dir, name) }

func (r resource) put(name, text string) {
	r.t.Helper()
	must(r.t, os.WriteFile(r.path(name), []byte(text), 0o700))
}

func (r resource) read(name string) string {
	text, _ := os.ReadFile(r.path(name)) // A missing file counts as empty.
	return strings.TrimSpace(string(text))
}

func newResource(t *testing.T) resource {
	r := resource{t, t.TempDir()}
	if out, err := exec.Command("go", "build", "-pgo=off", "-ldflags=-w", "-o", r.dir, source+"/cmd/srptd").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	r.put("logger", "#!/bin/sh\nexec cat >>"+r.path("log"))
	r.put("crm_attribute", "#!/bin/sh\necho \"$*\" >"+r.path("score"))
	t.Cleanup(func() {
		r.want(success, "stop")
		if t.Failed() {
			t.Log(r.read("log"))
		}
	})
	return r
}

// config is that of a machine whose peer is down. Without a pair it is that of a lone target.
func (r resource) config(pair bool) string {
	text := fmt.Sprintf("state_dir = '%[1]s/state'\nsocket = '%[1]s/s'\n[target]\nlisten = '127.0.0.1'\nnative = 'off'\n", r.dir)
	for _, name := range []string{"a", "b"} {
		text += fmt.Sprintf("[[disk]]\nname = '%s'\npath = '%s'\nsize = '1MiB'\n", name, r.path(name))
	}
	if !pair {
		return text
	}
	r.put("key", strings.Repeat("secret", 8))
	must(r.t, os.Chmod(r.path("key"), 0o600))
	var ends [2]net.Addr
	for i := range ends {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(r.t, err)
		defer listener.Close()
		ends[i] = listener.Addr()
	}
	return text + fmt.Sprintf("[pair]\nmachines = ['%s', '%s']\nkey_file = '%[3]s/key'\nlocal_dir = '%[3]s/local'\n", ends[0], ends[1], r.dir)
}

// want runs an action, with more parameters as NAME=VALUE, and returns what it said.
func (r resource) want(want ocfStatus, action string, parameters ...string) string {
	r.t.Helper()
	cmd := exec.Command(agentFile, action)
	cmd.Env = []string{"PATH=" + r.dir + ":" + os.Getenv("PATH"), "OCF_RESOURCE_INSTANCE=srptd"}
	for _, parameter := range append([]string{"unit=none", "config=" + r.path("toml"), "socket=" + r.path("s"), "run_dir=" + r.dir}, parameters...) {
		cmd.Env = append(cmd.Env, "OCF_RESKEY_"+parameter)
	}
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(r.t, err)
	}
	if got := ocfStatus(cmd.ProcessState.ExitCode()); got != want {
		r.t.Fatalf("%s %s: status %d, want %d\n%s", action, parameters, got, want, out)
	}
	return string(out)
}

func (r resource) wantReason(want ocfStatus, action, reason string, parameters ...string) {
	r.t.Helper()
	if said := r.want(want, action, parameters...); !strings.Contains(said, "ocf-exit-reason:") || !strings.Contains(said, reason) {
		r.t.Errorf("%s should give the reason %q:\n%s", action, reason, said)
	}
}

func (r resource) wantScore(change string) {
	r.t.Helper()
	if got := r.read("score"); !strings.HasSuffix(got, change) {
		r.t.Errorf("the last call of crm_attribute was %q, want %s", got, change)
	}
}

func (r resource) srptd(args ...string) error {
	if out, err := exec.Command(r.path("srptd"), append(args, "--socket", r.path("s"))...).CombinedOutput(); err != nil {
		return fmt.Errorf("srptd %s: %w\n%s", args, err, out)
	}
	return nil
}

// daemon waits until the agent's session has one srptd, and returns it.
func (r resource) daemon() int {
	r.t.Helper()
	for range 600 {
		out, _ := exec.Command("pgrep", "--session", r.read("srptd.session"), "--runstates", "D,R,S,T", "--exact", "srptd").Output()
		if pid, err := strconv.Atoi(strings.TrimSpace(string(out))); err == nil {
			return pid
		}
		time.Sleep(100 * time.Millisecond)
	}
	r.t.Fatal("the agent's session does not have one daemon")
	return 0
}

func (r resource) wantGone(pid int) {
	r.t.Helper()
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil && !strings.Contains(string(stat), ") Z ") {
		r.t.Errorf("the daemon is still there: %s", stat)
	}
}

func TestTheAgent(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds srptd")
	}
	r := newResource(t)
	const hurry = "CRM_meta_timeout=4000"

	t.Log("a machine with no configuration, a bad one, or that of a lone target")
	r.want(notRunning, "monitor", "CRM_meta_interval=0")
	r.want(success, "stop")
	r.want(unimplemented, "migrate_to")
	r.wantReason(notInstalled, "start", "there is no")
	r.wantReason(badParameter, "validate-all", "absolute", "config=srptd.toml")
	r.put("toml", "colour = 1")
	r.wantReason(badParameter, "start", "colour")
	r.put("toml", r.config(false))
	r.wantReason(badParameter, "start", "[pair]")
	r.want(notRunning, "promote")

	t.Log("the roles")
	config := r.config(true)
	r.put("toml", config)
	r.want(success, "validate-all")
	r.want(success, "start")
	r.wantScore("--update 10")
	r.want(success, "monitor")
	r.wantReason(failed, "promote", "--init")
	r.want(success, "monitor")
	must(t, r.srptd("promote", "--init"))
	r.want(promoted, "monitor")
	r.want(success, "demote")
	r.want(success, "monitor")
	r.want(success, "promote")
	r.want(promoted, "monitor")

	t.Log("a lost store, or a mistake in the file, is no failure of the daemon")
	r.want(success, "demote")
	must(t, os.Rename(r.path("b"), r.path("away")))
	r.want(success, "promote")
	if r.srptd("status", "--check") == nil {
		t.Error("the daemon does not miss its store")
	}
	r.put("toml", "colour = 1")
	r.wantReason(failed, "reload", "colour")
	r.want(promoted, "monitor")
	must(t, os.Rename(r.path("away"), r.path("b")))
	r.put("toml", config)
	r.want(success, "reload")

	t.Log("a daemon that hangs is killed by a demote, and by a stop")
	pid := r.daemon()
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	r.wantReason(failedPromoted, "monitor", "does not answer", hurry, "CRM_meta_role=Promoted")
	r.wantReason(failed, "monitor", "does not answer", hurry)
	r.wantReason(failed, "demote", "in time", "CRM_meta_timeout=12000")
	r.wantGone(pid)
	r.want(success, "start")
	pid = r.daemon()
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	r.want(success, "stop", "CRM_meta_timeout=12000")
	r.wantGone(pid)
	r.wantScore("--delete")

	t.Log("a crash")
	r.want(success, "start")
	must(t, syscall.Kill(r.daemon(), syscall.SIGKILL))
	r.want(notRunning, "monitor")
	r.want(notRunning, "demote")

	t.Log("a stop fails while a daemon that is not the agent's goes on")
	r.want(success, "start")
	r.wantReason(failed, "stop", "did not start", "run_dir="+t.TempDir())
}

func TestTheScriptsPassShellcheck(t *testing.T) {
	if out, err := exec.Command("shellcheck", agentFile, "testdata/boot.sh", "testdata/fence_rig").CombinedOutput(); err != nil {
		t.Errorf("shellcheck (`make deps` installs it): %v\n%s", err, out)
	}
}
