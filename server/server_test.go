package server_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/server"
)

func options(t *testing.T, name string, open server.OpenFunc) server.Options {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "c")
	if err := os.WriteFile(file, fmt.Appendf(nil, exampleConfig, dir), 0o600); err != nil {
		t.Fatal(err)
	}
	load := func() (*config.Config, error) { return config.Load(file) }
	return server.Options{Load: load, Log: t.Output(), Stores: map[string]server.OpenFunc{name: open}}
}

func TestSlipsInTheOptions(t *testing.T) {
	ram := func(config.Disk, backing.Options) (backing.Store, error) { return backing.NewRAM(1 << 20) }
	for name, open := range map[string]server.OpenFunc{"scrach": ram, "Scratch": ram, "scratch": nil} {
		opts := options(t, name, open)
		if _, err := server.Start(opts); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := server.Start(server.Options{}); err == nil {
		t.Error("it started without a configuration")
	}
}

func TestFailingStore(t *testing.T) {
	for want, failure := range map[string]error{"no licence": errors.New("no licence"), "no store": nil} {
		opts := options(t, "scratch", func(config.Disk, backing.Options) (backing.Store, error) { return nil, failure })
		target, err := server.Start(opts)
		if err != nil {
			t.Fatal(err)
		}
		status, statusErr := target.Status(t.Context())
		warnings, reloadErr := target.Reload(t.Context())
		if err := errors.Join(statusErr, reloadErr, target.Stop()); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(fmt.Sprint(status.Problems), want) || !strings.Contains(fmt.Sprint(warnings), want) {
			t.Errorf("problems %q and warnings %q, want %q in both", status.Problems, warnings, want)
		}
	}
}
