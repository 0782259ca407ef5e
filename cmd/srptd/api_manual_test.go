package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/doctest"
	"github.com/srptd/srptd/internal/testing/self"
	"github.com/srptd/srptd/internal/text"
)

// It runs the page as one script, with the real curl and openssl, against a daemon on loopback.
func TestTheAPIPagesExamplesWork(t *testing.T) {
	p := newProcess(t)
	file := filepath.Join(p.dir, "srptd.toml")
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, errors.Join(free.Close(), os.Mkdir(filepath.Join(p.dir, "pool"), 0o700)))
	var program []string
	for _, word := range self.Command() {
		program = append(program, text.ShellWord(word))
	}
	script := fmt.Sprintf("srptd() { %s \"$@\" --socket %s; }\n", strings.Join(program, " "), p.socket) +
		fmt.Sprintf("printf '[[pool]]\\nname = \"fast\"\\npath = \"%s/pool\"\\n' >>%s\nsrptd reload\n", p.dir, file)
	here := strings.NewReplacer("/run/srptd", p.dir, "/etc/srptd", p.dir, "192.0.2.1:9556", free.Addr().String(), "192.0.2.1", "127.0.0.1")
	for _, block := range doctest.Read(t, filepath.Join(sourceRoot, "docs/api.md")).Blocks {
		code := here.Replace(strings.Join(block.Lines, "\n"))
		if block.Language == "toml" {
			code = fmt.Sprintf("cat >>%s <<'EOF'\n%s\nEOF", file, code)
		}
		script += code + "\n"
	}
	p.start()
	shell := exec.CommandContext(t.Context(), "sh", "-ec", script+"srptd disk list")
	shell.Env = append(p.Env, "no_proxy=*")
	out, err := shell.CombinedOutput()
	answers, disks, _ := strings.Cut(string(out), "\nDISK ")
	if err != nil || strings.Count(answers, `"changed":true`) != 7 || !strings.Contains(disks, "db1:0") || strings.Contains(disks, "vm-100") {
		t.Errorf("%v\n%s", err, out)
	}
	p.stop()
}
