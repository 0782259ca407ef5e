package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Flags holds the command line of "srptd serve" as it was typed. An empty or
// zero field takes its default.
type Flags struct {
	// Paths become LUNs, from 0.
	Paths  []string
	Allow  []string
	Listen []string

	Native    string
	Size      string
	BlockSize string
	Format    string
	ReadOnly  bool
	Cache     string
	GUID      string
	StateDir  string
	Socket    string
	Pollers   int
	Metrics   string
	LogLevel  string
	LogFormat string
	Pprof     bool
}

// Config validates the flags. Each path becomes a disk named after its file, and
// each Allow entry a host, named after the entry, that sees every disk. Relative
// paths start from the working directory.
func (f *Flags) Config() (*Config, error) {
	l := newLoader()
	c, t := l.config, &l.config.Target
	readFlag(l, "--native", f.Native, &t.Native, parseSwitch)
	readFlag(l, "--guid", f.GUID, &t.GUID, parseTargetGUID)
	readFlag(l, "--pollers", strconv.Itoa(f.Pollers), &t.Pollers, parsePollers)
	readFlag(l, "--state-dir", absolute(f.StateDir), &c.StateDir, parseAbsolute)
	readFlag(l, "--socket", absolute(f.Socket), &c.Socket, parseSocket)
	readFlag(l, "--metrics", f.Metrics, &c.Metrics, parseMetrics)
	readFlag(l, "--log-level", f.LogLevel, &c.LogLevel, parseLogLevel)
	readFlag(l, "--log-format", f.LogFormat, &c.LogFormat, parseLogFormat)
	c.Pprof = f.Pprof
	if len(f.Listen) > 0 {
		t.Listen = nil
	}
	for _, text := range f.Listen {
		var err error
		t.Listen, err = addListen(t.Listen, text)
		if err != nil {
			l.addf(Position{File: "--listen"}, "%v", err)
		}
	}
	f.addHosts(l, f.addDisks(l))
	return l.finish()
}

func readFlag[T any](l *loader, flag, text string, dst *T, parse func(string) (T, error)) {
	if text == "" {
		return
	}
	if got, err := parse(text); err != nil {
		l.addf(Position{File: flag}, "%v", err)
	} else {
		*dst = got
	}
}

// absolute leaves ".." to the kernel, since it may follow a symbolic link.
func absolute(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	dir, err := os.Getwd()
	if err != nil {
		return path
	}
	if slices.Contains(strings.Split(path, "/"), "..") {
		return strings.TrimSuffix(dir, "/") + "/" + path
	}
	return filepath.Join(dir, path)
}

func (f *Flags) addDisks(l *loader) []Mapping {
	shared := defaultDisk(Position{})
	shared.Bare, shared.ReadOnly = true, f.ReadOnly
	readFlag(l, "--size", f.Size, &shared.Size, parseDiskSize)
	readFlag(l, "--block-size", f.BlockSize, &shared.BlockSize, parseBlockSize)
	readFlag(l, "--format", f.Format, &shared.Raw, parseFormat)
	readFlag(l, "--cache", f.Cache, &shared.Cache, parseCache)
	if len(f.Paths) == 0 {
		l.addf(Position{File: "serve"}, "nothing to serve; give a file or block device, or --config FILE")
	}
	var luns []Mapping
	taken := map[string]bool{}
	for i, path := range f.Paths {
		d := shared
		d.Pos = Position{File: fmt.Sprintf("path %d", i+1)}
		if !storePrefix.MatchString(path) {
			path = absolute(path)
		}
		s, err := parseStore(path)
		if err == nil {
			if s.size != 0 { // The size in "ram:1GiB" wins; --size is for the other paths.
				d.Size = 0
			}
			err = d.setStore(s)
		}
		if err != nil && (f.Size == "" || !errors.Is(err, errNeedsSize)) {
			l.addf(d.Pos, "%v", err)
		}
		base := nameFromPath(d.Path)
		d.Name = base
		for n := i; taken[d.Name]; n++ {
			d.Name = fmt.Sprintf("%s-%d", base, n)
		}
		taken[d.Name] = true
		l.addDisk(d, d.Pos)
		luns = append(luns, Mapping{LUN: LUN(i), Disk: d.Name})
	}
	return luns
}

func nameFromPath(path string) string {
	var name strings.Builder
	for _, r := range strings.Trim(fold(filepath.Base(path)), "-:") {
		if name.Len() > maxNameLength-12 {
			break
		}
		if !isNameRune(r) {
			r = '_'
		}
		name.WriteRune(r)
	}
	if name.Len() == 0 {
		return "disk"
	}
	return name.String()
}

func (f *Flags) addHosts(l *loader, luns []Mapping) {
	pos := Position{File: "--allow"}
	for _, list := range f.Allow {
		for text := range strings.SplitSeq(list, ",") {
			a, err := ParseAllow(text)
			if err != nil {
				l.addf(pos, "%v", err)
			} else if l.config.Host(a.String()) == nil {
				l.config.Hosts = append(l.config.Hosts, Host{Pos: pos, Name: a.String(), Allow: []Allow{a}, LUNs: luns})
			}
		}
	}
}
