package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/testing/doctest"
)

const sourceRoot = "../.."

func manualPages(t *testing.T) (pages []doctest.Page) {
	t.Helper()
	for _, pattern := range []string{"README.md", "CONTRIBUTING.md", "docs/*.md", "docs/*/*.md"} {
		paths, _ := filepath.Glob(filepath.Join(sourceRoot, pattern)) // The patterns are valid.
		for _, path := range paths {
			pages = append(pages, doctest.Read(t, path))
		}
	}
	if len(pages) < 10 {
		t.Fatalf("found only %d pages", len(pages))
	}
	return pages
}

var (
	shellOperator = regexp.MustCompile(`\s(\|\|?|&&)(\s|$)|[;&](\s|$)`)
	noise         = regexp.MustCompile(`\s\d?[<>]+\s*\S+|'`) // redirections and quotes
	firstLUN      = regexp.MustCompile(`luns = \{ \d+ = (".*?")`)
)

// callsOf returns the arguments of each call of a program in a command line.
func callsOf(program, line string) (calls [][]string) {
	for _, simple := range shellOperator.Split(noise.ReplaceAllString(line, ""), -1) {
		words := strings.Fields(strings.TrimPrefix(strings.TrimSpace(simple), "sudo "))
		if len(words) > 1 && filepath.Base(words[0]) == program {
			calls = append(calls, words[1:])
		}
	}
	return calls
}

// parseCall requires all of a command line. Prose may leave out arguments and values.
func parseCall(args []string, whole bool) error {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	cmd, rest, err := root.Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if whole {
		return cmp.Or(cmd.ParseFlags(rest), cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateFlagGroups())
	}
	if cmd.HasSubCommands() && len(rest) > 0 && !strings.HasPrefix(rest[0], "-") {
		return fmt.Errorf("%s has no command %s", cmd.CommandPath(), rest[0])
	}
	for _, word := range rest {
		name, isFlag := strings.CutPrefix(strings.Trim(word, "[]"), "--")
		name, _, _ = strings.Cut(name, "=")
		if isFlag && cmd.Flag(name) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), word)
		}
	}
	return nil
}

func TestWrongCommandLinesAreNoticed(t *testing.T) {
	for _, line := range []string{"sudo srptd relod", "true | srptd reload --dry >x", "srptd disk erase a", "./srptd serve --alow any a &"} {
		if call := callsOf("srptd", line)[0]; parseCall(call, true) == nil || parseCall(call, false) == nil {
			t.Errorf("%q passed", line)
		}
	}
}

// eachCommandLine visits the lines of code blocks, which are whole, and the code within prose.
func eachCommandLine(t *testing.T, visit func(page, line string, whole bool)) {
	t.Helper()
	for _, page := range manualPages(t) {
		for _, command := range page.Commands() {
			visit(page.Path, command.Line, true)
		}
		for _, span := range page.Spans() {
			visit(page.Path, span, false)
		}
	}
}

func TestTheManualsCommandsParse(t *testing.T) {
	count := 0
	eachCommandLine(t, func(page, line string, whole bool) {
		for _, args := range callsOf("srptd", line) {
			count++
			if err := parseCall(args, whole); err != nil {
				t.Errorf("%s: %q: %v", page, line, err)
			}
		}
	})
	if count < 50 {
		t.Errorf("found only %d commands", count)
	}
}

func sourceText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(sourceRoot, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualsMakeTargetsExist(t *testing.T) {
	makefile := sourceText(t, "Makefile")
	eachCommandLine(t, func(page, line string, _ bool) {
		for _, args := range callsOf("make", line) {
			for _, target := range args {
				if !strings.Contains(target, "=") && !strings.Contains(makefile, "\n"+target+":") {
					t.Errorf("%s: %q: the Makefile has no target %s", page, line, target)
				}
			}
		}
	})
}

func TestTheManualsConfigurationsLoad(t *testing.T) {
	count := 0
	load := func(where, text string) {
		count++
		if lun := firstLUN.FindStringSubmatch(text); lun != nil && !strings.Contains(text, "[[disk]]") { // a host alone
			text += "\n[[disk]]\npath = \"ram:1MiB\"\nname = " + lun[1]
		}
		file := filepath.Join(t.TempDir(), "srptd.toml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := config.Load(file); err != nil {
			t.Errorf("%s: %v", where, err)
		}
	}
	for _, page := range manualPages(t) {
		for _, block := range page.Blocks {
			if block.Language == "toml" {
				load(block.Where, strings.Join(block.Lines, "\n"))
			}
			for _, command := range block.Commands() {
				if command.Input != "" && strings.Contains(command.Line, ".toml") {
					load(block.Where, command.Input)
				}
			}
		}
	}
	if count < 3 {
		t.Errorf("found only %d configurations", count)
	}
}

func TestTheManualsLinksResolve(t *testing.T) {
	for _, page := range manualPages(t) {
		for _, link := range page.Links() {
			if strings.Contains(link, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			path := filepath.Join(filepath.Dir(page.Path), cmp.Or(file, filepath.Base(page.Path)))
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s: %v", page.Path, err)
			} else if anchor != "" && !slices.Contains(doctest.Read(t, path).Anchors(), anchor) {
				t.Errorf("%s: %s has no heading #%s", page.Path, path, anchor)
			}
		}
	}
}

func TestTheManPageRendersEveryCommandAndFlag(t *testing.T) {
	root := newRootCommand()
	groff := exec.Command("groff", "-man", "-Tascii", "-ww", "-P-cbou")
	var warnings strings.Builder
	groff.Stdin, groff.Stderr = strings.NewReader(manual(root)), &warnings
	out, err := groff.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("groff (`make deps` installs it): %v\n%s", err, &warnings)
	}
	page := strings.Join(strings.Fields(string(out)), " ")
	want := func(text string) {
		if !strings.Contains(page, text) {
			t.Errorf("the page lacks %q", text)
		}
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		want(cmd.CommandPath())
		want(strings.Join(strings.Fields(cmp.Or(cmd.Long, cmd.Short)), " "))
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { want("--" + flag.Name) })
		for _, sub := range cmd.Commands() {
			if !sub.Hidden {
				visit(sub)
			}
		}
	}
	visit(root)
}
