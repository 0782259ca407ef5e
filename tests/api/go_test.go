package api

import (
	"go/build"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
)

// release is the commit of the latest release.
const release = "1eafc22b3140b41c490122ba6be49c0f41eb4989"

func TestTheGoAPIOfTheReleaseIsKept(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the release under every build tag; `make unit` runs it")
	}
	released := exportRelease(t)
	current, err := filepath.Abs(root)
	must(t, err)
	tags := buildTags(t, released, current)
	if broken := breaks(t, released, current, tags); len(broken) > 0 {
		t.Errorf("Programs written for commit %.7s would break:\n\n%s\n\nBring the old form back, and add the new beside it.",
			release, strings.Join(broken, "\n"))
	}

	// A name planted in the release looks like one that has since been removed.
	t.Run("a planted break is found", func(t *testing.T) {
		for file, text := range map[string]string{
			"config/planted.go":      "package config\nfunc Planted() {}",
			"backing/rbd/planted.go": "//go:build rbd\n\npackage rbd\nfunc Planted() {}",
		} {
			must(t, os.WriteFile(filepath.Join(released, file), []byte(text), 0o644))
		}
		broken := breaks(t, released, current, []string{"", "rbd"})
		for _, want := range []string{"./config.Planted: removed", "./backing/rbd.Planted: removed (with -tags rbd)"} {
			if !slices.Contains(broken, want) {
				t.Errorf("%q is not among %q", want, broken)
			}
		}
		if !slices.Contains(tags, "rbd") {
			t.Errorf("rbd is not among the build tags %q", tags)
		}
	})
}

// exportRelease returns a folder with the files of the release.
func exportRelease(t *testing.T) string {
	if err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", release+"^{commit}").Run(); err != nil {
		t.Fatalf("The released commit %s is not in this repository's history (git cat-file: %v).\n"+
			"Run the test in a full clone; `git fetch --unshallow` completes a shallow one.", release, err)
	}
	dir := t.TempDir()
	archive := filepath.Join(dir, "release.tar")
	run(t, "git", "archive", "--output", archive, release)
	run(t, "tar", "-xf", archive, "-C", dir)
	return dir
}

// buildTags returns the values of -tags to compare under: none, each tag that a
// public package mentions in either tree, and all of those together.
func buildTags(t *testing.T, trees ...string) []string {
	// The toolchain sets these, not the user.
	builtIn := append(strings.Fields(strings.ReplaceAll(run(t, "go", "tool", "dist", "list"), "/", " ")), "cgo", "unix", "race", "ignore")
	var tags []string
	for _, tree := range trees {
		must(t, fs.WalkDir(os.DirFS(tree), ".", func(dir string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() || dir == "." {
				return err
			}
			if entry.Name()[0] == '.' || !isPublic(module+dir) {
				return fs.SkipDir
			}
			// AllTags is filled even if the error says that no file is built without a tag.
			p, _ := build.ImportDir(filepath.Join(tree, dir), 0)
			tags = append(tags, p.AllTags...)
			return nil
		}))
	}
	tags = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(tags))), func(tag string) bool {
		return slices.Contains(builtIn, tag) || strings.HasPrefix(tag, "go1.")
	})
	return append(append([]string{""}, tags...), strings.Join(tags, ","))
}

// breaks lists the incompatible changes between two trees, each with the first tags that show it.
func breaks(t *testing.T, before, after string, tagSets []string) (lines []string) {
	seen := map[string]bool{}
	for _, tags := range tagSets {
		for _, change := range apidiff.ModuleChanges(publicAPI(t, before, tags), publicAPI(t, after, tags)).Changes {
			if change.Compatible || seen[change.Message] {
				continue
			}
			seen[change.Message] = true
			if tags != "" {
				change.Message += " (with -tags " + tags + ")"
			}
			lines = append(lines, change.Message)
		}
	}
	slices.Sort(lines)
	return lines
}

func publicAPI(t *testing.T, dir, tags string) *apidiff.Module {
	paths := strings.Fields(run(t, "go", "list", "-C", dir, "-tags="+tags, "-find", "./..."))
	paths = slices.DeleteFunc(paths, func(path string) bool { return !isPublic(path) })
	x := loadTree(t, dir, tags, paths...)
	api := &apidiff.Module{Path: strings.TrimSuffix(module, "/")}
	for _, path := range paths {
		p, err := x.importer.Import(path)
		must(t, err)
		api.Packages = append(api.Packages, p)
	}
	return api
}

func isPublic(path string) bool {
	name, ours := strings.CutPrefix(path, module)
	parts := strings.Split(name, "/")
	return ours && parts[0] != "tests" && parts[0] != "cmd" && !slices.Contains(parts, "internal")
}
