//go:build guest

package operator

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/internal/testing/doctest"
	"github.com/srptd/srptd/tests/lab"
)

const source = "../../"

// reader types a page's commands into a shell, on a guest that is both target and host.
//
// It stands in for what the guest lacks: the compiler, apt and systemd.
// tests/packaging meets the real ones, and cmd/srptd checks the make targets.
type reader struct {
	t      *testing.T
	daemon *lab.Process
	shown  string // all output
}

var (
	exampleLine = regexp.MustCompile(`id_ext=\w+,ioc_guid=\w+,dest=192\.0\.2\.1:5555`)
	aptInstall  = regexp.MustCompile(`^apt(?:-get)? install (.*)`)
	foreground  = regexp.MustCompile(`^(\./)?srptd serve `)
)

func follow(t *testing.T, page string) *reader {
	t.Helper()
	lab.PatientFabric(t)
	commands := doctest.Read(t, source+page).Commands()
	root, err := filepath.Abs(source)
	lab.Must(t, err)
	t.Setenv("SOURCE", root)
	t.Chdir(t.TempDir())
	t.Cleanup(func() {
		lab.Run(t, "rm", "-rf", "/etc/srptd", "/var/lib/srptd", "/run/srptd", "/srv/disk.img", "/srv/pool")
	})
	r := &reader{t: t}
	for _, command := range commands {
		t.Log("$", command.Line)
		r.enter(strings.TrimPrefix(command.Script, "sudo "))
	}
	if r.daemon == nil {
		t.Fatal("the page starts no daemon")
	}
	return r
}

func (r *reader) enter(script string) {
	t := r.t
	switch apt := aptInstall.FindStringSubmatch(script); {
	case strings.HasPrefix(script, "make "):
	case apt != nil && strings.HasSuffix(script, ".deb"):
		r.shell(`mkdir -p /etc/srptd/conf.d && cp "$SOURCE"/packaging/{srptd.toml,targets} /etc/srptd`)
	case apt != nil:
		known := strings.Fields(r.shell(`sed -n 's/.*) echo \(.*\) ;;/\1/p' "$SOURCE"/scripts/deps.sh`))
		for _, name := range strings.Fields(apt[1]) {
			if !slices.Contains(known, name) {
				t.Errorf("scripts/deps.sh does not install %s, so no test has used it", name)
			}
		}
	case script == "go build ./cmd/srptd":
		built, err := exec.LookPath("srptd")
		lab.Must(t, err)
		lab.Must(t, os.Symlink(built, "srptd"))
	case foreground.MatchString(script):
		r.serve(script)
	case script == "systemctl enable --now srptd":
		r.serve(r.unit("srptd", "ExecStart"))
		lab.Eventually(t, "the admin socket", func() bool { _, status := lab.Try(t, "srptd", "disk", "list"); return status == 0 })
	case script == "systemctl enable --now srptd-connect":
		watcher := lab.Start(t, nil, "sh", "-c", "exec "+r.unit("srptd-connect", "ExecStart"))
		lab.Eventually(t, "the watcher to report", func() bool { return !watcher.Running() || strings.Contains(watcher.Stderr(), "logged in") })
		lab.Contains(t, watcher.Stderr(), "logged in")
	default:
		r.shell(r.fillIn(script))
	}
}

// fillIn replaces the examples that a reader would replace.
func (r *reader) fillIn(script string) string {
	if strings.Contains(script, "/dev/sdX") {
		script = strings.ReplaceAll(script, "/dev/sdX", sessions(r.t)[0].Disk(r.t, 0).Block)
	}
	if strings.Contains(script, "/block/sdX") {
		script = strings.ReplaceAll(script, "sdX", filepath.Base(sessions(r.t)[0].Disk(r.t, 0).Block))
	}
	return exampleLine.ReplaceAllStringFunc(script, func(string) string { return r.line() })
}

func (r *reader) line() string { return exampleLine.FindString(r.daemon.Stdout()) }

func (r *reader) shell(script string) string {
	out := lab.Run(r.t, "bash", "-euo", "pipefail", "-c", `sudo() { "$@"; }; `+script)
	r.shown += out + "\n"
	return out
}

func (r *reader) unit(name, key string) string {
	return r.shell(`sed -n 's,^` + key + `=/usr/bin/,,p' "$SOURCE"/packaging/` + name + ".service")
}

func (r *reader) serve(script string) {
	t := r.t
	r.daemon = lab.Start(t, nil, "bash", "-c", "exec "+script)
	t.Cleanup(func() {
		r.daemon.Signal(t, syscall.SIGTERM)
		if status := r.daemon.Wait(t); status != 0 {
			t.Errorf("srptd ended with status %d", status)
		}
	})
	logOutAtEnd(t)
	lab.Eventually(t, "a line for hosts", func() bool { return !r.daemon.Running() || r.line() != "" })
}

func TestTheREADME(t *testing.T) {
	r := follow(t, "README.md")
	if len(sessions(t)) == 0 {
		r.shell("srptd connect " + r.line())
	}
	disk := sessions(t)[0].Disk(t, 0)
	wantSize(t, disk, 10*lab.GiB)
	wantStored(t, disk, "/srv/disk.img", 9*lab.GiB)
}

func TestTheQuickStart(t *testing.T) {
	r := follow(t, "docs/quickstart.md")
	defer lab.Run(t, "umount", "/mnt")
	lab.Contains(t, r.shown, "healthy", "logged in through", "SRPTD")
	disk := sessions(t)[0].Disk(t, 0)
	wantSize(t, disk, 20*lab.GiB)
	lab.Contains(t, lab.Run(t, "findmnt", "/mnt"), disk.Block, "ext4")
	lab.Run(t, "sync", "--file-system", "/mnt")
	lab.Contains(t, r.shell("dumpe2fs -h /srv/pool/srptd.first*/disk"), "has_journal")
}
