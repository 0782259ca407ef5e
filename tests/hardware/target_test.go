//go:build hardware || guest

package hardware

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/addtarget"
)

// nobody can open no disk and no other daemon's files. Nor can it open the umad
// devices, so the scratch target is never announced to the subnet.
const nobody = 65534

// target is a scratch srptd on one port. Its image has a label behind the part that tests write.
type target struct {
	suite
	port  string
	dir   string
	guid  string
	label []byte

	process *os.Process
	exited  chan error
}

func (s suite) serve(t *testing.T, port string) *target {
	must(t, s.ctx.Err())
	scratch, err := filepath.Abs(s.scratch)
	must(t, err)
	dir, err := os.MkdirTemp(scratch, "srptd-test-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	// The leading 02 marks a GUID that no vendor has assigned.
	g := &target{suite: s, port: port, dir: dir, guid: fmt.Sprintf("02%014x", mathrand.Uint64()>>8), label: make([]byte, 4096)}
	_, _ = rand.Read(g.label) // never fails
	g.prepare(t)
	t.Cleanup(func() {
		if g.process != nil {
			g.stop(t)
		}
		if t.Failed() {
			t.Logf("srptd's log:\n%s", attribute(g.file("log")))
		}
	})
	g.start(t)
	return g
}

func (g *target) file(name string) string { return filepath.Join(g.dir, name) }

// prepare fills the folder, of which srptd can write only the image and "own".
func (g *target) prepare(t *testing.T) {
	path, err := exec.LookPath(g.srptd)
	must(t, err)
	program, err := os.ReadFile(path)
	must(t, err)
	const portsBelowEphemeral = 12000
	config := fmt.Sprintf("state_dir = %q\nsocket = %q\n"+
		"[target]\nguid = %q\nlisten = [':%d']\nports = [%q]\nnative = %q\npollers = 2\nmemory_limit = '256MiB'\n"+
		"[[disk]]\nname = 'scratch'\npath = %q\nblock_size = 512\n"+
		"[[host]]\nname = 'self'\nallow = ['%s']\nluns = { 0 = 'scratch' }\n",
		g.file("own/state"), g.file("own/socket"), g.guid, 20000+mathrand.IntN(portsBelowEphemeral), g.port, g.native,
		g.file("image"), strings.Join(g.self(t), "', '"))
	image, err := os.OpenFile(g.file("image"), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	must(t, err)
	_, err = image.WriteAt(g.label, g.verify)
	must(t, errors.Join(err, image.Truncate(g.verify+mib), image.Chown(nobody, nobody), image.Close(),
		os.WriteFile(g.file("srptd"), program, 0o700), os.Chmod(g.file("srptd"), 0o755),
		os.WriteFile(g.file("srptd.toml"), []byte(config), 0o600), os.Chmod(g.file("srptd.toml"), 0o644),
		os.Mkdir(g.file("own"), 0o700), os.Chown(g.file("own"), nobody, nobody), os.Chmod(g.dir, 0o755)))
}

// self returns allow entries for this machine alone.
func (g *target) self(t *testing.T) (allow []string) {
	addrs, err := net.InterfaceAddrs()
	must(t, err)
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok && network.IP.To4() != nil {
			allow = append(allow, network.IP.String())
		} else if ok {
			allow = append(allow, network.IP.String()+"/128")
		}
	}
	device, number, _ := strings.Cut(g.port, ":")
	if gid := strings.ReplaceAll(attribute("/sys/class/infiniband", device, "ports", number, "gids/0"), ":", ""); strings.Trim(gid, "0") != "" {
		allow = append(allow, "0x"+gid)
	}
	slices.Sort(allow)
	return slices.Compact(allow)
}

func (g *target) start(t *testing.T) {
	t.Helper()
	log, err := os.OpenFile(g.file("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(t, err)
	defer log.Close()
	cmd := exec.Command(g.file("srptd"), "serve", "--config", g.file("srptd.toml"))
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, g.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential:  &syscall.Credential{Uid: nobody, Gid: nobody},
		AmbientCaps: []uintptr{unix.CAP_IPC_LOCK},
		Setpgid:     true, // Ctrl-C must leave it running until the host has logged out
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v: set SCRATCH to a folder that every user can enter, and that is not mounted noexec", err)
	}
	exited := make(chan error, 1)
	g.process, g.exited = cmd.Process, exited
	go func() { exited <- cmd.Wait() }()
	eventually(g.ctx, t, "srptd to start", func() bool {
		if len(exited) > 0 {
			t.Fatal("srptd did not start")
		}
		_, err := g.client().Status(g.ctx)
		return err == nil
	})
}

func (g *target) stop(t *testing.T) {
	t.Helper()
	_ = g.process.Signal(syscall.SIGTERM) // if it has exited, Wait says how
	if err := <-g.exited; err != nil {
		t.Errorf("srptd: %v", err)
	}
	g.process = nil
}

func (g *target) client() *admin.Client { return admin.NewClient(g.file("own/socket")) }

func (g *target) status(t *testing.T) admin.Status {
	t.Helper()
	status, err := g.client().Status(g.ctx)
	must(t, err)
	return status
}

// path is one way to log in.
type path struct{ kind, line string }

// paths returns the first line of each kind that the target offers.
func (g *target) paths(t *testing.T) (paths []path) {
	const fullMember = 0x8000 // limited members cannot talk to each other
	status := g.status(t)
	for _, port := range status.Ports {
		if port.Used {
			t.Logf("read depths %s, SRQ entries %d, work requests %d", port.ReadDepths, port.MaxSRQ, port.MaxWork)
		}
	}
	for _, text := range status.AddTarget {
		line, err := addtarget.Parse(text)
		must(t, err)
		kind := "IPv6"
		switch {
		case line.Native() && line.PKey&fullMember == 0:
			continue
		case line.Native():
			kind = "native"
		case line.Dest.Addr().Is4():
			kind = "IPv4"
		}
		if !slices.ContainsFunc(paths, func(p path) bool { return p.kind == kind }) {
			paths = append(paths, path{kind, text})
		}
	}
	if len(paths) == 0 {
		t.Skipf("there is no address to log in at: %q", status.Problems)
	}
	return paths
}
