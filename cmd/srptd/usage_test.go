package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestVersionIsAFlagToo(t *testing.T) {
	flag, command := runSrptd(t, "--version"), runSrptd(t, "version")
	if flag != command || flag.code != 0 || !strings.HasPrefix(flag.stdout, "srptd ") {
		t.Errorf("the flag gives %+v, and the command %+v", flag, command)
	}
}

func TestWrongArgumentsAreExplained(t *testing.T) {
	for line, want := range map[string]string{
		"disk offline":                "disk offline needs the name of a disk; see `srptd disk offline --help`",
		"disk reopen a b":             `disk reopen takes only the name of a disk, so "b" is too much`,
		"disk erase":                  `"erase" is not an action; name one of adopt, clear-reservations,`,
		"disk":                        "name an action",
		"status now":                  `status takes no argument, so "now" is too much`,
		"status \x1b[2J":              `"\x1b[2J"`,
		"probe":                       "probe needs the target's ADDR:PORT or its add_target line",
		"check a b":                   `"b" is too much`,
		"check --config a b":          "not both",
		"logout":                      "logout needs either --all, or add_target lines",
		"logout --all host7":          "logout needs either --all",
		"logout \x1b[2J":              `\x1b[2J`,
		"connect --dev-loss-tmo soon": "want whole seconds",
		"connect --fast-io-fail-tmo=off --dev-loss-tmo=off": "with both timers off",
		"check --config=": "--config needs the name of a file",
	} {
		if got := runSrptd(t, strings.Split(line, " ")...); got.code != int(exitBadInput) || !strings.Contains(got.stderr, want) {
			t.Errorf("%q gives %+v, want %q", line, got, want)
		}
	}
}

func TestNoCommandCountsArgumentsInCobrasWords(t *testing.T) {
	cobras := regexp.MustCompile(`arg\(s\)|unknown command`)
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			for _, args := range [][]string{{}, {"a"}, {"a", "b", "c"}} {
				if err := cmd.ValidateArgs(args); err != nil && cobras.MatchString(err.Error()) {
					t.Errorf("%s %q: %v", cmd.CommandPath(), args, err)
				}
			}
			visit(cmd)
		}
	}
	visit(newRootCommand())
}

func configFile(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "srptd.toml")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

const goodConfig = "[[disk]]\nname = 'a'\npath = 'ram:1MiB'\n[[host]]\nname = 'h'\nallow = ['any']\nluns = { 3 = 'a' }\n"

func TestCheckTakesItsFileEitherWay(t *testing.T) {
	file := configFile(t, goodConfig)
	flag, argument := runSrptd(t, "check", "--config", file), runSrptd(t, "check", file)
	if flag != argument || flag.code != 0 || !strings.HasSuffix(flag.stdout, "LUN 3: a\nOK\n") {
		t.Errorf("the flag gives %+v, and the argument %+v", flag, argument)
	}
}

func TestCheckPrintsJSON(t *testing.T) {
	for text, want := range map[string]result{
		goodConfig: {stdout: `{"valid":true,"errors":[],"disks":[{"name":"a","path":"ram:","size_bytes":1048576,"cache":"writethrough","read_only":false}],` +
			`"hosts":[{"name":"h","allow":["any"],"luns":[{"lun":3,"disk":"a","read_only":false}]}]}`},
		goodConfig + "colour = 1\n": {stdout: `{"valid":false,"errors":[{"file":"FILE","line":8,"message":"unknown key`, code: int(exitBadInput)},
	} {
		file := configFile(t, text)
		got := runSrptd(t, "check", "--json", file)
		compact, err := json.Marshal(json.RawMessage(strings.ReplaceAll(got.stdout, file, "FILE")))
		if err != nil || got.code != want.code || !strings.HasPrefix(string(compact), want.stdout) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}
