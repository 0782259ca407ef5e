//go:build guest

package discovery

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const patience = 2 * time.Minute

// bin holds srptd and the preloads.
var bin string

func TestMain(m *testing.M) {
	var err error
	bin, err = os.MkdirTemp("", "srptd-discovery")
	if err == nil {
		err = build()
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintf(os.Stderr, "%v\nmake deps installs the rig: ibsim-utils, opensm, srptools and libibmad-dev.\n", err)
	}
	_ = os.RemoveAll(bin)
	os.Exit(status)
}

func build() error {
	var commands [][]string
	if os.Getenv("GUEST_RIGS") == "" { // A guest is given its srptd.
		commands = append(commands, []string{"go", "build", "-o", filepath.Join(bin, "srptd"), "../../cmd/srptd"})
	}
	for _, name := range []string{"port-bit", "client", "ibsrpdm"} {
		commands = append(commands, []string{"cc", "-shared", "-fPIC", "-w", "-o", preload(name), "testdata/" + name + ".c", "-ldl"})
	}
	for _, c := range commands {
		if out, err := exec.Command(c[0], c[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(c, " "), err, out)
		}
	}
	libraries, _ := filepath.Glob("/usr/lib/*/umad2sim/libumad2sim.so")
	if len(libraries) == 0 {
		return fmt.Errorf("libumad2sim.so: %w", os.ErrNotExist)
	}
	if err := os.Setenv("PATH", bin+":"+os.Getenv("PATH")+":/usr/sbin"); err != nil {
		return err
	}
	return os.Symlink(libraries[0], preload("umad2sim"))
}

func preload(name string) string { return filepath.Join(bin, name+".so") }

// A subnet is testdata/subnet.net, with opensm on the switch: a Device
// Management query would crash it on an adapter. The simulator speaks through
// abstract Unix sockets only. It takes ten clients and never frees the place of
// one written in Go, so each test has a subnet of its own.
type subnet struct {
	t      *testing.T
	dir    string
	socket string
	opensm *process
}

// newSubnet starts one. With portBit, the simulator gives a target's port the
// IsDeviceManagementSupported bit, which a real port gets from srptd-dkms.
// Partitions besides the default one are lines of opensm's partitions.conf.
func newSubnet(t *testing.T, portBit bool, partitions ...string) *subnet {
	if portBit {
		return newSubnetWith(t, []string{"PORT_BIT=1"}, partitions...)
	}
	return newSubnetWith(t, nil, partitions...)
}

// newSubnetWith passes settings to testdata/port-bit.c.
func newSubnetWith(t *testing.T, settings []string, partitions ...string) *subnet {
	s := &subnet{t: t, dir: t.TempDir(), socket: "srptd-" + rand.Text()[:12]}
	topology, err := filepath.Abs("testdata/subnet.net")
	if err != nil {
		t.Fatal(err)
	}
	env := append(settings, "LD_PRELOAD="+preload("port-bit"))
	s.start(env, "stdbuf", "-oL", "ibsim", "-s", "-n", topology).await("simulator ready")
	conf := filepath.Join(s.dir, "partitions.conf")
	if err := os.WriteFile(conf, []byte("Default=0x7fff: ALL=full;\n"+strings.Join(partitions, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.startManager()
	return s
}

func (s *subnet) startManager() {
	env := append(s.on("switch"), "OSM_CACHE_DIR="+s.dir, "OSM_TMP_DIR="+s.dir)
	s.opensm = s.start(env, "opensm", "-d2", "-F", os.DevNull, "-P", "partitions.conf", "-f", "stdout").await("SUBNET UP")
}

// on returns the environment that puts a program on a node.
func (s *subnet) on(node string, preloads ...string) []string {
	var paths []string
	for _, name := range append(preloads, "umad2sim") {
		paths = append(paths, preload(name))
	}
	return []string{"SIM_HOST=" + node, "LD_PRELOAD=" + strings.Join(paths, ":")}
}

func (s *subnet) command(ctx context.Context, env, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), append(env, "IBSIM_SOCKNAME="+s.socket)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// run runs a program to its end.
func (s *subnet) run(env []string, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	var out, errOut strings.Builder
	cmd := s.command(ctx, env, args)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err = cmd.Run()
	return out.String(), errOut.String(), err
}

type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// start runs a program until the test ends.
func (s *subnet) start(env []string, args ...string) *process {
	log, err := os.CreateTemp(s.dir, "log")
	if err != nil {
		s.t.Fatal(err)
	}
	defer log.Close()
	p := &process{t: s.t, cmd: s.command(s.t.Context(), env, args), log: log.Name(), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the result
		close(p.exited)
	}()
	s.t.Cleanup(func() {
		<-p.exited
		if s.t.Failed() {
			s.t.Logf("%s\n%s", p.cmd, p.output())
		}
	})
	return p
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

func (p *process) await(text string) *process {
	p.t.Helper()
	deadline := time.After(patience)
	for !strings.Contains(p.output(), text) {
		select {
		case <-p.exited:
			p.t.Fatalf("%s ended before it printed %q", p.cmd, text)
		case <-deadline:
			p.t.Fatalf("%s did not print %q", p.cmd, text)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return p
}

// stop requires a clean exit on SIGTERM.
func (p *process) stop() {
	p.t.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // the exit status tells if it had gone
	select {
	case <-p.exited:
		if !p.cmd.ProcessState.Success() {
			p.t.Errorf("%s: %s", p.cmd, p.cmd.ProcessState)
		}
	case <-time.After(patience):
		p.t.Errorf("%s ignored SIGTERM", p.cmd)
	}
}
