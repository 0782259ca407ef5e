package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBundleIsPrivateAndReplacesNothing(t *testing.T) {
	p := newProcess(t)
	t.Chdir(p.dir)
	read := func(pattern string) string {
		t.Helper()
		names, _ := filepath.Glob(pattern)
		if len(names) != 1 {
			t.Fatalf("%s matches %v", pattern, names)
		}
		if info, err := os.Stat(names[0]); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", names[0], info, err)
		}
		text, err := os.ReadFile(names[0])
		must(t, err)
		return string(text)
	}
	bundle := func(args ...string) result {
		return runSrptd(t, append([]string{"doctor", "--config", "srptd.toml", "--bundle"}, args...)...)
	}

	if r := bundle(); r.code != 0 || !strings.Contains(read("srptd-bundle-*.txt"), "no srptd is running") {
		t.Errorf("without a daemon: %+v", r)
	}
	p.start()
	r := bundle("--output", "up.txt")
	first := read("up.txt")
	if r.code != 0 || !strings.Contains(first, `"uptime_seconds"`) || !strings.Contains(first, "libibverbs.so.1") {
		t.Errorf("with a daemon: %+v\n%s", r, first)
	}

	must(t, os.Symlink("elsewhere", "link"))
	for _, args := range [][]string{{"--output", "up.txt"}, {"--output", "link"}, {"elsewhere"}, {"--json"}, {"--bundle=false", "--output", "elsewhere"}} {
		if r := bundle(args...); r.code != 2 {
			t.Errorf("%v: %+v", args, r)
		}
	}
	if _, err := os.Stat("elsewhere"); err == nil || read("up.txt") != first {
		t.Error("a refused bundle was written")
	}
	p.stop()
}
