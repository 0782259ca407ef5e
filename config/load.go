package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/srptd/srptd/internal/text"
)

const (
	maxBytes = 4 << 20 // of the main file and its includes together
	maxFiles = 4096
	maxDisks = int(MaxLUN) + 1
	maxHosts = 16384
)

// Load reads a configuration file and those that it includes. It refuses an empty
// file: that is what a failed write leaves, and a reload would drop every disk.
func Load(file string) (*Config, error) {
	data, err := readFile(file, maxBytes)
	if err == nil && strings.TrimSpace(text.Decode(data)) == "" {
		err = errors.New("the file is empty; to serve nothing on purpose, put a comment in it")
	}
	if err != nil {
		var r report
		r.addf(Position{File: file}, "%v", err)
		return nil, r.err(nil)
	}
	return Parse(file, data)
}

// Parse is Load for a main file that has been read already. Messages name file,
// and relative includes start from its directory.
func Parse(file string, data []byte) (*Config, error) {
	l := newLoader()
	l.readFile(file, data, l.topKeys())
	for _, pattern := range l.includes {
		l.include(pattern)
	}
	return l.finish()
}

// loader builds one Config.
type loader struct {
	report
	config *Config

	includes []value
	included map[string]bool
	bytes    int
	// incomplete is set when a disk may be missing for a mistake already reported.
	incomplete bool

	claims     map[claim]Position
	references []reference
	pairPos    Position
}

func newLoader() *loader {
	return &loader{config: defaultConfig(), included: map[string]bool{}, claims: map[claim]Position{}}
}

func (l *loader) finish() (*Config, error) {
	l.checkReferences()
	l.placeMaps()
	l.checkPair()
	if err := l.err(l.config.Files); err != nil {
		return nil, err
	}
	return l.config, nil
}

var errTooLarge = fmt.Errorf("the configuration is larger than %s; is this the right file?", Size(maxBytes))

func readFile(file string, limit int) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, readError(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, readError(err)
	}
	if len(data) > limit {
		return nil, errTooLarge
	}
	return data, nil
}

func readError(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read it: %w", err)
}

func (l *loader) readFile(file string, data []byte, known keys) {
	l.config.Files = append(l.config.Files, file)
	l.included[filepath.Clean(file)] = true
	l.bytes += len(data)
	if l.bytes > maxBytes {
		l.addf(Position{File: file}, "%v", errTooLarge)
		return
	}
	if root, ok := parseDocument(&l.report, file, text.Decode(data)); ok {
		readTable(root, atTop, known)
	} else {
		l.incomplete = true
	}
}

// includedKeys admits only the tables that come in numbers, so that no setting has two homes.
func (l *loader) includedKeys() keys {
	known := l.topKeys()
	for key := range known {
		if !slices.Contains([]string{"disk", "host", "map", "pool"}, key) {
			known[key] = func(v value) {
				v.failf("an included file holds only [[disk]], [[host]], [[map]] and [[pool]] tables; move this to the main file")
			}
		}
	}
	return known
}

func (l *loader) include(v value) {
	files, _ := parsed(v, func(pattern string) ([]string, error) {
		base, _ := filepath.Split(v.file)
		return expand(base, strings.TrimSpace(pattern))
	})
	for _, file := range files {
		if l.included[file] {
			continue
		}
		if len(l.included) >= maxFiles {
			v.failf("more than %d files", maxFiles)
			return
		}
		data, err := readIncluded(file, max(maxBytes-l.bytes, 0))
		if err != nil {
			v.failf("%s: %v", file, err)
			l.incomplete = true
			if errors.Is(err, errTooLarge) {
				return
			}
			continue
		}
		l.readFile(file, data, l.includedKeys())
	}
}

func readIncluded(file string, limit int) ([]byte, error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return nil, readError(err)
	case info.IsDir():
		return nil, errors.New("it is a directory; add /*.toml")
	case !info.Mode().IsRegular(): // opening a pipe would hang a reload
		return nil, errors.New("it is not a regular file")
	}
	return readFile(file, limit)
}

// expand lists the files that a pattern names, in order. Unlike filepath.Glob it
// fails on a directory that it cannot read, which would otherwise take disks away
// at a reload without a word. As in a shell, wildcards leave out hidden files.
func expand(base, pattern string) ([]string, error) {
	const wildcards = "*?["
	dir, name := filepath.Split(pattern)
	if _, err := filepath.Match(name, ""); err != nil || pattern == "" || strings.ContainsAny(dir, wildcards) {
		return nil, fmt.Errorf(`%q is not a file or a pattern like "conf.d/*.toml", with wildcards only in its last part`, pattern)
	}
	if !filepath.IsAbs(dir) {
		dir = base + dir
	}
	// After a link, ".." does not lead where the text suggests.
	if resolved, err := filepath.EvalSymlinks(dir); err == nil && strings.Contains(dir, "..") {
		dir = resolved
	}
	dir = filepath.Clean(dir)
	if !strings.ContainsAny(name, wildcards) {
		return []string{filepath.Join(dir, name)}, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", dir, readError(err))
	}
	var files []string
	for _, entry := range entries {
		hidden := entry.Name()[0] == '.' && name[0] != '.'
		if match, _ := filepath.Match(name, entry.Name()); match && !hidden {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, nil
}
