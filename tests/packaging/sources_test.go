package packaging

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const source = "../../"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestPackagedFilesExist(t *testing.T) {
	files := regexp.MustCompile(`: (packaging/[\w./@-]+)`).FindAllStringSubmatch(read(t, source+"packaging/nfpm.yaml"), -1)
	if len(files) == 0 {
		t.Fatal("nfpm.yaml names no file")
	}
	for _, file := range files {
		read(t, source+file[1])
	}
}

func TestEveryLinkedLibraryIsADependency(t *testing.T) {
	program := filepath.Join(t.TempDir(), "srptd")
	run(t, "go", "build", "-ldflags=-w", "-o", program, source+"cmd/srptd")
	file, err := elf.Open(program)
	must(t, err)
	defer file.Close()
	libraries, err := file.ImportedLibraries()
	must(t, err)
	contains(t, strings.Join(libraries, " "), "libibverbs")
	for _, library := range libraries {
		if library != "libresolv.so.2" && !strings.HasPrefix(library, "ld-") { // They come with libc.
			contains(t, read(t, source+"packaging/nfpm.yaml"), "- "+library+"(", "- "+strings.Replace(library, ".so.", "", 1))
		}
	}
}

var units = []string{"srptd.service", "srptd-connect.service",
	"srptd-pool-helper.socket", "srptd-pool-helper.service", "srptd-convert.socket", "srptd-convert@.service"}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	dir, args := t.TempDir(), []string{"verify", "--man=no"}
	for _, name := range units {
		contains(t, read(t, source+"packaging/nfpm.yaml"), "/usr/lib/systemd/system/"+name)
		text := strings.ReplaceAll(read(t, source+"packaging/"+name), "/usr/bin/srptd", "/bin/true")
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		args = append(args, filepath.Join(dir, name))
	}
	// An unknown key is only a warning.
	if out := run(t, "systemd-analyze", args...); strings.Contains(out, "srptd") {
		t.Error(out)
	}
}

func TestOnlyARemovalTouchesTheServices(t *testing.T) {
	bin := t.TempDir()
	must(t, os.WriteFile(filepath.Join(bin, "systemctl"), []byte("#!/bin/sh\necho \"$@\"\n"), 0o755))
	script := func(name, action string) string {
		text := strings.NewReplacer("/run/systemd/system", bin, "/usr/share/srptd", bin).Replace(read(t, source+"packaging/"+name))
		return run(t, "env", "PATH="+bin, "/bin/sh", "-c", text, name, action)
	}
	for _, action := range []string{"upgrade", "failed-upgrade", "deconfigure", "1"} {
		if out := script("before-removal.sh", action); out != "" {
			t.Errorf("%s calls systemctl %s", action, out)
		}
	}
	for _, action := range []string{"remove", "0"} {
		contains(t, script("before-removal.sh", action), "stop srptd-connect.service srptd.service", "stop srptd-pool-helper.socket", "disable")
	}
	for _, action := range []string{"configure", "upgrade", "purge", "0", "1", "2"} {
		if out := script("after-change.sh", action); out != "daemon-reload" {
			t.Errorf("%s calls systemctl %s", action, out)
		}
	}
}

func TestAHostsOwnMultipathSettingsStay(t *testing.T) {
	const main, other, ours = "multipath.conf", "multipath/conf.d/a.conf", "multipath/conf.d/srptd.conf"
	stanza := func(section, line string) string { return section + " {\n device {\n  " + line + "\n }\n}\n" }
	example := read(t, source+"packaging/multipath.conf")
	for _, c := range []struct{ file, text, want string }{
		{"unrelated", "", example},
		{main, stanza("devices", `# vendor "SRPTD"`), example},
		{main, "defaults {\n}\n" + stanza("devices", "no_path_retry fail"), example},
		{main, stanza("devices", `vendor "SRPTD"`), ""},
		{other, stanza("devices", "vendor ^SRPTD"), ""},
		{main, "defaults {\n\tno_path_retry fail\n}\n", ""},
		{ours, "# edited", "# edited"},
	} {
		for _, script := range []string{"after-change.sh", "deb-configure.sh"} {
			root := t.TempDir()
			rooted := strings.NewReplacer("/etc/", root+"/", "/usr/share/srptd", root+"/share", "/run/systemd", root)
			for name, text := range map[string]string{
				c.file: c.text, "srptd/srptd.toml": "", "srptd/targets": "", "share/multipath.conf": example,
				"share/install-multipath.sh": rooted.Replace(read(t, source+"packaging/install-multipath.sh")),
			} {
				must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
				must(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
			}
			out := run(t, "/bin/sh", "-c", rooted.Replace(read(t, source+"packaging/"+script)))
			got, _ := os.ReadFile(filepath.Join(root, ours))
			if string(got) != c.want || strings.Contains(out, "was not installed") != (c.want == "") {
				t.Errorf("with %q in %s, %s left %q and said %q", c.text, c.file, script, got, out)
			}
		}
	}
	if strings.Contains(read(t, source+"packaging/nfpm.yaml"), "/etc/multipath") {
		t.Error("the package itself has a file that overrides the host's settings")
	}
}

func TestGoModAllowsGoInstall(t *testing.T) {
	if directive := regexp.MustCompile(`(?m)^(replace|exclude)\b`).FindString(read(t, source+"go.mod")); directive != "" {
		t.Errorf("`go install MODULE@VERSION` refuses a module that uses %s", directive)
	}
}
